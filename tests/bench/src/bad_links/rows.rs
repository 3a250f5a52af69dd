//! What is measured on bad links, and the targets.

use std::fmt;

use serde::Serialize;

use self::Bound::{AtLeast, AtMost, TimesNats};
use self::Figure::*;
use crate::shaper::Shape;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    Waypost,
    NatsCubic,
    NatsBbr,
}

impl System {
    pub fn tcp_algorithm(self) -> Option<&'static str> {
        match self {
            Self::Waypost => None,
            Self::NatsCubic => Some("cubic"),
            Self::NatsBbr => Some("bbr"),
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tcp_algorithm() {
            Some(algorithm) => write!(f, "nats-{algorithm}"),
            None => f.write_str("waypost"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    LinkPercent,
    /// IP bytes both ways, lost ones included, for each byte of body.
    BytesPerByte,
    TcpPercent,
    MegabytesADay,
    SecondsToReach,
    Seconds,
    PeakMebibytes,
    BaselinePercent,
}

impl Figure {
    pub fn unit(self) -> &'static str {
        match self {
            LinkPercent => "% of the link",
            BytesPerByte => "bytes for each",
            TcpPercent => "% for TCP",
            MegabytesADay => "MB a day",
            SecondsToReach => "s from the hub",
            Seconds => "s",
            PeakMebibytes => "MiB at most",
            BaselinePercent => "% of the baseline",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    /// At least this many times the figure of NATS on its better TCP algorithm.
    TimesNats(f64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    Default,
    Metered,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Hub {
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cargo {
    /// Incompressible bodies of 4 KiB.
    Random,
    /// JSON of about 235 bytes.
    Readings,
}

impl Cargo {
    pub fn terms(self) -> Terms {
        if self == Self::Readings { Terms::Metered } else { Terms::Default }
    }
}

#[derive(Clone, Copy)]
pub enum Task {
    Backlog(Shape, Cargo),
    BesideTcp(Shape),
    Idle(Terms, Hub),
    Outages,
    Memory {
        senders: usize,
        bytes: u64,
    },
    /// Names a workload.
    Loopback(&'static str),
}

#[derive(PartialEq)]
pub enum Load {
    /// Needs so little CPU that all such rows run at once.
    Light,
    /// Runs beside the light rows, but no other heavy one.
    Heavy,
}

pub struct Row {
    pub name: &'static str,
    pub task: Task,
    bounds: &'static [(Figure, Bound)],
}

impl Row {
    pub fn load(&self) -> Load {
        match self.task {
            Task::Backlog(shape, _) if shape.bytes_per_second > 1.25e6 => Load::Heavy,
            Task::Memory { .. } | Task::Loopback(_) => Load::Heavy,
            _ => Load::Light,
        }
    }

    pub fn targets(&self) -> Vec<(Figure, Bound)> {
        let mut targets = self.bounds.to_vec();
        if let Task::Backlog(shape, Cargo::Random) = self.task {
            targets.push((LinkPercent, TimesNats(1.0)));
            targets.push((BytesPerByte, AtMost(1.15 + shape.loss)));
        }
        targets
    }
}

const NARROW: Shape = Shape::new(600, 0.0, 128);
const REACHABLE: (Figure, Bound) = (SecondsToReach, AtMost(5.0));
const SMALL_MEMORY: &[(Figure, Bound)] = &[(PeakMebibytes, AtMost(128.0))];
const AS_FAST: &[(Figure, Bound)] = &[(BaselinePercent, AtLeast(95.0))];

const fn row(name: &'static str, task: Task, bounds: &'static [(Figure, Bound)]) -> Row {
    Row { name, task, bounds }
}

const fn backlog(round_trip_ms: u64, loss_percent: f64, kbit: u32) -> Task {
    Task::Backlog(Shape::new(round_trip_ms, loss_percent, kbit), Cargo::Random)
}

pub const ROWS: &[Row] = &[
    row("satellite", backlog(600, 1.0, 10_000), &[(LinkPercent, AtLeast(75.0))]),
    row("mobile", backlog(80, 2.0, 20_000), &[(LinkPercent, AtLeast(88.0))]),
    row("low-orbit", backlog(50, 0.5, 50_000), &[(LinkPercent, AtLeast(90.0))]),
    row("radio", backlog(200, 5.0, 1_000), &[(LinkPercent, AtLeast(86.0))]),
    row("narrow", Task::Backlog(NARROW, Cargo::Random), &[(LinkPercent, AtLeast(88.0))]),
    row("two-hops", backlog(1200, 2.0, 700), &[]),
    row("poor-wifi", backlog(25, 7.0, 4_000), &[]),
    row("long-fat", backlog(600, 0.5, 100_000), &[]),
    // The controller has not been tuned on these three links. Keep them out of its simulation.
    row("ferry", backlog(350, 3.0, 3_000), &[]),
    row("rural", backlog(45, 1.5, 1_500), &[]),
    row("microwave", backlog(130, 0.8, 7_000), &[]),
    row("beside-tcp", Task::BesideTcp(Shape::new(60, 0.0, 8_000)), &[(TcpPercent, AtLeast(33.3))]),
    row(
        "readings",
        Task::Backlog(NARROW, Cargo::Readings),
        &[(BytesPerByte, AtMost(0.12)), (LinkPercent, TimesNats(2.0))],
    ),
    row("idle", Task::Idle(Terms::Default, Hub::On), &[(MegabytesADay, AtMost(1.5)), REACHABLE]),
    row(
        "idle-metered",
        Task::Idle(Terms::Metered, Hub::On),
        &[(MegabytesADay, AtMost(0.5)), REACHABLE],
    ),
    row("hub-off", Task::Idle(Terms::Metered, Hub::Off), &[(MegabytesADay, AtMost(1.0))]),
    row("outages", Task::Outages, &[(BytesPerByte, AtMost(1.3))]),
    row("4-gib", Task::Memory { senders: 1, bytes: 4 << 30 }, SMALL_MEMORY),
    row("20-senders", Task::Memory { senders: 20, bytes: 64 << 20 }, SMALL_MEMORY),
    row("loopback-256b", Task::Loopback("256b"), AS_FAST),
    row("loopback-256kib", Task::Loopback("256kib"), AS_FAST),
];
