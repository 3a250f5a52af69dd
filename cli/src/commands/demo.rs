//! `waypost demo`

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use waypost_client::{Destination, Message, ReceiveOptions};
use waypost_testkit::Cluster;

use crate::context::Context;
use crate::outcome::Outcome;

const ADDRESS: &str = "net.msmq://hq/private/orders";
const ORDERS: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) async fn run(_: Arguments, _: &Context) -> anyhow::Result<Outcome> {
    let received = play(&mut io::stdout()).await.map_err(|error| anyhow!("{error}"))?;
    ensure!(received == orders(), "hq did not get exactly the orders that were sent");
    writeln!(io::stdout(), "hq has received all {ORDERS} orders, once each and in order.")?;
    Ok(Outcome::Done)
}

fn orders() -> Vec<Message> {
    (1..=ORDERS).map(|number| Message::new(format!("order {number}"))).collect()
}

/// Returns what hq received.
async fn play(out: &mut impl Write) -> waypost_testkit::Result<Vec<Message>> {
    let cluster = Cluster::start(["hq", "shop"]).await?;
    cluster.create_queue("hq", "orders").await?;
    writeln!(out, "Two nodes, hq and shop, run in {}.\n", cluster.folder().display())?;

    cluster.stop("hq").await?;
    writeln!(out, "1. hq is switched off.")?;
    let (shop, to): (_, Destination) = (cluster.client("shop").await?, ADDRESS.parse()?);
    for result in shop.send_batch(&to, orders()).await {
        result?;
    }
    writeln!(out, "2. A program on shop sends {ORDERS} orders to {ADDRESS}.")?;
    writeln!(out, "   Each is confirmed as soon as it is on shop's disk.")?;
    shop.close().await;

    cluster.crash("shop").await?;
    cluster.restart("shop").await?;
    writeln!(out, "3. shop crashes, and starts again.")?;
    let shop = cluster.client("shop").await?;
    for lane in shop.await_delivery(to, Duration::from_secs(30), true).await? {
        writeln!(out, "   {} messages wait: {}", lane.messages, lane.reason)?;
    }

    cluster.restart("hq").await?;
    writeln!(out, "4. hq comes back, and the backlog arrives.")?;
    cluster.wait_for_delivery("shop").await?;
    let hq = cluster.client("hq").await?;
    let mut queue = hq.receiver("orders".parse()?, ReceiveOptions::default());
    let mut received = Vec::new();
    while let Some(order) = queue.next_within(Duration::ZERO).await? {
        received.push(order.message.clone());
        match received.len() {
            1..=3 | ORDERS => {
                writeln!(out, "   from {}: {}", order.from, order.message.body.escape_ascii())?;
            }
            4 => writeln!(out, "   ...")?,
            _ => {}
        }
        drop(order.complete());
    }
    queue.close().await;
    writeln!(out)?;
    Ok(received)
}
