//! One round of another machine's lane: what it asked for, what it was told, and storing its batches.

use std::borrow::Cow;

use waypost_api::wire::malformed;
use waypost_api::{History, LaneState, MachineName, QueueName, limits};
use waypost_storage::record::Change;
use waypost_storage::record::envelope::Envelope;
use waypost_storage::state::{InflowKey, Mark, Sender, State};
use waypost_storage::{ClockShift, Epoch, Few, Purpose, Stall, Step};

use super::partials::{self, Unverified};
use super::transfer::{Resumable, Transfer};
use super::{delays, envelopes, marks, numbering};
use crate::cx::Cx;
use crate::messages::{self, BatchSource, Numbered, Room};
use crate::wire::link::{Answer, Batch, Frame, Need, UNANNOUNCED_BYTES};
use crate::wire::transfer::Offer;

/// The most partial files that one machine has here. Each costs a record and a file, however small.
const PARTIAL_FILES_PER_PEER: usize = 2 * limits::OPEN_UPLOADS;

/// How a link's large units come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LargeUnits {
    /// In one batch, which is assembled in memory.
    Whole,
    AsTransfers,
}

/// The fields of a `Frame::Open`.
pub(crate) struct OpenRequest {
    pub(crate) lane: u32,
    pub(crate) round: u32,
    pub(crate) queue: QueueName,
    pub(crate) epochs: Vec<Epoch>,
    pub(crate) need: Need,
}

/// A batch's messages, checked and ready to be stored.
struct Contents<'a> {
    bytes: &'a [u8],
    /// Parsed from `bytes`. Any body files that they refer to are this node's, and finished.
    envelopes: Vec<Envelope>,
    histories: &'a [(u32, History)],
    /// The size of the partial files that the messages replace.
    held: u64,
}

/// What has become of a batch.
pub(super) enum BatchIs {
    /// The batch is recorded.
    Stored,
    /// None of the batch is recorded, and the round must end.
    TurnedDown,
    /// Likewise, because of this answer from the admission.
    NotAdmitted(Answer),
}

/// One round of another machine's lane.
///
/// Invariant: the sender is told nothing until every epoch's mark has been looked up.
pub(super) struct LaneReceiver {
    lane: u32,
    round: u32,
    queue: QueueName,
    /// What the sender has announced. Zero once that has been stored.
    need: Need,
    /// The sender's epochs whose marks are still to be looked up.
    epochs_to_find: Vec<Epoch>,
    /// The marks as they stood when the round began.
    opening_marks: Few<Mark>,
    /// The latest answer that the sender was given.
    told: Option<Answer>,
    large_units: LargeUnits,
    /// The sender keeps copies, and is told which messages are finished.
    is_reported: bool,
    /// The transfer that the round's next batch ends.
    transfer: Option<Box<Transfer>>,
    /// Whether the lane may have partial files, of this round or of an earlier one.
    may_hold_files: bool,
}

impl LaneReceiver {
    pub(super) fn new(request: OpenRequest, large_units: LargeUnits, peer_keeps: bool) -> Self {
        let OpenRequest { lane, round, queue, epochs, need } = request;
        Self {
            lane,
            round,
            is_reported: peer_keeps && !queue.is_system(),
            queue,
            need,
            epochs_to_find: epochs,
            opening_marks: Few::new(),
            told: None,
            large_units,
            transfer: None,
            may_hold_files: true,
        }
    }

    pub(super) fn queue(&self) -> &QueueName {
        &self.queue
    }

    pub(super) fn round(&self) -> u32 {
        self.round
    }

    /// The marks for a full report, if the lane gets reports and has had no answer yet.
    pub(super) fn marks_to_report(&self) -> Option<Few<Mark>> {
        (self.is_reported && self.told.is_none()).then(|| self.opening_marks.clone())
    }

    pub(super) fn has_announced(&self) -> bool {
        self.need != Need::default()
    }

    /// Whether the sender has announced a unit for `queue` or is transferring one, or has had no
    /// chance to, for lack of room.
    pub(super) fn may_need_files_for(&self, queue: &QueueName) -> bool {
        self.queue == *queue
            && (self.has_announced() || self.transfer.is_some() || self.lack_of_room().is_some())
    }

    /// How much of what the sender has announced may come in one batch.
    pub(super) fn batch_bytes(&self) -> u64 {
        match self.large_units {
            LargeUnits::Whole => self.need.bytes,
            LargeUnits::AsTransfers => self.need.bytes.min(UNANNOUNCED_BYTES),
        }
    }

    /// The room that the sender has asked for in `Open`.
    pub(super) fn announced_room(&self, peer: &MachineName, state: &State) -> Room {
        let held = partials::held_bytes(peer, self.lane, &self.queue, state);
        Room { need: self.need, in_log: self.batch_bytes(), held }
    }

    pub(super) fn transfer(&mut self) -> Option<&mut Transfer> {
        self.transfer.as_deref_mut()
    }

    /// Begins or resumes the offered transfer, if the answer that it returns is `Go`.
    pub(super) fn admit_offer(
        &mut self,
        peer: &MachineName,
        offer: &Offer,
        cx: &mut Cx,
    ) -> Step<Answer> {
        if self.large_units == LargeUnits::Whole || self.transfer.is_some() {
            return Err(malformed("an offer comes out of turn").into());
        }
        if cx.storage.is_backed_up() {
            return Err(Stall::Wait);
        }
        let resumable = Resumable::keep_only(offer, peer, self.lane, &self.queue, cx);
        let in_files: u64 = offer.bodies.iter().map(|body| body.content.len).sum();
        let staged = offer.staged.map_or(0, |staged| staged.file.content.len);
        let in_log = (offer.need.bytes - in_files).min(staged.max(UNANNOUNCED_BYTES));
        let held = partials::held_bytes(peer, self.lane, &self.queue, cx.state());
        let room = Room { need: offer.need, in_log, held };
        let answer = messages::admit_forwarded(peer, &self.queue, room, cx)?;
        let new_files = offer.files().count() - resumable.count();
        if !matches!(answer, Answer::Go { .. }) {
            // Two lanes that each held some of their files could wait for each other's room.
            if new_files > 0 {
                partials::release_of_lane(peer, self.lane, |_| false, cx);
            }
            return Ok(answer);
        }
        if partials::of_peer(peer, cx.state()).count() + new_files > PARTIAL_FILES_PER_PEER {
            let reason = format!("{} is taking other large messages first", cx.state().name());
            return Ok(Answer::Wait { state: LaneState::Sending, reason });
        }
        let from = messages::sender_number(peer, cx);
        let transfer = Transfer::begin(offer, &resumable, from, self.lane, &self.queue, cx);
        self.transfer = Some(Box::new(transfer));
        self.may_hold_files = true;
        Ok(answer)
    }

    /// Passes once the files of the transfer, if there is one, are ready for its batch.
    pub(super) fn finish_transfer(&mut self, unverified: &mut Unverified, cx: &mut Cx) -> Step<()> {
        let Some(transfer) = &mut self.transfer else { return Ok(()) };
        transfer.finish(unverified, cx)?;
        transfer.load_staged(cx)
    }

    /// Deletes the lane's partial files. A file that a stored message refers to is no longer one.
    fn release_files(&mut self, peer: &MachineName, cx: &mut Cx) {
        if std::mem::take(&mut self.may_hold_files) {
            partials::release_of_lane(peer, self.lane, |_| false, cx);
        }
    }

    fn may_send(&self) -> bool {
        matches!(self.told, Some(Answer::Go { .. }))
    }

    pub(super) fn takes_batches_of(&self, round: u32) -> bool {
        self.round == round && self.may_send()
    }

    /// The longest parcel that the lane may send, with ample room for the batch's header.
    pub(super) fn parcel_limit(&self) -> Option<u64> {
        self.may_send().then(|| 2 * self.batch_bytes().max(UNANNOUNCED_BYTES))
    }

    /// Looks up the marks of the sender's epochs. A wait keeps those that have been found.
    pub(super) fn find_marks(&mut self, peer: &MachineName, cx: &mut Cx) -> Step<()> {
        while let Some(epoch) = self.epochs_to_find.last() {
            self.opening_marks.extend(marks::find(peer, self.lane, *epoch, cx)?);
            self.epochs_to_find.pop();
        }
        Ok(())
    }

    /// What the sender has been told, if it waits for room in the queue, the store or the disk.
    pub(super) fn lack_of_room(&self) -> Option<&str> {
        match &self.told {
            Some(Answer::Wait { state: LaneState::QueueFull | LaneState::DiskFull, reason }) => {
                Some(reason.as_str())
            }
            _ => None,
        }
    }

    /// Returns the frame that gives the sender this answer, unless it has that answer already.
    pub(super) fn tell(&mut self, answer: Answer) -> Option<Frame> {
        assert!(self.epochs_to_find.is_empty(), "a missing mark would have messages sent twice");
        if self.told.as_ref() == Some(&answer) {
            return None;
        }
        self.told = Some(answer.clone());
        let marks = self.opening_marks.to_vec();
        Some(Frame::Opened { lane: self.lane, round: self.round, marks, answer })
    }

    /// Records the batch's messages together with its mark, or none of it. If the batch ends a
    /// transfer, [`Self::finish_transfer`] must have passed just now.
    pub(super) fn store(
        &mut self,
        peer: &MachineName,
        batch: &Batch,
        bytes: &[u8],
        shift: ClockShift,
        cx: &mut Cx,
    ) -> Step<BatchIs> {
        // Backpressure: the batch stays in the link's inbox, and the peer gets no room for more.
        if cx.storage.is_backed_up() {
            return Err(Stall::Wait);
        }
        let Some(transfer) = &self.transfer else {
            // The sender has gone on without the unit that any partial files belong to.
            self.release_files(peer, cx);
            let envelopes = envelopes::check(bytes, batch.mark)?;
            if envelopes.iter().any(|envelope| envelope.file.is_some()) {
                return Err(malformed("a message's body file was not offered").into());
            }
            let contents = Contents { bytes, envelopes, histories: &batch.histories, held: 0 };
            return self.store_contents(peer, batch, contents, shift, cx);
        };

        let unstaged = transfer.unstage()?;
        let (bytes, histories) = match &unstaged {
            Some(unstaged) => (&unstaged.envelopes[..], &unstaged.histories),
            None => (bytes, &batch.histories),
        };
        let mut envelopes = envelopes::check(bytes, batch.mark)?;
        let mut bytes = Cow::Borrowed(bytes);
        if envelopes.iter().any(|envelope| envelope.file.is_some()) {
            bytes = transfer.with_local_files(&envelopes, &bytes)?.into();
            envelopes = envelopes::check(&bytes, batch.mark)?;
        }
        let held = partials::held_bytes(peer, self.lane, &self.queue, cx.state());
        let contents = Contents { bytes: &bytes, envelopes, histories, held };
        let outcome = self.store_contents(peer, batch, contents, shift, cx)?;
        if let BatchIs::Stored = outcome {
            self.transfer.take().expect("the batch ends a transfer").release(cx);
        }
        Ok(outcome)
    }

    fn store_contents(
        &mut self,
        peer: &MachineName,
        batch: &Batch,
        contents: Contents<'_>,
        mut shift: ClockShift,
        cx: &mut Cx,
    ) -> Step<BatchIs> {
        let answer = self.admit(peer, &contents, cx)?;
        let from = messages::sender_number(peer, cx);
        if !matches!(answer, Answer::Go { .. }) {
            return Ok(BatchIs::NotAdmitted(answer));
        }
        if !self.continues_from_mark(from, batch, cx) {
            return Ok(BatchIs::TurnedDown);
        }
        let Contents { bytes, envelopes, histories, .. } = contents;
        let stretches = self.is_reported.then(|| numbering::stretches_of(batch, envelopes.len()));
        let stretches = stretches.transpose()?;

        // Nothing from here on may stall or fail. A log frame is sealed only between calls, so the
        // messages and the mark reach the disk together.
        if !self.queue.is_system() {
            shift = delays::keep_delays_in_order(from, self.lane, &envelopes, shift, cx);
        }
        let numbered = stretches.as_deref().map(|stretches| {
            let key = InflowKey { from, lane: self.lane, epoch: batch.mark.epoch };
            let inflow = cx.state().inflows.id_for(key);
            let (previous, through) = (batch.previous, batch.mark.position);
            cx.storage.record(Change::Arrival { inflow, key, previous, through });
            Numbered { inflow, stretches }
        });
        let source = BatchSource { peer, shift, numbered };
        messages::store_forwarded(source, &self.queue, bytes, &envelopes, histories, cx);
        marks::record(from, self.lane, batch.mark, cx);
        cx.env.totals.arrived += envelopes.len() as u64;
        self.need = Need::default();
        Ok(BatchIs::Stored)
    }

    /// Whether the queue takes the batch. Credit is no reservation: since the `Go`, other senders may
    /// have filled the queue, or it may have been deleted.
    fn admit(&self, peer: &MachineName, contents: &Contents<'_>, cx: &mut Cx) -> Step<Answer> {
        let Contents { bytes, ref envelopes, held, .. } = *contents;
        let bytes = bytes.len() as u64;
        let mut need = Need { bytes, largest_body: 0 };
        for envelope in envelopes {
            need.bytes += envelope.file.map_or(0, |file| file.content.len);
            need.largest_body = need.largest_body.max(envelope.body_size());
        }
        let room = Room { need, in_log: bytes, held };
        let answer = messages::admit_forwarded(peer, &self.queue, room, cx)?;
        // The receipt for a message that has expired on its way repeats the body, so such a batch
        // waits for twice the room. If the disk is full, the receipts are dropped and counted.
        if envelopes.iter().any(|envelope| envelope.properties().receipts.not_arrived) {
            _ = Stall::split_refusal(cx.storage.reserve_space(2 * bytes, Purpose::Exchange))?;
        }
        Ok(answer)
    }

    /// Whether the batch starts where the stored mark stands, and moves the mark forward. Otherwise
    /// a batch before it is missing, or its messages are here already.
    fn continues_from_mark(&self, from: Sender, batch: &Batch, cx: &Cx) -> bool {
        let epoch = batch.mark.epoch;
        // A mark that is not in memory cannot have moved since the round began.
        let at_opening = || self.opening_marks.iter().find(|mark| mark.epoch == epoch).copied();
        let mark = marks::in_memory(from, self.lane, epoch, cx.state()).or_else(at_opening);
        let stored = mark.map(|mark| mark.position);
        stored == batch.previous && stored.is_none_or(|stored| stored < batch.mark.position)
    }
}
