//! The segment files, read as one run of bytes, and the row of them that the log can grow into.
//!
//! Invariant: a segment counts as capacity only when it has its full size and its name is on disk.
//! A frame synced into a file whose name a power cut undoes would be lost.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use waypost_storage::io::{ReadFailure, Span, StoreEvent};

use super::disk::write_zeros;
use super::{Disk, DiskFile, StoreError};

const OPEN_FILES: usize = 16;
/// Synced at a time, so that the writer's syncs never wait behind more.
const PREWRITE_BYTES: usize = 256 << 10;
/// The end of the name of a file that is not a segment yet.
pub(super) const SPARE: &str = ".spare";

/// Shared by the writer, the reader and the keeper of space.
pub struct Segments {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) segment_bytes: u64,
    /// The most recently used comes last.
    open: Mutex<VecDeque<(u64, Arc<dyn DiskFile>)>>,
    /// The number that the next new segment gets.
    next: AtomicU64,
    /// Held while a file takes that number.
    naming: Mutex<()>,
    /// The writer uses the offsets below this one. Held while `next` is lowered.
    claimed: Mutex<u64>,
}

pub(super) fn file_name(segment: u64) -> String {
    format!("{segment:012}.seg")
}

/// The segments among a folder's files.
pub(super) fn numbers(names: &[String]) -> BTreeSet<u64> {
    let number = |name: &String| {
        let segment = name.strip_suffix(".seg")?.parse().ok()?;
        (file_name(segment) == *name).then_some(segment)
    };
    names.iter().filter_map(number).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Segments {
    pub(super) fn new(disk: Arc<dyn Disk>, segment_bytes: u64) -> Self {
        let (open, next, naming, claimed) = Default::default();
        Self { disk, segment_bytes, open, next, naming, claimed }
    }

    /// The folder in which the segments and the body files lie.
    pub fn disk(&self) -> Arc<dyn Disk> {
        self.disk.clone()
    }

    /// Answers a [`StoreJob::Read`](waypost_storage::io::StoreJob::Read).
    pub fn read_all(&self, spans: Vec<Span>) -> StoreEvent {
        StoreEvent::Read(spans.into_iter().map(|span| (span, self.read(span))).collect())
    }

    /// Reads one span, which may cross segments.
    pub fn read(&self, span: Span) -> Result<Bytes, ReadFailure> {
        self.read_bytes(span).map_err(|error| ReadFailure::from(&error))
    }

    pub(super) fn read_bytes(&self, span: Span) -> Result<Bytes, StoreError> {
        let mut buffer = vec![0; span.len as usize];
        self.read_into(&mut buffer, span.at.0)?;
        Ok(buffer.into())
    }

    pub(super) fn read_into(&self, buffer: &mut [u8], at: u64) -> Result<(), StoreError> {
        self.pieces(at, buffer.len()).try_for_each(|(segment, offset, part)| {
            let read = self.file(segment)?.read_at(&mut buffer[part], offset);
            read.map_err(self.failed("read", segment))
        })
    }

    /// Cuts `length` bytes from `at` into (segment, offset in it, part of those bytes).
    pub(super) fn pieces(
        &self,
        at: u64,
        length: usize,
    ) -> impl Iterator<Item = (u64, u64, Range<usize>)> + use<> {
        let (size, mut done) = (self.segment_bytes, 0);
        std::iter::from_fn(move || {
            let (start, position) = (done, at + done as u64);
            let offset = position % size;
            done += (size - offset).min((length - start) as u64) as usize;
            (start < length).then_some((position / size, offset, start..done))
        })
    }

    pub(super) fn file(&self, segment: u64) -> Result<Arc<dyn DiskFile>, StoreError> {
        let mut open = lock(&self.open);
        let place = open.iter().position(|(number, _)| *number == segment);
        let file = match place.and_then(|place| open.remove(place)) {
            Some((_, file)) => file,
            None => {
                if open.len() == OPEN_FILES {
                    open.pop_front();
                }
                self.disk.open(&file_name(segment)).map_err(self.failed("open", segment))?
            }
        };
        open.push_back((segment, file.clone()));
        Ok(file)
    }

    /// 0 for a segment that is not there.
    pub(super) fn size(&self, segment: u64) -> Result<u64, StoreError> {
        match self.file(segment) {
            Ok(file) => file.size().map_err(self.failed("read", segment)),
            Err(error) if error.is_missing() => Ok(0),
            Err(error) => Err(error),
        }
    }

    pub(super) fn path(&self, segment: u64) -> PathBuf {
        self.disk.path(&file_name(segment))
    }

    /// The file that holds an offset of the log, and the offset in that file.
    pub(super) fn place(&self, at: u64) -> (PathBuf, u64) {
        (self.path(at / self.segment_bytes), at % self.segment_bytes)
    }

    pub(super) fn failed(
        &self,
        action: &'static str,
        segment: u64,
    ) -> impl FnOnce(std::io::Error) -> StoreError {
        StoreError::io(action, move || self.path(segment))
    }

    /// Every offset from the log's end up to this one has its file.
    pub(super) fn capacity(&self) -> u64 {
        self.next.load(Ordering::Acquire) * self.segment_bytes
    }

    pub(super) fn end_row_at(&self, next: u64) {
        self.next.store(next, Ordering::Release);
    }

    /// Makes sure that every offset below `end` has its file and keeps it, for the writer.
    pub(super) fn claim(&self, end: u64) -> Result<(), StoreError> {
        *lock(&self.claimed) = end;
        while self.capacity() < end {
            self.grow("writer", false)?;
        }
        Ok(())
    }

    /// Deletes the segments at the end of the row that begin at `from` or later, and that the writer
    /// has not claimed.
    pub(super) fn trim(&self, from: u64) -> Result<(), StoreError> {
        let _naming = lock(&self.naming);
        while let Some(segment) = self.take_last(from) {
            self.remove(segment)?;
            // Otherwise a power cut could leave a gap in the row.
            self.disk.sync_names().map_err(self.failed("remove", segment))?;
        }
        Ok(())
    }

    fn take_last(&self, from: u64) -> Option<u64> {
        let claimed = lock(&self.claimed);
        let last = self.next.load(Ordering::Acquire).checked_sub(1)?;
        let is_spare = last * self.segment_bytes >= from.max(*claimed);
        is_spare.then(|| self.end_row_at(last)).map(|()| last)
    }

    /// Adds a new segment. Each `maker` prepares a file of its own, so none waits for another.
    pub(super) fn grow(&self, maker: &str, prewrite: bool) -> Result<(), StoreError> {
        let spare = format!("{maker}{SPARE}");
        let prepare = || {
            let file = self.disk.create(&spare)?;
            file.allocate(self.segment_bytes)?;
            for from in (0..self.segment_bytes).step_by(PREWRITE_BYTES).filter(|_| prewrite) {
                write_zeros(&*file, from, self.segment_bytes.min(from + PREWRITE_BYTES as u64))?;
                file.sync()?;
            }
            file.sync()
        };
        let prepared = prepare().map_err(self.failed("create", self.next.load(Ordering::Acquire)));
        prepared.and_then(|()| self.append(&spare)).inspect_err(|_| {
            // It may hold the disk's last space. If it stays, the next try overwrites it.
            let _ = self.disk.remove(&spare);
        })
    }

    /// Makes a segment that nothing needs the last one in the row.
    pub(super) fn recycle(&self, segment: u64) -> Result<(), StoreError> {
        let appended = self.append(&file_name(segment));
        self.close(segment);
        appended
    }

    pub(super) fn remove(&self, segment: u64) -> Result<(), StoreError> {
        let removed = self.disk.remove(&file_name(segment)).map_err(self.failed("remove", segment));
        self.close(segment);
        removed.or_else(|error| if error.is_missing() { Ok(()) } else { Err(error) })
    }

    fn append(&self, name: &str) -> Result<(), StoreError> {
        let _naming = lock(&self.naming);
        let segment = self.next.load(Ordering::Acquire);
        let renamed = self.disk.rename(name, &file_name(segment));
        renamed.and_then(|()| self.disk.sync_names()).map_err(self.failed("create", segment))?;
        self.close(segment);
        self.end_row_at(segment + 1);
        Ok(())
    }

    fn close(&self, segment: u64) {
        lock(&self.open).retain(|(number, _)| *number != segment);
    }
}
