//! Telling a dead connection from a quiet one, and measuring the round trip.

use waypost_api::Period;
use waypost_storage::SteadyTime;

/// Pings also keep a NAT's mapping alive.
const PING_INTERVAL: Period = Period::seconds(5);
/// A connection is dead after this long, plus ten round trips, without a frame.
const SILENCE_LIMIT: Period = Period::seconds(20);
/// Stands in for the round trip until it has been measured.
const ASSUMED_ROUND_TRIP: Period = Period::seconds(1);

/// When one connection last heard from its peer, and when it last pinged.
pub(super) struct Liveness {
    heard_at: SteadyTime,
    pinged_at: SteadyTime,
    round_trip: Option<Period>,
}

impl Liveness {
    pub(super) fn new(now: SteadyTime) -> Self {
        Self { heard_at: now, pinged_at: now, round_trip: None }
    }

    pub(super) fn on_heard(&mut self, now: SteadyTime) {
        self.heard_at = now;
    }

    pub(super) fn restart_ping_interval(&mut self, now: SteadyTime) {
        self.pinged_at = now;
    }

    pub(super) fn next_ping(&self) -> SteadyTime {
        self.pinged_at + PING_INTERVAL
    }

    pub(super) fn round_trip(&self) -> Option<Period> {
        self.round_trip
    }

    /// Takes a shorter round trip at once. A longer one may be only queueing, and is followed slowly.
    pub(super) fn on_round_trip(&mut self, sample: Period) {
        self.round_trip = Some(match self.round_trip {
            Some(old) if old < sample => Period(old.0 + (sample.0 - old.0) / 8),
            _ => sample,
        });
    }

    /// How long the peer has been silent, if that is long enough to give the connection up.
    pub(super) fn fatal_silence(&self, now: SteadyTime) -> Option<Period> {
        let limit = SILENCE_LIMIT.0 + 10 * self.round_trip.unwrap_or(ASSUMED_ROUND_TRIP).0;
        // A node that has missed its own pings was suspended or starved, and has not been listening.
        let has_listened = now <= self.next_ping() + PING_INTERVAL;
        let silence = now.since(self.heard_at);
        (has_listened && silence.0 >= limit).then_some(silence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_fatal_only_while_this_node_has_been_pinging() {
        let mut liveness = Liveness::new(SteadyTime(0));
        liveness.on_round_trip(Period(100));
        assert_eq!(liveness.fatal_silence(SteadyTime(60_000)), None);
        liveness.restart_ping_interval(SteadyTime(20_000));
        assert_eq!(liveness.fatal_silence(SteadyTime(20_999)), None);
        assert_eq!(liveness.fatal_silence(SteadyTime(21_000)), Some(Period(21_000)));
    }

    #[test]
    fn the_round_trip_rises_slowly_and_falls_at_once() {
        let mut liveness = Liveness::new(SteadyTime(0));
        let estimates = [100, 900, 50].map(|sample| {
            liveness.on_round_trip(Period(sample));
            liveness.round_trip().unwrap().0
        });
        assert_eq!(estimates, [100, 200, 50]);
    }
}
