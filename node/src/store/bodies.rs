//! Carries out the jobs on body files, which lie in the log's folder.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytesize::ByteSize;
use waypost_storage::BodyId;
use waypost_storage::io::{BodyEvent, BodyJob, ReadFailure, StoreEvent, WriteFailure};

use super::body_file::{self, file_name};
use super::{Disk, DiskFile, StoreError};

/// No more files than this are open for writing.
const OPEN_FILES: usize = 32;

/// Writes, reads and deletes body files.
///
/// Invariant: a file stays open from a write until its fsync, since the system need not report a
/// failed write to a handle that was opened later.
pub struct Bodies {
    disk: Arc<dyn Disk>,
    /// The files with unsynced writes. The most recently used comes last.
    unsynced: VecDeque<(BodyId, Arc<dyn DiskFile>)>,
    /// The files whose fsync failed when they were closed, with the cause. Their next job fails.
    failed: BTreeMap<BodyId, WriteFailure>,
    /// A file was created since the folder was last synced.
    has_new_names: bool,
    /// The files to delete, which are kept for a running backup or after a failure.
    released: Vec<BodyId>,
}

impl Bodies {
    /// For the log's folder `disk`.
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self {
            disk,
            unsynced: VecDeque::new(),
            failed: BTreeMap::new(),
            has_new_names: false,
            released: Vec::new(),
        }
    }

    /// Returns the job's answer, if it has one.
    pub fn run(&mut self, job: BodyJob) -> Option<StoreEvent> {
        Some(StoreEvent::Body(match job {
            BodyJob::Create { id, len } => {
                BodyEvent::Written { id, bytes: 0, result: self.create(id, len) }
            }
            BodyJob::Append { id, after, bytes } => {
                let result = self.write(id, |file| body_file::append(file, after, &bytes));
                BodyEvent::Written { id, bytes: bytes.len() as u64, result }
            }
            BodyJob::Sync(id) => BodyEvent::Synced { id, result: self.sync(id) },
            BodyJob::Read(range) => {
                let id = range.file.id;
                let file = self.disk.open(&file_name(id));
                let result = file.and_then(|file| body_file::read(&*file, range));
                let result =
                    result.map_err(|cause| ReadFailure::from(&self.error("read", id, cause)));
                BodyEvent::Read { range, result }
            }
            BodyJob::Delete(id) => {
                self.unsynced.retain(|(open, _)| *open != id);
                self.failed.remove(&id);
                self.released.push(id);
                self.give_back();
                return None;
            }
        }))
    }

    /// Whether [`Bodies::give_back`] has work left, and should be called again in a while.
    pub fn is_behind(&self) -> bool {
        !self.released.is_empty()
    }

    /// Deletes the released files, unless a backup is running.
    pub fn give_back(&mut self) {
        // The lock is not kept while large files are deleted. A backup that starts after this check
        // copies a log in which their removal is already on disk, so it does not need them.
        if self.may_delete() {
            self.released.retain(|id| {
                let removed = self.disk.remove(&file_name(*id));
                removed.is_err_and(|cause| cause.kind() != io::ErrorKind::NotFound)
            });
        }
    }

    fn may_delete(&self) -> bool {
        let mut is_free = false;
        self.disk.unless_held(&mut || is_free = true).is_ok() && is_free
    }

    fn create(&mut self, id: BodyId, len: u64) -> Result<(), WriteFailure> {
        let size = body_file::file_size(len);
        // An allocation that fails has first taken all the space that was left, and until the file
        // is deleted, every other write to the disk fails too.
        if let Some(free) = self.disk.free_bytes().filter(|free| *free < size) {
            let cause =
                format!("the body needs {}, and {} are free", ByteSize(size), ByteSize(free));
            return Err(self.lack_of_room(cause, size - free));
        }
        self.unsynced.retain(|(open, _)| *open != id);
        self.has_new_names = true;
        let file = self.disk.create(&file_name(id));
        let file = file.map_err(|cause| self.failure("create", id, cause))?;
        if len > 0
            && let Err(cause) = file.allocate(size)
        {
            drop(file);
            // If it stays, the next try empties it, and it is deleted when it is given up.
            let _ = self.disk.remove(&file_name(id));
            return Err(self.failure("write", id, cause));
        }
        self.keep_open(id, file);
        Ok(())
    }

    fn write(
        &mut self,
        id: BodyId,
        change: impl FnOnce(&dyn DiskFile) -> io::Result<()>,
    ) -> Result<(), WriteFailure> {
        let file = self.take_open(id)?;
        let changed = change(&*file);
        self.keep_open(id, file);
        changed.map_err(|cause| self.failure("write", id, cause))
    }

    fn sync(&mut self, id: BodyId) -> Result<(), WriteFailure> {
        let mut synced = self.take_open(id)?.sync();
        if synced.is_ok() && self.has_new_names {
            synced = self.disk.sync_names();
            self.has_new_names = synced.is_err();
        }
        synced.map_err(|cause| self.sync_failure(id, cause))
    }

    fn take_open(&mut self, id: BodyId) -> Result<Arc<dyn DiskFile>, WriteFailure> {
        if let Some(cause) = self.failed.get(&id) {
            return Err(cause.clone());
        }
        let place = self.unsynced.iter().position(|(open, _)| *open == id);
        match place.and_then(|place| self.unsynced.remove(place)) {
            Some((_, file)) => Ok(file),
            None => {
                let opened = self.disk.open(&file_name(id));
                opened.map_err(|cause| self.failure("open", id, cause))
            }
        }
    }

    fn keep_open(&mut self, id: BodyId, file: Arc<dyn DiskFile>) {
        self.unsynced.push_back((id, file));
        if self.unsynced.len() > OPEN_FILES
            && let Some((oldest, file)) = self.unsynced.pop_front()
            && let Err(cause) = file.sync()
        {
            self.failed.insert(oldest, self.sync_failure(oldest, cause));
        }
    }

    fn failure(&self, action: &'static str, id: BodyId, cause: io::Error) -> WriteFailure {
        let is_disk_full =
            matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let cause = self.error(action, id, cause).to_string();
        if is_disk_full {
            self.lack_of_room(cause, 1)
        } else {
            WriteFailure { cause, missing_bytes: None }
        }
    }

    fn lack_of_room(&self, cause: String, missing_bytes: u64) -> WriteFailure {
        if self.may_delete() {
            return WriteFailure { cause, missing_bytes: Some(missing_bytes) };
        }
        // Copies would be given up in vain.
        let cause = format!("{cause}, and no space is freed while a backup runs");
        WriteFailure { cause, missing_bytes: None }
    }

    /// More space does not help after a failed fsync, since the system may have dropped the data.
    fn sync_failure(&self, id: BodyId, cause: io::Error) -> WriteFailure {
        WriteFailure { cause: self.error("sync", id, cause).to_string(), missing_bytes: None }
    }

    fn error(&self, action: &'static str, id: BodyId, cause: io::Error) -> StoreError {
        StoreError::Io { action, path: self.disk.path(&file_name(id)), cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Folder;

    #[test]
    fn a_file_is_not_deleted_while_a_backup_runs() -> Result<(), Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let mut bodies = Bodies::new(Arc::new(Folder::open(folder.path())?));
        let id = BodyId([1; 16]);
        let path = folder.path().join(file_name(id));
        bodies.run(BodyJob::Create { id, len: 10 });
        let backup = Folder::read_only(folder.path()).hold_segments()?;
        bodies.run(BodyJob::Delete(id));
        assert!(path.exists() && bodies.is_behind());
        backup.unlock()?;
        bodies.give_back();
        assert!(!path.exists() && !bodies.is_behind());
        Ok(())
    }

    #[test]
    fn a_body_that_is_larger_than_the_free_space_gets_no_file() -> Result<(), StoreError> {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(Folder::open(folder.path())?);
        let len = 2 * disk.free_bytes().unwrap();
        let refusal = Bodies::new(disk.clone()).create(BodyId([1; 16]), len).unwrap_err();
        assert!(refusal.missing_bytes > Some(len / 4), "{refusal:?}");
        assert_eq!(body_file::present(&*disk)?, []);
        Ok(())
    }
}
