//! Verdicts that a full disk has refused.
//!
//! The client has settled these messages and cannot be told, and their leases never run out. A
//! release would hand the same message to the same client again, and keep it from draining the
//! queue. So the connection keeps the leases, and repeats the verdicts until there is room.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use waypost_api::{Error, ErrorCode, LeaseId, Settle};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Well below the count of refusals at which the engine refuses a whole commit.
const VERDICTS_PER_RETRY: usize = 4096;

/// Those of a commit's `settles` that were refused only because the disk is full.
pub(super) fn refused_for_room(
    settles: Vec<Settle>,
    refused: &[(LeaseId, Error)],
) -> BTreeMap<LeaseId, Settle> {
    let for_room = refused.iter().filter(|(_, error)| error.code == ErrorCode::DiskFull);
    let leases: BTreeSet<LeaseId> = for_room.map(|(lease, _)| *lease).collect();
    let settles = settles.into_iter().filter(|settle| leases.contains(&settle.lease));
    settles.map(|settle| (settle.lease, settle)).collect()
}

#[derive(Default)]
pub(super) struct Postponed {
    settles: VecDeque<Settle>,
    /// Set exactly while there are `settles`.
    retry_at: Option<Instant>,
}

impl Postponed {
    pub(super) fn add(&mut self, settles: impl IntoIterator<Item = Settle>, now: Instant) {
        self.settles.extend(settles);
        self.schedule(now);
    }

    pub(super) fn count(&self) -> usize {
        self.settles.len()
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Vec<Settle> {
        if self.retry_at.take_if(|retry_at| *retry_at <= now).is_none() {
            return Vec::new();
        }
        let due = self.settles.drain(..self.settles.len().min(VERDICTS_PER_RETRY)).collect();
        self.schedule(now);
        due
    }

    fn schedule(&mut self, now: Instant) {
        if !self.settles.is_empty() {
            self.retry_at.get_or_insert(now + RETRY_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::Verdict;

    use super::*;

    fn poison(lease: u64) -> Settle {
        Settle { lease: LeaseId(lease), verdict: Verdict::Poison { error: "bad".into() } }
    }

    #[test]
    fn only_a_verdict_that_lacked_room_is_worth_repeating() {
        let refused = [(1, ErrorCode::LeaseLost), (2, ErrorCode::DiskFull)]
            .map(|(lease, code)| (LeaseId(lease), Error::new(code, "refused")));
        let kept = refused_for_room((1..=3).map(poison).collect(), &refused);
        assert_eq!(kept.into_values().collect::<Vec<_>>(), [poison(2)]);
    }

    #[test]
    fn every_verdict_comes_back_after_a_pause_and_in_bounded_batches() {
        let mut postponed = Postponed::default();
        let start = Instant::now();
        postponed.add([], start);
        assert_eq!(postponed.retry_at(), None);
        postponed.add((1..=VERDICTS_PER_RETRY as u64).map(poison), start);
        postponed.add([poison(0)], start + RETRY_INTERVAL / 2);
        assert!(postponed.take_due(start + RETRY_INTERVAL / 2).is_empty());
        assert_eq!(postponed.take_due(start + RETRY_INTERVAL).len(), VERDICTS_PER_RETRY);
        assert_eq!(postponed.take_due(start + 2 * RETRY_INTERVAL), [poison(0)]);
        assert_eq!((postponed.count(), postponed.retry_at()), (0, None));
    }
}
