//! Reading a planned batch from the log. The envelopes go out as they are stored, or packed.

use bytes::Bytes;
use waypost_api::History;
use waypost_api::wire::Pieces;
use waypost_storage::backlog::BacklogId;
use waypost_storage::io::BodySpan;
use waypost_storage::record::envelope::{Body, Envelope};
use waypost_storage::state::{Mark, State};
use waypost_storage::{Stall, Step};

use super::messages_reader::MessagesReader;
use super::numbering::Numbering;
use super::plan::PlannedBatch;
use super::receipt_routes::ReceiptRoutes;
use super::window::InFlight;
use crate::cx::Cx;
use crate::wire::kept::Stretch;
use crate::wire::packing::Packer;

/// What a batch carries of its messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cargo {
    /// The envelopes with their bodies. A body that lies in a file is put into its envelope.
    Whole,
    /// The envelopes as they are stored. Their body files have gone ahead.
    Envelopes,
    /// Nothing, since the envelopes have gone ahead too.
    Nothing,
}

/// A batch whose messages are being read, which may take several turns.
///
/// Invariant: `envelopes` holds the messages that `messages` has visited, and no others.
pub(super) struct BatchBuilder {
    batch: InFlight,
    cargo: Cargo,
    messages: MessagesReader,
    envelopes: Pieces,
    packer: Option<Packer>,
    numbering: Option<Numbering>,
}

/// A batch that has been read.
pub(super) struct Built {
    pub(super) batch: InFlight,
    /// Each history with the index of its envelope.
    pub(super) histories: Vec<(u32, History)>,
    pub(super) envelopes: Pieces,
    pub(super) is_packed: bool,
    pub(super) stretches: Vec<Stretch>,
}

impl BatchBuilder {
    pub(super) fn new(
        lane: BacklogId,
        planned: PlannedBatch,
        cargo: Cargo,
        numbering: Option<Numbering>,
    ) -> Self {
        let PlannedBatch { units, epoch } = planned;
        let mark = Mark { epoch, position: units.last, id_digest: units.last_id_digest };
        let count = if cargo == Cargo::Nothing { 0 } else { units.count };
        let bytes = if cargo == Cargo::Nothing { 0 } else { units.bytes_in_log() };
        Self {
            batch: InFlight { first: units.first, mark, bytes: units.need.bytes },
            cargo,
            messages: MessagesReader::new(lane, units.first),
            envelopes: Pieces::with_room_for(count as usize, bytes as usize),
            packer: Packer::for_batch(count, units.need.bytes),
            numbering,
        }
    }

    pub(super) fn batch(&self) -> &InFlight {
        &self.batch
    }

    /// Reads on to the end of the batch. A refusal means that the next message is damaged.
    pub(super) fn read(&mut self, routes: &mut ReceiptRoutes, cx: &mut Cx) -> Step<()> {
        let last = self.batch.mark.position;
        if let Some(numbering) = &mut self.numbering {
            numbering.list_through(last, cx)?;
        }
        if self.cargo == Cargo::Nothing {
            return Ok(());
        }
        // The body file of the message at which the reading has stopped, once it has been read.
        let mut body: Option<Bytes> = None;
        loop {
            let mut wanted = None;
            let read = self.messages.read_through(last, routes, cx, |entry, mut envelope| {
                if let Some(file) = entry.file().filter(|_| self.cargo == Cargo::Whole) {
                    let Some(body) = body.take() else {
                        wanted = Some(BodySpan::within(*file, 0, u32::MAX));
                        return Err(Stall::Wait);
                    };
                    envelope = with_inline_body(&envelope, &body);
                }
                match &mut self.packer {
                    Some(packer) => packer.pack(&envelope, self.envelopes.end()),
                    None => self.envelopes.push(&envelope),
                }
                Ok(())
            });
            match wanted {
                Some(whole) => body = Some(cx.storage.read_body(whole)?),
                None => return read.inspect_err(|_| self.messages.read_ahead(cx)),
            }
        }
    }

    /// Ends the batch at the last message that was read. Returns false, and changes nothing, if
    /// nothing was read or the cut would split a transaction.
    pub(super) fn cut_before_unread(&mut self, state: &State) -> bool {
        if !self.messages.has_read_any() {
            return false;
        }
        let backlog = &state.backlogs[&self.messages.lane()];
        let next_to_read = self.messages.next_to_read();
        let Some(last_read) = backlog.loaded_entry(next_to_read - 1) else { return false };
        let Some(unread) = backlog.loaded_entry(next_to_read) else { return false };
        if last_read.unit() == unread.unit() {
            return false;
        }
        self.batch.mark.position = last_read.position;
        self.batch.mark.id_digest = last_read.id_digest;
        true
    }

    pub(super) fn finish(self) -> Built {
        let Self { batch, mut messages, envelopes, packer, numbering, .. } = self;
        let histories = messages.take_histories();
        let stretches = numbering.map_or_else(Vec::new, |it| it.finish(batch.mark.position));
        Built { batch, histories, envelopes, is_packed: packer.is_some(), stretches }
    }
}

fn with_inline_body(sealed: &[u8], body: &[u8]) -> Bytes {
    let envelope = Envelope::open(sealed).expect("a stored envelope has been read");
    let mut whole = Vec::new();
    envelope.reseal(Body::Inline(body), &mut whole);
    whole.into()
}
