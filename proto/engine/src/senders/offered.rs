//! Remembering, from round to round, the unit of which the receiver may hold a part.

use waypost_api::TransferProgress;
use waypost_storage::Step;
use waypost_storage::backlog::BacklogId;

use super::unit::{self, Unit};
use crate::cx::Storage;

/// The latest unit for which a lane has begun a transfer.
pub(super) struct Offered {
    unit: Unit,
    progress: Option<TransferProgress>,
    /// Messages have left the lane since the unit was last seen whole.
    is_in_doubt: bool,
}

impl Offered {
    /// Begins a transfer of `unit`. If the `earlier` one was of the same unit, its progress stays on show.
    pub(super) fn new(unit: Unit, earlier: Option<Self>) -> Self {
        let progress =
            earlier.filter(|earlier| earlier.unit == unit).and_then(|same| same.progress);
        Self { unit, progress, is_in_doubt: false }
    }

    pub(super) fn note_removal(&mut self) {
        self.is_in_doubt = true;
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// Whether the unit has lost a message, to delivery, expiry or a purge. If not, the doubt ends.
    pub(super) fn is_gone(&mut self, lane: BacklogId, storage: &mut Storage) -> Step<bool> {
        if self.is_in_doubt && unit::first_from(lane, self.unit.first, storage)? == Some(self.unit)
        {
            self.is_in_doubt = false;
        }
        Ok(self.is_in_doubt)
    }

    pub(super) fn note_progress(&mut self, progress: Option<TransferProgress>) {
        self.progress = progress.or(self.progress);
    }

    pub(super) fn progress(&self) -> Option<TransferProgress> {
        self.progress.filter(|_| !self.is_in_doubt)
    }
}
