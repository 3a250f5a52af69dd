//! The table of outgoing lanes, and which of the lanes to one queue may send.

use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;
use waypost_storage::{Map, Position};

use super::lane::{LaneSender, Phase};
use super::wake::siblings;
use crate::directory;
use crate::io::LinkId;

/// A sender for each lane that has been used in this run. Any other lane counts as closed.
#[derive(Default)]
pub(super) struct Lanes(Map<BacklogId, LaneSender>);

impl Lanes {
    pub(super) fn get(&self, lane: BacklogId) -> Option<&LaneSender> {
        self.0.get(&lane)
    }

    /// The lane's sender, which is created on first use.
    pub(super) fn sender(&mut self, lane: BacklogId) -> &mut LaneSender {
        self.0.entry(lane).or_insert_with(|| LaneSender::new(lane))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &LaneSender> {
        self.0.values()
    }

    /// The sender that a frame from `link` is about, unless the frame belongs to a round that has
    /// ended. A late ack must never be taken for the ack of a newer round's batch.
    pub(super) fn in_round(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        number: u32,
    ) -> Option<&mut LaneSender> {
        let sender = self.0.get_mut(&lane)?;
        let round = sender.phase().round()?;
        (round.link == link && round.number == number).then_some(sender)
    }

    /// Whether the lane has messages, and is neither paused nor held by a bulk job.
    pub(super) fn may_start_batch(&self, lane: BacklogId, state: &State) -> bool {
        directory::wants_to_send(lane, state) && !self.get(lane).is_some_and(LaneSender::is_held)
    }

    /// Whether the lane needs a round on `link`: to send, or to find out whether the receiver still
    /// has the messages that it has not finished with.
    pub(super) fn needs_round(&self, lane: BacklogId, link: LinkId, state: &State) -> bool {
        self.may_start_batch(lane, state)
            || state.has_unfinished(lane)
                && !self.get(lane).is_some_and(|it| it.is_compared_on(link))
    }

    /// Whether the lane may start a batch, and no other lane to its queue must send first.
    pub(super) fn is_next_to_send(&self, lane: BacklogId, state: &State) -> bool {
        self.may_start_batch(lane, state) && self.lane_ahead(lane, state).is_none()
    }

    /// Whether the lane's transfer stands still for who knows how long: the lane is kept back, or the
    /// one ahead has been told to wait, perhaps for the very room that the transfer's files hold.
    pub(super) fn has_stalled_transfer(&self, lane: BacklogId, state: &State) -> bool {
        let phase_of = |lane| self.get(lane).map(LaneSender::phase);
        let Some(Phase::Flowing(_, flow)) = phase_of(lane) else { return false };
        let waits =
            |ahead| matches!(phase_of(ahead), Some(Phase::Parked(..) | Phase::BackingOff { .. }));
        flow.transfer().is_some()
            && flow.window().is_empty()
            && !flow.is_building()
            && (!directory::wants_to_send(lane, state)
                || self.lane_ahead(lane, state).is_some_and(waits))
    }

    /// A lane to the same queue that must send first.
    pub(super) fn lane_ahead(&self, lane: BacklogId, state: &State) -> Option<BacklogId> {
        let priority_of = |lane| directory::lane_key(lane, state).priority;
        siblings(lane, state).take_while(|other| *other != lane).find(|other| {
            if priority_of(*other) == priority_of(lane) {
                // An alias has led an older lane to this queue. To keep the order, all of that
                // lane's messages must be acked, not only sent.
                state.backlogs[other].count > 0
            } else {
                self.has_more_to_send(*other, state)
            }
        })
    }

    /// Whether the lane has messages that are in no batch yet, and has not failed.
    fn has_more_to_send(&self, lane: BacklogId, state: &State) -> bool {
        let next_to_send = match self.get(lane).map(LaneSender::phase) {
            Some(Phase::Failed { .. }) => return false,
            Some(Phase::Flowing(_, flow)) => flow.window().next_to_send(),
            _ => Position::MIN,
        };
        let last_page = state.backlogs[&lane].pages.last_key_value();
        last_page.is_some_and(|(_, page)| page.last >= next_to_send)
    }
}
