//! Takes disk space ahead of the writer, and gives back what the engine has released.

use std::sync::Arc;

use waypost_storage::LogOffset;
use waypost_storage::io::{SpaceJob, StoreEvent};

use super::folder::BACKUP_LOCK;
use super::{Segments, StoreError};

/// Carries out the engine's [`SpaceJob`]s.
pub struct Space {
    segments: Arc<Segments>,
    /// Released, but kept for a running backup or after a failure.
    released: Vec<u64>,
}

impl Space {
    /// Starts with no released segments.
    pub fn new(segments: Arc<Segments>) -> Self {
        Self { segments, released: Vec::new() }
    }

    /// Does one job, and reports the log's capacity afterwards.
    pub fn run(&mut self, job: SpaceJob) -> StoreEvent {
        let outcome = match job {
            SpaceJob::Allocate { through, prewrite } => self.allocate(through.0, prewrite),
            SpaceJob::Release { segments, recycle_through } => {
                self.released.extend(segments);
                self.give_back(recycle_through.0)
            }
            SpaceJob::Trim { from } => self.trim(from.0),
        };
        let failure = outcome.err().map(|error| error.to_string());
        StoreEvent::Space { capacity: LogOffset(self.segments.capacity()), failure }
    }

    /// Whether [`Space::give_back`] has work left, and should be called again in a while.
    pub fn is_behind(&self) -> bool {
        !self.released.is_empty()
    }

    /// Recycles released segments while the capacity is below `recycle_through`; removes the rest.
    pub fn give_back(&mut self, recycle_through: u64) -> Result<(), StoreError> {
        if !self.is_behind() {
            return Ok(());
        }
        let (segments, mut outcome) = (&self.segments, Ok(()));
        let give_back = |segment: u64| {
            let wanted = segments.capacity() < recycle_through;
            if wanted && segments.size(segment)? >= segments.segment_bytes {
                segments.recycle(segment)
            } else {
                segments.remove(segment)
            }
        };
        let held = segments.disk.unless_held(&mut || {
            self.released.retain(|&segment| match give_back(segment) {
                Ok(()) => false,
                Err(error) => {
                    outcome = Err(error);
                    true
                }
            });
        });
        held.map_err(StoreError::io("lock", || segments.disk.path(BACKUP_LOCK)))?;
        outcome
    }

    fn trim(&self, from: u64) -> Result<(), StoreError> {
        let (segments, mut outcome) = (&self.segments, Ok(()));
        let held = segments.disk.unless_held(&mut || outcome = segments.trim(from));
        held.map_err(StoreError::io("lock", || segments.disk.path(BACKUP_LOCK)))?;
        outcome
    }

    fn allocate(&mut self, through: u64, prewrite: bool) -> Result<(), StoreError> {
        // What cannot be recycled is made anew, and that reports its own failure.
        let _ = self.give_back(through);
        while self.segments.capacity() < through {
            self.segments.grow("space", prewrite)?;
        }
        Ok(())
    }
}
