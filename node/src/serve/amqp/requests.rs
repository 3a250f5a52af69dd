//! What a connection has asked of the engine. All that one read brings shares one commit.

use std::collections::{BTreeMap, BTreeSet};

use fe2o3_amqp_types::messaging::DeliveryState;
use waypost_api::wire::client::Request;
use waypost_api::{
    Address, Command, Commit, Confirm, Destination, LeaseId, Message, Sending, Settle, Take,
    Verdict,
};

use super::transfers::{Arrival, Departure, LinkId};
use crate::budget::Intake;
use crate::handle::Connection;
use crate::serve::address_count;

/// No more frames are read while unanswered commits are this many, or hold this much.
const OPEN_COMMITS: usize = 256;
const OPEN_BYTES: usize = 32 << 20;
/// A commit is cut here, so that copies to many queues stay within the engine's limit.
const COMMIT_MESSAGES: usize = 1024;
/// And here, so that one read cannot expand far past `OPEN_BYTES`.
const COMMIT_BYTES: usize = 4 << 20;

pub(super) enum Asked {
    Commit(Batch),
    Take(LinkId),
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
    /// Messages that go out settled once this commit has removed them.
    pub(super) removals: Vec<(LinkId, Departure)>,
    /// The verdicts that keep their message. A full disk may refuse these.
    pub(super) failures: Vec<Settle>,
    bytes: usize,
}

pub(super) struct Requests {
    pub(super) connection: Connection,
    /// Counts the frames and messages that are still arriving.
    pub(super) intake: Intake,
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
        let intake = connection.account().intake();
        Self {
            connection,
            intake,
            next_id: 0,
            unsent: Vec::new(),
            open: BTreeMap::new(),
            open_commits: 0,
            open_bytes: 0,
            commit: Commit::default(),
            batch: Batch::default(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.open_commits < OPEN_COMMITS
            && self.open_bytes < OPEN_BYTES
            && self.connection.account().may_pipeline()
    }

    pub(super) fn has_open_commits(&self) -> bool {
        self.open_commits > 0
    }

    /// `due` is the message's delivery time on the steady clock, and `bytes` its size as it came.
    pub(super) fn store(
        &mut self,
        to: &Destination,
        message: Message,
        due: Option<u64>,
        bytes: usize,
        arrival: Arrival,
    ) {
        self.commit.delivery_times.extend(due.map(|due| (self.batch.arrivals.len(), due)));
        self.batch.bytes += bytes;
        self.batch.arrivals.push(arrival);
        match self.commit.sends.last_mut().filter(|sending| sending.to == *to) {
            Some(sending) => sending.messages.push(message),
            None => {
                self.batch.bytes += address_count(to) * size_of::<Address>();
                self.commit.sends.push(Sending { to: to.clone(), messages: vec![message] });
            }
        }
        if self.batch.arrivals.len() >= COMMIT_MESSAGES || self.batch.bytes >= COMMIT_BYTES {
            self.commit();
        }
    }

    pub(super) fn settle(&mut self, lease: LeaseId, verdict: Verdict) {
        if !matches!(verdict, Verdict::Complete | Verdict::Release) {
            self.batch.failures.push(Settle { lease, verdict: verdict.clone() });
        }
        self.commit.settles.push(Settle { lease, verdict });
    }

    /// Removes a message for a link that takes its messages settled. It must not be sent before
    /// the removal is on disk, or a crash of the node would deliver it twice.
    pub(super) fn remove_before_sending(&mut self, link: LinkId, departure: Departure) {
        self.settle(departure.lease, Verdict::Complete);
        self.batch.removals.push((link, departure));
    }

    /// Turns the removals for a link into releases, as far as the engine has not been told of them.
    pub(super) fn cancel_removals(&mut self, link: LinkId) {
        let cancelled = self.batch.removals.extract_if(.., |(owner, _)| *owner == link);
        let leases: BTreeSet<LeaseId> = cancelled.map(|(_, departure)| departure.lease).collect();
        let settles = self.commit.settles.iter_mut().filter(|it| leases.contains(&it.lease));
        settles.for_each(|settle| settle.verdict = Verdict::Release);
    }

    pub(super) fn confirm(&mut self, awaited: Awaited) {
        self.batch.awaited.push(awaited);
    }

    /// Closes the commit that is being gathered.
    pub(super) fn commit(&mut self) {
        if self.commit.sends.is_empty() && self.commit.settles.is_empty() {
            return;
        }
        let mut commit = std::mem::take(&mut self.commit);
        let batch = std::mem::take(&mut self.batch);
        if commit.sends.is_empty() && batch.awaited.is_empty() && batch.removals.is_empty() {
            commit.confirm = Confirm::AfterLazySync;
        }
        self.open_commits += 1;
        self.open_bytes += batch.bytes;
        let id = self.ask(Command::Commit(commit));
        if batch.bytes > 0 {
            self.connection.hold_until_answered(id, self.intake.finish(batch.bytes));
        }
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
