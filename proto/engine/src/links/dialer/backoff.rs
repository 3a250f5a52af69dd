//! Exponential back-off, with jitter, between tries to reach a peer.

use std::ops::RangeInclusive;

use waypost_api::Period;
use waypost_storage::SteadyTime;

const FIRST_PAUSE: Period = Period(200);
const MAX_DOUBLINGS: u32 = 20;
/// The longest pause when nothing waits for the peer, or a slower link has just taken over.
pub(super) const IDLE_PAUSE: Period = Period::seconds(30);
/// Each pause is scaled by a random percentage from this range, so that nodes do not dial in step.
pub(super) const JITTER_PERCENT: RangeInclusive<u64> = 60..=120;

/// The failures in a row on one transport, and the pause that they call for.
#[derive(Default)]
pub(super) struct Backoff {
    /// When the last try began or, if it has failed, when it failed.
    last_activity: SteadyTime,
    failures: u32,
    jitter_percent: u64,
}

impl Backoff {
    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    pub(super) fn last_activity(&self) -> SteadyTime {
        self.last_activity
    }

    pub(super) fn record_try(&mut self, now: SteadyTime) {
        self.last_activity = now;
    }

    pub(super) fn record_failure(&mut self, now: SteadyTime, jitter_percent: u64) {
        self.last_activity = now;
        self.failures = self.failures.saturating_add(1);
        self.jitter_percent = jitter_percent;
    }

    pub(super) fn reset(&mut self) {
        self.failures = 0;
    }

    /// When the next try is due, if no pause may exceed `longest` before its jitter.
    pub(super) fn next_try(&self, longest: Period) -> SteadyTime {
        let Some(repeats) = self.failures.checked_sub(1) else { return self.last_activity };
        // A limit above the idle pause means that tries are costly, as with a crowd of dead peers or
        // on a metered link. The pauses then grow eightfold instead of doubling.
        let doublings_per_failure = if longest > IDLE_PAUSE { 3 } else { 1 };
        let doublings = repeats.saturating_mul(doublings_per_failure).min(MAX_DOUBLINGS);
        let pause = longest.0.min(FIRST_PAUSE.0 << doublings);
        self.last_activity + Period(pause * self.jitter_percent / 100)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: SteadyTime = SteadyTime(1000);

    fn pauses(count: usize, longest: Period, jitter_percent: u64) -> Vec<u64> {
        let mut backoff = Backoff::default();
        let fail = |_| {
            backoff.record_failure(NOW, jitter_percent);
            backoff.next_try(longest).since(NOW).0
        };
        (0..count).map(fail).collect()
    }

    #[test]
    fn pauses_double_up_to_the_limit() {
        assert_eq!(pauses(7, Period(4000), 100), [200, 400, 800, 1600, 3200, 4000, 4000]);
        assert_eq!(pauses(1000, IDLE_PAUSE, 100).last(), Some(&30_000));
    }

    #[test]
    fn pauses_grow_eightfold_in_a_crowd_of_dead_peers() {
        assert_eq!(pauses(5, Period(250_000), 100), [200, 1600, 12_800, 102_400, 250_000]);
    }

    #[test]
    fn jitter_scales_the_limit_too() {
        assert_eq!(pauses(3, Period(500), 60), [120, 240, 300]);
    }

    #[test]
    fn there_is_no_pause_after_a_reset() {
        let mut backoff = Backoff::default();
        backoff.record_failure(NOW, 100);
        backoff.reset();
        assert_eq!(backoff.next_try(IDLE_PAUSE), NOW);
    }
}
