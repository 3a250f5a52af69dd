//! One direction of a simulated link.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// IPv4's and UDP's.
const HEADER_BYTES: usize = 28;

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) round_trip: Duration,
    pub(super) loss: f64,
    pub(super) bytes_per_second: f64,
    /// Packets that would wait longer are dropped.
    pub(super) queue: Duration,
    /// With a policer, the queue is a token bucket of that size, and packets in it do not wait.
    pub(super) is_policed: bool,
    /// Each packet is delayed by up to this much more, without being overtaken.
    pub(super) jitter: Duration,
}

impl Shape {
    /// A link whose queue holds one round trip, and at least 100 ms.
    pub(super) fn new(round_trip_ms: u64, loss_percent: f64, kbit: u32) -> Self {
        Self {
            round_trip: Duration::from_millis(round_trip_ms),
            loss: loss_percent / 100.0,
            bytes_per_second: f64::from(kbit) * 125.0,
            queue: Duration::from_millis(round_trip_ms.max(100)),
            is_policed: false,
            jitter: Duration::ZERO,
        }
    }

    pub(super) fn queue_ms(self, queue: u64) -> Self {
        Self { queue: Duration::from_millis(queue), ..self }
    }

    pub(super) fn policed(self) -> Self {
        Self { is_policed: true, ..self }
    }

    pub(super) fn jitter_ms(self, jitter: u64) -> Self {
        Self { jitter: Duration::from_millis(jitter), ..self }
    }
}

pub(super) struct Bottleneck {
    random: fastrand::Rng,
    busy_until: Instant,
    /// When each packet arrives, and the number of its flow.
    under_way: VecDeque<(Instant, usize, Vec<u8>)>,
    /// With headers, and with what was then lost.
    pub(super) offered_bytes: u64,
}

impl Bottleneck {
    pub(super) fn new(now: Instant, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { random, busy_until: now, under_way: VecDeque::new(), offered_bytes: 0 }
    }

    pub(super) fn send(&mut self, now: Instant, shape: &Shape, flow: usize, packet: Vec<u8>) {
        let bytes = packet.len() + HEADER_BYTES;
        self.offered_bytes += bytes as u64;
        if self.busy_until - now > shape.queue {
            return;
        }
        let sending = Duration::from_secs_f64(bytes as f64 / shape.bytes_per_second);
        self.busy_until = self.busy_until.max(now) + sending;
        if self.random.f64() >= shape.loss {
            let leaves = if shape.is_policed { now } else { self.busy_until };
            let arrives = leaves + shape.round_trip / 2 + shape.jitter.mul_f64(self.random.f64());
            self.under_way.push_back((arrives, flow, packet));
        }
    }

    pub(super) fn next_arrival(&self) -> Option<Instant> {
        self.under_way.front().map(|(arrives, ..)| *arrives)
    }

    pub(super) fn receive(&mut self, now: Instant) -> Option<(usize, Vec<u8>)> {
        let (_, flow, packet) = self.under_way.pop_front_if(|(arrives, ..)| *arrives <= now)?;
        Some((flow, packet))
    }
}
