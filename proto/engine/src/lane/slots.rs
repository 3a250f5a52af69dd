//! How many lanes a sender has open on one link.
//!
//! A receiver keeps memory for each open lane, and closes a link with too many. And `Open` frames
//! bypass the link's window, so thousands at once would hold up everything behind them. A sender
//! therefore opens lanes a few at a time, and at the limit closes one that is idle or parked.

use std::collections::{BTreeMap, VecDeque};

use waypost_storage::backlog::BacklogId;
use waypost_storage::{Map, Set};

use super::outbound::Phase;
use crate::engine::{Engine, Task};
use crate::io::LinkId;

/// `Open` frames that may be unanswered on one link.
const OPENING_AT_ONCE: usize = 512;
/// Open lanes that are looked at in one search for one to close.
const SEARCHED: usize = 64;
const SEARCH_AGAIN_MS: u64 = 100;
/// A parked lane that lost its slot asks again after this long at the earliest, and at least
/// [`REST_MS_PER_LANE`] after the lane before it. Together, such lanes then ask at a bounded rate.
const REST_MS: u64 = 10_000;
const REST_MS_PER_LANE: u64 = 10;

/// A waiting lane's place in the line. The highest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// The receiver has told it to wait before.
    WasParked,
    New,
    /// The receiver has taken its messages before.
    HasDelivered,
}

/// One link's open lanes, and those that wait to be opened.
#[derive(Default)]
pub(crate) struct Slots {
    opening: Set<BacklogId>,
    /// Each answered lane, with its ticket in `oldest_first`.
    answered: Map<BacklogId, u64>,
    oldest_first: BTreeMap<u64, BacklogId>,
    tickets: u64,
    /// By [`Urgency`]. A lane in it may no longer want a slot.
    lines: [VecDeque<BacklogId>; 3],
    in_line: Set<BacklogId>,
    /// When the latest rest ends, of the lanes that have never delivered and of those that have. A
    /// flood of lanes to missing queues must not lengthen the rest of one whose queue was briefly full.
    rests_end: [u64; 2],
}

impl Slots {
    fn join_line(&mut self, lane: BacklogId, urgency: Urgency) {
        if !self.in_line.insert(lane) {
            return;
        }
        let line = &mut self.lines[urgency as usize];
        // The newest lane goes first, so that a flood of lanes to missing queues delays none after it.
        if urgency == Urgency::New { line.push_front(lane) } else { line.push_back(lane) }
    }

    fn next_in_line(&mut self) -> Option<BacklogId> {
        let lane = self.lines.iter_mut().rev().find_map(VecDeque::pop_front)?;
        self.in_line.swap_remove(&lane);
        Some(lane)
    }

    /// Returns when the rest ends.
    fn begin_rest(&mut self, now: u64, has_delivered: bool) -> u64 {
        let end = &mut self.rests_end[usize::from(has_delivered)];
        *end = (now + REST_MS).max(*end + REST_MS_PER_LANE);
        *end
    }

    fn open_count(&self) -> usize {
        self.opening.len() + self.answered.len()
    }

    pub(super) fn on_opening(&mut self, lane: BacklogId) {
        self.opening.insert(lane);
    }

    /// Also makes an answered lane the last to be considered for closing.
    pub(super) fn on_answered(&mut self, lane: BacklogId) {
        self.on_closed(lane);
        self.tickets += 1;
        self.answered.insert(lane, self.tickets);
        self.oldest_first.insert(self.tickets, lane);
    }

    pub(super) fn on_closed(&mut self, lane: BacklogId) {
        self.opening.swap_remove(&lane);
        if let Some(ticket) = self.answered.swap_remove(&lane) {
            self.oldest_first.remove(&ticket);
        }
    }
}

impl Engine {
    fn slots(&mut self, link: LinkId) -> Option<&mut Slots> {
        self.peers.links.get_mut(&link).map(|session| &mut session.slots)
    }

    /// Notes a change to one of the link's lanes, which may let the next in line open.
    pub(super) fn change_slots(&mut self, link: LinkId, change: impl FnOnce(&mut Slots)) {
        let Some(slots) = self.slots(link) else { return };
        change(slots);
        if !slots.in_line.is_empty() {
            self.schedule.now(Task::Slots(link));
        }
    }

    /// Opens a closed lane now, or when its turn comes.
    pub(super) fn ask_for_slot(&mut self, lane: BacklogId, link: LinkId) {
        let urgency = if self.outbound(lane).rests_until.take().is_some() {
            Urgency::WasParked
        } else if self.state.progress[&lane].acked.is_some() {
            Urgency::HasDelivered
        } else {
            Urgency::New
        };
        let Some(slots) = self.slots(link) else { return };
        slots.join_line(lane, urgency);
        self.fill_slots(link);
    }

    pub(crate) fn fill_slots(&mut self, link: LinkId) {
        let limit = self.config.tuning.open_lanes;
        while let Some(slots) = self.slots(link) {
            if slots.in_line.is_empty() || slots.opening.len() >= OPENING_AT_ONCE {
                return;
            }
            if slots.open_count() >= limit && !self.free_slot(link) {
                return self.schedule.at(self.now.steady + SEARCH_AGAIN_MS, Task::Slots(link));
            }
            let Some(lane) = self.slots(link).and_then(Slots::next_in_line) else { return };
            let peer = self.member(&self.key_of(lane).host);
            let is_its_link = peer.is_some_and(|peer| self.link_to(&peer) == Some(link));
            if is_its_link
                && matches!(self.outbound(lane).phase, Phase::Closed)
                && self.may_start_batch(lane)
            {
                self.open_lane(lane, link, None);
            }
        }
    }

    /// Closes the oldest lane that is parked or has nothing to send. Returns whether there was one.
    fn free_slot(&mut self, link: LinkId) -> bool {
        for _ in 0..SEARCHED {
            let Some(slots) = self.slots(link) else { break };
            let Some(lane) = slots.oldest_first.values().next().copied() else { break };
            slots.on_answered(lane);
            if self.has_flights(lane) {
                continue;
            }
            let phase = self.outbound(lane).phase.clone();
            if matches!(phase, Phase::Parked(..)) {
                self.end_round(lane);
                let (now, has_delivered) =
                    (self.now.steady, self.state.progress[&lane].acked.is_some());
                let Some(slots) = self.slots(link) else { break };
                let until = slots.begin_rest(now, has_delivered);
                // It goes on showing why it waits.
                let outbound = self.outbound(lane);
                outbound.phase = phase;
                outbound.rests_until = Some(until);
                self.schedule.at(until, Task::Lane(lane));
                return true;
            }
            if !self.is_next_to_send(lane) {
                self.end_round(lane);
                return true;
            }
        }
        false
    }
}
