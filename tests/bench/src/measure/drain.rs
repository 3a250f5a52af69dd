//! Fills the sender while the receiver is down, and times the backlog from the receiver's start.

use std::time::Instant;

use super::{Trial, flow};
use crate::figures::{Figure, Run};
use crate::route::{Producer, Reconnect, Route};

pub async fn measure(
    route: Route<impl Producer, impl Reconnect>,
    trial: &Trial<'_>,
) -> anyhow::Result<Run> {
    let Route { producers, mut consumer, mut servers } = route;
    let traffic = trial.traffic();
    consumer.finish().await?;
    traffic.check_nothing_is_left(&mut consumer).await?;
    let reconnect = consumer.disconnect();
    servers[1].kill();
    traffic.send(producers).await?;

    let begun = Instant::now();
    servers[1].restart().await?;
    let ready = begun.elapsed();
    let mut consumer = reconnect().await?;
    traffic.receive(&mut consumer).await?;
    let mut run = flow::rates(&traffic, begun.elapsed());
    traffic.check_nothing_is_left(&mut consumer).await?;
    run.insert(Figure::ReadySeconds, ready.as_secs_f64());
    Ok(run)
}
