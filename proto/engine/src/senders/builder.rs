//! Reading a planned batch from the log. The envelopes go out as they are stored, or packed.

use waypost_api::History;
use waypost_api::wire::Pieces;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::{Mark, State};
use waypost_storage::{Position, Step};

use super::plan::PlannedBatch;
use super::receipt_routes::ReceiptRoutes;
use super::window::InFlight;
use crate::cx::Cx;
use crate::wire::packing::Packer;

/// A batch whose messages are being read, which may take several turns.
///
/// Invariant: `envelopes` holds the batch's `count` messages below `next_to_read`, and no others.
pub(super) struct BatchBuilder {
    lane: BacklogId,
    batch: InFlight,
    next_to_read: Position,
    count: u32,
    histories: Vec<(u32, History)>,
    envelopes: Pieces,
    packer: Option<Packer>,
}

/// A batch that has been read.
pub(super) struct Built {
    pub(super) batch: InFlight,
    /// Each history with the index of its envelope.
    pub(super) histories: Vec<(u32, History)>,
    pub(super) envelopes: Pieces,
    pub(super) is_packed: bool,
}

impl BatchBuilder {
    pub(super) fn new(lane: BacklogId, PlannedBatch { units, epoch }: PlannedBatch) -> Self {
        let mark = Mark { epoch, position: units.last, id_digest: units.last_id_digest };
        Self {
            lane,
            batch: InFlight { first: units.first, mark, bytes: units.need.bytes },
            next_to_read: units.first,
            count: 0,
            histories: Vec::new(),
            envelopes: Pieces::with_room_for(units.count as usize, units.need.bytes as usize),
            packer: Packer::for_batch(units.count, units.need.bytes),
        }
    }

    pub(super) fn batch(&self) -> &InFlight {
        &self.batch
    }

    /// Reads on to the end of the batch. A refusal means that the next message is damaged.
    pub(super) fn read(&mut self, routes: &mut ReceiptRoutes, cx: &mut Cx) -> Step<()> {
        let lane = self.lane;
        let last = self.batch.mark.position;
        let doubled_below = cx.state().progress[&lane].doubled_below;
        while self.next_to_read <= last {
            let Some(key) = cx.storage.load_from(lane, self.next_to_read)? else { break };
            routes.record((lane, key), self.next_to_read..=last, cx)?;
            let mut reader = cx.storage.reader();
            for entry in reader.state.backlogs[&lane].pages[&key].entries_from(self.next_to_read) {
                if entry.position > last {
                    return Ok(());
                }
                // Both are requested before either can stall, so that one wait brings both.
                let envelope = reader.sealed(entry);
                let history = reader.history(entry);
                let envelope = envelope?;
                let mut history = history?;
                if entry.position < doubled_below {
                    history.get_or_insert_default().possibly_doubled = true;
                }
                if let Some(mut history) = history {
                    history.withhold_handler_errors();
                    self.histories.push((self.count, *history));
                }
                match &mut self.packer {
                    Some(packer) => packer.pack(&envelope, self.envelopes.end()),
                    None => self.envelopes.push(&envelope),
                }
                self.count += 1;
                self.next_to_read = entry.position + 1;
            }
        }
        Ok(())
    }

    /// Requests the messages from the first unread one on, so that they are not read one by one.
    pub(super) fn read_ahead(&self, cx: &mut Cx) {
        cx.storage.read_ahead(self.lane, self.next_to_read, usize::MAX);
    }

    /// Ends the batch at the last message that was read. Returns false, and changes nothing, if
    /// nothing was read or the cut would split a transaction.
    pub(super) fn cut_before_unread(&mut self, state: &State) -> bool {
        if self.count == 0 {
            return false;
        }
        let backlog = &state.backlogs[&self.lane];
        let Some(last_read) = backlog.loaded_entry(self.next_to_read - 1) else { return false };
        let Some(unread) = backlog.loaded_entry(self.next_to_read) else { return false };
        if last_read.unit() == unread.unit() {
            return false;
        }
        self.batch.mark.position = last_read.position;
        self.batch.mark.id_digest = last_read.id_digest;
        true
    }

    pub(super) fn finish(self) -> Built {
        let Self { batch, histories, envelopes, packer, .. } = self;
        Built { batch, histories, envelopes, is_packed: packer.is_some() }
    }
}
