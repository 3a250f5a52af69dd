//! What is sent, and how.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Workload {
    pub name: &'static str,
    pub body_bytes: usize,
    /// They share one connection, except over HTTP.
    pub senders: usize,
    /// Unconfirmed sends of each sender.
    pub in_flight: usize,
}

const ALL: &[Workload] = &[
    Workload { name: "256b", body_bytes: 256, senders: 1, in_flight: 1024 },
    Workload { name: "4kib", body_bytes: 4 << 10, senders: 1, in_flight: 1024 },
    Workload { name: "256kib", body_bytes: 256 << 10, senders: 1, in_flight: 1024 },
    Workload { name: "1-sender", body_bytes: 256, senders: 1, in_flight: 1 },
    Workload { name: "64-senders", body_bytes: 256, senders: 64, in_flight: 1 },
];

impl ValueEnum for Workload {
    fn value_variants<'a>() -> &'a [Self] {
        ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let Self { name, body_bytes, senders, in_flight } = self;
        let help = format!("{body_bytes} bytes; {senders} x {in_flight} in flight");
        Some(PossibleValue::new(name).help(help))
    }
}
