//! Clients: their connections, their queued requests, their uploads, their tokens and their commit
//! sessions.
//!
//! Each client's requests are carried out in the order in which it sent them. A request that has to
//! wait for the store holds up only the later requests of that one client.

mod guests;
pub(crate) mod sessions;
pub(crate) mod tokens;
mod uploads;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use guests::{GUESTS_PER_LINK, Guests};
use waypost_api::{
    Caller, Command, Error, ErrorCode, MachineName, NodeCommand, UploadCommit, UploadId, limits,
};
use waypost_storage::state::State;

pub(crate) use self::uploads::{UploadedBody, Uploads};
use crate::cx::{Asker, Client, Cx, Env, Task};
use crate::io::{ClientId, LinkId, Output};
use crate::messages::FileBodies;

/// The connected clients.
///
/// Invariant: every request that was taken is counted as unanswered until its one reply is routed.
#[derive(Default)]
pub(crate) struct Clients {
    connections: BTreeMap<ClientId, Connection>,
    guests: Guests,
}

struct Connection {
    client: Arc<Client>,
    route: ReplyRoute,
    phase: Phase,
    /// The requests that have not been carried out yet, each with the client's number for it.
    queued: VecDeque<(u64, Command, LargeBodies)>,
    unanswered: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The client has disconnected, but commits that arrived whole still take effect.
    Closing,
}

/// The way by which replies reach a client.
#[derive(Clone, Copy)]
pub(crate) enum ReplyRoute {
    /// Through the node, to one of its own interfaces.
    Local,
    /// Over a link, to a guest.
    Link(LinkId),
}

/// A request that is ready to be carried out.
pub(crate) struct Request {
    pub(crate) asker: Asker,
    pub(crate) client: Arc<Client>,
    pub(crate) command: Command,
    pub(crate) large_bodies: LargeBodies,
}

/// What sets a command for large bodies apart from the plain commit, take or peek inside it.
#[derive(Default)]
pub(crate) struct LargeBodies {
    /// For a commit: by rising index among its messages, the uploads that hold their bodies.
    pub(crate) uploads: Vec<(u32, UploadId)>,
    /// For a take or a peek.
    pub(crate) files: FileBodies,
}

impl LargeBodies {
    /// Unwraps `command`, so that rights, sessions and remote reads treat it like the plain one.
    fn split_from(command: Command) -> (Command, Self) {
        let streaming = || Self { files: FileBodies::LeftOut, ..Self::default() };
        match command {
            Command::CommitUploads(UploadCommit { commit, uploads }) => {
                (Command::Commit(commit), Self { uploads, ..Self::default() })
            }
            Command::TakeStreaming(take) | Command::TakeBlameless(take) => {
                (Command::Take(take), streaming())
            }
            Command::PeekStreaming(peek) => (Command::Peek(peek), streaming()),
            plain => (plain, Self::default()),
        }
    }
}

impl Clients {
    pub(crate) fn count(&self) -> usize {
        self.connections.len()
    }

    pub(crate) fn open(&mut self, id: ClientId, caller: Caller, route: ReplyRoute, state: &State) {
        let label = match &caller {
            Caller::Local(program) => program.escape_debug().to_string(),
            Caller::Token(hash) => {
                format!("token {}", state.tokens.get(hash).map_or("", |token| &token.name))
            }
            Caller::Machine(name) => format!("a program on {name}"),
        };
        let client = Arc::new(Client { id, caller, label: label.into(), is_blameless: false });
        let connection = Connection {
            client,
            route,
            phase: Phase::Open,
            queued: VecDeque::new(),
            unanswered: 0,
        };
        let replaced = self.connections.insert(id, connection);
        assert!(replaced.is_none(), "{id:?} is used for a second client");
    }

    /// The client id of the program that `peer` knows by `number`, which is opened if it is new.
    pub(crate) fn guest(
        &mut self,
        link: LinkId,
        peer: &MachineName,
        number: u64,
        state: &State,
    ) -> Result<ClientId, Error> {
        if let Some(known) = self.guests.get(link, number) {
            return Ok(known);
        }
        let id = self.guests.admit(link, number).ok_or_else(|| {
            let here = state.name();
            let text = format!(
                "{GUESTS_PER_LINK} programs on one machine already read from {here}; close some"
            );
            Error::new(ErrorCode::Busy, text)
        })?;
        self.open(id, Caller::Machine(peer.clone()), ReplyRoute::Link(link), state);
        Ok(id)
    }

    /// Forgets a guest that has hung up. The caller closes the client.
    pub(crate) fn remove_guest(&mut self, link: LinkId, number: u64) -> Option<ClientId> {
        self.guests.remove(link, number)
    }

    /// Forgets the guests of a link that is down. The caller closes the clients.
    pub(crate) fn remove_guests(&mut self, link: LinkId) -> Vec<ClientId> {
        self.guests.remove_all(link)
    }

    /// Queues a request. One that must not wait its turn is returned, to be carried out at once.
    pub(crate) fn accept(
        &mut self,
        asker: Asker,
        command: Command,
        cx: &mut Cx,
    ) -> Option<Request> {
        let connection = self.connections.get_mut(&asker.client)?;
        if matches!(command, Command::TakeBlameless(_)) && !connection.client.is_blameless {
            Arc::make_mut(&mut connection.client).is_blameless = true;
        }
        let (mut command, large_bodies) = LargeBodies::split_from(command);
        sessions::confine_to_caller(&connection.client.caller, &mut command);
        connection.unanswered += 1;
        // A well-behaved client stops at the limit, so only one that ignores it gets this far.
        if connection.unanswered > 2 * limits::OPEN_REQUESTS {
            let limit = limits::OPEN_REQUESTS;
            let text = format!("over {limit} requests are open on this connection; await some");
            cx.env.reply(asker, Err(Error::new(ErrorCode::Busy, text)));
            return None;
        }
        // A lease must not run out, nor the status hang, behind a commit that waits for a slow disk.
        if matches!(command, Command::Status | Command::StatusReport | Command::Renew { .. }) {
            return Some(Request {
                asker,
                client: connection.client.clone(),
                command,
                large_bodies,
            });
        }
        connection.queued.push_back((asker.id, command, large_bodies));
        cx.env.schedule.now(Task::Client(asker.client));
        None
    }

    /// Takes the client's oldest queued request.
    pub(crate) fn next_request(&mut self, client: ClientId) -> Option<Request> {
        let connection = self.connections.get_mut(&client)?;
        let (id, command, large_bodies) = connection.queued.pop_front()?;
        Some(Request {
            asker: Asker { client, id },
            client: connection.client.clone(),
            command,
            large_bodies,
        })
    }

    /// Puts back a request that has to wait for the store, so that it is the first to be tried again.
    pub(crate) fn put_back(&mut self, request: Request) {
        let connection = self.connections.get_mut(&request.asker.client);
        let connection = connection.expect("a client is kept until its requests are done");
        connection.queued.push_front((request.asker.id, request.command, request.large_bodies));
    }

    /// Counts a request as answered, and says where its reply goes. A client that has left gets none.
    pub(crate) fn route_reply(&mut self, asker: Asker) -> Option<ReplyRoute> {
        let connection = self.connections.get_mut(&asker.client)?;
        if connection.phase == Phase::Closing {
            return None;
        }
        connection.unanswered =
            connection.unanswered.checked_sub(1).expect("a request is answered only once");
        Some(connection.route)
    }

    /// Passes a request on to the node around the engine, which answers it.
    pub(crate) fn hand_to_node(&mut self, asker: Asker, command: NodeCommand, env: &mut Env) {
        if self.route_reply(asker).is_some() {
            env.output(Output::Node { client: asker.client, id: asker.id, command });
        }
    }

    /// Notes that a client has disconnected, and drops its requests except for its commits.
    pub(crate) fn begin_closing(&mut self, client: ClientId, env: &mut Env) {
        let Some(connection) = self.connections.get_mut(&client) else { return };
        connection.phase = Phase::Closing;
        connection.queued.retain(|(_, command, _)| {
            matches!(command, Command::Commit(_) | Command::CloseSession(_))
        });
        env.schedule.now(Task::Client(client));
    }

    pub(crate) fn has_queued_requests(&self, client: ClientId) -> bool {
        self.connections.get(&client).is_some_and(|connection| !connection.queued.is_empty())
    }

    /// Forgets a client that has disconnected and has no requests left. Returns whether it did.
    pub(crate) fn remove_if_done(&mut self, client: ClientId) -> bool {
        let is_done = self.connections.get(&client).is_some_and(|connection| {
            connection.phase == Phase::Closing && connection.queued.is_empty()
        });
        if is_done {
            self.connections.remove(&client);
        }
        is_done
    }
}
