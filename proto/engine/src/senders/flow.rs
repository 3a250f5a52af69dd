//! A round in which the receiver takes batches: turning planned batches into parcels in flight.

use bytes::Buf;
use waypost_api::WaitReason;
use waypost_api::wire::{self, Pieces};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{LogOffset, Stall, Step};

use super::builder::{BatchBuilder, Built, Cargo};
use super::numbering::Numbering;
use super::plan::PlannedBatch;
use super::receipt_routes::ReceiptRoutes;
use super::survey::EnvelopesGo;
use super::transfer::Transfer;
use super::window::{InFlight, Window};
use crate::cx::Cx;
use crate::wire::link::{BATCH_OVERHEAD_BYTES, Batch};

/// Invariant: the batch in the making is claimed in the window, and follows all batches in flight.
/// While there is a transfer, no batch is in the making.
pub(super) struct Flow {
    window: Window,
    transfer: Option<Box<Transfer>>,
    /// Why the next unit cannot be sent in this round, if it cannot.
    obstacle: Option<WaitReason>,
    building: Option<BatchBuilder>,
    /// Where the log ended after it recorded that the lane's messages may have been sent.
    recorded_through: LogOffset,
}

impl Flow {
    pub(super) fn new(window: Window, recorded_through: LogOffset) -> Self {
        Self { window, transfer: None, obstacle: None, building: None, recorded_through }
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

    pub(super) fn obstacle(&self) -> Option<WaitReason> {
        self.obstacle.clone()
    }

    pub(super) fn set_obstacle(&mut self, obstacle: Option<WaitReason>) {
        self.obstacle = obstacle;
    }

    pub(super) fn transfer(&self) -> Option<&Transfer> {
        self.transfer.as_deref()
    }

    pub(super) fn transfer_mut(&mut self) -> Option<&mut Transfer> {
        self.transfer.as_deref_mut()
    }

    pub(super) fn begin_transfer(&mut self, transfer: Transfer) {
        assert!(self.transfer.is_none() && !self.is_building(), "a lane sends one unit at a time");
        self.transfer = Some(Box::new(transfer));
    }

    /// Claims the batch's messages, which ends their transfer if they had one.
    /// [`Self::finish_batch`] reads them.
    pub(super) fn begin_batch(
        &mut self,
        lane: BacklogId,
        planned: PlannedBatch,
        numbering: Option<Numbering>,
    ) {
        assert!(!self.is_building(), "a lane makes one batch at a time");
        let cargo = self.transfer.take().map_or(Cargo::Whole, |transfer| {
            assert!(transfer.is_sent() && transfer.batch() == planned, "a batch follows its files");
            match transfer.envelopes_go() {
                EnvelopesGo::InBatch => Cargo::Envelopes,
                EnvelopesGo::Staged => Cargo::Nothing,
            }
        });
        let builder = BatchBuilder::new(lane, planned, cargo, numbering);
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
        let Built { batch, histories, mut envelopes, is_packed, stretches } = builder.finish();
        let header = Batch {
            round,
            previous: self.window.send(batch),
            mark: batch.mark,
            clock: cx.storage.clock(),
            histories,
            is_packed,
            stretches,
        };
        let mut parcel = Pieces::with_room_for(1, BATCH_OVERHEAD_BYTES + envelopes.remaining());
        wire::put(parcel.end(), &header.into_parcel());
        parcel.take_from(&mut envelopes, usize::MAX);
        Ok(Some(parcel))
    }

    /// Takes an ack with its new `credit`, and returns the batch that it covers.
    pub(super) fn on_ack(&mut self, credit: u64) -> Option<InFlight> {
        self.window.on_ack(credit)
    }
}
