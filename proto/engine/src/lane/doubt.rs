//! Whether an outgoing message may have arrived, and giving one up.

use waypost_api::{Class, LaneState};
use waypost_storage::backlog::BacklogId;

use super::outbound::Phase;
use crate::engine::{Engine, Subject};

impl Engine {
    /// A message leaves the lane undelivered, which those who await delivery must learn.
    pub(crate) fn note_given_up(&mut self, lane: BacklogId) {
        self.outbound(lane).last_given_up = Some(self.now.wall);
    }

    /// Makes a dead letter of an outgoing message that is not in flight.
    pub(crate) fn give_up(&mut self, mut subject: Subject, class: Class, why: &str) {
        let in_doubt = self.is_exposed(subject.backlog, subject.entry.position);
        subject.history.outcome_unknown |= in_doubt && !subject.entry.extra().dead;
        self.note_given_up(subject.backlog);
        let doubt = if in_doubt { " (outcome unknown: it may have arrived)" } else { "" };
        self.dead_letter(subject, class, &format!("{why}{doubt}"));
    }

    /// Whether the receiver may have this message.
    pub(crate) fn is_exposed(&self, lane: BacklogId, position: u64) -> bool {
        let Some(progress) = self.state.progress.get(&lane) else { return false };
        let flowing = self
            .lanes
            .outbound
            .get(&lane)
            .filter(|outbound| matches!(outbound.phase, Phase::Flowing { .. }));
        position
            < flowing
                .map_or(progress.exposed_below, |outbound| outbound.next)
                .max(progress.doubled_below)
    }

    /// Whether the receiver is about to say what became of this message.
    pub(crate) fn is_in_flight(&self, lane: BacklogId, position: u64) -> bool {
        // After a start, the first try to connect may show that it has arrived.
        if self.is_exposed(lane, position)
            && self.wait_reason(lane).state() == LaneState::Connecting
        {
            return true;
        }
        self.lanes.outbound.get(&lane).is_some_and(|outbound| match outbound.phase {
            _ if outbound.stored.iter().any(|range| range.contains(&position)) => true,
            Phase::Flowing { .. } => position < outbound.next,
            Phase::Opening | Phase::Answered(..) => {
                position < self.state.progress[&lane].exposed_below
            }
            Phase::Closed | Phase::Parked(..) | Phase::Failed(..) => false,
        })
    }

    pub(crate) fn has_flights(&self, lane: BacklogId) -> bool {
        self.lanes.outbound.get(&lane).is_some_and(|outbound| match outbound.phase {
            Phase::Opening | Phase::Answered(..) => true,
            Phase::Failed(..) => false,
            _ => {
                !outbound.flights.is_empty()
                    || !outbound.stored.is_empty()
                    || outbound.building.is_some()
            }
        })
    }
}
