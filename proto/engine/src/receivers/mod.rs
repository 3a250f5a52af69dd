//! The receiving end of forwarding: other machines' lanes to the queues on this node.
//! [`crate::senders`] follows a batch all the way, and says why no failure loses or doubles it.
//!
//! The receiver's share of exactly-once delivery is three rules:
//!
//! - A batch's messages and its mark are recorded in one call, and so in one log frame. A crash
//!   keeps both or neither.
//! - A batch is stored only if it continues from the stored mark. Any other batch ends the round.
//! - `Opened`, `Stored` and `Reopen` are sent only after the next fsync, and in order. The sender
//!   deletes its messages on the word of the first two, so they must never run ahead of the disk.
//!
//! A large unit's files come ahead of its batch, as a [`transfer`]. They change none of these rules.
//! Nor do the [`reports`] of what is finished, on whose word a sender drops its copies.

mod delays;
mod envelopes;
mod lane;
mod marks;
mod numbering;
mod orphans;
mod partials;
mod promises;
mod reports;
mod setbacks;
mod transfer;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use waypost_api::wire::malformed;
use waypost_api::{Error, ErrorCode, LaneState, MachineName, Period, Problem, QueueName};
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;
use waypost_storage::{ClockShift, InflowId, Map, Stall, Step};

pub(crate) use lane::OpenRequest;
use lane::{BatchIs, LaneReceiver, LargeUnits};
use orphans::Orphans;
use partials::Unverified;
use promises::Promises;
use reports::{Opening, Reports};
use setbacks::Setbacks;
use waiting::{Awaited, InboundId, WaitingLanes};

use crate::cx::{Cx, Event, Task};
use crate::io::{Capabilities, Capability, LinkId};
use crate::wire::kept::SenderNote;
use crate::wire::link::{Answer, Batch, Frame, widening};
use crate::wire::transfer::{Offer, OfferAnswer};
use crate::{directory, messages};

const LANES_PER_LINK: usize = 100_000;
const ANSWERS_PER_TURN: usize = 1024;
/// Waiting lanes are answered this long after a change, and a millisecond later for every
/// [`LANES_PER_EXTRA_MS`] of them. A consumer frees a little room with each commit, and answering
/// after each would cost more than the commits do.
const ANSWER_DELAY_MS: u64 = 10;
const LANES_PER_EXTRA_MS: u64 = 50;

/// The lanes that one peer has open on its link.
struct InboundLink {
    peer: MachineName,
    large_units: LargeUnits,
    /// Zero until it has been measured.
    round_trip: Period,
    keeps_copies: bool,
    lanes: Map<u32, LaneReceiver>,
}

/// All lanes that other machines have open here. Only their marks and their partial files
/// survive a restart.
///
/// Invariants: a lane in `waiting` is open and may not send. A lane in `promises` is open and may.
#[derive(Default)]
pub(crate) struct Receivers {
    links: Map<LinkId, InboundLink>,
    waiting: WaitingLanes,
    promises: Promises,
    /// The memory for staged files that are being read back. It is apart from `promises`, which a
    /// slow peer can hold for hours.
    loads: Promises,
    setbacks: Setbacks,
    unverified: Unverified,
    orphans: Orphans,
    reports: Reports,
}

impl Receivers {
    pub(crate) fn start(state: &State) -> Self {
        Self { unverified: Unverified::at_start(state), ..Self::default() }
    }

    /// Learns the link's peer. Must come before any of the link's frames.
    pub(crate) fn on_link_up(
        &mut self,
        peer: &MachineName,
        link: LinkId,
        capabilities: Capabilities,
    ) {
        let large_units = if capabilities.contains(Capability::Transfers) {
            LargeUnits::AsTransfers
        } else {
            LargeUnits::Whole
        };
        let keeps_copies = capabilities.contains(Capability::Kept);
        if keeps_copies {
            self.reports.add_link(peer.clone(), link);
        }
        let (peer, round_trip, lanes) = (peer.clone(), Period(0), Map::default());
        self.links.insert(link, InboundLink { peer, large_units, round_trip, keeps_copies, lanes });
    }

    /// Notes the link's round trip, which decides how much credit its lanes get.
    pub(crate) fn on_round_trip(&mut self, link: LinkId, round_trip: Period) {
        if let Some(inbound) = self.links.get_mut(&link) {
            inbound.round_trip = round_trip;
        }
    }

    /// Closes the link's lanes.
    pub(crate) fn on_link_down(&mut self, link: LinkId, cx: &mut Cx) {
        let inbound = self.links.swap_remove(&link).expect("only a link that is up goes down");
        self.reports.remove_link(&inbound.peer);
        for (lane, mut receiver) in inbound.lanes {
            if let Some(transfer) = receiver.transfer() {
                transfer.suspend(cx);
            }
            self.forget(InboundId { link, lane }, cx);
        }
    }

    /// Handles `Frame::Open`, which also ends the lane's earlier round. An error means that the peer
    /// broke the protocol, and that the link must be closed.
    pub(crate) fn on_open(
        &mut self,
        link: LinkId,
        request: OpenRequest,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let id = InboundId { link, lane: request.lane };
        self.on_close(link, id.lane, cx);
        let Some(inbound) = self.links.get_mut(&link) else { return Ok(()) };
        if inbound.lanes.len() >= LANES_PER_LINK {
            let text = format!("over {LANES_PER_LINK} lanes are open");
            return Err(Error::new(ErrorCode::Protocol, text));
        }
        let receiver = LaneReceiver::new(request, inbound.large_units, inbound.keeps_copies);
        inbound.lanes.insert(id.lane, receiver);
        self.waiting.make_due(id);
        if self.answer(id, cx).is_err() {
            // The lane is still due, and the task can wait for the disk.
            cx.env.schedule.now(Task::WaitingLanes);
        }
        Ok(())
    }

    /// Handles `Frame::Close`.
    pub(crate) fn on_close(&mut self, link: LinkId, lane: u32, cx: &mut Cx) {
        if let Some(inbound) = self.links.get_mut(&link) {
            inbound.lanes.swap_remove(&lane);
            cx.env.emit(Event::PeerLaneClosed { link, lane });
        }
        self.forget(InboundId { link, lane }, cx);
    }

    fn forget(&mut self, id: InboundId, cx: &mut Cx) {
        self.waiting.remove(id);
        self.end_promise(id, cx);
    }

    fn end_promise(&mut self, id: InboundId, cx: &mut Cx) {
        if self.promises.end(id) {
            self.on_space_changed(cx);
        }
        if self.loads.end(id) {
            cx.env.schedule.resume();
        }
    }

    /// The longest parcel that the lane may send. `None` if it may not send, in which case its parts
    /// are left over from a round that has ended, and are to be dropped.
    pub(crate) fn parcel_limit(&self, link: LinkId, lane: u32) -> Option<u64> {
        self.links.get(&link)?.lanes.get(&lane)?.parcel_limit()
    }

    /// Stores a batch whose unpacked envelopes are `bytes`, and acks it after the fsync. `shift`
    /// turns the sender's timer clock into this node's.
    ///
    /// After a wait, the same batch must be offered again before any later one. A refusal means that
    /// the peer broke the protocol, and that the link must be closed.
    pub(crate) fn on_batch(
        &mut self,
        link: LinkId,
        lane: u32,
        batch: &Batch,
        bytes: &[u8],
        shift: ClockShift,
        cx: &mut Cx,
    ) -> Step<()> {
        let id = InboundId { link, lane };
        let round = batch.round;
        let widening = self.links.get(&link).map_or(1, |inbound| widening(inbound.round_trip));
        // A batch of a round that has ended is dropped. The next round's marks will ask for it.
        let Some((peer, receiver)) = in_round(&mut self.links, id, round) else { return Ok(()) };
        let ends_transfer = receiver.transfer().is_some();
        if let Some(transfer) = receiver.transfer() {
            if !transfer.is_complete() {
                return Err(malformed("a batch comes before its files").into());
            }
            let budget = cx.env.config.tuning.promised_bytes;
            if !self.loads.has(id) && !self.loads.try_make(id, transfer.staged_bytes(), budget) {
                return Err(Stall::Wait);
            }
            let finished = receiver.finish_transfer(&mut self.unverified, cx);
            if let Err(failure) = Stall::split_refusal(finished)? {
                self.fail_transfer(id, &failure, cx);
                return Ok(());
            }
        }
        match receiver.store(peer, batch, bytes, shift, cx)? {
            BatchIs::Stored => {
                let credit = messages::credit(receiver.queue(), widening, cx);
                self.end_promise(id, cx);
                let frame = Frame::Stored { lane, round, credit };
                cx.storage.after_sync(Event::Frame { link, frame });
            }
            BatchIs::NotAdmitted(answer) if ends_transfer => {
                self.set_back(id, answer, cx);
                self.turn_down(id, round, cx);
            }
            BatchIs::NotAdmitted(_) | BatchIs::TurnedDown => self.turn_down(id, round, cx),
        }
        Ok(())
    }

    /// Ends the round, so that the sender opens the lane again.
    fn turn_down(&mut self, id: InboundId, round: u32, cx: &mut Cx) {
        let InboundId { link, lane } = id;
        self.on_close(link, lane, cx);
        cx.storage.after_sync(Event::Frame { link, frame: Frame::Reopen { lane, round } });
    }

    /// Handles `Parcel::Offer`. It waits and refuses like [`Self::on_batch`].
    pub(crate) fn on_offer(
        &mut self,
        link: LinkId,
        lane: u32,
        offer: &Offer,
        cx: &mut Cx,
    ) -> Step<()> {
        let id = InboundId { link, lane };
        let round = offer.round;
        let Some((peer, receiver)) = in_round(&mut self.links, id, round) else { return Ok(()) };
        transfer::check_offer(offer)?;
        let answer = receiver.admit_offer(peer, offer, cx)?;
        if matches!(answer, Answer::Go { .. }) {
            cx.env.schedule.now(Task::Offer { link, lane });
            return Ok(());
        }
        // The sender will announce the unit. If it has done so already, and was told to go ahead,
        // then announcing does not show it this obstacle.
        if receiver.has_announced() {
            self.set_back(id, answer, cx);
        }
        let frame = Frame::OfferAnswered { lane, round, answer: OfferAnswer::Declined };
        cx.env.send_frame(link, frame);
        Ok(())
    }

    /// Runs `Task::Offer`: tells the lane where to start, once its files are ready. That can take
    /// long for a large partial file, so it does not hold up the link's inbox.
    pub(crate) fn answer_offer(&mut self, link: LinkId, lane: u32, cx: &mut Cx) -> Step<()> {
        let inbound = self.links.get_mut(&link);
        let Some(receiver) = inbound.and_then(|it| it.lanes.get_mut(&lane)) else { return Ok(()) };
        let round = receiver.round();
        let Some(transfer) = receiver.transfer().filter(|it| !it.is_answered()) else {
            return Ok(());
        };
        match Stall::split_refusal(transfer.prepare(&mut self.unverified, cx))? {
            Ok(offset) => {
                let answer = OfferAnswer::SendFrom(offset);
                cx.env.send_frame(link, Frame::OfferAnswered { lane, round, answer });
            }
            Err(failure) => self.fail_transfer(InboundId { link, lane }, &failure, cx),
        }
        Ok(())
    }

    /// Handles `Parcel::Chunk`. It waits and refuses like [`Self::on_batch`].
    pub(crate) fn on_chunk(
        &mut self,
        link: LinkId,
        lane: u32,
        round: u32,
        offset: u64,
        bytes: &Bytes,
        cx: &mut Cx,
    ) -> Step<()> {
        let id = InboundId { link, lane };
        let Some((_, receiver)) = in_round(&mut self.links, id, round) else { return Ok(()) };
        let transfer = receiver.transfer().ok_or_else(|| malformed("a chunk has no offer"))?;
        transfer.check_chunk(offset, bytes.len() as u64)?;
        if let Err(failure) = Stall::split_refusal(transfer.append(offset, bytes, cx))? {
            self.fail_transfer(id, &failure, cx);
        }
        Ok(())
    }

    /// Handles `Frame::Withdraw`.
    pub(crate) fn on_withdraw(&mut self, link: LinkId, lane: u32, cx: &mut Cx) {
        if let Some(inbound) = self.links.get(&link) {
            partials::release_of_lane(&inbound.peer, lane, |_| false, cx);
        }
    }

    /// Handles `Frame::SenderNote`.
    pub(crate) fn on_sender_note(&self, link: LinkId, note: SenderNote, cx: &mut Cx) {
        if let Some(inbound) = self.links.get(&link) {
            reports::on_sender_note(&inbound.peer, note, cx);
        }
    }

    /// Messages of the inflow may have been finished.
    pub(crate) fn on_finished(&mut self, inflow: InflowId, cx: &mut Cx) {
        self.reports.on_finished(inflow, cx);
    }

    /// Runs `Task::FinishReports`.
    pub(crate) fn send_reports(&mut self, cx: &mut Cx) {
        self.reports.send_due(cx);
    }

    /// Deletes the files of an open lane's transfer, which starts again after a pause.
    fn fail_transfer(&mut self, id: InboundId, failure: &Error, cx: &mut Cx) {
        let InboundLink { peer, lanes, .. } = &self.links[&id.link];
        // The storage logs a full disk by itself, and less often.
        if failure.code != ErrorCode::DiskFull {
            tracing::warn!("a large message from {peer} has to be sent again: {failure}");
        }
        let round = lanes[&id.lane].round();
        partials::release_of_lane(peer, id.lane, |_| false, cx);
        self.set_back(id, setbacks::wait_after(failure, cx.state().name()), cx);
        self.turn_down(id, round, cx);
    }

    /// Has the lane wait for a while, for the reason in `answer`.
    fn set_back(&mut self, id: InboundId, answer: Answer, cx: &mut Cx) {
        // Only an announcement may be answered with `Never`, which gives up the announced messages.
        if let Answer::Wait { .. } = answer {
            let terms = cx.state().terms_with(&self.links[&id.link].peer).in_force();
            self.setbacks.add(id, answer, terms, cx.env.now.steady);
            cx.env.schedule.now(Task::WaitingLanes);
        }
    }

    /// Messages have left a queue or an outgoing lane, which may make room for a waiting lane.
    pub(crate) fn on_shrunk(&mut self, backlog: BacklogId, cx: &mut Cx) {
        match cx.state().backlogs.get(&backlog).and_then(|backlog| backlog.path()) {
            Some(path) => self.on_room_in(path.name.clone(), cx),
            None => self.on_space_changed(cx),
        }
    }

    /// The queue has been created, changed or deleted.
    pub(crate) fn on_queue_changed(&mut self, queue: QueueName, cx: &mut Cx) {
        if directory::queue(&queue, cx).is_err() {
            partials::release_for_queue(&queue, cx);
        }
        self.on_room_in(queue, cx);
    }

    fn on_room_in(&mut self, queue: QueueName, cx: &mut Cx) {
        self.answer_soon(Awaited::Queue(queue), cx);
        self.on_space_changed(cx);
    }

    /// The node may have more room on its disk, or for large transfers in its memory.
    pub(crate) fn on_space_changed(&mut self, cx: &mut Cx) {
        self.answer_soon(Awaited::Room, cx);
    }

    fn answer_soon(&mut self, cause: Awaited, cx: &mut Cx) {
        let count = self.waiting.note_change(cause) as u64;
        if count > 0 {
            let delay = Period(ANSWER_DELAY_MS + count / LANES_PER_EXTRA_MS);
            cx.env.schedule.at(cx.env.now.steady + delay, Task::WaitingLanes);
        }
    }

    /// Runs `Task::WaitingLanes`: answers the lanes whose answer may have changed.
    pub(crate) fn answer_waiting(&mut self, cx: &mut Cx) -> Step<()> {
        let linked = self.links.values().map(|link| (&link.peer, &link.lanes));
        let looked = self.orphans.look_if_due(linked, cx);
        if self.setbacks.end_due(cx.env.now.steady) || looked {
            self.waiting.note_change(Awaited::Room);
        }
        if let Some(end) = self.setbacks.next_end() {
            cx.env.schedule.at(end, Task::WaitingLanes);
        }
        // A lane that has to wait for the disk must not hold up the others.
        let mut result = Ok(());
        for id in self.waiting.due(ANSWERS_PER_TURN) {
            result = self.answer(id, cx).and(result);
        }
        if result.is_ok() && self.waiting.has_work() {
            cx.env.schedule.next_turn(Task::WaitingLanes);
        }
        result
    }

    /// Tells a lane that is due its marks, and whether it may send.
    fn answer(&mut self, id: InboundId, cx: &mut Cx) -> Step<()> {
        let InboundLink { peer, lanes, .. } = &mut self.links[&id.link];
        let receiver = lanes.get_mut(&id.lane).expect("a lane that is due is open");
        // If the lookup tables have failed, an old mark could be missed, and its messages would be
        // sent twice. So the lane gets no answer until the tables are back.
        receiver.find_marks(peer, cx).map_err(|_| Stall::Wait)?;
        let room = receiver.announced_room(peer, cx.state());
        let mut answer = messages::admit_forwarded(peer, receiver.queue(), room, cx)?;
        let setback = self.setbacks.answer_for(id).filter(|_| matches!(answer, Answer::Go { .. }));
        // The end of a setback or of a partial file is news about room, and not about the queue.
        let has_partials = cx.state().body_files.partial_bytes(receiver.queue()) > 0;
        let awaits_room = setback.is_some() || has_partials;
        answer = setback.unwrap_or(answer);
        self.orphans.note_answer(receiver.queue(), &answer, cx);
        let budget = cx.env.config.tuning.promised_bytes;
        if matches!(answer, Answer::Go { .. }) && !self.promises.try_make(id, room.in_log, budget) {
            let reason = format!("{} is taking other large messages first", cx.state().name());
            answer = Answer::Wait { state: LaneState::Sending, reason };
        }
        match answer {
            Answer::Wait {
                state: LaneState::QueueMissing | LaneState::Forbidden | LaneState::QueueFull,
                ..
            } if !awaits_room => {
                self.waiting.wait_for(id, Awaited::Queue(receiver.queue().clone()))
            }
            Answer::Wait { .. } => self.waiting.wait_for(id, Awaited::Room),
            Answer::Go { .. } | Answer::Never { .. } => self.waiting.remove(id),
        }
        match (receiver.marks_to_report(), receiver.tell(answer)) {
            (_, None) => {}
            (None, Some(frame)) => cx.storage.after_sync(Event::Frame { link: id.link, frame }),
            (Some(marks), Some(frame)) => {
                let opening =
                    Opening { peer, lane: id.lane, round: receiver.round(), marks: &marks };
                self.reports.send_opened(opening, frame, cx);
            }
        }
        Ok(())
    }

    /// A problem for each queue whose senders wait for room here.
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let mut by_queue: BTreeMap<&QueueName, (&str, BTreeSet<&MachineName>)> = BTreeMap::new();
        for id in self.waiting.lanes() {
            let InboundLink { peer, lanes, .. } = &self.links[&id.link];
            let receiver = &lanes[&id.lane];
            if let Some(reason) = receiver.lack_of_room() {
                by_queue
                    .entry(receiver.queue())
                    .or_insert((reason, BTreeSet::new()))
                    .1
                    .insert(peer);
            }
        }
        let problems = by_queue.into_iter().filter_map(|(queue, (reason, mut senders))| {
            Some(Problem::NoRoom {
                queue: queue.clone(),
                sender: senders.pop_first()?.clone(),
                other_senders: senders.len() as u64,
                reason: reason.to_owned(),
            })
        });
        problems.collect()
    }

    /// Panics if an invariant of this part is broken.
    pub(crate) fn check_invariants(&self, _state: &State) {
        let may_send = |id: InboundId| {
            let receiver = self.links.get(&id.link)?.lanes.get(&id.lane)?;
            Some(receiver.parcel_limit().is_some())
        };
        for id in self.waiting.lanes() {
            assert_eq!(may_send(id), Some(false), "a waiting lane is open and may not send");
        }
        for id in self.promises.lanes() {
            assert_eq!(may_send(id), Some(true), "memory is promised only to lanes that may send");
        }
    }
}

/// The open lane with its peer, if it takes the parcels of `round`.
fn in_round(
    links: &mut Map<LinkId, InboundLink>,
    id: InboundId,
    round: u32,
) -> Option<(&MachineName, &mut LaneReceiver)> {
    let InboundLink { peer, lanes, .. } = links.get_mut(&id.link)?;
    let receiver = lanes.get_mut(&id.lane).filter(|open| open.takes_batches_of(round))?;
    Some((peer, receiver))
}
