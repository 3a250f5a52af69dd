//! Clients' connections. Each one's requests are taken in the order sent.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use waypost_api::{Caller, Command, Error, ErrorCode, MachineName, Reply, limits};

use super::{Engine, Stall, Step, Task};
use crate::io::{ClientId, LinkId, Output};
use crate::log::AfterSync;

/// Whom to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Asker {
    pub(crate) client: ClientId,
    pub(crate) id: u64,
}

pub(crate) struct Client {
    pub(crate) caller: Caller,
    /// For logs and listings.
    pub(crate) label: Arc<str>,
    /// For a client on another machine: the link.
    pub(crate) guest_of: Option<LinkId>,
    /// The first leases of its grants.
    pub(crate) grants: BTreeSet<u64>,
    /// The machines that it has read from.
    pub(crate) visited: BTreeSet<MachineName>,
    requests: VecDeque<(u64, Command)>,
    unanswered: usize,
    closed: bool,
}

impl Engine {
    pub(crate) fn open_client(&mut self, id: ClientId, caller: Caller, guest_of: Option<LinkId>) {
        let label = match &caller {
            Caller::Local(program) => program.escape_debug().to_string(),
            Caller::Token(hash) => {
                format!("token {}", self.state.tokens.get(hash).map_or("", |token| &token.name))
            }
            Caller::Machine(name) => format!("a program on {name}"),
        };
        let (grants, visited, requests) = Default::default();
        let label = label.into();
        let client = Client {
            caller,
            label,
            guest_of,
            grants,
            visited,
            requests,
            unanswered: 0,
            closed: false,
        };
        self.clients.insert(id, client);
    }

    pub(crate) fn on_request(&mut self, asker: Asker, mut command: Command) {
        self.confine_to_own_sessions(asker.client, &mut command);
        let Some(client) = self.clients.get_mut(&asker.client) else { return };
        client.unanswered += 1;
        if client.unanswered > 2 * limits::OPEN_REQUESTS {
            let text = format!(
                "over {} requests are open on this connection; await some",
                limits::OPEN_REQUESTS
            );
            return self.answer(asker, Err(Error::new(ErrorCode::Busy, text)));
        }
        // These must not wait behind a commit that waits for a slow disk.
        if matches!(command, Command::Status | Command::StatusReport | Command::Renew { .. }) {
            return drop(self.carry_out(asker, &mut command));
        }
        client.requests.push_back((asker.id, command));
        self.schedule.now(Task::Client(asker.client));
    }

    /// Commits that have come whole still take effect.
    pub(crate) fn close_client(&mut self, id: ClientId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.closed = true;
        client.requests.retain(|(_, command)| {
            matches!(command, Command::Commit(_) | Command::CloseSession(_))
        });
        if !client.requests.is_empty() && !client.grants.is_empty() {
            self.queues.departing.insert(id);
        }
        self.drop_waiters(id, None);
        self.lanes.drop_watchers(id);
        self.schedule.now(Task::Client(id));
    }

    pub(super) fn serve_client(&mut self, id: ClientId) -> Step<()> {
        while let Some((request, mut command)) =
            self.clients.get_mut(&id).and_then(|client| client.requests.pop_front())
        {
            if let Err(stall) = self.carry_out(Asker { client: id, id: request }, &mut command) {
                if let Some(client) = self.clients.get_mut(&id) {
                    client.requests.push_front((request, command));
                }
                return Err(stall);
            }
        }
        if self.clients.get(&id).is_some_and(|client| client.closed) {
            self.abandon_leases(id);
            self.hang_up(id);
            self.clients.remove(&id);
            if self.queues.departing.remove(&id) {
                self.schedule.resume();
            }
        }
        Ok(())
    }

    /// Only ever fails with a wait.
    fn carry_out(&mut self, asker: Asker, command: &mut Command) -> Step<()> {
        let allowed = self.authorize(asker.client, command).map_err(Stall::from);
        if let Err(error) = Stall::sift(allowed.and_then(|()| self.dispatch(asker, command)))? {
            self.note_failure(&error);
            self.answer(asker, Err(error));
        }
        Ok(())
    }

    pub(crate) fn answer(&mut self, asker: Asker, result: Result<Reply, Error>) {
        let Some(client) = self.clients.get_mut(&asker.client).filter(|client| !client.closed)
        else {
            return;
        };
        client.unanswered = client.unanswered.saturating_sub(1);
        match client.guest_of {
            Some(link) => self.answer_guest(link, asker.id, result),
            None => {
                self.outputs.push_back(Output::Reply { client: asker.client, id: asker.id, result })
            }
        }
    }

    /// Answers once everything recorded so far is on disk.
    pub(crate) fn confirm(&mut self, asker: Asker, result: Result<Reply, Error>) {
        self.after_sync(AfterSync::Reply { asker, result });
    }

    /// The node around the engine answers this one.
    pub(super) fn hand_over(&mut self, asker: Asker, command: waypost_api::NodeCommand) {
        if let Some(client) = self.clients.get_mut(&asker.client) {
            client.unanswered -= 1;
            self.outputs.push_back(Output::Node { client: asker.client, id: asker.id, command });
        }
    }

    pub(crate) fn caller(&self, client: ClientId) -> Option<&Caller> {
        self.clients.get(&client).map(|client| &client.caller)
    }
}
