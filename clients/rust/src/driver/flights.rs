//! The commits that are transmitted and not yet answered.
//!
//! Invariant: a commit keeps its session and number until its answer is given out, so the node
//! knows a repeat. Answers are given out in order.

use std::collections::VecDeque;
use std::sync::Arc;

use waypost_api::wire::client::Request;
use waypost_api::{Command, Committed, Numbering, Reply, SessionId};

use crate::answer::Answer;
use crate::connection::Frames;
use crate::outbox::{Batch, Draft};
use crate::{Error, ErrorCode, Refusal, Result};

/// With this many in flight, a commit that is not full waits, and gathers what follows.
const FEW_COMMITS: usize = 4;
const MOST_COMMITS: usize = 1024;
const MOST_BYTES: usize = 8 << 20;

struct Flight {
    request: Request,
    bytes: usize,
    answer: Arc<Answer>,
    repeated: bool,
    /// An answer that came before an earlier commit's.
    result: Option<Result<Committed>>,
}

impl Flight {
    fn number(&self) -> u64 {
        self.request.id / 2
    }
}

/// A commit whose answer can be given out.
pub(super) struct Landed {
    pub(super) bytes: usize,
    pub(super) answer: Arc<Answer>,
    pub(super) result: Result<Committed>,
}

#[derive(Default)]
pub(super) struct Flights {
    pub(super) session: Option<SessionId>,
    /// The session's commits so far.
    pub(super) made: u64,
    flights: VecDeque<Flight>,
    bytes: usize,
}

impl Flights {
    pub(super) fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    pub(super) fn contains(&self, id: u64) -> bool {
        self.flights.iter().any(|flight| flight.request.id == id)
    }

    /// `is_last`: nothing waits behind the batch.
    pub(super) fn has_room_for(&self, batch: &Batch, is_last: bool) -> bool {
        // The node is in no hurry with an unawaited commit, so only another waits for one.
        let is_hurried = |flight: &Flight| !matches!(&flight.request.command, Command::Commit(commit) if commit.unawaited);
        let may_wait = self.flights.back().is_some_and(is_hurried) || batch.is_unawaited();
        let gathers = is_last && batch.draft.is_open() && may_wait;
        let limit = if gathers { FEW_COMMITS } else { MOST_COMMITS };
        self.flights.len() < limit && self.bytes < MOST_BYTES
    }

    pub(super) fn transmit(&mut self, batch: Batch, frames: &mut Frames) {
        let unawaited = batch.is_unawaited();
        let Batch { draft: Draft { mut commit, bytes, .. }, answer } = batch;
        commit.unawaited = unawaited;
        self.made += 1;
        let number = self.made;
        let confirmed_below = self.flights.front().map_or(number, Flight::number);
        commit.numbering = self.session.map(|session| Numbering {
            session,
            number,
            confirmed_below,
            repeat: false,
        });
        let mut request = Request { id: 2 * number + 1, command: Command::Commit(commit) };
        frames.put(&mut request);
        self.bytes += bytes;
        self.flights.push_back(Flight { request, bytes, answer, repeated: false, result: None });
    }

    pub(super) fn repeat(&mut self, frames: &mut Frames) {
        for flight in &mut self.flights {
            if let Command::Commit(commit) = &mut flight.request.command
                && let Some(numbering) = &mut commit.numbering
            {
                numbering.repeat = true;
            }
            (flight.repeated, flight.result) = (true, None);
            frames.put(&mut flight.request);
        }
    }

    pub(super) fn record(&mut self, id: u64, result: std::result::Result<Reply, Refusal>) {
        let Some(flight) = self.flights.iter_mut().find(|flight| flight.request.id == id) else {
            return;
        };
        flight.result = Some(match result {
            Ok(Reply::Committed(committed)) => Ok(committed),
            Ok(_) => Err(Error::unexpected_reply()),
            Err(refusal) if leaves_doubt(refusal.code, flight.repeated) => {
                Err(Error::Unknown(refusal.message))
            }
            Err(refusal) => Err(refusal.into()),
        });
    }

    pub(super) fn next_landed(&mut self) -> Option<Landed> {
        let result = self.flights.front_mut()?.result.take()?;
        let Flight { bytes, answer, .. } = self.flights.pop_front()?;
        self.bytes -= bytes;
        Some(Landed { bytes, answer, result })
    }

    /// Ends the session. All that has no answer lands as unknown.
    pub(super) fn abandon(&mut self, cause: &str) {
        for flight in &mut self.flights {
            flight.result.get_or_insert_with(|| Err(Error::Unknown(cause.into())));
        }
        (self.session, self.made) = (None, 0);
    }
}

/// Whether a commit that got this error may be stored all the same.
fn leaves_doubt(code: ErrorCode, repeated: bool) -> bool {
    match code {
        ErrorCode::SessionExpired => true,
        ErrorCode::Busy => repeated,
        _ => false,
    }
}
