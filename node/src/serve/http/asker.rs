//! A handler's way to the engine.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use waypost_api::{Caller, Command, Commit, Committed, ErrorCode, Reply};

use super::problem::{Answer, Count, Problem, json};
use crate::budget::Account;
use crate::handle::{Connection, Handle};

/// One HTTP connection's client of the engine, kept from one request to the next.
#[derive(Clone, Default)]
pub(super) struct KeptConnection(Arc<Mutex<Option<(Caller, Connection)>>>);

impl KeptConnection {
    fn lock(&self) -> MutexGuard<'_, Option<(Caller, Connection)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives commands in the name of a request's token.
#[derive(Clone)]
pub(super) struct Asker {
    pub(super) node: Handle,
    pub(super) caller: Caller,
    pub(super) kept_connection: KeptConnection,
    pub(super) account: Account,
}

/// Gives a command, and unpacks the kind of reply that it has.
macro_rules! ask {
    ($asker:expr, $command:expr, $reply:ident) => {
        match $asker.call($command).await? {
            waypost_api::Reply::$reply(value) => value,
            _ => return Err($crate::serve::http::asker::wrong_reply()),
        }
    };
}

pub(super) use ask;

pub(super) fn wrong_reply() -> Problem {
    Problem::new(ErrorCode::Protocol, "the engine gave another kind of reply; report this as a bug")
}

impl Asker {
    /// Whether the engine accepted this token at the connection's last command. It checks again
    /// at every command, so a revoked token gets no further than that.
    pub(super) fn was_accepted(&self) -> bool {
        self.kept_connection.lock().as_ref().is_some_and(|(caller, _)| *caller == self.caller)
    }

    pub(super) async fn check_token(&self) -> Answer<()> {
        self.call(Command::WhoAmI).await.map(drop)
    }

    /// A client of the engine for one request alone.
    pub(super) fn connect(&self) -> Connection {
        self.node.connect_on(self.account.clone(), self.caller.clone())
    }

    /// If the HTTP client hangs up, the connection is dropped with this future, which ends a wait.
    pub(super) async fn call(&self, command: Command) -> Answer<Reply> {
        let kept = self.kept_connection.lock().take();
        let kept = kept.filter(|(caller, kept)| *caller == self.caller && kept.is_open());
        let (caller, mut connection) =
            kept.unwrap_or_else(|| (self.caller.clone(), self.connect()));
        let result = connection.call(command).await;
        let unchecked = [ErrorCode::Unauthorized, ErrorCode::StoreFailed];
        if !result.as_ref().is_err_and(|error| unchecked.contains(&error.code)) {
            *self.kept_connection.lock() = Some((caller, connection));
        }
        Ok(result?)
    }

    pub(super) async fn commit(&self, commit: Commit) -> Answer<Committed> {
        let is_transaction = commit.mode.is_all_or_nothing();
        let committed = ask!(self, Command::Commit(commit), Committed);
        // The engine lists another machine's refusal of a transaction, instead of failing.
        match committed.refused_settles.first().filter(|_| is_transaction) {
            Some((_, error)) => Err(error.clone().into()),
            None => Ok(committed),
        }
    }

    pub(super) async fn done(&self, command: Command) -> Answer {
        self.call(command).await.map(|_| StatusCode::NO_CONTENT.into_response())
    }

    pub(super) async fn count(&self, command: Command) -> Answer {
        json(&Count { count: ask!(self, command, Count) })
    }
}

impl<State: Sync> FromRequestParts<State> for Asker {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &State) -> Answer<Self> {
        parts.extensions.remove().ok_or_else(super::bearer::no_token)
    }
}
