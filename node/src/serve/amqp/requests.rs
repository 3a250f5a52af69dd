//! What a connection has asked of the engine. All that one read brings shares one commit.

use std::collections::BTreeMap;

use fe2o3_amqp_types::messaging::DeliveryState;
use waypost_proto::api::{Command, Commit, Sending, Settle, Take, Verdict};
use waypost_proto::wire::client::Request;
use waypost_proto::{Destination, LeaseId, Message};

use super::peer::LinkId;
use crate::handle::Connection;

/// No more frames are read while unanswered commits are this many, or hold this much.
const OPEN_COMMITS: usize = 256;
const OPEN_BYTES: usize = 32 << 20;
/// A commit is cut here, so that copies to many queues stay within the engine's limit.
const COMMIT_MESSAGES: usize = 1024;

pub(super) enum Asked {
    Commit(Batch),
    Take(LinkId),
}

/// A message that the client has sent.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) link: LinkId,
    pub(super) delivery_id: u32,
    /// The client wants no answer.
    pub(super) settled: bool,
}

/// A verdict that the client wants confirmed.
pub(super) struct Awaited {
    pub(super) channel: u16,
    pub(super) delivery_id: u32,
    pub(super) lease: LeaseId,
    pub(super) state: DeliveryState,
}

/// Whom to tell about a commit.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) arrivals: Vec<Arrival>,
    pub(super) awaited: Vec<Awaited>,
    bytes: usize,
}

pub(super) struct Requests {
    pub(super) connection: Connection,
    next_id: u64,
    unsent: Vec<Request>,
    open: BTreeMap<u64, Asked>,
    open_commits: usize,
    open_bytes: usize,
    commit: Commit,
    batch: Batch,
}

impl Requests {
    pub(super) fn new(connection: Connection) -> Self {
        let (unsent, open, commit, batch) = Default::default();
        Self { connection, next_id: 0, unsent, open, open_commits: 0, open_bytes: 0, commit, batch }
    }

    pub(super) fn has_room(&self) -> bool {
        self.open_commits < OPEN_COMMITS && self.open_bytes < OPEN_BYTES
    }

    pub(super) fn has_open_commits(&self) -> bool {
        self.open_commits > 0
    }

    pub(super) fn store(&mut self, to: &Destination, message: Message, arrival: Arrival) {
        self.batch.bytes += message.body.len();
        self.batch.arrivals.push(arrival);
        match self.commit.sends.last_mut().filter(|sending| sending.to == *to) {
            Some(sending) => sending.messages.push(message),
            None => self.commit.sends.push(Sending { to: to.clone(), messages: vec![message] }),
        }
        if self.batch.arrivals.len() >= COMMIT_MESSAGES {
            self.commit();
        }
    }

    pub(super) fn settle(&mut self, lease: LeaseId, verdict: Verdict) {
        self.commit.settles.push(Settle { lease, verdict });
    }

    pub(super) fn confirm(&mut self, awaited: Awaited) {
        self.batch.awaited.push(awaited);
    }

    /// Closes the commit that is being gathered.
    pub(super) fn commit(&mut self) {
        if self.commit.sends.is_empty() && self.commit.settles.is_empty() {
            return;
        }
        let (mut commit, batch) =
            (std::mem::take(&mut self.commit), std::mem::take(&mut self.batch));
        commit.unawaited = commit.sends.is_empty() && batch.awaited.is_empty();
        self.open_commits += 1;
        self.open_bytes += batch.bytes;
        let id = self.ask(Command::Commit(commit));
        self.open.insert(id, Asked::Commit(batch));
    }

    pub(super) fn take(&mut self, link: LinkId, take: Take) -> u64 {
        let id = self.ask(Command::Take(take));
        self.open.insert(id, Asked::Take(link));
        id
    }

    pub(super) fn cancel(&mut self, request: u64) {
        self.ask(Command::Cancel { request });
    }

    fn ask(&mut self, command: Command) -> u64 {
        self.next_id += 1;
        self.unsent.push(Request { id: self.next_id, command });
        self.next_id
    }

    pub(super) fn send(&mut self) {
        if !self.unsent.is_empty() {
            self.connection.send(std::mem::take(&mut self.unsent));
        }
    }

    pub(super) fn answered(&mut self, id: u64) -> Option<Asked> {
        let asked = self.open.remove(&id);
        if let Some(Asked::Commit(batch)) = &asked {
            self.open_commits -= 1;
            self.open_bytes -= batch.bytes;
        }
        asked
    }
}
