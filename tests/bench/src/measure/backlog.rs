//! What a long queue costs a Waypost node in memory, on disk, and after a kill.
//!
//! The messages wait first on the sender, whose peer is down, and then on the receiver, which has
//! no consumer. Each figure is the worse of the two nodes'. In the end all are received and checked.

use std::time::{Duration, Instant};

use anyhow::ensure;
use waypost_client::Client;

use super::{Trial, flow};
use crate::figures::{Figure, Run, describe};
use crate::route::{Producer, Reconnect, Route};
use crate::server::{Server, disk_bytes};
use crate::systems::waypost;

const LONGEST_FORWARDING: Duration = Duration::from_secs(600);

pub async fn measure(
    route: Route<impl Producer, impl Reconnect>,
    trial: &Trial<'_>,
) -> anyhow::Result<Run> {
    let Route { producers, consumer, mut servers } = route;
    let (traffic, reconnect) = (trial.traffic(), consumer.disconnect());
    servers[1].kill();
    let begun = Instant::now();
    traffic.send(producers).await?;
    let filling = begun.elapsed();
    let sender = weigh_and_kill(&mut servers[0], "a", trial).await?;

    servers[1].restart().await?;
    let (client, begun) = (Client::connect(trial.folder.join("a")).await?, Instant::now());
    while held_by(&client).await? > 0 {
        ensure!(begun.elapsed() < LONGEST_FORWARDING, "the backlog was not forwarded in time");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let receiver = weigh_and_kill(&mut servers[1], "b", trial).await?;

    let mut consumer = reconnect().await?;
    traffic.receive(&mut consumer).await?;
    traffic.check_nothing_is_left(&mut consumer).await?;

    let mut run = flow::rates(&traffic, filling);
    for (name, node, server) in [("a", sender, &servers[0]), ("b", receiver, &servers[1])] {
        let emptying = server.peak_mebibytes()?;
        eprintln!("{name}, filled: {}; peak MiB while emptied {emptying:.0}", describe(&node));
        for (figure, value) in node.iter().chain([(&Figure::PeakMebibytes, &emptying)]) {
            run.entry(*figure).and_modify(|worst| *worst = worst.max(*value)).or_insert(*value);
        }
    }
    Ok(run)
}

/// The node gets no rest before the kill. It is ready once it has told a client what it holds.
async fn weigh_and_kill(node: &mut Server, name: &str, trial: &Trial<'_>) -> anyhow::Result<Run> {
    let (data, queued) = (trial.folder.join(name), trial.amounts.queued.get());
    let (peak, steady) = (node.peak_mebibytes()?, node.resident_mebibytes()?);
    node.kill();
    let disk = disk_bytes(&data) / (queued as f64 * trial.workload.body_bytes as f64);
    let begun = Instant::now();
    node.restart().await?;
    let held = held_by(&Client::connect(&data).await?).await?;
    ensure!(held == queued, "{name} has {held} of {queued} messages after the kill");
    Ok(Run::from([
        (Figure::ReadySeconds, begun.elapsed().as_secs_f64()),
        (Figure::PeakMebibytes, peak),
        (Figure::SteadyMebibytes, steady),
        (Figure::DiskOverBodies, disk),
    ]))
}

async fn held_by(node: &Client) -> anyhow::Result<u64> {
    let outgoing: u64 = node.outgoing().await?.iter().map(|lane| lane.messages).sum();
    Ok(outgoing + waypost::left_over(node).await?)
}
