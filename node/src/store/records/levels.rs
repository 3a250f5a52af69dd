//! Decides which runs are merged. Four runs of one level become one run of the next, so the number
//! of runs, and how often a record is copied, both grow with the logarithm of the records.

use waypost_storage::TimerTime;
use waypost_storage::io::{PackedRecord, RecordAnswer};

use super::merge::Merge;
use super::run::{Run, RunWriter, ScratchFiles};

const MERGED_RUNS: usize = 4;

#[derive(Default)]
struct Level {
    /// Oldest first.
    runs: Vec<Run>,
    /// Of the first [`MERGED_RUNS`] runs, which answer look-ups until it ends.
    merge: Option<Merge>,
}

/// Invariant: every run of a level is newer than every run of the next level.
#[derive(Default)]
pub(super) struct Levels(Vec<Level>);

impl Levels {
    /// Adds `records`, whose keys all differ, as the newest run.
    pub(super) fn add(
        &mut self,
        mut records: Vec<PackedRecord>,
        files: &mut dyn ScratchFiles,
    ) -> Result<(), String> {
        records.sort_unstable_by_key(PackedRecord::key);
        let mut writer = RunWriter::new(records.len(), files)?;
        records.iter().try_for_each(|record| writer.push(record))?;
        self.push(0, writer.finish()?);
        Ok(())
    }

    /// Advances the merge of each level that has one due by up to `keys` keys.
    pub(super) fn merge(
        &mut self,
        keys: usize,
        clock: TimerTime,
        files: &mut dyn ScratchFiles,
    ) -> Result<(), String> {
        for number in 0..self.0.len() {
            let level = &mut self.0[number];
            let Some(inputs) = level.runs.get(..MERGED_RUNS) else { continue };
            let mut merge = level.merge.take().map_or_else(|| Merge::new(inputs, files), Ok)?;
            if merge.advance(inputs, keys, clock)? {
                level.runs.drain(..MERGED_RUNS);
                self.push(number + 1, merge.finish()?);
            } else {
                level.merge = Some(merge);
            }
        }
        Ok(())
    }

    pub(super) fn drop_expired(&mut self, clock: TimerTime) {
        for level in &mut self.0 {
            if level.runs.iter().take(MERGED_RUNS).any(|run| run.has_expired(clock)) {
                level.merge = None;
            }
            level.runs.retain(|run| !run.has_expired(clock));
        }
    }

    /// Fills in the answers that have no record yet.
    pub(super) fn find(&self, answers: &mut [RecordAnswer]) -> Result<(), String> {
        for run in self.0.iter().flat_map(|level| level.runs.iter().rev()) {
            for (key, record) in answers.iter_mut().filter(|(_, record)| record.is_none()) {
                *record = run.find(key)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, level: usize, run: Run) {
        if level == self.0.len() {
            self.0.push(Level::default());
        }
        self.0[level].runs.push(run);
    }
}
