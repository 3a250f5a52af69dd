//! The sending end of forwarding. A *lane* holds the messages for one queue on another machine, at
//! one priority. [`crate::receivers`] is the other end.
//!
//! # How a message is forwarded exactly once
//!
//! Each message on a lane has a rising *position*, and belongs to an *epoch*: the run of this node
//! that stored it. The receiver keeps a *mark* for each lane and epoch, which names the last message
//! that it has stored. Three rules do the rest:
//!
//! - The sender sends only what it has fsynced, so a crash cannot give a position that the receiver
//!   has seen to another message.
//! - The receiver writes a batch and its mark in one atomic log frame, and reports a mark only after
//!   the fsync.
//! - The sender removes a message only when the receiver has reported a mark at or past it.
//!
//! A *round* is one opening of a lane. This is the way of a batch through a round:
//!
//! | step | what happens | where |
//! |---|---|---|
//! | 1 | The lane gets a slot on the link, and sends `Open` with its epochs. | [`opening`] |
//! | 2 | `Opened` brings the marks. Messages up to them have arrived, and are removed. | [`marks`] |
//! | 3 | On `Go`, the lane records that its messages may have been sent, and awaits the fsync. | [`answer`] |
//! | 4 | The link asks for a batch. The lane picks whole transactions that fit its credit. | [`plan`] |
//! | 5 | Their envelopes are read from the log. The batch leaves, and is in flight. | [`flow`] |
//! | 6 | The receiver stores the batch with its mark, fsyncs, and acks with `Stored`. | `receivers` |
//! | 7 | The messages leave the lane, with a lazy fsync. Copies stay until they are finished. | [`acked`], [`kept`] |
//!
//! Nothing is ever sent twice within a round. Any failure ends the round, and step 2 of the next one
//! finds out how far the receiver got:
//!
//! | failure | the next round's mark | so the batch is |
//! |---|---|---|
//! | the link or either node fails before the fsync of step 6 | lies before the batch | sent again |
//! | the receiver crashes after that fsync, or the ack is lost | covers the batch | removed unsent |
//! | the sender crashes before step 7 is on disk | covers the batch | removed once more |
//! | the receiver turns a batch down with `Reopen` | lies before the batch | sent again |
//!
//! A large unit's files travel ahead of its batch, between steps 4 and 5. See [`transfer`].
//!
//! Between a failure and the next marks, the sender cannot know whether a message has arrived.
//! [`outcome`] says what that means for a message that expires or is purged meanwhile.

mod acked;
mod answer;
mod builder;
mod coalesce;
mod flow;
mod kept;
mod lane;
mod lanes;
mod marks;
mod messages_reader;
mod numbering;
mod offered;
mod opening;
mod outcome;
mod outgoing_files;
mod pause_times;
mod peer_links;
mod plan;
mod receipt_routes;
mod slots;
mod survey;
mod transfer;
mod unit;
mod wake;
mod watchers;
mod window;

use waypost_api::wire::Pieces;
use waypost_api::{Class, Error, MachineName, Period, WaitReason};
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::{Mark, State};
use waypost_storage::{Position, Stall, Step};

pub(crate) use kept::forget_unfinished;
pub(crate) use lane::LaneActivity;
use lane::{LaneSender, Phase};
use lanes::Lanes;
pub(crate) use pause_times::PauseTimes;
use peer_links::PeerLinks;
use receipt_routes::ReceiptRoutes;
use wake::{wake, wake_siblings};
pub(crate) use watchers::{Goal, Until, Watcher, Watchers};

use crate::cx::{Cx, Event, Task};
use crate::directory;
use crate::io::{Capabilities, ClientId, LinkId};
use crate::messages::LoadedMessage;
use crate::wire::kept::ReceiverNote;
use crate::wire::link::{Answer, BatchLimit};
use crate::wire::transfer::OfferAnswer;

/// How long reported copies stay after their index could not be read.
const PAUSE_AFTER_FAILED_READ: Period = Period::seconds(2);

/// All outgoing lanes. Nothing here survives a restart: what must, is in each lane's `Progress`.
///
/// Invariant: a lane has a round on a link exactly if it holds one of that link's slots.
#[derive(Default)]
pub(crate) struct Senders {
    lanes: Lanes,
    links: PeerLinks,
    receipt_routes: ReceiptRoutes,
    watchers: Watchers,
    pause_times: PauseTimes,
}

impl Senders {
    /// Wakes the lanes that still hold messages from an earlier run, or have unfinished ones.
    pub(crate) fn start(&self, cx: &mut Cx) {
        let state = cx.storage.state();
        let has_work =
            |lane: &&BacklogId| state.backlogs[*lane].count > 0 || state.has_unfinished(**lane);
        for lane in state.progress.keys().filter(has_work) {
            wake(*lane, &mut cx.env);
        }
    }

    /// Wakes the lanes to `peer`, which can now be opened.
    pub(crate) fn on_link_up(
        &mut self,
        peer: &MachineName,
        link: LinkId,
        capabilities: Capabilities,
        cx: &mut Cx,
    ) {
        self.links.add(peer.clone(), link, capabilities);
        for lane in cx.state().lanes_to(&peer.clone().into(), None) {
            wake(lane, &mut cx.env);
        }
    }

    /// Ends every round on the link, and forgets why the lanes to `peer` were waiting.
    pub(crate) fn on_link_down(&mut self, peer: &MachineName, link: LinkId, cx: &mut Cx) {
        let mut lanes = cx.state().lanes_to(&peer.clone().into(), None);
        // An alias may have given an open lane to another peer since its round began.
        lanes.extend(self.links.remove(peer, link));
        for lane in lanes {
            self.lanes.sender(lane).end_round(&mut self.links, cx);
        }
    }

    /// More of the lane's messages are on disk, and may be sent.
    pub(crate) fn on_visible(&mut self, lane: BacklogId, cx: &mut Cx) {
        match self.lanes.sender(lane).phase() {
            // The usual case on a busy lane needs none of the checks in `run_lane`.
            Phase::Flowing(round, _) if round.announced.is_none() => {
                cx.env.emit(Event::LaneReady { link: round.link, lane });
            }
            _ => wake(lane, &mut cx.env),
        }
    }

    /// Messages have left the lane, whether delivered or not.
    pub(crate) fn on_shrunk(&mut self, lane: BacklogId, cx: &mut Cx) {
        self.lanes.sender(lane).note_removal(cx.storage.head());
        wake(lane, &mut cx.env);
        wake_siblings(lane, cx);
        self.watchers.wake(&mut cx.env);
    }

    /// Handles `Frame::Opened`. Checking the marks may need the disk, so the lane's task does that.
    pub(crate) fn on_opened(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        round: u32,
        marks: Vec<Mark>,
        answer: Answer,
        cx: &mut Cx,
    ) {
        if let Some(sender) = self.lanes.in_round(link, lane, round) {
            // Marks can show messages as delivered before this lane has sent any, if this node was
            // restored or cloned. Those need copies too, and the report on them is right behind.
            if let Some(life) = self.links.life_for(link, lane, cx.state())
                && (matches!(answer, Answer::Go { .. }) || !marks.is_empty())
            {
                kept::begin_keeping(lane, life, cx);
            }
            sender.on_opened(marks, answer, &mut self.links, &mut cx.env);
        }
    }

    /// Handles `Frame::Stored`, the ack of the round's oldest batch in flight.
    pub(crate) fn on_stored(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        round: u32,
        credit: u64,
        cx: &mut Cx,
    ) {
        if let Some(sender) = self.lanes.in_round(link, lane, round) {
            sender.on_stored(credit, cx);
        }
    }

    /// Handles `Frame::Reopen`: the receiver has dropped a batch, and will drop the round's later ones.
    pub(crate) fn on_reopen(&mut self, link: LinkId, lane: BacklogId, round: u32, cx: &mut Cx) {
        if let Some(sender) = self.lanes.in_round(link, lane, round) {
            sender.end_round(&mut self.links, cx);
            wake(sender.id(), &mut cx.env);
        }
    }

    /// Handles `Frame::OfferAnswered`.
    pub(crate) fn on_offer_answered(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        round: u32,
        answer: OfferAnswer,
        cx: &mut Cx,
    ) {
        if let Some(sender) = self.lanes.in_round(link, lane, round) {
            sender.on_offer_answered(answer, &mut cx.env);
        }
    }

    /// Handles `Frame::ReceiverNote`. Acting on it may need the disk, so the lane's task does that.
    pub(crate) fn on_receiver_note(&mut self, link: LinkId, note: ReceiverNote, cx: &mut Cx) {
        match note {
            ReceiverNote::Life(life) => self.links.set_life(link, life),
            ReceiverNote::Gaps { lane, round, epoch, ranges } => {
                let lane = BacklogId(lane);
                if let Some(sender) = self.lanes.in_round(link, lane, round)
                    && cx.state().progress[&lane].epochs.iter().any(|(known, _)| *known == epoch)
                {
                    sender.on_gaps(epoch, ranges);
                }
            }
            ReceiverNote::Finished { lane, epoch, ranges } => {
                // After a wipe of this node, the number may be that of a lane to another machine.
                let lane = BacklogId(lane);
                if cx.state().keeping.contains_key(&lane) && self.link_of(lane, cx) == Some(link) {
                    self.lanes.sender(lane).finished_mut().add(link, epoch, &ranges);
                    wake(lane, &mut cx.env);
                }
            }
        }
    }

    fn link_of(&self, lane: BacklogId, cx: &Cx) -> Option<LinkId> {
        self.links.link_to(&directory::member(&directory::lane_key(lane, cx.state()).host, cx)?)
    }

    /// Runs `Task::Lane`: takes whatever step the lane's state calls for. Never refuses.
    pub(crate) fn run_lane(&mut self, lane: BacklogId, cx: &mut Cx) -> Step<()> {
        if let Err(error) = Stall::split_refusal(self.advance(lane, cx))? {
            self.fail(lane, error, cx);
        }
        Ok(())
    }

    fn advance(&mut self, lane: BacklogId, cx: &mut Cx) -> Step<()> {
        let sender = self.lanes.sender(lane);
        let is_backing_off = sender.keeps_backing_off(&mut cx.env);
        if !is_backing_off {
            cx.with_lazy_sync(|cx| sender.acked_mut().remove_messages(cx))?;
            answer::follow(sender, &mut self.links, &self.watchers, cx)?;
        }
        // Copies never hold up the lane's messages, so it goes on while their pages are read.
        let removed = if sender.acked().is_empty() {
            Stall::split_refusal(sender.finished_mut().remove_copies(lane, cx))
        } else {
            Ok(Ok(()))
        };
        if let Ok(Err(_)) = removed {
            cx.env.schedule.at(cx.env.now.steady + PAUSE_AFTER_FAILED_READ, Task::Lane(lane));
        }
        if !is_backing_off {
            self.move_on(lane, cx)?;
        }
        removed.map(drop)
    }

    /// Ends, opens or feeds the lane's round.
    fn move_on(&mut self, lane: BacklogId, cx: &mut Cx) -> Step<()> {
        let sender = self.lanes.sender(lane);
        sender.withdraw_if_gone(&mut self.links, cx)?;
        if self.round_is_outdated(lane, cx)? {
            self.lanes.sender(lane).end_round(&mut self.links, cx);
        }
        let may_start_batch = self.lanes.may_start_batch(lane, cx.state());
        if !may_start_batch && !cx.state().has_unfinished(lane) {
            return Ok(());
        }
        let host = &directory::lane_key(lane, cx.state()).host;
        let Some(peer) = directory::member(host, cx) else { return Ok(()) };
        let Some(link) = self.links.link_to(&peer) else {
            cx.env.emit(Event::LinkNeeded { peer, lane });
            return Ok(());
        };
        let needs_round = self.lanes.needs_round(lane, link, cx.state());
        match self.lanes.sender(lane).phase() {
            Phase::Closed { .. } if needs_round => {
                opening::ask_for_slot(lane, link, &mut self.lanes, &mut self.links, cx);
            }
            Phase::Flowing(_, flow) if may_start_batch && flow.may_send(cx.storage.synced()) => {
                cx.env.emit(Event::LaneReady { link, lane });
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the receiver has answered a request that the lane would no longer make.
    fn round_is_outdated(&mut self, lane: BacklogId, cx: &mut Cx) -> Step<bool> {
        let phase = self.lanes.sender(lane).phase();
        let is_parked = matches!(phase, Phase::Parked(..));
        let (Phase::Parked(round, _) | Phase::Flowing(round, _)) = phase else { return Ok(false) };
        let Some(announced) = round.announced else {
            let is_unwanted = is_parked && !directory::wants_to_send(lane, cx.state());
            return Ok(is_unwanted || self.lanes.has_stalled_transfer(lane, cx.state()));
        };
        // The receiver keeps memory for an announced unit, and a lane ahead may be waiting for that
        // memory. So the announcement is withdrawn as soon as the unit is not the very next to go.
        if !self.lanes.is_next_to_send(lane, cx.state()) {
            return Ok(true);
        }
        Ok(unit::first_from(lane, Position::MIN, &mut cx.storage)? != Some(announced))
    }

    /// Stops a lane whose messages this node cannot read. Lanes of lower priority may pass it.
    fn fail(&mut self, lane: BacklogId, error: Error, cx: &mut Cx) {
        cx.storage.report_if_damage(&error);
        self.lanes.sender(lane).fail(error, &mut self.links, cx);
        self.watchers.wake(&mut cx.env);
        wake_siblings(lane, cx);
    }

    /// Runs `Task::Slots`: opens the lanes that wait for a slot on the link.
    pub(crate) fn fill_slots(&mut self, link: LinkId, cx: &mut Cx) {
        opening::fill_slots(link, &mut self.lanes, &mut self.links, cx);
    }

    /// The lane's next parcel, which is in flight from now on. The link calls this when it has room.
    ///
    /// After `None`, the lane emits `Event::LaneReady` when it is worth asking again. After a wait
    /// for the disk, the link must ask again by itself. Never refuses.
    pub(crate) fn next_batch(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        limit: BatchLimit,
        cx: &mut Cx,
    ) -> Step<Option<Pieces>> {
        match Stall::split_refusal(self.make_batch(link, lane, limit, cx))? {
            Ok(parcel) => Ok(parcel),
            Err(error) => {
                self.fail(lane, error, cx);
                Ok(None)
            }
        }
    }

    fn make_batch(
        &mut self,
        link: LinkId,
        lane: BacklogId,
        limit: BatchLimit,
        cx: &mut Cx,
    ) -> Step<Option<Pieces>> {
        let is_next = self.lanes.is_next_to_send(lane, cx.state());
        let sender = self.lanes.sender(lane);
        let Some(round) = sender.phase().round().filter(|round| round.link == link) else {
            return Ok(None);
        };
        if is_next {
            sender.plan_batch(limit, &mut self.links, cx)?;
            if let Some(parcel) = sender.next_of_transfer(limit, &mut self.receipt_routes, cx)? {
                return Ok(Some(parcel));
            }
        } else if round.announced.is_some() {
            // The lane's task withdraws the announcement.
            wake(lane, &mut cx.env);
        }
        // A batch that was planned earlier is finished even if the lane may not start another.
        sender.finish_batch(&mut self.receipt_routes, cx)
    }

    /// Keeps the lane from starting batches until [`Self::release`], so that a bulk job can work on it.
    pub(crate) fn hold(&mut self, lane: BacklogId, cx: &mut Cx) {
        self.lanes.sender(lane).hold();
        wake(lane, &mut cx.env);
    }

    /// Undoes one [`Self::hold`].
    pub(crate) fn release(&mut self, lane: BacklogId, cx: &mut Cx) {
        self.lanes.sender(lane).release();
        wake(lane, &mut cx.env);
    }

    /// Makes a lane that gave up its slot ask for one again without waiting out its back-off.
    pub(crate) fn retry(&mut self, lane: BacklogId, cx: &mut Cx) {
        self.lanes.sender(lane).cut_back_off_short();
        wake(lane, &mut cx.env);
    }

    /// Whether an answer from the receiver is outstanding, or has yet to be acted on.
    pub(crate) fn has_batches_in_flight(&self, lane: BacklogId) -> bool {
        self.lanes.get(lane).is_some_and(LaneSender::has_batches_in_flight)
    }

    /// Whether any lane on the link has batches in flight.
    pub(crate) fn awaits_answer_on(&self, link: LinkId) -> bool {
        self.links.open_lanes(link).any(|lane| self.has_batches_in_flight(lane))
    }

    /// Whether the receiver may have this message. False for a backlog that is no lane.
    pub(crate) fn may_have_arrived(
        &self,
        lane: BacklogId,
        position: Position,
        state: &State,
    ) -> bool {
        let Some(progress) = state.progress.get(&lane) else { return false };
        outcome::may_have_arrived(position, progress, self.lanes.get(lane))
    }

    /// Whether the receiver has said, or is about to say on an open link, what became of this message.
    pub(crate) fn is_in_flight(&self, lane: BacklogId, position: Position, state: &State) -> bool {
        self.lanes.get(lane).is_some_and(|sender| outcome::is_in_flight(position, sender, state))
    }

    /// Notes that a message has left the lane undelivered, which watchers must learn.
    pub(crate) fn note_given_up(&mut self, lane: BacklogId, cx: &Cx) {
        self.lanes.sender(lane).note_given_up(cx.env.now.wall);
    }

    /// Makes a dead letter of an outgoing message that is not in flight.
    pub(crate) fn give_up(&mut self, message: LoadedMessage, class: Class, why: &str, cx: &mut Cx) {
        outcome::give_up(self.lanes.sender(message.backlog), message, class, why, cx);
    }

    /// Why the lane itself cannot send: the receiver has told it to wait, or it has met damage.
    pub(crate) fn obstacle(&self, lane: BacklogId) -> Option<WaitReason> {
        self.lanes.get(lane)?.phase().obstacle()
    }

    /// A lane to the same queue that must send before this one.
    pub(crate) fn lane_ahead(&self, lane: BacklogId, state: &State) -> Option<BacklogId> {
        self.lanes.lane_ahead(lane, state)
    }

    /// What the lane has done in this run.
    pub(crate) fn activity(&self, lane: BacklogId) -> LaneActivity {
        self.lanes.get(lane).map(LaneSender::activity).unwrap_or_default()
    }

    /// When each pause began.
    pub(crate) fn pause_times(&self) -> &PauseTimes {
        &self.pause_times
    }

    /// For the command that pauses and resumes.
    pub(crate) fn pause_times_mut(&mut self) -> &mut PauseTimes {
        &mut self.pause_times
    }

    /// The clients that await delivery. Answering them also needs the links, so `ops` does that.
    pub(crate) fn watchers_mut(&mut self) -> &mut Watchers {
        &mut self.watchers
    }

    /// Forgets the deliveries that a client was awaiting.
    pub(crate) fn on_client_closed(&mut self, client: ClientId) {
        self.watchers.remove_client(client);
    }

    /// Panics if an invariant of this part is broken.
    pub(crate) fn check_invariants(&self, state: &State) {
        let mut open_rounds = 0;
        for sender in self.lanes.iter() {
            sender.check_invariants(state);
            if let Some(round) = sender.phase().round() {
                assert!(self.links.has_slot(round.link, sender.id()), "an open lane holds a slot");
                open_rounds += 1;
            }
        }
        assert_eq!(open_rounds, self.links.slots_in_use(), "only open lanes hold slots");
    }
}
