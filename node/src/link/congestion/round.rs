//! The acks and losses of one round, and what they say about the packets of the round before.

use std::time::{Duration, Instant};

/// A round trip of this many times the base shows a queue.
pub(super) const SHORT_QUEUE: f64 = 1.125;
/// The same for a long one. Even after a cut to 0.7, such a flight fills the path.
const LONG_QUEUE: f64 = 1.45;
/// A round trip below this share of the longest one shows that the queue has room.
const QUEUE_WITH_ROOM: f64 = 0.85;
/// A base round trip of this many times the shortest one is put down to other flows' queue.
const CROWDED: f64 = 1.4;
/// Each ack releases two packets, so one waits even on a link with room.
const BUNCHED_PACKETS: f64 = 1.0;
/// The loss of a flight's last packets is noticed only in the next round.
const UNDECIDED_PACKETS: f64 = 2.0;

/// What a path's round trips have been. Each is the mean of a round, so it covers jitter.
#[derive(Clone, Copy)]
pub(super) struct RoundTrips {
    /// The lowest since the last drain began.
    pub(super) base: Duration,
    pub(super) shortest: Duration,
    pub(super) longest: Duration,
}

impl RoundTrips {
    pub(super) fn new(first: Duration) -> Self {
        Self { base: first, shortest: first, longest: first }
    }

    pub(super) fn with(self, round_trip: Duration) -> Self {
        Self {
            base: self.base.min(round_trip),
            shortest: self.shortest.min(round_trip),
            longest: self.longest.max(round_trip),
        }
    }

    fn queue_at(&self, round_trip: Duration, packets: f64) -> Queue {
        match round_trip.div_duration_f64(self.base) * (1.0 - BUNCHED_PACKETS / packets) {
            ..SHORT_QUEUE => Queue::Empty,
            LONG_QUEUE.. => Queue::Long,
            _ if round_trip < self.longest.mul_f64(QUEUE_WITH_ROOM) => Queue::PartlyFull,
            _ => Queue::PerhapsFull,
        }
    }
}

/// What a round trip says about the bottleneck's queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Queue {
    Empty,
    /// Short, and it has been much longer, so it drops nothing now.
    PartlyFull,
    /// Short, and it has never been much longer.
    PerhapsFull,
    /// Longer than the window's lower bound alone would make it.
    Long,
}

/// What became of the packets of one round trip.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    /// Acked or lost.
    pub(super) bytes: f64,
    pub(super) packets: f64,
    /// The share that was lost, with the losses of earlier flights that were noticed late.
    pub(super) loss: f64,
    /// The same without those, for a flight that was sent more slowly than the one before.
    pub(super) own_loss: f64,
    /// Whether a router marked any packet with ECN.
    pub(super) is_marked: bool,
    pub(super) queue: Queue,
    /// Whether a queue stays on the path even while this connection drains.
    pub(super) is_crowded: bool,
}

/// The packets that one ack covers.
#[derive(Clone, Copy)]
pub(super) struct Ack {
    pub(super) bytes: u64,
    pub(super) packets: u32,
    /// When the newest was sent.
    pub(super) sent: Instant,
}

#[derive(Clone)]
pub(super) struct Round {
    pub(super) start: Instant,
    previous_start: Instant,
    pub(super) acked_bytes: u64,
    lost_bytes: u64,
    /// The part of `lost_bytes` that was sent before the previous round.
    late_lost_bytes: u64,
    /// The sum and number of the round trips of acks for several packets. An ack for one packet
    /// may have waited for a second, which would look like a queue.
    prompt_acks: (Duration, u32),
    shortest_round_trip: Option<Duration>,
    pub(super) is_marked: bool,
    /// Whether the sender had enough data to use the window. If not, the round says little.
    pub(super) used_window: bool,
}

impl Round {
    pub(super) fn new(start: Instant, previous_start: Instant) -> Self {
        Self {
            start,
            previous_start,
            acked_bytes: 0,
            lost_bytes: 0,
            late_lost_bytes: 0,
            prompt_acks: (Duration::ZERO, 0),
            shortest_round_trip: None,
            is_marked: false,
            used_window: false,
        }
    }

    pub(super) fn on_ack(&mut self, now: Instant, ack: Ack) {
        let round_trip = now - ack.sent;
        self.acked_bytes += ack.bytes;
        self.shortest_round_trip =
            Some(self.shortest_round_trip.unwrap_or(round_trip).min(round_trip));
        if ack.packets > 1 {
            self.prompt_acks = (self.prompt_acks.0 + round_trip, self.prompt_acks.1 + 1);
        }
    }

    pub(super) fn on_loss(&mut self, sent: Instant, bytes: u64) {
        self.lost_bytes += bytes;
        if sent < self.previous_start {
            self.late_lost_bytes += bytes;
        }
    }

    /// `None` before the first ack.
    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.prompt_acks.0.checked_div(self.prompt_acks.1).or(self.shortest_round_trip)
    }

    pub(super) fn flight(&self, mtu: u64, round_trip: Duration, usual: RoundTrips) -> Flight {
        let (bytes, mtu) = ((self.acked_bytes + self.lost_bytes) as f64, mtu as f64);
        let own_lost_bytes = (self.lost_bytes - self.late_lost_bytes) as f64;
        let decided_bytes = (bytes - UNDECIDED_PACKETS * mtu).max(bytes / 2.0);
        Flight {
            bytes,
            packets: bytes / mtu,
            loss: self.lost_bytes as f64 / bytes,
            own_loss: own_lost_bytes / decided_bytes,
            is_marked: self.is_marked,
            queue: usual.queue_at(round_trip, bytes / mtu),
            is_crowded: usual.base > usual.shortest.mul_f64(CROWDED),
        }
    }
}
