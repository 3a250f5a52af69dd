//! The body files that are being written.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use waypost_api::{Error, ErrorCode};

use super::file_jobs::{Answer, FileJobs, Refusal};
use crate::body::{BodyId, BodyRef, Content};
use crate::io::{BodyJob, WriteFailure};
use crate::parts::env::Env;
use crate::schedule::{Stall, Step};
use crate::values::PartialBody;

/// With more bytes than this on their way to the disk, writers wait.
const UNWRITTEN_BYTES: u64 = 8 << 20;
/// An upload is synced after this many bytes, so that its last fsync is short.
const UPLOAD_SYNC_BYTES: u64 = 64 << 20;
/// The causes of this many failures are kept for the files' writers.
const REMEMBERED_FAILURES: usize = 64;

/// How far a body file has been written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteProgress {
    /// All bytes that were appended. The next append continues here.
    pub appended: Content,
    /// The bytes that are on disk.
    pub synced: Content,
    /// The file is whole and on disk, so a message may refer to it.
    pub is_finished: bool,
}

struct File {
    progress: WriteProgress,
    size: Size,
    jobs: FileJobs,
    /// What the fsync that is in flight covers.
    syncing: Option<Content>,
    /// The file's name is on disk.
    is_named: bool,
    /// Whether the file counts against `max_store_size`.
    is_counted: bool,
}

/// What is known beforehand about a file's content.
#[derive(Clone, Copy)]
enum Size {
    Unknown,
    Announced(u64),
    /// The file is a partial one.
    Expected(Content),
}

impl File {
    fn new(size: Size) -> Self {
        Self {
            progress: WriteProgress::default(),
            size,
            jobs: FileJobs::default(),
            syncing: None,
            is_named: false,
            is_counted: true,
        }
    }

    fn full_len(&self) -> Option<u64> {
        match self.size {
            Size::Unknown => None,
            Size::Announced(len) | Size::Expected(Content { len, .. }) => Some(len),
        }
    }

    /// The full size if that is known, and else what has been appended.
    fn size_so_far(&self) -> u64 {
        self.full_len().unwrap_or(self.progress.appended.len)
    }

    fn is_synced(&self) -> bool {
        self.is_named && self.progress.synced == self.progress.appended
    }

    fn sync(&mut self, id: BodyId, env: &mut Env) {
        if self.syncing.is_none() && !self.is_synced() && !self.jobs.is_held() {
            self.syncing = Some(self.progress.appended);
            self.jobs.submit(BodyJob::Sync(id), env);
        }
    }

    fn sync_if_due(&mut self, id: BodyId, env: &mut Env) {
        let interval = match self.size {
            Size::Expected(_) => env.config.tuning.body_file_bytes,
            Size::Unknown | Size::Announced(_) => UPLOAD_SYNC_BYTES,
        };
        if self.progress.appended.len - self.progress.synced.len >= interval {
            self.sync(id, env);
        }
    }
}

/// Tracks each file from its creation until it is released.
///
/// Invariant: `unwritten_bytes` is the size of the appends that the store has not answered, those of
/// released files included.
#[derive(Default)]
pub(crate) struct Writes {
    files: BTreeMap<BodyId, File>,
    unwritten_bytes: u64,
    failures: VecDeque<(BodyId, Error)>,
}

impl Writes {
    /// Begins an upload's file, which holds `size` bytes in the end if that is given.
    pub(crate) fn begin(&mut self, size: Option<u64>, env: &mut Env) -> BodyId {
        self.create(size.map_or(Size::Unknown, Size::Announced), env)
    }

    pub(crate) fn begin_partial(&mut self, expected: Content, env: &mut Env) -> BodyId {
        self.create(Size::Expected(expected), env)
    }

    fn create(&mut self, size: Size, env: &mut Env) -> BodyId {
        let id = BodyId(env.rng.u128(..).to_be_bytes());
        let mut file = File::new(size);
        let len = file.full_len().unwrap_or(0);
        assert!(len <= Content::MAX_LEN, "the caller has checked the size");
        file.jobs.submit(BodyJob::Create { id, len }, env);
        assert!(self.files.insert(id, file).is_none(), "an id is drawn once");
        id
    }

    /// Continues a partial file of an earlier run. What lies beyond its synced part is overwritten.
    pub(super) fn resume(&mut self, id: BodyId, partial: &PartialBody) {
        let synced = partial.synced;
        let file = File {
            progress: WriteProgress { appended: synced, synced, is_finished: false },
            is_named: synced.len > 0,
            ..File::new(Size::Expected(partial.expected))
        };
        self.files.insert(id, file);
    }

    pub(crate) fn progress(&self, id: BodyId) -> Result<WriteProgress, Error> {
        Ok(self.file(id)?.progress)
    }

    fn file(&self, id: BodyId) -> Result<&File, Error> {
        self.files.get(&id).ok_or_else(|| {
            let failure = self.failures.iter().find(|(failed, _)| *failed == id);
            failure.map(|(_, error)| error.clone()).unwrap_or_else(|| {
                let text = "the file of a large body was given up; send the message again";
                Error::new(ErrorCode::StoreFailed, text)
            })
        })
    }

    fn file_mut(&mut self, id: BodyId) -> Result<&mut File, Error> {
        self.file(id)?;
        Ok(self.files.get_mut(&id).expect("the file was found just now"))
    }

    pub(crate) fn append(&mut self, id: BodyId, bytes: &Bytes, env: &mut Env) -> Step<()> {
        let held_bytes: u64 = self.files.values().map(|file| file.jobs.held_bytes()).sum();
        let is_backed_up = self.unwritten_bytes + held_bytes >= UNWRITTEN_BYTES;
        let file = self.file_mut(id)?;
        let after = file.progress.appended;
        let most = file.full_len().unwrap_or(Content::MAX_LEN);
        if bytes.is_empty() {
            return Ok(());
        }
        if file.progress.is_finished || after.len + bytes.len() as u64 > most {
            let text = "the body is longer than its sender has said; send it again";
            return Err(Error::invalid(text).into());
        }
        if is_backed_up || file.jobs.is_held() {
            return Err(Stall::Wait);
        }
        file.progress.appended = after.followed_by(bytes);
        file.jobs.submit(BodyJob::Append { id, after, bytes: bytes.clone() }, env);
        file.sync_if_due(id, env);
        self.unwritten_bytes += bytes.len() as u64;
        Ok(())
    }

    /// Passes once the store has created the file and written all that was appended.
    pub(crate) fn await_written(&self, id: BodyId) -> Step<()> {
        if self.file(id)?.jobs.are_written() { Ok(()) } else { Err(Stall::Wait) }
    }

    /// Passes once all that was appended is on disk.
    pub(crate) fn sync(&mut self, id: BodyId, env: &mut Env) -> Step<()> {
        let file = self.file_mut(id)?;
        file.sync(id, env);
        if file.is_synced() { Ok(()) } else { Err(Stall::Wait) }
    }

    pub(crate) fn finish(&mut self, id: BodyId, env: &mut Env) -> Step<BodyRef> {
        let file = self.file(id)?;
        let content = file.progress.appended;
        if let Some(len) = file.full_len().filter(|len| *len != content.len) {
            let text = format!("the body has {} of its {len} bytes; send it again", content.len);
            return Err(Error::invalid(text).into());
        }
        if matches!(file.size, Size::Expected(expected) if expected != content) {
            return Err(Error::invalid("the body fails its checksum; send it again").into());
        }
        self.sync(id, env)?;
        self.file_mut(id)?.progress.is_finished = true;
        Ok(BodyRef { id, content })
    }

    pub(crate) fn stop_counting(&mut self, id: BodyId) {
        if let Some(file) = self.files.get_mut(&id) {
            file.is_counted = false;
        }
    }

    /// What the files count against `max_store_size`: their full sizes, where those are known.
    pub(crate) fn counted_bytes(&self) -> u64 {
        let counted = self.files.values().filter(|file| file.is_counted);
        counted.map(File::size_so_far).sum()
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        self.files.values().map(File::size_so_far).sum()
    }

    pub(super) fn remove(&mut self, id: BodyId) -> Option<WriteProgress> {
        self.files.remove(&id).map(|file| file.progress)
    }

    /// Takes the store's answer to a job that carried `bytes`, unless the file has been released.
    pub(super) fn on_answer(
        &mut self,
        id: BodyId,
        bytes: u64,
        result: Result<(), WriteFailure>,
    ) -> Option<Answer> {
        self.unwritten_bytes -= bytes;
        Some(self.files.get_mut(&id)?.jobs.on_answer(result))
    }

    /// Whether the file's writer waits for room on the disk.
    pub(crate) fn is_held(&self, id: BodyId) -> bool {
        self.files.get(&id).is_some_and(|file| file.jobs.is_held())
    }

    /// What a full disk has refused of the file, once the store has answered all its jobs.
    pub(crate) fn refusal(&self, id: BodyId) -> Option<&Refusal> {
        self.files.get(&id)?.jobs.refusal()
    }

    /// Any file that has a [`refusal`](Self::refusal).
    pub(crate) fn first_refused(&self) -> Option<BodyId> {
        self.files.iter().find(|(_, file)| file.jobs.refusal().is_some()).map(|(id, _)| *id)
    }

    /// Has the store try the jobs of the file's [`refusal`](Self::refusal) again.
    pub(crate) fn repeat(&mut self, id: BodyId, env: &mut Env) {
        let file = self.files.get_mut(&id).expect("a refused file is being written");
        self.unwritten_bytes += file.jobs.repeat(env);
    }

    /// Returns what is on disk now, unless the file has been released.
    pub(super) fn on_synced(&mut self, id: BodyId, env: &mut Env) -> Option<Content> {
        let file = self.files.get_mut(&id)?;
        file.progress.synced = file.syncing.take().expect("the store answers each fsync once");
        file.is_named = true;
        file.sync_if_due(id, env);
        Some(file.progress.synced)
    }

    /// Keeps the cause for the file's writer.
    pub(super) fn note_failure(&mut self, id: BodyId, cause: &str) {
        let text = format!(
            "the disk is full or cannot be written ({cause}); free some space, or receive or purge \
             messages"
        );
        if self.failures.len() == REMEMBERED_FAILURES {
            self.failures.pop_front();
        }
        self.failures.push_back((id, Error::new(ErrorCode::DiskFull, text)));
    }
}
