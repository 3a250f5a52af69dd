//! The retry policy: what becomes of a message after a failed attempt.

use waypost_api::{OnError, QueuePath, QueueSettings, Subqueue};

/// A message's failures before the one that is being decided.
#[derive(Clone, Copy)]
pub(super) struct Failures {
    /// Failed attempts since it entered the queue, or last came back from `;retry`.
    pub(super) cycle_attempts: u32,
    /// How often it has been to `;retry`.
    pub(super) cycles: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Offer the message again at once, in its place.
    RetryNow,
    /// Move it to `;retry` for the retry delay, after which a new cycle begins.
    RetryAfterDelay,
    /// Make no more attempts.
    GiveUp(OnError),
}

/// Decides about a message that has failed in `place`, whose queue has `settings`.
pub(super) fn decide(settings: &QueueSettings, place: &QueuePath, earlier: Failures) -> Decision {
    if earlier.cycle_attempts < settings.retries {
        return Decision::RetryNow;
    }
    // `;retry` returns its messages to the queue itself, so a subqueue has no cycles.
    if place.subqueue.is_none() && earlier.cycles < settings.retry_cycles {
        return Decision::RetryAfterDelay;
    }
    // A system queue holds the last copy of a message, which a failure must not throw away.
    if place.name.is_system() {
        return Decision::GiveUp(OnError::Fault);
    }
    // Poison would move to where it is, and a journal's copy would pass for a message.
    let cannot_move =
        [Some(Subqueue::poison()), Some(Subqueue::journal())].contains(&place.subqueue);
    if settings.on_error == OnError::Move && cannot_move {
        return Decision::GiveUp(OnError::Fault);
    }
    Decision::GiveUp(settings.on_error)
}

#[cfg(test)]
mod tests {
    use waypost_api::Address;

    use super::*;

    const EVERY_ON_ERROR: [OnError; 4] =
        [OnError::Move, OnError::Reject, OnError::Fault, OnError::Drop];
    const CYCLE_USED_UP: Failures = Failures { cycle_attempts: 2, cycles: 0 };
    const ALL_USED_UP: Failures = Failures { cycle_attempts: 2, cycles: 1 };

    fn path(text: &str) -> QueuePath {
        text.parse::<Address>().unwrap().queue
    }

    fn settings(on_error: OnError) -> QueueSettings {
        QueueSettings { retries: 2, retry_cycles: 1, on_error, ..QueueSettings::default() }
    }

    #[test]
    fn a_message_with_retries_left_is_retried_at_once_in_any_place() {
        let earlier = Failures { cycle_attempts: 1, cycles: 1 };
        for place in [path("orders"), path("orders;poison"), QueuePath::dead_letter()] {
            assert_eq!(decide(&settings(OnError::Move), &place, earlier), Decision::RetryNow);
        }
    }

    #[test]
    fn a_message_with_cycles_left_is_retried_after_the_delay() {
        let decision = decide(&settings(OnError::Move), &path("orders"), CYCLE_USED_UP);
        assert_eq!(decision, Decision::RetryAfterDelay);
    }

    #[test]
    fn a_subqueue_has_no_cycles() {
        let decision = decide(&settings(OnError::Move), &path("orders;mine"), CYCLE_USED_UP);
        assert_eq!(decision, Decision::GiveUp(OnError::Move));
    }

    #[test]
    fn after_the_last_attempt_the_setting_applies() {
        for on_error in EVERY_ON_ERROR {
            let decision = decide(&settings(on_error), &path("orders"), ALL_USED_UP);
            assert_eq!(decision, Decision::GiveUp(on_error));
        }
    }

    #[test]
    fn a_system_queue_faults_whatever_its_setting() {
        for on_error in EVERY_ON_ERROR {
            let decision = decide(&settings(on_error), &QueuePath::dead_letter(), ALL_USED_UP);
            assert_eq!(decision, Decision::GiveUp(OnError::Fault));
        }
    }

    #[test]
    fn poison_and_journal_fault_instead_of_moving_but_follow_other_settings() {
        for place in [path("orders;poison"), path("orders;journal")] {
            let moved = decide(&settings(OnError::Move), &place, ALL_USED_UP);
            assert_eq!(moved, Decision::GiveUp(OnError::Fault));
            let dropped = decide(&settings(OnError::Drop), &place, ALL_USED_UP);
            assert_eq!(dropped, Decision::GiveUp(OnError::Drop));
        }
    }
}
