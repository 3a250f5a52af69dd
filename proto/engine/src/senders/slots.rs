//! Counting the lanes that are open on one link, and lining up those that wait to be opened.

use std::collections::{BTreeMap, VecDeque};

use waypost_api::Period;
use waypost_storage::backlog::BacklogId;
use waypost_storage::{Map, Set, SteadyTime};

/// How many `Open` frames may be unanswered on one link.
const OPENING_AT_ONCE: usize = 512;
/// A parked lane that lost its slot asks again after this long at the earliest, and at least
/// [`BACK_OFF_PER_LANE`] after the lane before it. Together, such lanes then ask at a bounded rate.
const BACK_OFF: Period = Period(10_000);
const BACK_OFF_PER_LANE: Period = Period(10);

/// A waiting lane's place in the line. The last variant goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Urgency {
    /// The receiver has told the lane to wait before.
    WasParked,
    /// The receiver has never taken the lane's messages.
    New,
    /// The receiver has taken the lane's messages before.
    HasDelivered,
}

/// One link's open lanes, and those that wait to be opened.
///
/// Invariants: no lane is both in `opening` and `answered`; `oldest_first` is the inverse of
/// `answered`; `in_line` is the set of the lanes in `lines`.
#[derive(Default)]
pub(super) struct Slots {
    opening: Set<BacklogId>,
    /// Each answered lane, with its ticket in `oldest_first`.
    answered: Map<BacklogId, u64>,
    oldest_first: BTreeMap<u64, BacklogId>,
    latest_ticket: u64,
    /// A line for each [`Urgency`]. A lane in a line may no longer want a slot.
    lines: [VecDeque<BacklogId>; 3],
    in_line: Set<BacklogId>,
    /// For each [`Urgency`], when the latest back-off ends. They are kept apart, so that a flood of
    /// lanes to missing queues does not delay a lane whose queue was briefly full.
    back_offs_end: [SteadyTime; 3],
}

impl Slots {
    /// Puts the lane in line, unless it is in line already.
    pub(super) fn join_line(&mut self, lane: BacklogId, urgency: Urgency) {
        if !self.in_line.insert(lane) {
            return;
        }
        let line = &mut self.lines[urgency as usize];
        // The newest lane goes first, so that a flood of lanes to missing queues delays none after it.
        if urgency == Urgency::New { line.push_front(lane) } else { line.push_back(lane) }
    }

    pub(super) fn next_in_line(&mut self) -> Option<BacklogId> {
        let lane = self.lines.iter_mut().rev().find_map(VecDeque::pop_front)?;
        self.in_line.swap_remove(&lane);
        Some(lane)
    }

    pub(super) fn has_line(&self) -> bool {
        !self.in_line.is_empty()
    }

    /// Whether another `Open` frame may be sent.
    pub(super) fn may_send_open(&self) -> bool {
        self.opening.len() < OPENING_AT_ONCE
    }

    pub(super) fn open_count(&self) -> usize {
        self.opening.len() + self.answered.len()
    }

    pub(super) fn is_open(&self, lane: BacklogId) -> bool {
        self.opening.contains(&lane) || self.answered.contains_key(&lane)
    }

    pub(super) fn open_lanes(&self) -> impl Iterator<Item = BacklogId> {
        self.opening.iter().chain(self.answered.keys()).copied()
    }

    pub(super) fn on_opening(&mut self, lane: BacklogId) {
        assert!(!self.is_open(lane), "a lane has one round at a time");
        self.opening.insert(lane);
    }

    /// Also makes the lane the last to be considered for closing.
    pub(super) fn on_answered(&mut self, lane: BacklogId) {
        self.on_closed(lane);
        self.latest_ticket += 1;
        self.answered.insert(lane, self.latest_ticket);
        self.oldest_first.insert(self.latest_ticket, lane);
    }

    pub(super) fn on_closed(&mut self, lane: BacklogId) {
        self.opening.swap_remove(&lane);
        if let Some(ticket) = self.answered.swap_remove(&lane) {
            self.oldest_first.remove(&ticket);
        }
    }

    /// The answered lane to consider for closing. Repeated calls go through all of them in turn.
    pub(super) fn next_to_consider(&mut self) -> Option<BacklogId> {
        let lane = *self.oldest_first.values().next()?;
        self.on_answered(lane);
        Some(lane)
    }

    /// Returns when a parked lane that loses its slot `now` may ask again.
    pub(super) fn begin_back_off(&mut self, urgency: Urgency, now: SteadyTime) -> SteadyTime {
        let end = &mut self.back_offs_end[urgency as usize];
        *end = (now + BACK_OFF).max(*end + BACK_OFF_PER_LANE);
        *end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proven_lanes_go_first_then_the_newest_and_parked_ones_last() {
        use Urgency::{HasDelivered, New, WasParked};
        let mut slots = Slots::default();
        for (lane, urgency) in (1..).zip([WasParked, New, New, HasDelivered, HasDelivered]) {
            slots.join_line(BacklogId(lane), urgency);
        }
        slots.join_line(BacklogId(1), HasDelivered);
        let order: Vec<_> = std::iter::from_fn(|| slots.next_in_line()).collect();
        assert_eq!(order, [4, 5, 3, 2, 1].map(BacklogId));
        assert!(!slots.has_line());
    }

    #[test]
    fn an_answer_lets_another_lane_open_but_keeps_the_slot() {
        let mut slots = Slots::default();
        for lane in 0..OPENING_AT_ONCE as u32 {
            slots.on_opening(BacklogId(lane));
        }
        assert!(!slots.may_send_open());
        slots.on_answered(BacklogId(0));
        assert!(slots.may_send_open());
        assert_eq!(slots.open_count(), OPENING_AT_ONCE);
        slots.on_closed(BacklogId(0));
        assert_eq!(slots.open_count(), OPENING_AT_ONCE - 1);
    }

    #[test]
    fn only_answered_lanes_are_considered_for_closing_and_in_turn() {
        let mut slots = Slots::default();
        slots.on_opening(BacklogId(3));
        slots.on_answered(BacklogId(2));
        slots.on_answered(BacklogId(1));
        let order: Vec<_> = std::iter::from_fn(|| slots.next_to_consider()).take(3).collect();
        assert_eq!(order, [2, 1, 2].map(BacklogId));
    }

    #[test]
    fn a_flood_of_back_offs_is_spread_out_and_spares_proven_lanes() {
        let mut slots = Slots::default();
        let mut begin = |urgency| slots.begin_back_off(urgency, SteadyTime(0));
        assert_eq!(begin(Urgency::New), SteadyTime(10_000));
        assert_eq!(begin(Urgency::New), SteadyTime(10_010));
        assert_eq!(begin(Urgency::HasDelivered), SteadyTime(10_000));
    }
}
