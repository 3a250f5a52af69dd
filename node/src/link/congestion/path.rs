//! A model of the network path, and the bounds on the window that follow from it.
//!
//! The path holds its delivery rate times its base round trip: the bandwidth-delay product (BDP).
//! The lower bound is a little more than that, which keeps the link full whatever is lost at random.
//!
//! Time passes in rounds. A round ends when a packet that was sent in it is acked, so the acks of
//! each round tell of the packets of the round before. Every few seconds one round is a drain: the
//! window falls below the BDP, so that this connection's queue empties. The drain's packets show
//! the base round trip and the background loss, and that is how a change of path is noticed.

use std::time::{Duration, Instant};

use super::ceiling::Ceiling;
use super::delivery::DeliveryRate;
use super::round::{Ack, Queue, Round, RoundTrips, SHORT_QUEUE};

/// The lower bound in BDPs. The quarter on top waits in the bottleneck's queue.
const CRUISE_GAIN: f64 = 1.25;
/// The same while the path shows no queue, and so has room: the rate doubles each round.
const SEARCH_GAIN: f64 = 2.0;
/// The window during a drain, in BDPs.
const DRAIN_GAIN: f64 = 0.75;
/// A drain whose round trip is this many times that of the round before met a changing path.
const UNSETTLED: f64 = 1.5;
/// A search starts after this many rounds in a row without a queue.
const ROUNDS_BEFORE_SEARCH: u32 = 2;
/// Drains are at least this many base round trips apart, and at least this long.
const DRAIN_INTERVAL: (u32, Duration) = (12, Duration::from_secs(2));
/// A drain costs a quarter of a round, so the interval is this many times longer while neither the
/// rate nor the round trip suggests that the path has changed.
const CALM_INTERVALS: u32 = 4;
/// A rate below this share of the best since the last drain suggests a change.
const FALLEN_RATE: f64 = 0.9;
/// The queue, in seconds, that Cubic may add to the lower bound's to hold its own against TCP.
const CUBIC_QUEUE: f64 = 0.04;
/// A base round trip that grows this many times in one step is put down to a new path.
const NEW_PATH: f64 = 2.0;
/// The most packets that a gain adds to the BDP. A short queue or a policer drops them all, and
/// quinn closes a connection whose stream has over 1,024 gaps.
const MOST_EXTRA_PACKETS: f64 = 600.0;
/// quinn sends only while more than a packet of the window is free, so this keeps two in flight.
const LEAST_PACKETS: u64 = 3;
/// Added to the lower bound, for the packet that quinn leaves free and one whose ack is delayed.
const SPARE_PACKETS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Search,
    Cruise {
        rounds_without_queue: u32,
    },
    Drain {
        window: u64,
    },
    /// The round after a drain, in which the drain's packets are acked.
    Measure,
}

#[derive(Clone)]
pub(super) struct Path {
    pub(super) mtu: u64,
    phase: Phase,
    round: Round,
    /// The ack that quinn is reporting, packet by packet.
    ack: Option<Ack>,
    rate: DeliveryRate,
    ceiling: Ceiling,
    /// `None` until the first round has ended.
    round_trips: Option<RoundTrips>,
    /// Of the round before the last drain.
    undrained_round_trip: Duration,
    last_drain: Instant,
    /// The best rate since then. Infinite at first, so that the first drain comes early.
    best_rate: f64,
    lower_bound: u64,
    upper_bound: u64,
}

impl Path {
    pub(super) fn new(now: Instant, mtu: u64, initial_window: u64) -> Self {
        Self {
            mtu,
            phase: Phase::Search,
            round: Round::new(now, now),
            ack: None,
            rate: DeliveryRate::new(now),
            ceiling: Ceiling::new(),
            round_trips: None,
            undrained_round_trip: Duration::ZERO,
            last_drain: now,
            best_rate: f64::INFINITY,
            lower_bound: initial_window,
            upper_bound: initial_window,
        }
    }

    pub(super) fn lower_bound(&self) -> u64 {
        self.lower_bound.min(self.upper_bound())
    }

    pub(super) fn upper_bound(&self) -> u64 {
        if let Phase::Drain { window } = self.phase { window } else { self.upper_bound }
    }

    /// Called for each packet that an ack covers, oldest first.
    pub(super) fn on_ack(&mut self, sent: Instant, bytes: u64) {
        let ack = self.ack.get_or_insert(Ack { bytes: 0, packets: 0, sent });
        *ack = Ack { bytes: ack.bytes + bytes, packets: ack.packets + 1, sent };
    }

    /// Called after the last packet that an ack covers.
    pub(super) fn on_end_acks(&mut self, now: Instant, in_flight: u64, window: u64) {
        let Some(ack) = self.ack.take() else { return };
        if ack.sent >= self.round.start && now > self.round.start {
            self.end_round(now);
        }
        self.round.on_ack(now, ack);
        self.round.used_window |= 4 * (in_flight + ack.bytes + self.mtu) >= 3 * window;
        let flight_bytes = self.rate.on_ack(now, ack.sent, ack.bytes);
        let round_trip = now - ack.sent;
        let base = self.round_trips.map_or(round_trip, |round_trips| round_trips.base);
        // A flight that met no queue fits into the path. While the window is small, flights come
        // in bursts, and the rate would show that only a round later.
        let fitting_bytes = if round_trip < base.mul_f64(SHORT_QUEUE) { flight_bytes } else { 0 };
        self.move_bounds(base, ack.bytes, fitting_bytes);
    }

    pub(super) fn on_loss(&mut self, sent: Instant, bytes: u64) {
        self.round.on_loss(sent, bytes);
    }

    pub(super) fn on_congestion_mark(&mut self) {
        self.round.is_marked = true;
    }

    fn move_bounds(&mut self, base: Duration, acked_bytes: u64, fitting_bytes: u64) {
        let sending_rate = self.rate.bytes_per_second() / (1.0 - self.ceiling.background_loss());
        let bdp = sending_rate * base.as_secs_f64();
        let most_extra = MOST_EXTRA_PACKETS * self.mtu as f64;
        let gained = |gain: f64, bytes: f64| (gain * bytes).min(bytes + most_extra) as u64;
        let wanted = match self.phase {
            // A sender with little to send has measured only itself, and keeps what it had.
            Phase::Search => {
                gained(SEARCH_GAIN, bdp.max(fitting_bytes as f64)).max(self.lower_bound)
            }
            Phase::Cruise { .. } => gained(CRUISE_GAIN, bdp) + SPARE_PACKETS * self.mtu,
            Phase::Drain { .. } | Phase::Measure => self.lower_bound,
        };
        // Growing by no more than is acked keeps bursts within twice the path's rate.
        let allowed = (self.ceiling.bytes() as u64).min(self.lower_bound + acked_bytes);
        self.lower_bound = wanted.min(allowed).max(LEAST_PACKETS * self.mtu);
        let for_cubic = gained(CRUISE_GAIN, bdp) + (sending_rate * CUBIC_QUEUE) as u64;
        self.upper_bound = for_cubic.max(self.lower_bound);
    }

    fn end_round(&mut self, now: Instant) {
        let next = Round::new(now, self.round.start);
        let round = std::mem::replace(&mut self.round, next);
        let Some(round_trip) = round.round_trip() else { return };
        let usual = self.round_trips.unwrap_or(RoundTrips::new(round_trip)).with(round_trip);
        self.round_trips = Some(usual);
        let flight = round.flight(self.mtu, round_trip, usual);
        self.phase = match self.phase {
            Phase::Drain { .. } => {
                self.ceiling.on_flight(flight);
                Phase::Measure
            }
            Phase::Measure => self.end_drain(now, &round, round_trip, usual),
            // Too little was sent to learn from. In a search, a full flight is half the window.
            phase if !round.used_window || 4.0 * flight.bytes < self.lower_bound as f64 => phase,
            phase => {
                self.ceiling.on_flight(flight);
                self.best_rate = self.best_rate.max(self.rate.bytes_per_second());
                // A drain would only delay a search that has met no obstacle yet.
                let is_unhindered = phase == Phase::Search
                    && flight.queue == Queue::Empty
                    && self.ceiling.bytes().is_infinite();
                let interval = self.drain_interval(usual.base, flight.queue);
                if !is_unhindered && now - self.last_drain >= interval {
                    self.undrained_round_trip = round_trip;
                    self.start_drain(round.acked_bytes, round_trip.max(now - round.start), usual)
                } else {
                    self.rate.start_round();
                    phase.after_round(flight.queue)
                }
            }
        };
    }

    fn drain_interval(&self, base: Duration, queue: Queue) -> Duration {
        let has_fallen = self.rate.bytes_per_second() < FALLEN_RATE * self.best_rate;
        let intervals = if has_fallen || queue == Queue::Long { 1 } else { CALM_INTERVALS };
        (base * DRAIN_INTERVAL.0).max(DRAIN_INTERVAL.1) * intervals
    }

    /// Takes the rate from the last round alone, which delivered `bytes` in `time`. An older rate
    /// may be that of an older path, and must not be multiplied by the new base round trip.
    fn start_drain(&mut self, bytes: u64, time: Duration, usual: RoundTrips) -> Phase {
        self.rate.forget_earlier_rounds();
        let bdp = bytes as f64 * usual.base.div_duration_f64(time);
        Phase::Drain { window: ((DRAIN_GAIN * bdp) as u64).max(LEAST_PACKETS * self.mtu) }
    }

    fn end_drain(&mut self, now: Instant, round: &Round, base: Duration, old: RoundTrips) -> Phase {
        let cruise = Phase::Cruise { rounds_without_queue: 0 };
        if base > self.undrained_round_trip.mul_f64(UNSETTLED) {
            // If the rate fell, the drain was too shallow. The next round starts another.
            return cruise;
        }
        let (usual, phase) = if base > old.base.mul_f64(NEW_PATH) {
            self.ceiling = Ceiling::new();
            (RoundTrips::new(base), Phase::Search)
        } else {
            (RoundTrips { base, ..old }, cruise)
        };
        (self.round_trips, self.last_drain, self.best_rate) = (Some(usual), now, 0.0);
        self.ceiling.on_drained_flight(round.flight(self.mtu, base, usual));
        phase
    }
}

impl Phase {
    /// The choice between searching and cruising.
    fn after_round(self, queue: Queue) -> Self {
        match self {
            _ if queue != Queue::Empty => Self::Cruise { rounds_without_queue: 0 },
            Self::Cruise { rounds_without_queue }
                if rounds_without_queue < ROUNDS_BEFORE_SEARCH =>
            {
                Self::Cruise { rounds_without_queue: rounds_without_queue + 1 }
            }
            _ => Self::Search,
        }
    }
}
