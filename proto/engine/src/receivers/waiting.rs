//! Other machines' lanes that this node has told to wait, filed under what they wait for. A change
//! then costs work only for the lanes that it concerns.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::QueueName;

use crate::io::LinkId;

/// Identifies another machine's lane while it is open here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct InboundId {
    pub(super) link: LinkId,
    /// The sender's number for the lane.
    pub(super) lane: u32,
}

/// What has to change before a lane can get another answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    /// The queue is missing, full or closed to the sender.
    Queue(QueueName),
    /// The node is short of disk space, or of memory for large transfers.
    Room,
}

/// Invariant: a lane is in `due`, or in `waiting` under the cause that `cause_of` gives, or absent.
#[derive(Default)]
pub(super) struct WaitingLanes {
    waiting: BTreeMap<Awaited, BTreeSet<InboundId>>,
    cause_of: BTreeMap<InboundId, Awaited>,
    /// The causes that have changed since their lanes were last answered.
    changed: BTreeSet<Awaited>,
    /// The lanes that are to be answered.
    due: BTreeSet<InboundId>,
}

impl WaitingLanes {
    pub(super) fn wait_for(&mut self, lane: InboundId, cause: Awaited) {
        self.remove(lane);
        self.waiting.entry(cause.clone()).or_default().insert(lane);
        self.cause_of.insert(lane, cause);
    }

    pub(super) fn make_due(&mut self, lane: InboundId) {
        self.remove(lane);
        self.due.insert(lane);
    }

    pub(super) fn remove(&mut self, lane: InboundId) {
        self.due.remove(&lane);
        let Some(cause) = self.cause_of.remove(&lane) else { return };
        let lanes = self.waiting.get_mut(&cause).expect("a waiting lane is filed under its cause");
        lanes.remove(&lane);
        if lanes.is_empty() {
            self.waiting.remove(&cause);
        }
    }

    /// Notes that `cause` has changed, and returns how many lanes wait for that.
    pub(super) fn note_change(&mut self, cause: Awaited) -> usize {
        let count = self.waiting.get(&cause).map_or(0, BTreeSet::len);
        if count > 0 {
            self.changed.insert(cause);
        }
        count
    }

    /// Up to `most` lanes to answer. Each stays due until it waits again or is removed. Changes are taken
    /// up only between passes, so that a cause that keeps changing starves no lane.
    pub(super) fn due(&mut self, most: usize) -> Vec<InboundId> {
        if self.due.len() < most {
            for cause in std::mem::take(&mut self.changed) {
                for lane in self.waiting.remove(&cause).unwrap_or_default() {
                    self.cause_of.remove(&lane);
                    self.due.insert(lane);
                }
            }
        }
        self.due.iter().copied().take(most).collect()
    }

    pub(super) fn has_work(&self) -> bool {
        !self.due.is_empty() || !self.changed.is_empty()
    }

    /// All lanes that are waiting or due.
    pub(super) fn lanes(&self) -> impl Iterator<Item = InboundId> {
        self.cause_of.keys().chain(&self.due).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(name: &str) -> Awaited {
        Awaited::Queue(name.parse().expect("a queue's name"))
    }

    #[test]
    fn a_change_concerns_only_the_lanes_that_wait_for_it() {
        let mut waiting = WaitingLanes::default();
        let lanes = [1, 2, 3].map(|number| InboundId { link: LinkId(1), lane: number });
        waiting.wait_for(lanes[0], queue("a"));
        waiting.wait_for(lanes[1], queue("b"));
        waiting.wait_for(lanes[2], Awaited::Room);
        assert_eq!(waiting.note_change(queue("c")), 0);
        assert!(!waiting.has_work());

        assert_eq!(waiting.note_change(queue("b")), 1);
        assert_eq!(waiting.due(10), [lanes[1]]);
        waiting.wait_for(lanes[1], Awaited::Room);
        waiting.remove(lanes[2]);
        assert_eq!(waiting.note_change(Awaited::Room), 1);
        assert_eq!(waiting.due(10), [lanes[1]]);
    }
}
