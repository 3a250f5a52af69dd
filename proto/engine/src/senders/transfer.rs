//! Sending a large unit as a *transfer*, which resumes after a break.
//!
//! The unit's body files, and its envelopes too if those are large, travel ahead of its batch. The
//! receiver keeps what it gets in partial files. Only the small batch that follows stores the
//! messages and moves the mark, so exactly-once delivery does not depend on anything here. Until
//! that batch leaves, the unit is not in flight: it can expire or be purged.
//!
//! ```text
//! Surveying --Offer--> Offered --SendFrom--> Sending --> (the batch)
//!                         |
//!                         +-----Declined---> Declined --> (a new round announces the unit)
//! ```

use bytes::{Buf, Bytes};
use waypost_api::TransferProgress;
use waypost_api::wire::{self, Pieces};
use waypost_storage::Step;
use waypost_storage::backlog::BacklogId;

use super::outgoing_files::OutgoingFiles;
use super::plan::PlannedBatch;
use super::receipt_routes::ReceiptRoutes;
use super::survey::{EnvelopesGo, Survey};
use crate::cx::Cx;
use crate::wire::link::{BatchLimit, Need, Parcel};
use crate::wire::transfer::OfferAnswer;

enum Stage {
    /// The unit's messages are being read, to find its files.
    Surveying(Survey),
    /// The receiver has been asked for this room, and has not answered yet.
    Offered(OutgoingFiles, Need),
    /// The receiver has declined to give this room.
    Declined(Need),
    Sending(OutgoingFiles),
}

/// One unit's transfer within one round.
///
/// The caller must see to it that the unit is still whole on its lane whenever it asks for a parcel.
pub(super) struct Transfer {
    batch: PlannedBatch,
    envelopes_go: EnvelopesGo,
    stage: Stage,
}

impl Transfer {
    pub(super) fn new(lane: BacklogId, batch: PlannedBatch, envelopes_go: EnvelopesGo) -> Self {
        let stage = Stage::Surveying(Survey::new(lane, batch.units, envelopes_go));
        Self { batch, envelopes_go, stage }
    }

    /// The batch that follows the files.
    pub(super) fn batch(&self) -> PlannedBatch {
        self.batch
    }

    pub(super) fn envelopes_go(&self) -> EnvelopesGo {
        self.envelopes_go
    }

    /// Whether every byte of the files has left, so that the batch may follow.
    pub(super) fn is_sent(&self) -> bool {
        matches!(&self.stage, Stage::Sending(files) if files.is_sent())
    }

    /// The room that the receiver has declined to give, if it has.
    pub(super) fn declined_need(&self) -> Option<Need> {
        match self.stage {
            Stage::Declined(need) => Some(need),
            _ => None,
        }
    }

    /// `None` until the receiver has said how much it holds.
    pub(super) fn progress(&self) -> Option<TransferProgress> {
        match &self.stage {
            Stage::Sending(files) => Some(files.progress()),
            _ => None,
        }
    }

    /// Takes the receiver's answer. An answer that nothing has asked for changes nothing.
    pub(super) fn on_answer(&mut self, answer: OfferAnswer) {
        let Stage::Offered(files, need) = &mut self.stage else { return };
        self.stage = match answer {
            OfferAnswer::SendFrom(offset) => {
                files.skip_to(offset);
                Stage::Sending(std::mem::take(files))
            }
            OfferAnswer::Declined => Stage::Declined(*need),
        };
    }

    /// The offer or the next chunk, if one is due. A refusal means that the unit is damaged.
    pub(super) fn next_parcel(
        &mut self,
        round: u32,
        limit: BatchLimit,
        routes: &mut ReceiptRoutes,
        cx: &mut Cx,
    ) -> Step<Option<Pieces>> {
        match &mut self.stage {
            // An offer of many files may take several parts.
            Stage::Surveying(survey) if limit.may_exceed => {
                let (offer, files) = survey.finish(round, routes, cx)?;
                self.stage = Stage::Offered(files, offer.need);
                Ok(Some(parcel(&Parcel::Offer(offer), &Bytes::new())))
            }
            Stage::Sending(files) if !files.is_sent() => {
                let offset = files.progress().sent_bytes;
                let chunk = files.next_chunk(limit.bytes, cx)?;
                Ok(Some(parcel(&Parcel::Chunk { round, offset }, &chunk)))
            }
            _ => Ok(None),
        }
    }
}

fn parcel(header: &Parcel, rest: &Bytes) -> Pieces {
    let mut parcel = Pieces::default();
    wire::put(parcel.end(), header);
    if rest.has_remaining() {
        parcel.push(rest);
    }
    parcel
}
