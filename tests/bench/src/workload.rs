//! What is sent, how, and through which systems.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::pace::Pace;
use crate::systems::System::{self, *};

/// What a run does, and so which figures it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Sends as fast as it can for a time.
    Flow,
    /// Sends at a pace, and times each message.
    Latency(Pace),
    /// Sends a fixed amount over a slow link.
    Link,
    /// Fills the sender while the receiver is down, and then starts that.
    Drain,
    /// Fills each node in turn, and kills it.
    Backlog,
    /// Sends for a long time, and watches the servers.
    Soak,
}

/// How the messages use the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Plain,
    /// Each has an idempotency key.
    Keys,
    /// Each is a commit of its own.
    OwnCommits,
    /// They go round this many queues, each with its consumer.
    Queues(usize),
    /// This many consumers compete for them, each on its own connection.
    Consumers(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    about: &'static str,
    pub shape: Shape,
    pub usage: Usage,
    /// About the mean, if the sizes are mixed.
    pub body_bytes: usize,
    pub mixed_sizes: bool,
    /// They share one connection, except over HTTP.
    pub senders: usize,
    /// Unconfirmed sends of each sender.
    pub in_flight: usize,
    pub slow_syncs: bool,
    /// Those that run it unless others are asked for.
    pub systems: &'static [System],
}

pub const PLAIN: Workload = Workload {
    name: "256b",
    about: "256 bytes, 1,024 in flight",
    shape: Shape::Flow,
    usage: Usage::Plain,
    body_bytes: 256,
    mixed_sizes: false,
    senders: 1,
    in_flight: 1024,
    slow_syncs: false,
    systems: &[
        Waypost,
        WaypostCli,
        WaypostWatched,
        WaypostCalls,
        WaypostHttp,
        WaypostAmqp,
        WaypostDotnet,
        WaypostOutbox,
        WaypostPython,
        NatsFastest,
        Nats,
        NatsPython,
        RabbitmqQuorum,
        Floor,
    ],
};

const INTERFACES: &[System] =
    &[Waypost, WaypostCalls, WaypostCli, WaypostHttp, WaypostAmqp, WaypostDotnet, Nats, Floor];
const SYNCED: &[System] = &[Waypost, NatsSynced, RabbitmqQuorum, Floor];

const fn like_plain(name: &'static str, about: &'static str) -> Workload {
    Workload { name, about, systems: &[Waypost], ..PLAIN }
}

const ALL: &[Workload] = &[
    PLAIN,
    Workload {
        body_bytes: 4 << 10,
        systems: &[Waypost, WaypostCli, Nats, Floor],
        ..like_plain("4kib", "4 KiB")
    },
    Workload {
        body_bytes: 256 << 10,
        systems: &[Waypost, Nats, RabbitmqQuorum, Floor],
        ..like_plain("256kib", "256 KiB")
    },
    Workload {
        senders: 64,
        in_flight: 1,
        systems: &[Waypost, WaypostHttp, Nats, Floor],
        ..like_plain("64-senders", "64 senders, each waiting for its confirmation")
    },
    Workload {
        in_flight: 1,
        systems: &[Waypost, WaypostDotnet, WaypostOutbox, WaypostWcf, NatsSynced, Floor],
        ..like_plain("1-sender", "one sender that waits for each confirmation")
    },
    Workload {
        shape: Shape::Latency(Pace::Steady(200)),
        systems: SYNCED,
        ..like_plain("latency", "from send to receive, at 200 a second")
    },
    Workload { usage: Usage::Queues(10_000), ..like_plain("queues", "10,000 queues in turn") },
    Workload { usage: Usage::Consumers(100), ..like_plain("consumers", "100 competing consumers") },
    Workload { usage: Usage::Keys, ..like_plain("keys", "a key on every message") },
    Workload {
        shape: Shape::Drain,
        systems: &[Waypost, RabbitmqQuorum],
        ..like_plain("drain", "a backlog, from the receiving server's start")
    },
    Workload { shape: Shape::Backlog, ..like_plain("queued-batches", "a long queue, in batches") },
    Workload {
        shape: Shape::Backlog,
        usage: Usage::OwnCommits,
        ..like_plain("queued-singly", "a long queue, with a commit for each message")
    },
    Workload { shape: Shape::Link, ..like_plain("link-256b", "100 ms round trip, 50 Mbit/s") },
    Workload {
        shape: Shape::Link,
        body_bytes: 4 << 10,
        ..like_plain("link-4kib", "the same with 4 KiB")
    },
    Workload {
        body_bytes: 4 << 10,
        mixed_sizes: true,
        systems: INTERFACES,
        ..like_plain("mixed", "sizes from 32 bytes to 512 KiB")
    },
    Workload {
        shape: Shape::Latency(Pace::Bursts),
        body_bytes: 4 << 10,
        mixed_sizes: true,
        systems: INTERFACES,
        ..like_plain("bursts", "the same sizes in bursts")
    },
    Workload {
        slow_syncs: true,
        systems: SYNCED,
        ..like_plain("slow-256b", "256b with 5 ms added to each sync")
    },
    Workload {
        senders: 64,
        in_flight: 1,
        slow_syncs: true,
        systems: SYNCED,
        ..like_plain("slow-64-senders", "64-senders with the same")
    },
    Workload {
        in_flight: 1,
        slow_syncs: true,
        systems: &[Waypost, NatsSynced, Floor],
        ..like_plain("slow-1-sender", "1-sender with the same")
    },
    Workload { shape: Shape::Soak, ..like_plain("soak", "256b for a long time; only if named") },
];

impl Workload {
    /// The workload whose floor counts for this one. Only a whole, unhindered route has one.
    pub fn floor(&self) -> Option<&'static str> {
        let name = if self.systems.contains(&Floor) { self.name } else { PLAIN.name };
        (!matches!(self.shape, Shape::Link | Shape::Backlog)).then_some(name)
    }
}

impl ValueEnum for Workload {
    fn value_variants<'a>() -> &'a [Self] {
        ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.about))
    }
}
