//! One timed run. It is the same for every system.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde::Serialize;
use tokio::task::JoinSet;

use crate::bodies::{Bodies, Checker};
use crate::server::{self, Server};
use crate::workload::Workload;

/// A run ends early once it has sent this much, to spare the disk.
const MOST_BYTES: usize = 2 << 30;
const LONGEST_DRAIN: Duration = Duration::from_secs(120);

/// Two running servers, with a message already through them.
pub struct Route<P, C> {
    pub producers: Vec<P>,
    pub consumer: C,
    /// The sender's, then the receiver's.
    pub servers: [Server; 2],
}

pub trait Producer: 'static {
    type Confirmation: Future<Output = anyhow::Result<()>>;

    /// Hands the body to the client library.
    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation>;

    /// Called after the last confirmation.
    async fn finish(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub trait Consumer {
    /// Passes the next body to `check`, and then acknowledges it without waiting.
    async fn next(&mut self, check: impl FnOnce(&[u8]) -> anyhow::Result<()>)
    -> anyhow::Result<()>;

    /// Waits until the server has confirmed the acknowledgments.
    async fn finish(&mut self) -> anyhow::Result<()>;

    /// The messages that the receiving server still has to deliver.
    async fn left_over(&mut self) -> anyhow::Result<u64>;
}

#[derive(Clone, Copy, Serialize)]
pub struct Run {
    pub messages: u64,
    pub seconds: f64,
    /// Messages a second.
    pub rate: f64,
    /// Processor time for each message, in the sending server, the receiving one and the clients.
    pub cpu_microseconds: [f64; 3],
}

pub async fn measure(
    route: Route<impl Producer, impl Consumer>,
    workload: &Workload,
    time: Duration,
) -> anyhow::Result<Run> {
    let Route { producers, mut consumer, servers } = route;
    let bodies = Bodies::new(workload.body_bytes);
    let mut checker = Checker::new(bodies.clone(), workload.senders);
    let cpu = || -> anyhow::Result<[f64; 3]> {
        Ok([servers[0].cpu_seconds()?, servers[1].cpu_seconds()?, server::own_cpu_seconds()?])
    };
    let (cpu_before, begun) = (cpu()?, Instant::now());

    let mut senders = JoinSet::new();
    for (index, producer) in producers.into_iter().enumerate() {
        senders.spawn_local(produce(producer, index, bodies.clone(), *workload, begun + time));
    }
    let producing = async {
        let mut sent = vec![0; workload.senders];
        while let Some(ended) = senders.join_next().await {
            let (index, count) = ended??;
            sent[index] = count;
        }
        Ok(sent)
    };
    let consuming = async {
        while !checker.is_complete() {
            consumer.next(|body| checker.check(body)).await?;
        }
        consumer.finish().await
    };
    let both = tokio::time::timeout(time + LONGEST_DRAIN, async {
        tokio::try_join!(producing, consuming)
    });
    let (sent, ()) = both.await.context("the messages did not all arrive in time")??;

    let (seconds, cpu_after) = (begun.elapsed().as_secs_f64(), cpu()?);
    ensure!(sent == checker.arrived, "sent {sent:?}, but {:?} arrived", checker.arrived);
    let left_over = consumer.left_over().await?;
    ensure!(left_over == 0, "{left_over} messages are left over");
    let messages: u64 = sent.iter().sum();
    let cpu_microseconds =
        [0, 1, 2].map(|who| (cpu_after[who] - cpu_before[who]) * 1e6 / messages as f64);
    Ok(Run { messages, seconds, rate: messages as f64 / seconds, cpu_microseconds })
}

/// Returns the sender's index and how many it sent.
async fn produce(
    mut producer: impl Producer,
    index: usize,
    bodies: Bodies,
    workload: Workload,
    until: Instant,
) -> anyhow::Result<(usize, u64)> {
    let most = (MOST_BYTES / workload.body_bytes / workload.senders) as u64;
    let mut unconfirmed = VecDeque::with_capacity(workload.in_flight);
    let (mut sent, mut is_last) = (0, false);
    while !is_last {
        is_last = sent + 1 == most || sent % 16 == 0 && Instant::now() >= until;
        unconfirmed.push_back(producer.send(bodies.make(index, sent, is_last)).await?);
        sent += 1;
        while unconfirmed.len() >= if is_last { 1 } else { workload.in_flight } {
            unconfirmed.pop_front().context("no send is in flight")?.await?;
        }
    }
    producer.finish().await?;
    Ok((index, sent))
}
