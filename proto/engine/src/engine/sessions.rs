//! Numbered commits. The answer to each is stored with it, so a client that repeats a commit after
//! a lost connection or a restart gets the same answer, and nothing happens twice.

use waypost_api::{
    Caller, Command, Commit, Committed, Error, ErrorCode, Numbering, Reply, SessionId, limits,
};
use waypost_storage::record::Change;

use super::{Asker, Engine, Task};
use crate::io::ClientId;

/// Beyond this, the less recently used half is forgotten.
const SESSIONS: usize = 50_000;
const SWEEP_MS: u64 = 3_600_000;

impl Engine {
    /// Its stored id is of the current era.
    pub(super) fn new_session(&mut self, client: ClientId) -> SessionId {
        let era = self.stored_id(client, SessionId::new(self.state.era, 0)).era();
        SessionId::new(era, self.rng.u64(..))
    }

    /// A token's sessions are stored under ids that are masked with its hash. In any other hands,
    /// such an id names a session that the node has forgotten.
    fn stored_id(&self, client: ClientId, session: SessionId) -> SessionId {
        match self.caller(client) {
            Some(Caller::Token(hash)) => session.masked(&hash.0),
            _ => session,
        }
    }

    /// Once for each command, as it comes in.
    pub(super) fn confine_to_own_sessions(&self, client: ClientId, command: &mut Command) {
        if let Command::CloseSession(session)
        | Command::Commit(Commit { numbering: Some(Numbering { session, .. }), .. }) = command
        {
            *session = self.stored_id(client, *session);
        }
    }

    /// A new store's era must be on disk before a client relies on it.
    pub(super) fn after_start_is_synced(&mut self, asker: Asker, reply: Reply) {
        if self.is_run_on_disk() {
            self.answer(asker, Ok(reply))
        } else {
            self.confirm(asker, Ok(reply))
        }
    }

    pub(super) fn close_session(&mut self, session: SessionId) -> Reply {
        if self.state.sessions.contains_key(&session) {
            self.record(Change::SessionClosed(session));
        }
        Reply::Done
    }

    /// The answer that this commit has had before, if it is not new.
    pub(super) fn earlier_answer(&self, numbering: Numbering) -> Option<Result<Committed, Error>> {
        let unknown = |text: &str| Some(Err(Error::new(ErrorCode::SessionExpired, text)));
        let Some(session) = self.state.sessions.get(&numbering.session) else {
            let certainly_new = !numbering.repeat || numbering.session.era() == self.state.era;
            return unknown("the node has forgotten this session, so the outcome is unknown")
                .filter(|_| !certainly_new);
        };
        if numbering.number > session.last {
            return None;
        }
        if !numbering.repeat {
            let text = "this commit's number has been used; mark it as a repeat, or give it the next number";
            return Some(Err(Error::new(ErrorCode::KeyConflict, text)));
        }
        match session.answers.binary_search_by_key(&numbering.number, |(number, _)| *number) {
            Ok(index) => Some(session.answers[index].1.clone()),
            Err(0) => unknown(
                "the node no longer has the answer to this commit, so the outcome is unknown",
            ),
            Err(_) => Some(Err(Error::new(
                ErrorCode::EarlierRefused,
                "this commit was refused, and later ones have been stored since; send it under a new number",
            ))),
        }
    }

    /// Whether an `InOrder` send would overtake one that was not stored.
    pub(super) fn is_halted(&self, numbering: Numbering) -> bool {
        let session = self.state.sessions.get(&numbering.session);
        let follows =
            session.is_some_and(|session| session.last.saturating_add(1) == numbering.number);
        session.is_some_and(|session| session.halted)
            || !follows && numbering.confirmed_below < numbering.number
    }

    /// `logged` is false only for a refusal on a disk with no room even for that.
    pub(super) fn keep_answer(
        &mut self,
        numbering: Numbering,
        halts: bool,
        answer: Result<Committed, Error>,
        logged: bool,
    ) {
        let Numbering { session, number, confirmed_below, .. } = numbering;
        let change = Change::Answered { session, number, confirmed_below, halts, answer };
        if logged {
            self.record(change)
        } else if halts || self.state.sessions.contains_key(&session) {
            // A session that has stored nothing is not begun, as it would enlarge every checkpoint.
            // A repeat of its commit is judged anew.
            self.remember(change)
        }
        if self.state.sessions.len() > SESSIONS {
            self.schedule.now(Task::Sessions);
        }
    }

    pub(super) fn expire_sessions(&mut self) {
        let mut used: Vec<u64> = self.state.sessions.values().map(|session| session.used).collect();
        used.sort_unstable();
        let by_age = self.time.clock().saturating_sub(limits::SESSION_LIFETIME.0);
        let before =
            if used.len() > SESSIONS { by_age.max(used[used.len() / 2] + 1) } else { by_age };
        if used.first().is_some_and(|oldest| *oldest < before) {
            let era = self.rng.u32(..);
            self.record(Change::SessionsExpired { before, era });
        }
        self.schedule.at(self.now.steady + SWEEP_MS, Task::Sessions);
    }
}
