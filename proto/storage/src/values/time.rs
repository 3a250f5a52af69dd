//! The timer clock, on which expiry, delays, retries and the key window are measured.
//!
//! While the node runs, the timer clock counts the time that really passes, whatever is done to
//! the wall clock. Only the time during which the node is off has to be read from the wall clock.
//! In doubt the timer clock falls behind, so a timer may be late but is never early.

use crate::units::TimerTime;
use waypost_api::{Period, Timestamp};

/// A change of [`LogTime::offset`] above this is a step of the wall clock, and not just the
/// difference between two readings.
const STEP_MS: u64 = 250;

/// A reading of the wall clock and the timer clock at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogTime {
    /// The time of day.
    pub wall: Timestamp,
    /// The timer clock minus the wall clock.
    pub offset: i64,
    /// How far the wall clock has been set back and not forward again. If it was set back wrongly,
    /// as on a board that boots in 1970, it may be corrected while the node is off.
    pub setback: u64,
}

impl LogTime {
    /// The timer clock.
    pub fn clock(self) -> TimerTime {
        TimerTime(self.wall.0.saturating_add_signed(self.offset))
    }

    /// What the wall clock shows when the timer clock reads `clock`, unless it steps first.
    pub fn wall_at(self, clock: TimerTime) -> Timestamp {
        Timestamp(clock.0.saturating_add_signed(self.offset.saturating_neg()))
    }

    /// The time after `elapsed` has really passed, when the wall clock shows `wall`.
    pub(crate) fn advanced(self, elapsed: Period, wall: Timestamp) -> Self {
        let offset = (self.clock() + elapsed).0.wrapping_sub(wall.0) as i64;
        let setback = self.setback.saturating_add_signed(offset.saturating_sub(self.offset));
        Self { wall, offset, setback }
    }

    /// The time at a start, where `self` is the last time that the log has.
    pub(crate) fn resumed(self, wall: Timestamp) -> Self {
        let off_ms = wall.0.saturating_sub(self.wall.0);
        // A gap that is long enough to hold the correction of a setback is taken to hold it.
        self.advanced(Period(off_ms.checked_sub(self.setback).unwrap_or(off_ms)), wall)
    }

    /// Whether the wall clock has stepped between `earlier` and this time.
    pub fn has_stepped_since(self, earlier: Self) -> bool {
        self.offset.abs_diff(earlier.offset) > STEP_MS
    }

    /// The timer clock, if the wall clock cannot stand for it.
    pub fn clock_if_apart(self) -> Option<TimerTime> {
        self.has_stepped_since(Self::default()).then(|| self.clock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000;
    const NOW: u64 = 500_000 * HOUR;

    fn started() -> LogTime {
        LogTime::default().resumed(Timestamp(NOW))
    }

    #[test]
    fn a_step_either_way_moves_no_timer_and_is_not_counted_at_the_next_start() {
        for wall in [NOW + 72 * HOUR, NOW - 72 * HOUR] {
            let stepped = started().advanced(Period(5), Timestamp(wall));
            assert_eq!(stepped.clock().0, NOW + 5);
            assert!(stepped.has_stepped_since(started()));
            assert_eq!(stepped.resumed(Timestamp(wall + HOUR)).clock().0, NOW + 5 + HOUR);
        }
    }

    #[test]
    fn a_board_that_boots_in_1970_and_is_corrected_while_off_counts_only_the_real_time() {
        let booted = started().resumed(Timestamp(0));
        assert_eq!(booted.clock().0, NOW);
        let last = booted.advanced(Period(HOUR), Timestamp(HOUR));
        assert_eq!(last.resumed(Timestamp(NOW + 9 * HOUR)).clock().0, NOW + 9 * HOUR);
    }

    #[test]
    fn two_readings_that_are_rounded_apart_are_no_step() {
        assert!(
            !started().advanced(Period(1000), Timestamp(NOW + 1001)).has_stepped_since(started())
        );
    }
}
