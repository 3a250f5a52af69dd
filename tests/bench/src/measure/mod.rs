//! One run of one workload through one system, on fresh servers.

pub mod backlog;
pub mod drain;
pub mod flow;
mod soak;

use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use waypost_client::Period;

use crate::pace::Pace;
use crate::slow_link;
use crate::traffic::{Plan, Traffic};
use crate::workload::{Shape, Workload};

/// A timed run ends early once it has sent this much, to spare the disk.
const MOST_BYTES: u64 = 2 << 30;
/// A sender that outran the route for half an hour would fill the disk with its backlog.
const SOAK_UNDER_WAY: u64 = 1_000_000;

/// How much the workloads send.
#[derive(Clone, clap::Args)]
pub struct Amounts {
    /// How long a run sends; one for latency takes 2.5 times this, and one over a link 10 times
    #[arg(long, short, default_value = "2s")]
    time: Period,
    /// The messages of `drain`
    #[arg(long, value_name = "N", default_value = "500000")]
    drained: NonZeroU64,
    /// The messages of `queued-batches` and `queued-singly`
    #[arg(long, value_name = "N", default_value = "10000000")]
    queued: NonZeroU64,
    /// How long `soak` sends
    #[arg(long, value_name = "TIME", default_value = "30m")]
    soak_time: Period,
    /// Messages a second in `soak` [default: as many as it can]
    #[arg(long, value_name = "N")]
    soak_rate: Option<NonZeroU32>,
    /// Chooses the bodies, the mixed sizes and the bursts
    #[arg(long, default_value = "1")]
    seed: u64,
}

pub struct Trial<'a> {
    pub workload: &'a Workload,
    pub amounts: &'a Amounts,
    /// Empty at first. The servers keep their data in its folders `a` and `b`.
    pub folder: &'a Path,
}

impl Trial<'_> {
    /// The bodies that a run over the slow link sends.
    pub fn link_bytes(&self) -> u64 {
        slow_link::SHAPE.bytes_in(Duration::from(self.amounts.time) * 10) as u64
    }

    fn traffic(&self) -> Rc<Traffic> {
        let (amounts, time) = (self.amounts, Duration::from(self.amounts.time));
        let count = |messages: u64| Plan { messages, ..Plan::ENDLESS };
        let body_bytes = self.workload.body_bytes as u64;
        let plan = match self.workload.shape {
            Shape::Flow => Plan { time, ..count(MOST_BYTES / body_bytes) },
            Shape::Latency(pace) => Plan { time: time * 5 / 2, pace: Some(pace), ..Plan::ENDLESS },
            Shape::Link => count(self.link_bytes() / body_bytes),
            Shape::Drain => count(amounts.drained.get()),
            Shape::Backlog => count(amounts.queued.get()),
            Shape::Soak => Plan {
                time: amounts.soak_time.into(),
                pace: amounts.soak_rate.map(|rate| Pace::Steady(rate.get())),
                most_under_way: SOAK_UNDER_WAY,
                ..Plan::ENDLESS
            },
        };
        Traffic::new(*self.workload, plan, amounts.seed)
    }
}
