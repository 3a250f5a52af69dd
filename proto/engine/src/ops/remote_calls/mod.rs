//! Reading another machine's queues and contracts, and settling the messages taken there.
//!
//! These are live calls: unlike sends, they fail when the other machine cannot be reached.

mod joint;

use std::collections::{BTreeMap, BTreeSet};

use joint::JointAnswer;
use waypost_api::text::one_line;
use waypost_api::{
    Caller, Command, Commit, Error, ErrorCode, Host, LeaseId, MachineName, Peek, Period, Reply,
    Source, limits,
};
use waypost_storage::SteadyTime;

use crate::cx::{Asker, Cx, Task};
use crate::directory;
use crate::io::{ClientId, LinkId};
use crate::links::Links;
use crate::wire::link::{Parcel, UNANNOUNCED_BYTES};
use crate::wire::{frozen, lease_run};

/// How long a call waits for a link.
const CONNECT_TIMEOUT: Period = Period::seconds(5);
/// With this many runs remembered, a machine's new run displaces its earlier ones.
const REMEMBERED_LENDERS: usize = 4096;

/// The requests that this node's clients have open on other machines.
///
/// Invariants: `Links` has been told of each call in `open`, and `visited` has its client and peer.
pub(crate) struct RemoteCalls {
    /// The run in this node's own leases.
    own_lease_run: u64,
    open: BTreeMap<u64, Call>,
    /// How many calls this run has made, which is also the id of the latest.
    calls_made: u64,
    /// By the id of the request's first call. The client's own number for the request would not do,
    /// since a faulty client can use one twice.
    joint: BTreeMap<u64, JointAnswer>,
    /// The machine that gave the leases of each run.
    lenders: BTreeMap<u64, MachineName>,
    /// The machines that each client has called, which must hear when the client goes.
    visited: BTreeMap<ClientId, BTreeSet<MachineName>>,
}

struct Call {
    asker: Asker,
    peer: MachineName,
    command: Command,
    /// The joint answer that the result goes into, unless the result is the whole answer.
    joint: Option<u64>,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The call waits for a link, and fails at `deadline`.
    Unsent { deadline: SteadyTime },
    /// The call is in flight. If its link breaks before `retry_until`, it waits for another: when
    /// both machines have dialled, the first link gives way to the second at once. A call that was
    /// cancelled is not repeated. Nor is a commit or renewal, which may already have taken effect.
    Sent { link: LinkId, retry_until: Option<SteadyTime> },
}

impl Call {
    fn is_on(&self, link: LinkId) -> bool {
        matches!(self.phase, Phase::Sent { link: sent_on, .. } if sent_on == link)
    }
}

impl RemoteCalls {
    pub(crate) fn new(own_lease_run: u64) -> Self {
        Self {
            own_lease_run,
            open: BTreeMap::new(),
            calls_made: 0,
            joint: BTreeMap::new(),
            lenders: BTreeMap::new(),
            visited: BTreeMap::new(),
        }
    }

    /// Passes the command on if it is about another machine, and returns whether it did.
    pub(crate) fn forward_if_remote(
        &mut self,
        asker: Asker,
        command: &mut Command,
        links: &mut Links,
        cx: &mut Cx,
    ) -> Result<bool, Error> {
        let host = match command {
            Command::Take(take) => &mut take.queue.host,
            Command::Peek(Peek { source: Source::Queue(address), .. })
            | Command::ReadContract(address) => &mut address.host,
            Command::Ping { host, .. } => host,
            _ => return Ok(false),
        };
        if directory::is_here(host, cx) {
            return Ok(false);
        }
        // The other machine is to read the address as one of its own.
        let host = std::mem::replace(host, Host::local());
        let Some(peer) = directory::member(&directory::lane_host(&host, cx), cx) else {
            let text = format!(
                "{host} is not a member's name; say which machine it is with \
                 `waypost peer alias {host} NAME`"
            );
            return Err(Error::new(ErrorCode::Unreachable, text));
        };
        self.call(asker, peer, command.clone(), None, links, cx);
        Ok(true)
    }

    /// The other machine that gave this lease. A program on another machine has only local leases.
    pub(crate) fn lender(&self, caller: &Caller, lease: LeaseId) -> Option<&MachineName> {
        self.lenders.get(&lease_run(lease)).filter(|_| !matches!(caller, Caller::Machine(_)))
    }

    /// The commit's settles of other machines' leases, as one commit for each machine.
    pub(crate) fn foreign_settles(
        &self,
        caller: &Caller,
        commit: &Commit,
    ) -> BTreeMap<MachineName, Command> {
        let mut commits: BTreeMap<MachineName, Commit> = BTreeMap::new();
        for settle in &commit.settles {
            if let Some(lender) = self.lender(caller, settle.lease) {
                let part = commits
                    .entry(lender.clone())
                    .or_insert_with(|| Commit { mode: commit.mode, ..Commit::default() });
                part.settles.push(settle.clone());
            }
        }
        commits.into_iter().map(|(lender, commit)| (lender, Command::Commit(commit))).collect()
    }

    /// Those of `leases` that other machines gave, as one renewal for each machine.
    pub(crate) fn foreign_renewals(
        &self,
        caller: &Caller,
        leases: &[LeaseId],
        period: Period,
    ) -> BTreeMap<MachineName, Command> {
        let mut renewals: BTreeMap<MachineName, Vec<LeaseId>> = BTreeMap::new();
        for lease in leases {
            if let Some(lender) = self.lender(caller, *lease) {
                renewals.entry(lender.clone()).or_default().push(*lease);
            }
        }
        let renew = |leases| Command::Renew { leases, lease: period };
        renewals.into_iter().map(|(lender, leases)| (lender, renew(leases))).collect()
    }

    /// Refuses a transaction that spans machines, since it can be atomic on one node only.
    pub(crate) fn check_one_machine(&self, caller: &Caller, commit: &Commit) -> Result<(), Error> {
        let mut lenders = commit.settles.iter().map(|settle| self.lender(caller, settle.lease));
        // `None` stands for this machine, which is where sends are committed.
        let sends = commit.sends.iter().any(|sending| !sending.messages.is_empty());
        let machine = if sends { None } else { lenders.next().flatten() };
        if lenders.all(|lender| lender == machine) {
            return Ok(());
        }
        Err(Error::invalid(
            "a transaction cannot settle a message of another machine together with anything \
             else; send with a key, then settle",
        ))
    }

    /// Makes the `foreign` calls, of which there must be some. When all have ended, answers with
    /// their results merged into `local`.
    pub(crate) fn join(
        &mut self,
        asker: Asker,
        local: Reply,
        foreign: BTreeMap<MachineName, Command>,
        links: &mut Links,
        cx: &mut Cx,
    ) {
        let first_call = self.calls_made + 1;
        self.joint.insert(first_call, JointAnswer::new(local, foreign.len()));
        for (peer, command) in foreign {
            self.call(asker, peer, command, Some(first_call), links, cx);
        }
    }

    pub(super) fn call(
        &mut self,
        asker: Asker,
        peer: MachineName,
        command: Command,
        joint: Option<u64>,
        links: &mut Links,
        cx: &mut Cx,
    ) {
        self.visited.entry(asker.client).or_default().insert(peer.clone());
        self.calls_made += 1;
        let id = self.calls_made;
        let deadline = cx.env.now.steady + CONNECT_TIMEOUT;
        let phase = Phase::Unsent { deadline };
        self.open.insert(id, Call { asker, peer: peer.clone(), command, joint, phase });
        links.on_call_opened(&peer, cx);
        match links.link_to(&peer) {
            Some(link) => self.send_if_unsent(id, link, links, cx),
            None => cx.env.schedule.at(deadline, Task::Calls(peer)),
        }
    }

    fn send_if_unsent(&mut self, id: u64, link: LinkId, links: &mut Links, cx: &mut Cx) {
        let call = self.open.get_mut(&id).expect("the call is open");
        let Phase::Unsent { deadline } = call.phase else { return };
        let Some(frozen) = frozen::Call::of(&call.command) else {
            let refusal = Error::invalid("this request cannot be passed to another machine");
            return self.end_call(id, Err(refusal), links, cx);
        };
        let names_leases = matches!(call.command, Command::Commit(_) | Command::Renew { .. });
        call.phase = Phase::Sent { link, retry_until: (!names_leases).then_some(deadline) };
        let request = Parcel::Request { client: call.asker.client.0, id, call: Box::new(frozen) };
        links.send_parcel(link, &request, cx);
    }

    fn ids_where(&self, is_meant: impl Fn(&Call) -> bool) -> Vec<u64> {
        self.open.iter().filter(|(_, call)| is_meant(call)).map(|(id, _)| *id).collect()
    }

    /// Sends the calls that have waited for a link to `peer`.
    pub(crate) fn on_link_up(
        &mut self,
        peer: &MachineName,
        link: LinkId,
        links: &mut Links,
        cx: &mut Cx,
    ) {
        for id in self.ids_where(|call| call.peer == *peer) {
            self.send_if_unsent(id, link, links, cx);
        }
    }

    /// Fails the calls that were in flight on `link`, or lets them wait for the next link.
    pub(crate) fn on_link_down(&mut self, link: LinkId, links: &mut Links, cx: &mut Cx) {
        for id in self.ids_where(|call| call.is_on(link)) {
            let call = self.open.get_mut(&id).expect("the call is open");
            if let Phase::Sent { retry_until: Some(deadline), .. } = call.phase
                && deadline > cx.env.now.steady
            {
                call.phase = Phase::Unsent { deadline };
                cx.env.schedule.at(deadline, Task::Calls(call.peer.clone()));
            } else {
                let text = format!(
                    "the link to {} broke before it answered; a message that was not settled \
                     there is delivered again",
                    call.peer
                );
                self.end_call(id, Err(Error::new(ErrorCode::Unreachable, text)), links, cx);
            }
        }
    }

    /// Fails the calls to `peer` that have waited too long for a link.
    pub(crate) fn expire(&mut self, peer: &MachineName, links: &mut Links, cx: &mut Cx) {
        for id in self.ids_where(|call| call.peer == *peer) {
            let call = &self.open[&id];
            let Phase::Unsent { deadline } = call.phase else { continue };
            if deadline > cx.env.now.steady {
                cx.env.schedule.at(deadline, Task::Calls(peer.clone()));
                continue;
            }
            let reason = links.why_unlinked(peer, cx.state());
            let cause = reason.map(|reason| reason.to_string()).unwrap_or_default();
            let text = match call.command {
                Command::Ping { .. } => cause,
                _ => format!("reading from {peer} needs a link to it: {cause}"),
            };
            self.end_call(id, Err(Error::new(ErrorCode::Unreachable, text)), links, cx);
        }
    }

    /// Handles a response. One that matches no call in flight on `link` is ignored.
    pub(crate) fn on_response(
        &mut self,
        link: LinkId,
        id: u64,
        result: Result<Reply, Error>,
        links: &mut Links,
        cx: &mut Cx,
    ) {
        if self.open.get(&id).is_some_and(|call| call.is_on(link)) {
            let result = result.map_err(|error| Error::new(error.code, one_line(&error.message)));
            self.end_call(id, result, links, cx);
        }
    }

    fn end_call(&mut self, id: u64, result: Result<Reply, Error>, links: &mut Links, cx: &mut Cx) {
        let call = self.open.remove(&id).expect("a call ends only once");
        links.on_call_ended(&call.peer);
        if let Ok(Reply::Messages(deliveries)) = &result
            && let Some(lease) = deliveries.first().and_then(|delivery| delivery.lease)
        {
            self.remember_lender(lease_run(lease), call.peer);
        }
        let Some(first_call) = call.joint else { return cx.env.reply(call.asker, result) };
        let mut joint = self.joint.remove(&first_call).expect("a joint answer outlasts its calls");
        joint.add(call.command, result);
        if joint.is_complete() {
            // The local part of the request may not be on disk yet.
            cx.reply_after_sync(call.asker, joint.into_answer());
        } else {
            self.joint.insert(first_call, joint);
        }
    }

    fn remember_lender(&mut self, run: u64, peer: MachineName) {
        // A peer must not be able to draw the settles of this node's own leases to itself.
        if run == self.own_lease_run {
            return;
        }
        if self.lenders.len() >= REMEMBERED_LENDERS {
            self.lenders.retain(|_, lender| *lender != peer);
        }
        self.lenders.insert(run, peer);
    }

    /// Cancels a take or peek that waits on another machine. That machine then answers it.
    pub(crate) fn cancel(&mut self, request: Asker, links: &mut Links, cx: &mut Cx) {
        let is_meant = |call: &Call| {
            call.asker == request && matches!(call.command, Command::Take(_) | Command::Peek(_))
        };
        for id in self.ids_where(is_meant) {
            match &mut self.open.get_mut(&id).expect("the call is open").phase {
                Phase::Unsent { .. } => {
                    self.end_call(id, Ok(Reply::Messages(Vec::new())), links, cx)
                }
                Phase::Sent { link, retry_until } => {
                    *retry_until = None;
                    // No call has the id 0, so the answer to the cancellation itself is ignored.
                    let call = Box::new(frozen::Call::Cancel(id));
                    let cancel = Parcel::Request { client: request.client.0, id: 0, call };
                    links.send_parcel(*link, &cancel, cx);
                }
            }
        }
    }

    /// Drops the calls of a client that has gone, and tells the machines that it has called, so that
    /// they end its leases.
    pub(crate) fn hang_up(&mut self, client: ClientId, links: &mut Links, cx: &mut Cx) {
        let Some(visited) = self.visited.remove(&client) else { return };
        for (_, call) in self.open.extract_if(.., |_, call| call.asker.client == client) {
            links.on_call_ended(&call.peer);
            if let Some(first_call) = call.joint {
                self.joint.remove(&first_call);
            }
        }
        for peer in &visited {
            if let Some(link) = links.link_to(peer) {
                links.send_parcel(link, &Parcel::Hangup { client: client.0 }, cx);
            }
        }
    }

    /// The largest parcel that a link's channel of calls may bring. It can hold a whole message only
    /// once this node has made a call, since only responses carry messages.
    pub(crate) fn parcel_limit(&self) -> u64 {
        if self.calls_made > 0 {
            limits::LARGEST_MESSAGE_BYTES + 8 * UNANNOUNCED_BYTES
        } else {
            16 * UNANNOUNCED_BYTES
        }
    }

    /// Panics if the state here is inconsistent. It holds only while no event is pending.
    pub(crate) fn check_invariants(&self, links: &Links) {
        for call in self.open.values() {
            assert!(self.visited[&call.asker.client].contains(&call.peer));
            match links.link_to(&call.peer) {
                Some(link) => assert!(call.is_on(link), "a call waits although there is a link"),
                None => assert!(matches!(call.phase, Phase::Unsent { .. })),
            }
        }
    }
}
