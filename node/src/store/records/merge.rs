//! Merges runs into one, a step at a time, because look-ups wait while a step runs.

use waypost_storage::TimerTime;
use waypost_storage::io::PackedRecord;

use super::run::{Run, RunReader, RunWriter, ScratchFiles};

/// Invariant: each call is given the same runs, oldest first.
pub(super) struct Merge {
    readers: Vec<RunReader>,
    /// The next record of each run.
    heads: Vec<Option<PackedRecord>>,
    output: RunWriter,
}

impl Merge {
    pub(super) fn new(runs: &[Run], files: &mut dyn ScratchFiles) -> Result<Self, String> {
        let output = RunWriter::new(runs.iter().map(Run::records).sum(), files)?;
        let mut readers: Vec<RunReader> = runs.iter().map(|_| RunReader::default()).collect();
        let heads = readers.iter_mut().zip(runs).map(|(reader, run)| reader.next(run));
        Ok(Self { heads: heads.collect::<Result<_, _>>()?, readers, output })
    }

    /// Passes up to `keys` keys, and returns whether the merge has reached its end. The output gets
    /// the newest record of each key, unless that has expired.
    pub(super) fn advance(
        &mut self,
        runs: &[Run],
        keys: usize,
        clock: TimerTime,
    ) -> Result<bool, String> {
        for _ in 0..keys {
            // Of equal keys, `min_by_key` takes the first.
            let newest_first = self.heads.iter().rev().flatten();
            let Some(&lowest) = newest_first.min_by_key(|head| head.key()) else { return Ok(true) };
            for ((head, reader), run) in self.heads.iter_mut().zip(&mut self.readers).zip(runs) {
                if head.as_ref().is_some_and(|head| head.key() == lowest.key()) {
                    *head = reader.next(run)?;
                }
            }
            if lowest.expires() > clock {
                self.output.push(&lowest)?;
            }
        }
        Ok(false)
    }

    pub(super) fn finish(self) -> Result<Run, String> {
        self.output.finish()
    }
}
