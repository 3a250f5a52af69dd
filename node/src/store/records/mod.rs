//! Finds look-up records, such as idempotency keys, in sorted files.
//!
//! Keys are hashes, so a tree on disk would rewrite a random page for each new one. Here each block
//! of records becomes a sorted *run*, and runs are merged, so all writing is sequential. The files
//! are temporary. They end with the process, and the next one makes them again from the log.

mod levels;
mod merge;
mod run;
#[cfg(test)]
mod tests;

use waypost_storage::TimerTime;
use waypost_storage::io::{PackedRecord, RecordAnswer};
use waypost_storage::state::LookupKey;

use self::levels::Levels;
pub use self::run::{ScratchFile, ScratchFiles};

/// Merges advance by at least this many records for each block, however small that is.
const LEAST_MERGED_RECORDS: usize = 32_768;

/// After an error the index may lack records, and must be dropped.
#[derive(Default)]
pub(super) struct RecordIndex {
    expiring: Levels,
    /// Kept apart, because a run is dropped only when all its records have expired.
    lasting: Levels,
}

impl RecordIndex {
    /// Adds a block. Its records replace earlier ones with the same keys.
    pub(super) fn add(
        &mut self,
        block: Vec<PackedRecord>,
        clock: TimerTime,
        files: &mut dyn ScratchFiles,
    ) -> Result<(), String> {
        let (lasting, expiring): (Vec<_>, Vec<_>) =
            block.into_iter().partition(|record| record.expires() == TimerTime::MAX);
        for (levels, records) in [(&mut self.lasting, lasting), (&mut self.expiring, expiring)] {
            if !records.is_empty() {
                // Merging twice as fast as records come keeps each level ahead of its input.
                let step = LEAST_MERGED_RECORDS.max(2 * records.len());
                levels.add(records, files)?;
                levels.merge(step, clock, files)?;
            }
        }
        Ok(())
    }

    pub(super) fn drop_expired(&mut self, clock: TimerTime) {
        self.expiring.drop_expired(clock);
    }

    /// The newest record of each key. It may have expired.
    pub(super) fn find(&self, keys: Vec<LookupKey>) -> Result<Vec<RecordAnswer>, String> {
        let mut answers: Vec<RecordAnswer> = keys.into_iter().map(|key| (key, None)).collect();
        self.lasting.find(&mut answers)?;
        self.expiring.find(&mut answers)?;
        Ok(answers)
    }
}
