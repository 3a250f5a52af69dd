//! A round in which the receiver takes batches: turning planned batches into parcels in flight.

use bytes::Buf;
use waypost_api::wire::{self, Pieces};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{LogOffset, Stall, Step};

use super::builder::{BatchBuilder, Built};
use super::plan::PlannedBatch;
use super::receipt_routes::ReceiptRoutes;
use super::window::{InFlight, Window};
use crate::cx::Cx;
use crate::wire::link::{BATCH_OVERHEAD_BYTES, Batch, Parcel};

/// Invariant: the batch in the making is claimed in the window, and follows all batches in flight.
pub(super) struct Flow {
    window: Window,
    building: Option<BatchBuilder>,
    /// Where the log ended after it recorded that the lane's messages may have been sent.
    recorded_through: LogOffset,
}

impl Flow {
    pub(super) fn new(window: Window, recorded_through: LogOffset) -> Self {
        Self { window, building: None, recorded_through }
    }

    pub(super) fn window(&self) -> &Window {
        &self.window
    }

    /// Whether the start of the flow is on disk, given how far the log is `synced`.
    pub(super) fn may_send(&self, synced: LogOffset) -> bool {
        self.recorded_through <= synced
    }

    pub(super) fn is_building(&self) -> bool {
        self.building.is_some()
    }

    /// Claims the batch's messages. [`Self::finish_batch`] reads them.
    pub(super) fn begin_batch(&mut self, lane: BacklogId, planned: PlannedBatch) {
        assert!(!self.is_building(), "a lane makes one batch at a time");
        let builder = BatchBuilder::new(lane, planned);
        self.window.claim(builder.batch());
        self.building = Some(builder);
    }

    /// Reads the rest of the batch in the making, puts it in flight, and returns its parcel. A wait
    /// for the disk keeps what has been read.
    ///
    /// A damaged message fails the lane only when all before it have been delivered. Failing ends
    /// the round, so it would otherwise hold up sound messages, or leave them in doubt.
    pub(super) fn finish_batch(
        &mut self,
        round: u32,
        routes: &mut ReceiptRoutes,
        cx: &mut Cx,
    ) -> Step<Option<Pieces>> {
        let Some(mut builder) = self.building.take() else { return Ok(None) };
        if let Err(stall) = builder.read(routes, cx) {
            builder.read_ahead(cx);
            let is_damaged = matches!(stall, Stall::Refused(_));
            if is_damaged && builder.cut_before_unread(cx.state()) {
                self.window.unclaim_from(builder.batch().mark.position + 1);
            } else if is_damaged && !self.window.is_empty() {
                // The ack of the batches in flight makes the lane try again.
                self.window.unclaim_from(builder.batch().first);
                return Ok(None);
            } else {
                self.building = Some(builder);
                return Err(stall);
            }
        }
        assert!(self.may_send(cx.storage.synced()), "no batch leaves before the log allows for it");
        let Built { batch, histories, mut envelopes, is_packed } = builder.finish();
        let header = Batch {
            round,
            previous: self.window.send(batch),
            mark: batch.mark,
            clock: cx.storage.clock(),
            histories,
            is_packed,
        };
        let mut parcel = Pieces::with_room_for(1, BATCH_OVERHEAD_BYTES + envelopes.remaining());
        wire::put(parcel.end(), &Parcel::Batch(header));
        parcel.take_from(&mut envelopes, usize::MAX);
        Ok(Some(parcel))
    }

    /// Takes an ack with its new `credit`, and returns the batch that it covers.
    pub(super) fn on_ack(&mut self, credit: u64) -> Option<InFlight> {
        self.window.on_ack(credit)
    }
}
