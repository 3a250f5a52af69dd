//! A lane at its sender: opening it, and forgetting what the receiver has stored.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use waypost_api::{Class, Error, LaneState, Priority, QueuePath, Subqueue, Timestamp};
use waypost_storage::Few;
use waypost_storage::backlog::{BacklogId, LaneKey, Place};
use waypost_storage::record::Change;
use waypost_storage::state::{Mark, Progress};

use super::batches::{Building, Unit};
use super::gathering::Gathering;
use crate::engine::{Engine, Stall, Step, Target, Task};
use crate::io::LinkId;
use crate::log::AfterSync;
use crate::wire::link::{Answer, Frame};

const FAILED_REST_MS: u64 = 2000;

#[derive(Default)]
pub(super) struct Outbound {
    /// Rises with each `Open`, so that frames of an earlier try are told apart.
    pub(super) round: u32,
    pub(super) phase: Phase,
    pub(super) link: Option<LinkId>,
    /// The transaction or message that the round was opened for.
    pub(super) announced: Option<Unit>,
    /// Everything below this position has been put into a batch in this round.
    pub(super) next: u64,
    /// The receiver's marks, once it has taken the batches in flight.
    pub(super) marks: Few<Mark>,
    pub(super) building: Option<Building>,
    pub(super) gathering: Gathering,
    pub(super) flights: VecDeque<Flight>,
    /// On the receiver's disk, and still to be removed here.
    pub(super) stored: VecDeque<RangeInclusive<u64>>,
    /// Where the log ended after the latest removal.
    pub(super) removed_at: u64,
    /// Set while it is parked without a slot on the link: when it asks for one again.
    pub(super) rests_until: Option<u64>,
    /// Operators' jobs that keep it from sending.
    holds: u32,
    pub(super) since: Option<Timestamp>,
    pub(super) last_progress: Option<Timestamp>,
    pub(super) last_given_up: Option<Timestamp>,
    pub(super) delivered_total: u64,
}

#[derive(Clone, Default)]
pub(super) enum Phase {
    #[default]
    Closed,
    Opening,
    /// The receiver has answered, and its marks are being checked.
    Answered(Vec<Mark>, Answer),
    Parked(LaneState, String),
    /// It may send once the log is synced through `after`.
    Flowing {
        credit: u64,
        largest_body: u64,
        after: u64,
    },
    /// This node's own store has failed it, until the steady clock reads this.
    Failed(Error, u64),
}

/// A batch that awaits its acknowledgment.
pub(super) struct Flight {
    pub(super) first: u64,
    pub(super) mark: Mark,
    pub(super) bytes: u64,
}

impl Engine {
    pub(super) fn outbound(&mut self, lane: BacklogId) -> &mut Outbound {
        self.lanes.outbound.entry(lane).or_default()
    }

    pub(super) fn key_of(&self, lane: BacklogId) -> &LaneKey {
        self.state.lane_key(lane).expect("a lane is never deleted")
    }

    pub(crate) fn wake_lane(&mut self, lane: BacklogId) {
        self.schedule.now(Task::Lane(lane));
    }

    /// The lanes to the same queue, in the order in which they may send.
    pub(super) fn siblings(&self, lane: BacklogId) -> impl Iterator<Item = BacklogId> {
        self.state.lanes_beside(self.key_of(lane)).iter().map(|(_, lane)| *lane)
    }

    pub(super) fn wake_siblings(&mut self, lane: BacklogId) {
        let others: Vec<BacklogId> = self.siblings(lane).filter(|other| *other != lane).collect();
        others.into_iter().for_each(|other| self.wake_lane(other));
    }

    pub(crate) fn on_lane_grown(&mut self, lane: BacklogId) {
        match *self.outbound(lane) {
            Outbound {
                phase: Phase::Flowing { .. }, link: Some(link), announced: None, ..
            } => {
                self.offer_turn(link, lane);
            }
            _ => self.wake_lane(lane),
        }
    }

    pub(crate) fn on_lane_shrunk(&mut self, lane: BacklogId) {
        self.outbound(lane).removed_at = self.tail.head();
        self.wake_lane(lane);
        self.wake_siblings(lane);
        self.wake_watchers();
    }

    pub(crate) fn open_target(
        &mut self,
        target: &Target,
        priority: Priority,
        delayed: bool,
    ) -> BacklogId {
        match target {
            Target::Queue(name) if name.is_system() => self.open_queue(QueuePath::dead_letter()),
            Target::Queue(name) => self.open_queue(QueuePath {
                name: name.clone(),
                subqueue: delayed.then(Subqueue::delayed),
            }),
            Target::Lane { host, queue, port } => {
                let lane = self.open_backlog(Place::Lane(LaneKey {
                    host: host.clone(),
                    queue: queue.clone(),
                    priority,
                }));
                if port.is_some() {
                    self.change_progress(lane, |progress| progress.port = *port);
                }
                lane
            }
        }
    }

    pub(super) fn change_progress(&mut self, lane: BacklogId, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.state.progress[&lane].clone();
        change(&mut progress);
        if progress != self.state.progress[&lane] {
            self.record(Change::Progress { lane, progress });
        }
    }

    pub(super) fn is_paused(&self, lane: BacklogId) -> bool {
        let (key, paused) = (self.key_of(lane), &self.state.paused);
        !paused.is_empty()
            && [None, Some(key.queue.clone())]
                .into_iter()
                .any(|queue| paused.contains(&(key.host.clone(), queue)))
    }

    pub(crate) fn wants_to_send(&self, lane: BacklogId) -> bool {
        self.state.backlogs[&lane].count > 0 && !self.is_paused(lane)
    }

    pub(super) fn may_start_batch(&self, lane: BacklogId) -> bool {
        self.wants_to_send(lane)
            && self.lanes.outbound.get(&lane).is_none_or(|outbound| outbound.holds == 0)
    }

    pub(crate) fn hold_lane(&mut self, lane: BacklogId, hold: bool) {
        let outbound = self.outbound(lane);
        outbound.holds = if hold { outbound.holds + 1 } else { outbound.holds - 1 };
        self.wake_lane(lane);
    }

    pub(crate) fn tend_lane(&mut self, lane: BacklogId) -> Step<()> {
        if let Err(error) = Stall::sift(self.advance_lane(lane))? {
            self.fail_lane(lane, error);
        }
        Ok(())
    }

    pub(super) fn fail_lane(&mut self, lane: BacklogId, error: Error) {
        self.note_failure(&error);
        self.end_round(lane);
        let until = self.now.steady + FAILED_REST_MS;
        self.set_phase(lane, Phase::Failed(error, until));
        self.schedule.at(until, Task::Lane(lane));
        self.wake_siblings(lane);
    }

    fn advance_lane(&mut self, lane: BacklogId) -> Step<()> {
        let now = self.now.steady;
        if let Phase::Failed(_, until) = self.outbound(lane).phase {
            if now < until {
                self.schedule.at(until, Task::Lane(lane));
                return Ok(());
            }
            self.outbound(lane).phase = Phase::Closed;
        }
        if let Outbound { phase: Phase::Parked(..), rests_until: Some(until), .. } =
            *self.outbound(lane)
        {
            if now < until {
                self.schedule.at(until, Task::Lane(lane));
                return Ok(());
            }
            self.outbound(lane).phase = Phase::Closed;
        }
        self.without_hurry(|engine| engine.forget_stored(lane))?;
        if let Phase::Answered(marks, answer) = self.outbound(lane).phase.clone() {
            self.follow_answer(lane, &marks, answer)?;
        }
        let is_outdated = match self.outbound(lane).announced {
            // The receiver keeps memory for it, which a lane ahead may be waiting for.
            Some(unit) => !self.is_next_to_send(lane) || self.unit_from(lane, 0)? != Some(unit),
            None => {
                matches!(self.outbound(lane).phase, Phase::Parked(..)) && !self.wants_to_send(lane)
            }
        };
        if is_outdated
            && matches!(self.outbound(lane).phase, Phase::Parked(..) | Phase::Flowing { .. })
        {
            self.end_round(lane);
        }
        if !self.may_start_batch(lane) {
            return Ok(());
        }
        let Some(peer) = self.member(&self.key_of(lane).host) else { return Ok(()) };
        let Some(link) = self.link_to(&peer) else {
            self.dial_for(peer, lane);
            return Ok(());
        };
        let synced = self.tail.synced;
        match self.outbound(lane).phase {
            Phase::Closed => self.ask_for_slot(lane, link),
            Phase::Flowing { after, .. } if after <= synced => self.offer_turn(link, lane),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn set_phase(&mut self, lane: BacklogId, phase: Phase) {
        let now = self.now.wall;
        let outbound = self.outbound(lane);
        (outbound.phase, outbound.since) = (phase, Some(now));
        self.wake_watchers();
    }

    pub(super) fn open_lane(&mut self, lane: BacklogId, link: LinkId, announced: Option<Unit>) {
        self.end_round(lane);
        let epochs = self.state.progress[&lane].epochs.iter().map(|(epoch, _)| *epoch).collect();
        let queue = self.key_of(lane).queue.clone();
        let outbound = self.outbound(lane);
        outbound.round = outbound.round.wrapping_add(1);
        (outbound.link, outbound.announced, outbound.phase) =
            (Some(link), announced, Phase::Opening);
        let need = announced.map(|unit| unit.need).unwrap_or_default();
        let frame = Frame::Open { lane: lane.0, round: outbound.round, queue, epochs, need };
        self.send_frame(link, &frame);
        self.change_slots(link, |slots| slots.on_opening(lane));
    }

    /// Whatever was in flight is in doubt until the next round's marks come.
    pub(crate) fn end_round(&mut self, lane: BacklogId) {
        let outbound = self.outbound(lane);
        let (link, exposed) = (outbound.link.take(), outbound.next);
        let was_flowing = matches!(std::mem::take(&mut outbound.phase), Phase::Flowing { .. });
        (outbound.announced, outbound.building, outbound.next) = (None, None, 0);
        outbound.flights.clear();
        if was_flowing {
            self.change_progress(lane, |progress| progress.exposed_below = exposed);
        }
        if let Some(link) = link {
            self.drop_parcel(link, lane);
            self.change_slots(link, |slots| slots.on_closed(lane));
            self.send_frame(link, &Frame::Close { lane: lane.0 });
        }
    }

    /// The lane that a frame from `link` is about, unless the frame is of an earlier round.
    fn addressed(&mut self, link: LinkId, lane: u32, round: u32) -> Option<&mut Outbound> {
        let outbound = self.lanes.outbound.get_mut(&BacklogId(lane))?;
        (outbound.link == Some(link) && outbound.round == round).then_some(outbound)
    }

    pub(crate) fn on_opened(
        &mut self,
        link: LinkId,
        lane: u32,
        round: u32,
        marks: Vec<Mark>,
        answer: Answer,
    ) {
        let awaited = self
            .addressed(link, lane, round)
            .filter(|outbound| !matches!(outbound.phase, Phase::Flowing { .. }));
        if let Some(outbound) = awaited {
            outbound.phase = Phase::Answered(marks, answer);
            self.wake_lane(BacklogId(lane));
            self.change_slots(link, |slots| slots.on_answered(BacklogId(lane)));
        }
    }

    pub(crate) fn on_reopen(&mut self, link: LinkId, lane: u32, round: u32) {
        if self.addressed(link, lane, round).is_some() {
            self.end_round(BacklogId(lane));
            self.wake_lane(BacklogId(lane));
        }
    }

    pub(crate) fn on_stored(&mut self, link: LinkId, lane: u32, round: u32, new_credit: u64) {
        let Some(outbound) = self.addressed(link, lane, round) else { return };
        let (Phase::Flowing { credit, .. }, Some(flight)) =
            (&mut outbound.phase, outbound.flights.pop_front())
        else {
            return;
        };
        *credit = new_credit;
        outbound.stored.push_back(flight.first..=flight.mark.position);
        self.without_hurry(|engine| engine.acknowledge(BacklogId(lane), flight.mark, flight.first));
        self.wake_lane(BacklogId(lane));
    }

    /// Notes the receiver's mark, and forgets the epochs that lie wholly before the lane's messages.
    pub(super) fn acknowledge(&mut self, lane: BacklogId, mark: Mark, before: u64) {
        let held_from = self.state.backlogs[&lane]
            .pages
            .keys()
            .next()
            .map_or(before, |first| before.min(*first));
        self.change_progress(lane, |progress| {
            progress.acked = Some((mark.epoch, mark.position));
            let past = progress
                .ranges()
                .take_while(|(epoch, range)| *epoch != mark.epoch && range.end <= held_from)
                .count();
            progress.epochs.drain(..past);
        });
    }

    pub(super) fn forget_stored(&mut self, lane: BacklogId) -> Step<()> {
        while let Some(range) = self.outbound(lane).stored.front().cloned() {
            let key = self.load_from(lane, *range.start())?.filter(|key| key <= range.end());
            let page = key.and_then(|key| self.state.page((lane, key)));
            let entries = page.into_iter().flat_map(|page| page.entries_from(*range.start()));
            let (mut count, mut last, mut journaled) = (0, None, Vec::new());
            for entry in entries.take_while(|entry| entry.position <= *range.end()) {
                (count, last) = (count + 1, Some(entry.position));
                journaled.extend(entry.extra().journal.then_some(entry.position));
            }
            let Some(last) = last else {
                self.outbound(lane).stored.pop_front();
                continue;
            };
            for position in journaled {
                let key = self.key_of(lane);
                self.journal_sent(lane, position, key.address());
            }
            self.record(Change::Remove { backlog: lane, first: *range.start(), last });
            self.totals.forwarded += count;
            let now = self.now.wall;
            let outbound = self.outbound(lane);
            (outbound.delivered_total, outbound.last_progress) =
                (outbound.delivered_total + count, Some(now));
            if last == *range.end() {
                outbound.stored.pop_front();
            }
        }
        Ok(())
    }

    fn follow_answer(&mut self, lane: BacklogId, marks: &[Mark], answer: Answer) -> Step<()> {
        if !self.reconcile(lane, marks)? {
            self.end_round(lane);
            return Ok(());
        }
        // The marks have shown that the receiver has nothing of what is left.
        let goes = matches!(answer, Answer::Go { .. });
        self.change_progress(lane, |progress| {
            progress.exposed_below = if goes { u64::MAX } else { 0 }
        });
        match answer {
            Answer::Go { credit, largest_body } => {
                self.outbound(lane).marks = marks.into();
                // After a crash the node must know that these may have been transmitted.
                self.set_phase(
                    lane,
                    Phase::Flowing { credit, largest_body, after: self.tail.head() },
                );
                self.after_sync(AfterSync::Run(Task::Lane(lane)));
            }
            Answer::Wait { state, reason } => {
                let reason = waypost_api::text::one_line(&reason);
                tracing::debug!("messages for {} wait: {reason}", self.key_of(lane).host);
                self.set_phase(lane, Phase::Parked(state, reason));
            }
            Answer::Never { reason } => {
                if let Some(unit) = self.outbound(lane).announced {
                    while let Some(entry) = self
                        .entry_from(lane, unit.first)?
                        .filter(|entry| entry.position <= unit.last)
                    {
                        let subject = self.movable(lane, entry)?;
                        self.give_up(subject, Class::TooLarge, &reason);
                    }
                }
                self.end_round(lane);
            }
        }
        Ok(())
    }
}
