//! Messages that an earlier consumer may have died of.
//!
//! A link gets each one alone, so that another death is blamed on the right message. But AMQP cannot
//! tell a client to settle before it expects more, and one that settles in batches would wait for
//! ever. So a link that leaves such a message unsettled for a while is no longer held back.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;
use waypost_api::LeaseId;

const PATIENCE: Duration = Duration::from_secs(3);

/// The suspect messages that one link holds.
#[derive(Default)]
pub(super) struct Suspects {
    /// Lease ids rise, so the first is the oldest delivery.
    unsettled: BTreeSet<LeaseId>,
    paused_until: Option<Instant>,
    settles_late: bool,
}

impl Suspects {
    pub(super) fn delivered(&mut self, lease: LeaseId, now: Instant) {
        self.unsettled.insert(lease);
        self.paused_until = (!self.settles_late).then(|| now + PATIENCE);
    }

    pub(super) fn settled(&mut self, lease: LeaseId) {
        if self.unsettled.remove(&lease) {
            self.paused_until = None;
        }
    }

    /// While this is set, the link is given nothing more.
    pub(super) fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub(super) fn end_pause_if_due(&mut self, now: Instant) {
        self.settles_late |= self.paused_until.take_if(|until| *until <= now).is_some();
    }

    /// If the client dies, the engine charges every suspect that it holds. Only the oldest has
    /// surely reached the application; these others must be released first.
    pub(super) fn behind_the_oldest(&self) -> impl Iterator<Item = LeaseId> {
        self.unsettled.iter().copied().skip(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_paused_for_each_suspect_until_it_has_once_settled_late() {
        let mut suspects = Suspects::default();
        let start = Instant::now();
        suspects.delivered(LeaseId(1), start);
        suspects.end_pause_if_due(start + PATIENCE / 2);
        suspects.settled(LeaseId(0));
        assert_eq!(suspects.paused_until(), Some(start + PATIENCE));
        suspects.settled(LeaseId(1));
        assert_eq!(suspects.paused_until(), None);

        suspects.delivered(LeaseId(2), start);
        assert!(suspects.paused_until().is_some());
        suspects.end_pause_if_due(start + PATIENCE);
        suspects.delivered(LeaseId(3), start + PATIENCE);
        assert_eq!(suspects.paused_until(), None);
        assert_eq!(suspects.behind_the_oldest().collect::<Vec<_>>(), [LeaseId(3)]);
    }
}
