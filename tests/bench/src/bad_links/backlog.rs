//! Lets a backlog go over a shaped link, and times its arrival.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, copy, repeat};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};

use super::Figures;
use super::nodes::Nodes;
use super::readings::readings;
use super::rows::{Cargo, Figure, Terms};
use crate::shaper::{HUB, Shape, ShapedLink};

/// A backlog takes this long at the link's full rate.
const WORTH: Duration = Duration::from_secs(40);
/// A slower system is judged by what has arrived by then.
const LONGEST_RUN: Duration = Duration::from_secs(70);
/// There are this many times as many bytes of readings, since they are compressed.
const READINGS_FACTOR: f64 = 8.0;
const BODY_BYTES: usize = 4096;
pub const POLL_PAUSE: Duration = Duration::from_millis(50);
/// Waypost has the link to itself for this long, and then shares it with TCP for that long.
const BESIDE_TCP: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));

/// Two connected servers, one at each end of a shaped link.
pub trait Forwarder {
    fn link(&self) -> &ShapedLink;

    /// Stores the bodies on the sender, which does not forward them yet.
    async fn hold(&mut self, bodies: &[Bytes]) -> anyhow::Result<()>;

    async fn release(&mut self) -> anyhow::Result<()>;

    /// The messages that the hub has stored.
    async fn arrived(&mut self) -> anyhow::Result<u64>;
}

pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}

fn bodies(shape: Shape, cargo: Cargo) -> Vec<Bytes> {
    let (source, factor): (Box<dyn Iterator<Item = Bytes>>, f64) = match cargo {
        Cargo::Random => {
            (Box::new(std::iter::repeat_with(|| random_bytes(BODY_BYTES).into())), 1.0)
        }
        Cargo::Readings => (Box::new(readings()), READINGS_FACTOR),
    };
    let mut room = shape.bytes_in(WORTH) * factor;
    let fits = |body: &Bytes| {
        room -= body.len() as f64;
        room >= 0.0
    };
    source.take_while(fits).collect()
}

pub async fn measure(
    mut route: impl Forwarder,
    shape: Shape,
    cargo: Cargo,
) -> anyhow::Result<Figures> {
    let bodies = bodies(shape, cargo);
    route.hold(&bodies).await?;
    let (start, offered_before) = (Instant::now(), route.link().offered_bytes());
    route.release().await?;
    let mut arrived = 0;
    while arrived < bodies.len() && start.elapsed() < LONGEST_RUN {
        sleep(POLL_PAUSE).await;
        arrived = route.arrived().await? as usize;
    }
    let (time, offered) = (start.elapsed(), route.link().offered_bytes() - offered_before);
    anyhow::ensure!(arrived <= bodies.len(), "more messages arrived than were sent");
    let body_bytes = bodies[..arrived].iter().map(Bytes::len).sum::<usize>() as f64;
    Ok(Figures::from([
        (Figure::LinkPercent, 100.0 * body_bytes / shape.bytes_in(time)),
        (Figure::BytesPerByte, offered as f64 / body_bytes),
    ]))
}

/// Starts a Cubic TCP flow while Waypost fills the link, and measures the shares of both.
pub async fn beside_tcp(program: &Path, folder: &Path, shape: Shape) -> anyhow::Result<Figures> {
    let mut nodes = Nodes::start(program, folder, shape, Terms::Default).await?;
    nodes.link().set_tcp_algorithm("cubic")?;
    nodes.link().b.enter()?;
    let listener = TcpListener::bind((HUB, 0)).await?;
    nodes.hold(&bodies(shape, Cargo::Random)).await?;
    nodes.release().await?;
    sleep(BESIDE_TCP.0).await;

    nodes.link().a.enter()?;
    let mut sending = TcpStream::connect(listener.local_addr()?).await?;
    let (mut receiving, _) = listener.accept().await?;
    tokio::task::spawn_local(async move { copy(&mut repeat(0), &mut sending).await });
    let (start, arrived_before) = (Instant::now(), nodes.arrived().await?);
    let (mut tcp_bytes, mut buffer) = (0, vec![0; 1 << 16]);
    while start.elapsed() < BESIDE_TCP.1 {
        tcp_bytes += receiving.read(&mut buffer).await?;
    }
    let own_bytes = (nodes.arrived().await? - arrived_before) as usize * BODY_BYTES;
    let percent = |bytes: usize| 100.0 * bytes as f64 / shape.bytes_in(start.elapsed());
    Ok([(Figure::LinkPercent, percent(own_bytes)), (Figure::TcpPercent, percent(tcp_bytes))].into())
}
