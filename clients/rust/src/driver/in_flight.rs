//! The commits that are transmitted and not yet answered.
//!
//! Exactly-once sending rests on two invariants. A commit keeps its session and number until the
//! program has its answer, so after a reconnect the node recognises the repeat and stores nothing
//! twice. And the program gets the answers in the order of the commits, even if the node sends them
//! in another, so the oldest commit here is always the lowest number that may still be repeated.

use std::collections::VecDeque;
use std::sync::Arc;

use waypost_api::wire::client::Request;
use waypost_api::{Command, Committed, Confirm, Numbering, Reply, SessionId, UploadCommit};

use crate::answer::Answer;
use crate::connection::Frames;
use crate::outbox::{Batch, Draft};
use crate::{Error, ErrorCode, Refusal, Result};

/// With this many in flight, a commit that is not full waits, and gathers what follows.
const FEW_COMMITS: usize = 4;
const MOST_COMMITS: usize = 1024;
const MOST_BYTES: usize = 8 << 20;

struct SentCommit {
    request: Request,
    bytes: usize,
    answer: Arc<Answer>,
    repeated: bool,
    /// An answer that came before an earlier commit's.
    result: Option<Result<Committed>>,
}

impl SentCommit {
    fn number(&self) -> u64 {
        self.request.id / 2
    }
}

/// A commit whose result can be passed to the program.
pub(super) struct Answered {
    pub(super) bytes: usize,
    pub(super) answer: Arc<Answer>,
    pub(super) result: Result<Committed>,
}

#[derive(Default)]
pub(super) struct CommitsInFlight {
    pub(super) session: Option<SessionId>,
    /// The number of the session's latest commit, or 0 before its first.
    pub(super) last_number: u64,
    commits: VecDeque<SentCommit>,
    bytes: usize,
}

impl CommitsInFlight {
    pub(super) fn is_empty(&self) -> bool {
        self.commits.is_empty()
    }

    pub(super) fn contains(&self, id: u64) -> bool {
        self.commits.iter().any(|sent| sent.request.id == id)
    }

    /// Whether `batch` may be transmitted now. `is_last` says that nothing is queued behind it.
    ///
    /// A last batch that can still grow is held back once a few commits are in flight. It then
    /// collects the sends that arrive during the node's fsync, and they all share the next one.
    pub(super) fn has_room_for(&self, batch: &Batch, is_last: bool) -> bool {
        // The node delays the fsync of an unawaited commit, so a batch that somebody awaits must not
        // be held back behind one.
        let is_urgent = |sent: &SentCommit| !matches!(&sent.request.command, Command::Commit(commit) if commit.confirm == Confirm::AfterLazySync);
        let may_wait = self.commits.back().is_some_and(is_urgent) || batch.is_unawaited();
        let can_grow = is_last && batch.draft.is_open();
        let limit = if can_grow && may_wait { FEW_COMMITS } else { MOST_COMMITS };
        self.commits.len() < limit && self.bytes < MOST_BYTES
    }

    pub(super) fn transmit(&mut self, batch: Batch, frames: &mut Frames) {
        let unawaited = batch.is_unawaited();
        let Batch { draft: Draft { mut commit, bytes, upload, .. }, answer } = batch;
        if unawaited {
            commit.confirm = commit.confirm.unawaited();
        }
        self.last_number += 1;
        let number = self.last_number;
        let confirmed_below = self.commits.front().map_or(number, SentCommit::number);
        commit.numbering = self.session.map(|session| Numbering {
            session,
            number,
            confirmed_below,
            repeat: false,
        });
        let command = match upload {
            Some(upload) => {
                Command::CommitUploads(UploadCommit { commit, uploads: vec![(0, upload)] })
            }
            None => Command::Commit(commit),
        };
        let mut request = Request { id: 2 * number + 1, command };
        frames.put(&mut request);
        self.bytes += bytes;
        self.commits.push_back(SentCommit {
            request,
            bytes,
            answer,
            repeated: false,
            result: None,
        });
    }

    /// Transmits every commit again on a new connection, under the number that it had.
    pub(super) fn repeat(&mut self, frames: &mut Frames) {
        for sent in &mut self.commits {
            if let Command::Commit(commit) | Command::CommitUploads(UploadCommit { commit, .. }) =
                &mut sent.request.command
                && let Some(numbering) = &mut commit.numbering
            {
                numbering.repeat = true;
            }
            sent.repeated = true;
            sent.result = None;
            frames.put(&mut sent.request);
        }
    }

    pub(super) fn record(&mut self, id: u64, result: std::result::Result<Reply, Refusal>) {
        let Some(sent) = self.commits.iter_mut().find(|sent| sent.request.id == id) else {
            return;
        };
        sent.result = Some(match result {
            Ok(Reply::Committed(committed)) => Ok(committed),
            Ok(_) => Err(Error::unexpected_reply()),
            Err(refusal) if outcome_is_unknown(refusal.code, sent.repeated) => {
                Err(Error::Unknown(refusal.message))
            }
            Err(refusal) => Err(refusal.into()),
        });
    }

    pub(super) fn next_answered(&mut self) -> Option<Answered> {
        let result = self.commits.front_mut()?.result.take()?;
        let SentCommit { bytes, answer, .. } = self.commits.pop_front()?;
        self.bytes -= bytes;
        debug_assert!(
            !self.commits.is_empty() || self.bytes == 0,
            "bytes of no commit are counted"
        );
        Some(Answered { bytes, answer, result })
    }

    /// Ends the session. Each commit without an answer gets the result "outcome unknown".
    pub(super) fn abandon(&mut self, cause: &str) {
        for sent in &mut self.commits {
            sent.result.get_or_insert_with(|| Err(Error::Unknown(cause.into())));
        }
        self.session = None;
        self.last_number = 0;
    }
}

/// Whether a commit that got this error may be stored all the same. `Busy` refuses only this
/// transmission, so it says nothing about an earlier transmission of a repeated commit.
fn outcome_is_unknown(code: ErrorCode, repeated: bool) -> bool {
    match code {
        ErrorCode::SessionExpired => true,
        ErrorCode::Busy => repeated,
        _ => false,
    }
}
