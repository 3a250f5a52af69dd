//! What a link costs while it has nothing to carry, and while it keeps breaking.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use tokio::time::{Instant, sleep};
use waypost_client::Message;

use super::Figures;
use super::backlog::{Forwarder, random_bytes};
use super::nodes::{Nodes, pass_one};
use super::rows::{Figure, Hub, Terms};
use crate::shaper::Shape;
use crate::systems::waypost::{ADDRESS, QUEUE};

const IDLE_LINK: Shape = Shape::new(600, 0.0, 1_000);
/// What follows the last message or the hub's end happens once, so it must not be scaled to a day.
const SETTLING: Duration = Duration::from_secs(120);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The large message needs about 90 seconds of this link.
const BREAKING_LINK: Shape = Shape::new(200, 1.0, 2_000);
const LARGE_BYTES: usize = 20_000_000;
/// The link is up for this long between two mishaps.
const CALM: Duration = Duration::from_secs(20);
/// Long enough for both nodes to give the link up, and for the NAT to forget it.
const OUTAGE: Duration = Duration::from_secs(50);

enum Mishap {
    Outage,
    /// Of the sender (0) or the hub (1).
    Kill(usize),
}

const MISHAPS: [Mishap; 7] = {
    use Mishap::{Kill, Outage};
    [Outage, Kill(0), Kill(1), Outage, Outage, Outage, Outage]
};

/// Counts the bytes of an idle link for `time`. If the hub is on, it then sends through the NAT.
pub async fn idle_day(
    program: &Path,
    folder: &Path,
    terms: Terms,
    hub: Hub,
    time: Duration,
) -> anyhow::Result<Figures> {
    let mut nodes = Nodes::start(program, folder, IDLE_LINK, terms).await?;
    if hub == Hub::Off {
        // The sender first hears that its message was stored, so that nothing waits.
        while nodes.clients[0].outgoing().await?.iter().any(|lane| lane.messages > 0) {
            sleep(IDLE_LINK.round_trip).await;
        }
        // A machine that is off does not even refuse a call.
        nodes.link().set_cut(true);
        nodes.servers[1].kill();
    }
    sleep(SETTLING).await;
    let before = nodes.link().offered_bytes();
    sleep(time).await;
    let megabytes = (nodes.link().offered_bytes() - before) as f64 / 1e6;
    let mut figures =
        Figures::from([(Figure::MegabytesADay, megabytes * DAY.div_duration_f64(time))]);
    if hub == Hub::On {
        let (start, [a, b]) = (Instant::now(), &nodes.clients);
        pass_one(b, &format!("net.msmq://a/private/{QUEUE}"), a).await?;
        figures.insert(Figure::SecondsToReach, start.elapsed().as_secs_f64());
    }
    Ok(figures)
}

/// Sends one large message through outages and a kill of each node.
pub async fn large_message(program: &Path, folder: &Path) -> anyhow::Result<Figures> {
    let mut nodes = Nodes::start(program, folder, BREAKING_LINK, Terms::Default).await?;
    let body = Bytes::from(random_bytes(LARGE_BYTES));
    let (start, before) = (Instant::now(), nodes.link().offered_bytes());
    nodes.clients[0].send(&ADDRESS.parse()?, Message::new(body.clone())).await?;
    let mut mishaps = MISHAPS.iter();
    let received = loop {
        if let Some(received) = nodes.clients[1].receive(&QUEUE.parse()?, CALM).await? {
            break received;
        }
        match mishaps.next().context("the message did not arrive")? {
            Mishap::Kill(node) => nodes.kill_and_restart(*node).await?,
            Mishap::Outage => {
                nodes.link().set_cut(true);
                sleep(OUTAGE).await;
                nodes.link().set_cut(false);
            }
        }
    };
    ensure!(received.message.body == body, "the body has changed");
    let offered = (nodes.link().offered_bytes() - before) as f64;
    Ok(Figures::from([
        (Figure::BytesPerByte, offered / LARGE_BYTES as f64),
        (Figure::Seconds, start.elapsed().as_secs_f64()),
    ]))
}
