//! Commit sessions, which make a commit safe to repeat.
//!
//! A client numbers the commits of its session. The answer to each commit is stored in the same log
//! frame as the commit's changes. If the connection breaks or the node restarts, the client repeats
//! the commits that it has no answer to. The node then finds the stored answer and gives it again,
//! so nothing happens twice.
//!
//! A session is stored only with its first commit, and unused sessions are forgotten. To tell a
//! forgotten session from one that has never stored anything, each session id holds the node's
//! *era*, a random number that changes whenever sessions are forgotten.

use waypost_api::{
    Caller, Command, Commit, Committed, Error, ErrorCode, Numbering, Period, Reply, SessionId,
    limits,
};
use waypost_storage::TimerTime;
use waypost_storage::record::Change;
use waypost_storage::state::State;

use crate::cx::{Asker, Cx, Task};

/// Beyond this many sessions, the less recently used half is forgotten.
const SESSIONS: usize = 50_000;
const SWEEP_INTERVAL: Period = Period::seconds(3600);

/// Whether a commit stops its session, because one of its in-order sends was refused. Later sends
/// are then refused too, so that none overtakes the refused one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Halts {
    Yes,
    No,
}

/// Answers with the id of a new session.
pub(crate) fn open(asker: Asker, caller: &Caller, cx: &mut Cx) {
    // The era must be the current one after `stored_id` has masked the id.
    let era = stored_id(caller, SessionId::new(cx.state().era, 0)).era();
    let reply = Ok(Reply::Session(SessionId::new(era, cx.env.rng.u64(..))));
    // A new store's era must be on disk before a client relies on it.
    if cx.storage.start_is_synced() {
        cx.env.reply(asker, reply);
    } else {
        cx.reply_after_sync(asker, reply);
    }
}

pub(crate) fn close(asker: Asker, session: SessionId, cx: &mut Cx) {
    if cx.state().sessions.contains_key(&session) {
        cx.storage.record(Change::SessionClosed(session));
    }
    cx.env.reply(asker, Ok(Reply::Done));
}

/// Replaces the session id in `command` with the id under which the session is stored. This must
/// happen exactly once for each command.
pub(super) fn confine_to_caller(caller: &Caller, command: &mut Command) {
    if let Command::CloseSession(session)
    | Command::Commit(Commit { numbering: Some(Numbering { session, .. }), .. }) = command
    {
        *session = stored_id(caller, *session);
    }
}

/// A token's sessions are stored under ids that are masked with the token's hash. So if another
/// caller uses such an id, it names a session that the node seems to have forgotten.
fn stored_id(caller: &Caller, session: SessionId) -> SessionId {
    match caller {
        Caller::Token(hash) => session.masked(&hash.0),
        Caller::Local(_) | Caller::Machine(_) => session,
    }
}

/// The answer for a commit that must not be carried out now, or `None` if the commit is new.
pub(crate) fn earlier_answer(
    numbering: Numbering,
    state: &State,
) -> Option<Result<Committed, Error>> {
    let refuse = |code: ErrorCode, text: &str| Some(Err(Error::new(code, text)));
    let Some(session) = state.sessions.get(&numbering.session) else {
        let is_certainly_new = !numbering.repeat || numbering.session.era() == state.era;
        if is_certainly_new {
            return None;
        }
        let text = "the node has forgotten this session, so the outcome is unknown";
        return refuse(ErrorCode::SessionExpired, text);
    };
    if numbering.number > session.last {
        return None;
    }
    if !numbering.repeat {
        let text =
            "this commit's number has been used; mark it as a repeat, or give it the next number";
        return refuse(ErrorCode::KeyConflict, text);
    }
    match session.answers.binary_search_by_key(&numbering.number, |(number, _)| *number) {
        Ok(index) => Some(session.answers[index].1.clone()),
        Err(0) => refuse(
            ErrorCode::SessionExpired,
            "the node no longer has the answer to this commit, so the outcome is unknown",
        ),
        Err(_) => refuse(
            ErrorCode::EarlierRefused,
            "this commit was refused, and later ones have been stored since; send it under a new number",
        ),
    }
}

/// Whether an in-order send in this commit would overtake an earlier one that was not stored.
pub(crate) fn is_halted(numbering: Numbering, state: &State) -> bool {
    let session = state.sessions.get(&numbering.session);
    if session.is_some_and(|session| session.halted) {
        return true;
    }
    let follows_last =
        session.is_some_and(|session| session.last.saturating_add(1) == numbering.number);
    let has_unconfirmed_commits = numbering.confirmed_below < numbering.number;
    has_unconfirmed_commits && !follows_last
}

/// Stores a commit's answer in the open frame, beside the commit's changes.
pub(crate) fn record_answer(
    numbering: Numbering,
    halts: Halts,
    answer: Result<Committed, Error>,
    cx: &mut Cx,
) {
    cx.storage.record(answered(numbering, halts, answer));
    sweep_if_crowded(cx);
}

/// Keeps a refusal in memory only, because the disk has no room even for that.
pub(crate) fn remember_answer(
    numbering: Numbering,
    halts: Halts,
    answer: Result<Committed, Error>,
    cx: &mut Cx,
) {
    // A session that has stored nothing is not begun, as it would enlarge every checkpoint. A repeat
    // of its commit is validated anew.
    if halts == Halts::Yes || cx.state().sessions.contains_key(&numbering.session) {
        cx.storage.record_in_memory(answered(numbering, halts, answer));
    }
    sweep_if_crowded(cx);
}

fn answered(numbering: Numbering, halts: Halts, answer: Result<Committed, Error>) -> Change {
    let Numbering { session, number, confirmed_below, .. } = numbering;
    Change::Answered { session, number, confirmed_below, halts: halts == Halts::Yes, answer }
}

fn sweep_if_crowded(cx: &mut Cx) {
    if cx.state().sessions.len() > SESSIONS {
        cx.env.schedule.now(Task::Sessions);
    }
}

/// Forgets the sessions that have outlived their time, and more if there are too many.
pub(crate) fn sweep(cx: &mut Cx) {
    let mut used: Vec<TimerTime> =
        cx.state().sessions.values().map(|session| session.used).collect();
    used.sort_unstable();
    let mut before = TimerTime(cx.storage.clock().0.saturating_sub(limits::SESSION_LIFETIME.0));
    if used.len() > SESSIONS {
        before = before.max(used[used.len() / 2] + Period(1));
    }
    if used.first().is_some_and(|oldest| *oldest < before) {
        let era = cx.env.rng.u32(..);
        cx.storage.record(Change::SessionsExpired { before, era });
    }
    cx.env.schedule.at(cx.env.now.steady + SWEEP_INTERVAL, Task::Sessions);
}
