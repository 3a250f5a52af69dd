//! One round of another machine's lane: what it asked for, what it was told, and storing its batches.

use waypost_api::{MachineName, QueueName};
use waypost_storage::record::envelope::Envelope;
use waypost_storage::state::{Mark, Sender};
use waypost_storage::{ClockShift, Epoch, Few, Purpose, Stall, Step};

use super::{delays, envelopes, marks};
use crate::cx::Cx;
use crate::messages::{self, Origin};
use crate::wire::link::{Answer, Batch, Frame, Need, UNANNOUNCED_BYTES};

/// The fields of a `Frame::Open`.
pub(crate) struct OpenRequest {
    pub(crate) lane: u32,
    pub(crate) round: u32,
    pub(crate) queue: QueueName,
    pub(crate) epochs: Vec<Epoch>,
    pub(crate) need: Need,
}

/// What has become of a batch.
pub(super) enum BatchIs {
    /// The batch is recorded, and the sender may have `credit` bytes in flight.
    Stored { credit: u64 },
    /// None of the batch is recorded, and the round must end.
    TurnedDown,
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
}

impl LaneReceiver {
    pub(super) fn new(OpenRequest { lane, round, queue, epochs, need }: OpenRequest) -> Self {
        let opening_marks = Few::new();
        Self { lane, round, queue, need, epochs_to_find: epochs, opening_marks, told: None }
    }

    pub(super) fn queue(&self) -> &QueueName {
        &self.queue
    }

    pub(super) fn need(&self) -> Need {
        self.need
    }

    fn may_send(&self) -> bool {
        matches!(self.told, Some(Answer::Go { .. }))
    }

    pub(super) fn takes_batches_of(&self, round: u32) -> bool {
        self.round == round && self.may_send()
    }

    /// The longest parcel that the lane may send, with ample room for the batch's header.
    pub(super) fn parcel_limit(&self) -> Option<u64> {
        self.may_send().then(|| 2 * self.need.bytes.max(UNANNOUNCED_BYTES))
    }

    /// Looks up the marks of the sender's epochs. A wait keeps those that have been found.
    pub(super) fn find_marks(&mut self, peer: &MachineName, cx: &mut Cx) -> Step<()> {
        while let Some(epoch) = self.epochs_to_find.last() {
            self.opening_marks.extend(marks::find(peer, self.lane, *epoch, cx)?);
            self.epochs_to_find.pop();
        }
        Ok(())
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

    /// Records the batch's messages together with its mark, or none of it.
    pub(super) fn store(
        &mut self,
        peer: &MachineName,
        batch: &Batch,
        bytes: &[u8],
        mut shift: ClockShift,
        cx: &mut Cx,
    ) -> Step<BatchIs> {
        // Backpressure: the batch stays in the link's inbox, and the peer gets no room for more.
        if cx.storage.is_backed_up() {
            return Err(Stall::Wait);
        }
        let envelopes = envelopes::check(bytes, batch.mark)?;
        let is_admitted = self.admit(peer, &envelopes, bytes.len() as u64, cx)?;
        let from = messages::sender_number(peer, cx);
        if !is_admitted || !self.continues_from_mark(from, batch, cx) {
            return Ok(BatchIs::TurnedDown);
        }

        // Nothing from here on may stall or fail. A log frame is sealed only between calls, so the
        // messages and the mark reach the disk together.
        if !self.queue.is_system() {
            shift = delays::keep_delays_in_order(from, self.lane, &envelopes, shift, cx);
        }
        let origin = Origin { peer, shift };
        messages::store_forwarded(origin, &self.queue, bytes, &envelopes, &batch.histories, cx);
        marks::record(from, self.lane, batch.mark, cx);
        cx.env.totals.arrived += envelopes.len() as u64;
        self.need = Need::default();
        Ok(BatchIs::Stored { credit: messages::credit(&self.queue, cx) })
    }

    /// Whether the queue takes the batch. Credit is no reservation: since the `Go`, other senders may
    /// have filled the queue, or it may have been deleted.
    fn admit(
        &self,
        peer: &MachineName,
        envelopes: &[Envelope],
        bytes: u64,
        cx: &mut Cx,
    ) -> Step<bool> {
        let bodies = envelopes.iter().map(|envelope| envelope.body.len() as u64);
        let need = Need { bytes, largest_body: bodies.max().unwrap_or(0) };
        let answer = messages::admit_forwarded(peer, &self.queue, need, cx)?;
        // The receipt for a message that has expired on its way repeats the body, so such a batch
        // waits for twice the room. If the disk is full, the receipts are dropped and counted.
        if envelopes.iter().any(|envelope| envelope.properties().receipts.not_arrived) {
            _ = Stall::split_refusal(cx.storage.reserve_space(2 * bytes, Purpose::Exchange))?;
        }
        Ok(matches!(answer, Answer::Go { .. }))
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
