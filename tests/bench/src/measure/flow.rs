//! Sends and receives at once, from the first send to the last confirmed acknowledgment.

use std::time::{Duration, Instant};

use super::{Trial, soak};
use crate::figures::{Figure, MEBIBYTE, Run, percentile};
use crate::route::{Consumer, Producer, Route};
use crate::server::{self, Server};
use crate::slow_link;
use crate::traffic::Traffic;
use crate::workload::Shape;

pub async fn measure(
    route: Route<impl Producer, impl Consumer>,
    trial: &Trial<'_>,
) -> anyhow::Result<Run> {
    let Route { producers, mut consumer, servers } = route;
    let (traffic, shape) = (trial.traffic(), trial.workload.shape);
    let (cpu_before, begun) = (cpu_seconds(&servers)?, Instant::now());
    let both = async { tokio::try_join!(traffic.send(producers), traffic.receive(&mut consumer)) };
    tokio::select! {
        ended = both => ended.map(drop)?,
        watched = soak::watch(trial, &traffic, &servers), if shape == Shape::Soak => watched?,
    }
    let (time, cpu_after) = (begun.elapsed(), cpu_seconds(&servers)?);
    traffic.check_nothing_is_left(&mut consumer).await?;

    let mut run = rates(&traffic, time);
    for (figure, after) in cpu_after {
        run.insert(figure, (after - cpu_before[&figure]) * 1e6 / traffic.arrived.get() as f64);
    }
    if shape == Shape::Link {
        let share = traffic.arrived_bytes.get() as f64 / slow_link::SHAPE.bytes_in(time);
        run.insert(Figure::LinkPercent, share * 100.0);
    }
    let latencies = traffic.latencies.take();
    for (figure, percent) in [(Figure::MedianMicroseconds, 50), (Figure::P99Microseconds, 99)] {
        let microseconds = latencies.iter().map(|latency| latency.as_secs_f64() * 1e6);
        run.extend(percentile(microseconds, percent).map(|value| (figure, value)));
    }
    Ok(run)
}

pub fn rates(traffic: &Traffic, time: Duration) -> Run {
    let each_second = |amount: u64| amount as f64 / time.as_secs_f64();
    Run::from([
        (Figure::Rate, each_second(traffic.arrived.get())),
        (Figure::MebibyteRate, each_second(traffic.arrived_bytes.get()) / MEBIBYTE),
    ])
}

fn cpu_seconds(servers: &[Server]) -> anyhow::Result<Run> {
    let mut seconds = Run::from([(Figure::CpuClients, server::own_cpu_seconds()?)]);
    for (figure, server) in [Figure::CpuSender, Figure::CpuReceiver].into_iter().zip(servers) {
        seconds.insert(figure, server.cpu_seconds()?);
    }
    Ok(seconds)
}
