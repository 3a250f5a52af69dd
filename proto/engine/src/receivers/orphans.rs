//! Partial files that their sender has forgotten, and that take up the quota of a queue.
//!
//! A sender withdraws what it no longer offers, but not if it was restarted or wiped in between.
//! The sign of that is a sender that is linked and offers nothing on the lane. A paused lane looks
//! the same, so such a file is deleted only when another lane waits for its room.

use std::collections::BTreeSet;

use waypost_api::{Period, QueueName};
use waypost_storage::{BodyId, Map, SteadyTime};

use super::lane::LaneReceiver;
use super::{InboundLink, partials};
use crate::cx::{Cx, Task};
use crate::io::LinkId;

/// A file must be found twice, this far apart, since a new link's lanes do not all open at once.
const BETWEEN_LOOKS: Period = Period(60_000);

#[derive(Default)]
pub(super) struct Orphans {
    /// The full queues with partial files, for which a lane has waited since the last look.
    wanted: BTreeSet<QueueName>,
    /// The files that the last look found.
    suspects: BTreeSet<BodyId>,
    next_look: Option<SteadyTime>,
}

impl Orphans {
    /// A lane waits for room in `queue`, of which partial files hold some.
    pub(super) fn note_wanted(&mut self, queue: &QueueName, cx: &mut Cx) {
        self.wanted.insert(queue.clone());
        let due = *self.next_look.get_or_insert(cx.env.now.steady + BETWEEN_LOOKS);
        cx.env.schedule.at(due, Task::WaitingLanes);
    }

    /// Deletes the forgotten files if it is time to look, and returns whether it was.
    pub(super) fn look_if_due(&mut self, links: &Map<LinkId, InboundLink>, cx: &mut Cx) -> bool {
        let Some(due) = self.next_look else { return false };
        if cx.env.now.steady < due {
            cx.env.schedule.at(due, Task::WaitingLanes);
            return false;
        }
        let Self { wanted, suspects, .. } = std::mem::take(self);
        for InboundLink { peer, lanes, .. } in links.values() {
            let is_busy = |lane| lanes.get(&lane).is_some_and(LaneReceiver::has_large_unit);
            let found = partials::of_peer(peer, cx.state())
                .filter(|(_, it)| wanted.contains(&it.queue) && !is_busy(it.lane));
            self.suspects.extend(found.map(|(id, _)| id));
        }
        self.suspects.intersection(&suspects).for_each(|id| cx.storage.release_body(*id));
        true
    }
}
