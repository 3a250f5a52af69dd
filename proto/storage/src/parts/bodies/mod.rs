//! The life of a body file: it is written, synced, referenced, read, and deleted.
//!
//! Two rules keep a crash from losing a body. A file is on disk, with its name, before the first
//! change that refers to it is recorded. And it is deleted only after the change that removed its
//! last reference is on disk. Recovery replays the whole log, from whichever checkpoint it starts,
//! so it never arrives at a state that needs a deleted file. Any other file that a crash leaves
//! behind is an orphan, and is deleted at the next start.

mod file_jobs;
mod reads;
mod writes;

use std::collections::{BTreeMap, VecDeque};

use waypost_api::Period;

use self::file_jobs::Answer;
pub(crate) use self::file_jobs::Refusal;
pub(crate) use self::reads::Reads;
pub use self::writes::WriteProgress;
use self::writes::Writes;
use super::env::{Chore, Env};
use super::log::Log;
use crate::body::BodyId;
use crate::change::Change;
use crate::io::{BodyEvent, BodyJob, StoreJob, WriteFailure};
use crate::units::{LogOffset, SteadyTime};
use crate::values::PartialBody;

/// A partial file that has made no progress for this long is deleted.
pub const PARTIAL_BODY_LIFETIME: Period = Period::seconds(7 * 86_400);
/// A refused transfer is offered again every few seconds, for as long as the disk is full.
const WARNING_INTERVAL: Period = Period::seconds(60);

/// Decides when body files are written, read and deleted.
///
/// Invariant: every file that the state refers to is in `complete` or, until the end of the turn in
/// which it got its first entry, finished in `writes`.
#[derive(Default)]
pub(crate) struct Bodies {
    pub(crate) writes: Writes,
    pub(crate) reads: Reads,
    /// The files that are whole and on disk, and that messages refer to or have just referred to.
    /// Each has its size.
    complete: BTreeMap<BodyId, u64>,
    /// The files to delete, each once the log is synced up to its offset.
    doomed: VecDeque<(LogOffset, BodyId)>,
    /// A file has stopped counting against the limits, and the engine has yet to be told.
    has_freed_room: bool,
    /// No failure is logged before this time.
    next_warning: Option<SteadyTime>,
}

impl Bodies {
    /// Takes over what the last run has left. `on_disk` has the size of each file that was found,
    /// and `orphans` are those of them to delete.
    pub(crate) fn start(
        &mut self,
        on_disk: &BTreeMap<BodyId, u64>,
        orphans: Vec<BodyId>,
        log: &mut Log,
        env: &mut Env,
    ) {
        for (id, partial) in log.state().body_files.partial.clone() {
            if on_disk.get(&id).is_some_and(|size| *size >= partial.synced.len) {
                self.writes.resume(id, &partial);
            } else {
                // A backup leaves partial files out, and a power cut can undo a new file's name.
                log.record(Change::PartialBody { id, partial: None });
            }
        }
        for id in orphans {
            env.submit(StoreJob::Body(BodyJob::Delete(id)));
        }
        self.expire(log, env);
    }

    /// Notes the files that the recovered state refers to. Call it before any change is recorded.
    pub(crate) fn recovered(on_disk: &BTreeMap<BodyId, u64>, log: &Log) -> Self {
        let with_size = |id| (id, on_disk.get(&id).copied().unwrap_or(0));
        let complete = log.state().body_files.referenced().map(with_size).collect();
        Self { complete, ..Self::default() }
    }

    /// About what the files take on the disk, those that are being written included.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.complete.values().sum::<u64>() + self.writes.disk_bytes()
    }

    /// Ends the writing of a file. It is deleted unless an entry refers to it.
    pub(crate) fn release(&mut self, id: BodyId, log: &mut Log) {
        if log.state().body_files.partial.contains_key(&id) {
            log.record(Change::PartialBody { id, partial: None });
        }
        let Some(progress) = self.writes.remove(id) else { return };
        self.has_freed_room = true;
        if log.state().body_files.is_referenced(id) {
            assert!(progress.is_finished, "body file {id} is referenced before it is on disk");
            self.complete.insert(id, progress.appended.len);
        } else {
            self.doomed.push_back((log.head(), id));
        }
    }

    /// Whether any file waits for an fsync of the log before it is deleted.
    pub(crate) fn has_files_to_delete(&self) -> bool {
        !self.doomed.is_empty()
    }

    /// Whether a file has been released since the last call.
    pub(crate) fn take_has_freed_room(&mut self) -> bool {
        std::mem::take(&mut self.has_freed_room)
    }

    /// Acts on the changes of references in this turn, before their frame is written. A move removes
    /// an entry and adds another, so only the count at the end of a turn means anything.
    ///
    /// Returns how far the log must be synced for the deletions that wait, if any do.
    pub(crate) fn settle_references(&mut self, log: &mut Log, env: &mut Env) -> Option<LogOffset> {
        for id in log.state_mut().take_changed_body_files() {
            if self.writes.progress(id).is_ok() {
                self.release(id, log);
            } else if log.state().body_files.is_referenced(id) {
                assert!(
                    self.complete.contains_key(&id),
                    "body file {id} is referenced, but is gone"
                );
            } else {
                self.complete.remove(&id);
                self.doomed.push_back((log.head(), id));
            }
        }
        self.delete_due(log, env);
        self.doomed.back().map(|(offset, _)| *offset)
    }

    pub(crate) fn delete_due(&mut self, log: &Log, env: &mut Env) {
        while let Some((_, id)) = self.doomed.pop_front_if(|(offset, _)| *offset <= log.synced()) {
            assert!(!log.state().body_files.is_referenced(id), "body file {id} is still needed");
            env.submit(StoreJob::Body(BodyJob::Delete(id)));
        }
    }

    /// `may_record` says whether the log takes a record of a partial file's progress. Without that
    /// record, a restart only resumes from an earlier point.
    pub(crate) fn on_event(
        &mut self,
        event: BodyEvent,
        may_record: bool,
        log: &mut Log,
        env: &mut Env,
    ) {
        match event {
            BodyEvent::Read { range, result } => self.reads.on_read(range, result, env),
            BodyEvent::Written { id, bytes, result } => {
                self.on_answer(id, bytes, result, log, env);
            }
            BodyEvent::Synced { id, result } => {
                if !self.on_answer(id, 0, result, log, env) {
                    return;
                }
                let Some(synced) = self.writes.on_synced(id, env) else { return };
                if may_record && let Some(known) = log.state().body_files.partial.get(&id) {
                    let touched = log.time().clock();
                    let partial = Some(PartialBody { synced, touched, ..known.clone() });
                    log.record(Change::PartialBody { id, partial });
                }
            }
        }
    }

    /// Returns whether the job is done, and its file is still being written.
    fn on_answer(
        &mut self,
        id: BodyId,
        bytes: u64,
        result: Result<(), WriteFailure>,
        log: &mut Log,
        env: &mut Env,
    ) -> bool {
        let was_held = self.writes.is_held(id);
        let Some(answer) = self.writes.on_answer(id, bytes, result) else { return false };
        if was_held || matches!(answer, Answer::Held) {
            env.schedule.now(Chore::Reclaim);
        }
        if let Answer::Failed(failure) = &answer {
            self.fail(id, &failure.cause, log, env);
        }
        matches!(answer, Answer::Done)
    }

    /// Gives up a file that is being written. Its writer is refused with `cause`.
    pub(crate) fn fail(&mut self, id: BodyId, cause: &str, log: &mut Log, env: &mut Env) {
        self.writes.note_failure(id, cause);
        self.release(id, log);
        if self.next_warning.is_none_or(|next| next <= env.now.steady) {
            self.next_warning = Some(env.now.steady + WARNING_INTERVAL);
            tracing::warn!("a large body is refused: {cause}");
        }
        env.unstall();
    }

    /// Ends the partial files and the unclaimed reads that are too old.
    pub(crate) fn expire(&mut self, log: &mut Log, env: &mut Env) {
        self.reads.expire(env);
        let clock = log.time().clock();
        let partial = log.state().body_files.partial.iter();
        let ends: Vec<_> =
            partial.map(|(id, partial)| (*id, partial.touched + PARTIAL_BODY_LIFETIME)).collect();
        for (id, end) in ends {
            if end <= clock {
                self.release(id, log);
            } else {
                env.run_after(end.since(clock), Chore::Bodies);
            }
        }
    }

    pub(crate) fn check_invariants(&self, log: &Log) {
        let files = &log.state().body_files;
        assert!(self.doomed.iter().is_sorted_by_key(|(offset, _)| *offset));
        assert!(self.doomed.iter().all(|(_, id)| !files.is_referenced(*id)));
        for id in files.referenced() {
            let is_finished = self.writes.progress(id).is_ok_and(|progress| progress.is_finished);
            assert!(
                self.complete.contains_key(&id) || is_finished,
                "body file {id} is not on disk"
            );
        }
        for id in files.partial.keys() {
            assert!(self.writes.progress(*id).is_ok() && !files.is_referenced(*id));
        }
    }
}
