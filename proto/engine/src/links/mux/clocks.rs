//! Comparing two nodes' timer clocks, so that a message's time in transit counts against its timers.
//!
//! A reading of the peer's clock has aged by its own transit time when it arrives. The shift that it
//! gives is therefore never too small, and shifted timers never fire early. A small `Clock` frame
//! travels faster than a large batch, so it gives the closer estimate.

use waypost_api::Period;
use waypost_storage::{ClockShift, SteadyTime, TimerTime};

/// A sender repeats its reading after this long, since two clocks drift apart.
const READING_INTERVAL: Period = Period::seconds(10);

/// Decides when a sender puts a reading of its timer clock ahead of a batch.
#[derive(Default)]
pub(super) struct OwnReadings {
    sent_at: Option<SteadyTime>,
}

impl OwnReadings {
    /// Whether the peer needs a fresh reading now. If so, the caller must send one.
    pub(super) fn take_due(&mut self, now: SteadyTime) -> bool {
        let is_due = self.sent_at.is_none_or(|at| now >= at + READING_INTERVAL);
        if is_due {
            self.sent_at = Some(now);
        }
        is_due
    }
}

/// What a receiver knows of the peer's timer clock.
#[derive(Default)]
pub(super) struct PeerClock {
    /// The shift that the peer's latest `Clock` frame gave.
    latest: Option<ClockShift>,
}

impl PeerClock {
    pub(super) fn on_reading(&mut self, theirs: TimerTime, ours: TimerTime) {
        self.latest = Some(ClockShift::between(theirs, ours));
    }

    /// The shift for a batch that left at `theirs` and is stored at `ours`.
    pub(super) fn shift(&self, theirs: TimerTime, ours: TimerTime) -> ClockShift {
        let with_transit = ClockShift::between(theirs, ours);
        self.latest.map_or(with_transit, |latest| latest.min(with_transit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_batch_is_shifted_by_what_a_quick_reading_showed() {
        let mut clock = PeerClock::default();
        assert_eq!(clock.shift(TimerTime(1000), TimerTime(18_000)), ClockShift(17_000));
        clock.on_reading(TimerTime(1000), TimerTime(6020));
        assert_eq!(clock.shift(TimerTime(1000), TimerTime(18_000)), ClockShift(5020));
        assert_eq!(clock.shift(TimerTime(2000), TimerTime(7010)), ClockShift(5010));
    }
}
