//! Partial files that their sender has forgotten, and that take up room that others wait for.
//!
//! A sender withdraws what it no longer offers, but not if it was restarted or wiped in between.
//! The sign of that is a sender that is linked and offers nothing on the lane. A lane that is paused, or
//! stands behind a waiting one of higher priority, looks the same. So such a file is deleted only
//! when another lane waits for its room.

use std::collections::BTreeSet;

use waypost_api::{LaneState, MachineName, Period, QueueName};
use waypost_storage::state::PartialBody;
use waypost_storage::{BodyId, Map, SteadyTime};

use super::lane::LaneReceiver;
use super::partials;
use crate::cx::{Cx, Task};
use crate::wire::link::Answer;

/// A file must be found twice, this far apart, since a new link's lanes do not all open at once.
const BETWEEN_LOOKS: Period = Period(60_000);

#[derive(Default)]
pub(super) struct Orphans {
    /// The full queues with partial files, for which a lane has waited since the last look.
    wanted: BTreeSet<QueueName>,
    /// Whether a lane has waited for the node's room since then, of which every file holds some.
    are_all_wanted: bool,
    /// The files that the last look found.
    suspects: BTreeSet<BodyId>,
    next_look: Option<SteadyTime>,
}

impl Orphans {
    /// Plans a look if `answer` has a lane to `queue` wait for room of which partial files hold some.
    pub(super) fn note_answer(&mut self, queue: &QueueName, answer: &Answer, cx: &mut Cx) {
        let files = &cx.state().body_files;
        match answer {
            Answer::Wait { state: LaneState::QueueFull, .. } if files.partial_bytes(queue) > 0 => {
                self.wanted.insert(queue.clone());
            }
            Answer::Wait { state: LaneState::DiskFull, .. } if !files.partial().is_empty() => {
                self.are_all_wanted = true;
            }
            _ => return,
        }
        let due = *self.next_look.get_or_insert(cx.env.now.steady + BETWEEN_LOOKS);
        cx.env.schedule.at(due, Task::WaitingLanes);
    }

    /// Deletes the forgotten files if it is time to look, and returns whether it was. `linked` has
    /// each linked peer with its open lanes.
    pub(super) fn look_if_due<'a>(
        &mut self,
        linked: impl Iterator<Item = (&'a MachineName, &'a Map<u32, LaneReceiver>)>,
        cx: &mut Cx,
    ) -> bool {
        let Some(due) = self.next_look else { return false };
        if cx.env.now.steady < due {
            cx.env.schedule.at(due, Task::WaitingLanes);
            return false;
        }
        let Self { wanted, are_all_wanted, suspects, .. } = std::mem::take(self);
        for (peer, lanes) in linked {
            let is_busy = |file: &PartialBody| {
                lanes.get(&file.lane).is_some_and(|lane| lane.may_need_files_for(&file.queue))
            };
            let found = partials::of_peer(peer, cx.state())
                .filter(|(_, it)| (are_all_wanted || wanted.contains(&it.queue)) && !is_busy(it));
            self.suspects.extend(found.map(|(id, _)| id));
        }
        self.suspects.intersection(&suspects).for_each(|id| cx.storage.release_body(*id));
        true
    }
}
