//! Reading another machine's queues and contracts.
//!
//! These are live calls: unlike sends, they fail when the other machine cannot be reached.

use std::collections::BTreeMap;

use waypost_api::{
    Caller, Command, Commit, CommitMode, Error, ErrorCode, Host, LeaseId, MachineName, Peek,
    Period, Reply, Source, limits,
};

use crate::engine::{Asker, Engine, Task};
use crate::format;
use crate::io::{ClientId, LinkId};
use crate::queue::run_of;
use crate::wire::link::{Parcel, UNANNOUNCED_BYTES};

/// How long a call waits for a link.
const CONNECT_MS: u64 = 5000;
const REMEMBERED_LENDERS: usize = 4096;

#[derive(Default)]
pub(super) struct Calls {
    open: BTreeMap<u64, Call>,
    made: u64,
    /// Requests that partly go to other machines: the answer so far, and the calls outstanding.
    joint: BTreeMap<Asker, (Result<Reply, Error>, usize)>,
    /// Which machine gave the leases of each run.
    lenders: BTreeMap<u64, MachineName>,
}

struct Call {
    asker: Asker,
    peer: MachineName,
    command: Command,
    /// `None` until there is a link to send it on.
    link: Option<LinkId>,
    /// Until when it waits for a link, or for another after one has broken.
    deadline: u64,
}

impl Calls {
    pub(super) fn waits_for(&self, name: &MachineName) -> bool {
        self.open.values().any(|call| call.peer == *name)
    }
}

impl Engine {
    /// Passes the command on if it is about another machine's queue, and says whether it did.
    pub(crate) fn ask_remotely(
        &mut self,
        asker: Asker,
        command: &mut Command,
    ) -> Result<bool, Error> {
        let host = match command {
            Command::Take(take) => &mut take.queue.host,
            Command::Peek(Peek { source: Source::Queue(address), .. })
            | Command::ReadContract(address) => &mut address.host,
            Command::Ping { host, .. } => host,
            _ => return Ok(false),
        };
        if self.is_here(host) {
            return Ok(false);
        }
        let host = std::mem::replace(host, Host::local());
        let peer = self.member(&self.lane_host(&host)).ok_or_else(|| {
            Error::new(ErrorCode::Unreachable, format!("{host} is not a member's name; say which machine it is with `waypost peer alias {host} NAME`"))
        })?;
        self.call(asker, peer, command.clone());
        Ok(true)
    }

    /// The other machine that gave this lease. Its own guests have only local ones.
    pub(crate) fn lender(&self, client: ClientId, lease: LeaseId) -> Option<&MachineName> {
        self.peers
            .calls
            .lenders
            .get(&run_of(lease))
            .filter(|_| !matches!(self.caller(client), Some(Caller::Machine(_))))
    }

    pub(crate) fn foreign_settles(
        &self,
        client: ClientId,
        commit: &Commit,
    ) -> BTreeMap<MachineName, Command> {
        let mut commits: BTreeMap<MachineName, Commit> = BTreeMap::new();
        for settle in &commit.settles {
            if let Some(lender) = self.lender(client, settle.lease) {
                let part = commits
                    .entry(lender.clone())
                    .or_insert_with(|| Commit { mode: commit.mode, ..Commit::default() });
                part.settles.push(settle.clone());
            }
        }
        commits.into_iter().map(|(lender, commit)| (lender, Command::Commit(commit))).collect()
    }

    pub(crate) fn foreign_renewals(
        &self,
        client: ClientId,
        leases: &[LeaseId],
        lease: Period,
    ) -> BTreeMap<MachineName, Command> {
        let mut renewals: BTreeMap<MachineName, Vec<LeaseId>> = BTreeMap::new();
        for (lender, id) in leases.iter().filter_map(|id| Some((self.lender(client, *id)?, *id))) {
            renewals.entry(lender.clone()).or_default().push(id);
        }
        renewals
            .into_iter()
            .map(|(lender, leases)| (lender, Command::Renew { leases, lease }))
            .collect()
    }

    /// A transaction is atomic on one node only.
    pub(crate) fn check_one_machine(&self, client: ClientId, commit: &Commit) -> Result<(), Error> {
        let mut lenders = commit.settles.iter().map(|settle| self.lender(client, settle.lease));
        let sends = commit.sends.iter().any(|sending| !sending.messages.is_empty());
        let first = if sends { None } else { lenders.next().flatten() };
        if lenders.all(|lender| lender == first) {
            return Ok(());
        }
        Err(Error::invalid(
            "a transaction cannot settle a message of another machine together with anything else; send with a key, then settle",
        ))
    }

    /// Answers with `local` and what the other machines say, once all have.
    pub(crate) fn join(
        &mut self,
        asker: Asker,
        local: Reply,
        foreign: BTreeMap<MachineName, Command>,
    ) {
        self.peers.calls.joint.insert(asker, (Ok(local), foreign.len()));
        foreign.into_iter().for_each(|(peer, command)| self.call(asker, peer, command));
    }

    fn call(&mut self, asker: Asker, peer: MachineName, command: Command) {
        if let Some(client) = self.clients.get_mut(&asker.client) {
            client.visited.insert(peer.clone());
        }
        let calls = &mut self.peers.calls;
        calls.made += 1;
        calls.open.insert(
            calls.made,
            Call {
                asker,
                peer: peer.clone(),
                command,
                link: None,
                deadline: self.now.steady + CONNECT_MS,
            },
        );
        match self.link_to(&peer) {
            Some(link) => self.send_call(self.peers.calls.made, link),
            None => self.schedule.now(Task::Peer(peer)),
        }
    }

    fn send_call(&mut self, id: u64, link: LinkId) {
        let Some(call) = self.peers.calls.open.get_mut(&id) else { return };
        let Some(frozen) = format::Call::of(&call.command) else {
            let refusal = Error::invalid("this request cannot be passed to another machine");
            return self.end_call(id, Err(refusal));
        };
        call.link = Some(link);
        let request = Parcel::Request { client: call.asker.client.0, id, call: Box::new(frozen) };
        self.send_parcel(link, &request);
    }

    fn calls_where(&self, is_meant: impl Fn(&Call) -> bool) -> Vec<u64> {
        self.peers.calls.open.iter().filter(|(_, call)| is_meant(call)).map(|(id, _)| *id).collect()
    }

    pub(super) fn send_calls(&mut self, name: &MachineName, link: LinkId) {
        self.calls_where(|call| call.peer == *name && call.link.is_none())
            .into_iter()
            .for_each(|id| self.send_call(id, link));
    }

    pub(super) fn expire_calls(&mut self, name: &MachineName) {
        for id in self.calls_where(|call| call.peer == *name && call.link.is_none()) {
            match self.peers.calls.open[&id].deadline {
                deadline if deadline > self.now.steady => {
                    self.schedule.at(deadline, Task::Peer(name.clone()))
                }
                _ => {
                    let cause =
                        self.why_unlinked(name).map_or(String::new(), |reason| reason.to_string());
                    let text = match self.peers.calls.open[&id].command {
                        Command::Ping { .. } => cause,
                        _ => format!("reading from {name} needs a link to it: {cause}"),
                    };
                    self.end_call(id, Err(Error::new(ErrorCode::Unreachable, text)));
                }
            }
        }
    }

    pub(super) fn fail_calls(&mut self, link: LinkId, name: &MachineName) {
        for id in self.calls_where(|call| call.link == Some(link)) {
            // When both machines have dialled, the first link gives way to the second at once.
            if let Some(call) = self.peers.calls.open.get_mut(&id)
                && call.deadline > self.now.steady
                && !matches!(call.command, Command::Commit(_) | Command::Renew { .. })
            {
                call.link = None;
                self.schedule.now(Task::Peer(name.clone()));
                continue;
            }
            let text = format!(
                "the link to {name} broke before it answered; a message that was not settled there is delivered again"
            );
            self.end_call(id, Err(Error::new(ErrorCode::Unreachable, text)));
        }
    }

    pub(super) fn on_response(&mut self, link: LinkId, id: u64, result: Result<Reply, Error>) {
        if self.peers.calls.open.get(&id).is_some_and(|call| call.link == Some(link)) {
            self.end_call(
                id,
                result.map_err(|error| {
                    Error::new(error.code, waypost_api::text::one_line(&error.message))
                }),
            );
        }
    }

    fn end_call(&mut self, id: u64, result: Result<Reply, Error>) {
        let calls = &mut self.peers.calls;
        let Some(call) = calls.open.remove(&id) else { return };
        if let Ok(Reply::Messages(deliveries)) = &result
            && let Some(lease) = deliveries.first().and_then(|delivery| delivery.lease)
            && !self.queues.is_own(lease)
        {
            if calls.lenders.len() >= REMEMBERED_LENDERS {
                calls.lenders.retain(|_, lender| *lender != call.peer);
            }
            calls.lenders.insert(run_of(lease), call.peer);
        }
        let Some((mut answer, outstanding)) = calls.joint.remove(&call.asker) else {
            return self.answer(call.asker, result);
        };
        match (&mut answer, result, call.command) {
            (Ok(Reply::Committed(all)), Ok(Reply::Committed(part)), _) => {
                all.refused_settles.extend(part.refused_settles)
            }
            (Ok(Reply::Committed(all)), Err(error), Command::Commit(part))
                if part.mode != CommitMode::Transaction =>
            {
                all.refused_settles
                    .extend(part.settles.iter().map(|settle| (settle.lease, error.clone())));
            }
            (Ok(Reply::Lost(all)), Ok(Reply::Lost(part)), _)
            | (Ok(Reply::Lost(all)), Err(_), Command::Renew { leases: part, .. }) => {
                all.extend(part)
            }
            (_, Err(error), _) => answer = Err(error),
            (_, Ok(_), _) => {
                answer = Err(Error::new(
                    ErrorCode::Protocol,
                    "the other machine's answer does not fit the request",
                ))
            }
        }
        if outstanding > 1 {
            drop(calls.joint.insert(call.asker, (answer, outstanding - 1)))
        } else {
            self.confirm(call.asker, answer)
        }
    }

    pub(crate) fn cancel_call(&mut self, request: Asker) {
        for id in self.calls_where(|call| {
            call.asker == request && matches!(call.command, Command::Take(_) | Command::Peek(_))
        }) {
            let cancel = Parcel::Request {
                client: request.client.0,
                id: 0,
                call: Box::new(format::Call::Cancel(id)),
            };
            let Some(call) = self.peers.calls.open.get_mut(&id) else { continue };
            call.deadline = 0;
            match call.link {
                Some(link) => self.send_parcel(link, &cancel),
                None => self.end_call(id, Ok(Reply::Messages(Vec::new()))),
            }
        }
    }

    /// Tells the machines that a client has read from that it is gone.
    pub(crate) fn hang_up(&mut self, client: ClientId) {
        let visited = self
            .clients
            .get_mut(&client)
            .map(|client| std::mem::take(&mut client.visited))
            .unwrap_or_default();
        if !visited.is_empty() {
            self.peers.calls.open.retain(|_, call| call.asker.client != client);
            self.peers.calls.joint.retain(|asker, _| asker.client != client);
        }
        for link in visited.iter().filter_map(|peer| self.link_to(peer)).collect::<Vec<_>>() {
            self.send_parcel(link, &Parcel::Hangup { client: client.0 });
        }
    }

    /// The longest parcel of calls that `link` may bring: a whole message, if one was ever asked for.
    pub(super) fn call_limit(&self) -> u64 {
        if self.peers.calls.made > 0 {
            limits::LARGEST_MESSAGE_BYTES + 8 * UNANNOUNCED_BYTES
        } else {
            16 * UNANNOUNCED_BYTES
        }
    }
}
