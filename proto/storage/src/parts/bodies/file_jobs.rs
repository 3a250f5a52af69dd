//! The jobs that write one body file, which are kept so that they can be repeated after a full disk.

use std::collections::VecDeque;

use crate::io::{BodyJob, StoreJob, WriteFailure};
use crate::parts::env::Env;

/// The creation, the appends and the fsync of one file that the disk has not taken yet.
///
/// Invariant: from a refusal until its jobs have all been repeated and answered, no job is added.
/// Repeating them in their order gives the same file, whatever parts of them were written before.
#[derive(Default)]
pub(super) struct FileJobs {
    /// Oldest first, as the store answers them.
    unanswered: VecDeque<BodyJob>,
    refusal: Option<Refusal>,
    is_repeating: bool,
}

/// A full disk has refused a file's creation or an append.
pub(crate) struct Refusal {
    pub(crate) failure: WriteFailure,
    /// The refused job and those that were answered after it.
    jobs: Vec<BodyJob>,
}

/// What an answer of the store means for the file.
pub(super) enum Answer {
    Done,
    /// The job is to be repeated once there is room.
    Held,
    Failed(WriteFailure),
}

/// How many bytes of the body a job carries.
fn carried_bytes(job: &BodyJob) -> u64 {
    if let BodyJob::Append { bytes, .. } = job { bytes.len() as u64 } else { 0 }
}

impl Refusal {
    /// How much the file is to grow by.
    pub(crate) fn wanted_bytes(&self) -> u64 {
        match self.jobs.first() {
            Some(BodyJob::Create { len, .. }) => *len,
            _ => self.carried_bytes(),
        }
    }

    fn carried_bytes(&self) -> u64 {
        self.jobs.iter().map(carried_bytes).sum()
    }
}

impl FileJobs {
    pub(super) fn submit(&mut self, job: BodyJob, env: &mut Env) {
        assert!(!self.is_held(), "no job overtakes those that wait for room");
        self.unanswered.push_back(job.clone());
        env.submit(StoreJob::Body(job));
    }

    /// Whether the file waits for room, and so takes no new job.
    pub(super) fn is_held(&self) -> bool {
        self.refusal.is_some() || self.is_repeating
    }

    /// Whether the disk has taken the creation and all appends.
    pub(super) fn are_written(&self) -> bool {
        !self.is_held() && self.unanswered.iter().all(|job| matches!(job, BodyJob::Sync(_)))
    }

    /// The refusal, once the store has answered all jobs.
    pub(super) fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_ref().filter(|_| self.unanswered.is_empty())
    }

    /// The bytes that are kept in memory only because the disk has refused them.
    pub(super) fn held_bytes(&self) -> u64 {
        self.refusal.as_ref().map_or(0, Refusal::carried_bytes)
    }

    /// Takes the answer to the oldest job.
    pub(super) fn on_answer(&mut self, result: Result<(), WriteFailure>) -> Answer {
        let job = self.unanswered.pop_front().expect("the store answers each job once");
        self.is_repeating &= !self.unanswered.is_empty();
        let is_uncreated = |refusal: &Refusal| matches!(refusal.jobs[0], BodyJob::Create { .. });
        let is_sync = matches!(job, BodyJob::Sync(_));
        match (result, &mut self.refusal) {
            // After a failed fsync the system may have dropped earlier writes, which are not kept.
            (Err(failure), refusal) if is_sync && !refusal.as_ref().is_some_and(is_uncreated) => {
                Answer::Failed(failure)
            }
            (_, Some(refusal)) => {
                refusal.jobs.push(job);
                Answer::Held
            }
            (Ok(()), None) => Answer::Done,
            (Err(failure), None) if failure.missing_bytes.is_none() => Answer::Failed(failure),
            (Err(failure), refusal @ None) => {
                *refusal = Some(Refusal { failure, jobs: vec![job] });
                Answer::Held
            }
        }
    }

    /// Submits the refused jobs again, and returns how many bytes they carry.
    pub(super) fn repeat(&mut self, env: &mut Env) -> u64 {
        assert!(self.unanswered.is_empty(), "the store has answered all jobs");
        let refusal = self.refusal.take().expect("only refused jobs are repeated");
        let bytes = refusal.carried_bytes();
        refusal.jobs.into_iter().for_each(|job| self.submit(job, env));
        self.is_repeating = true;
        bytes
    }
}
