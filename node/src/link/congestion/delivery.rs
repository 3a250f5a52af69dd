//! Measures the rate at which a path delivers.

use std::collections::VecDeque;
use std::time::Instant;

/// A rate counts for this many rounds, so that one bad round does not shrink the window.
const REMEMBERED_ROUNDS: usize = 4;

/// The highest recent delivery rate. Each sample spans one packet's whole round trip, which evens
/// out acks that arrive in bunches.
#[derive(Clone)]
pub(super) struct DeliveryRate {
    /// When each ack of the last round trip came, and the total bytes acked by then. Never empty.
    acks: VecDeque<(Instant, u64)>,
    /// The best sample of each round in bytes a second, the current round first.
    best: [f64; REMEMBERED_ROUNDS],
}

impl DeliveryRate {
    pub(super) fn new(now: Instant) -> Self {
        Self { acks: [(now, 0)].into(), best: [0.0; REMEMBERED_ROUNDS] }
    }

    /// Records an ack for `bytes`, of which the newest packet was sent at `sent`. Returns the bytes
    /// that have been acked since then.
    pub(super) fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64) -> u64 {
        let total = self.acks.back().map_or(0, |(_, total)| *total) + bytes;
        while self.acks.get(1).is_some_and(|(at, _)| *at <= sent) {
            self.acks.pop_front();
        }
        let (previous_ack, total_then) = self.acks[0];
        self.acks.push_back((now, total));
        let was_idle = sent - previous_ack > now - sent;
        let interval = now - if was_idle { sent } else { previous_ack };
        if !interval.is_zero() {
            self.best[0] = self.best[0].max((total - total_then) as f64 / interval.as_secs_f64());
        }
        total - total_then
    }

    /// Forgets the oldest round.
    pub(super) fn start_round(&mut self) {
        self.best.rotate_right(1);
        self.best[0] = 0.0;
    }

    /// Forgets all but the current round.
    pub(super) fn forget_earlier_rounds(&mut self) {
        self.best[1..].fill(0.0);
    }

    pub(super) fn bytes_per_second(&self) -> f64 {
        self.best.into_iter().fold(0.0, f64::max)
    }
}
