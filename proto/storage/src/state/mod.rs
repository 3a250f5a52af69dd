//! All that survives a restart. It changes only through [`State::apply`], which running and
//! recovery share, and a checkpoint stores it in sections.

mod apply;
mod checkpoint;
mod entries;
mod facts;
mod growth;
mod ordered_grants;
mod records;
mod recovery;
mod sections;
mod time;
mod usage;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use facts::{FactBlock, Facts, LookupKey, LookupRecord};
pub use ordered_grants::{OrderedGrant, OrderedGrants};
pub use records::*;
pub use recovery::{Recovered, Recovery};
pub use time::LogTime;
pub use usage::Usage;

use crate::Epoch;
use crate::backlog::{Backlog, BacklogId, LaneKey, Page, PageId, Place};
use crate::io::Stamp;
use crate::{Few, Map};
use crate::{Position, TimerTime};
use waypost_api::{
    Address, Host, MachineName, Priority, QueueName, QueuePath, SessionId, Subqueue,
};
use waypost_api::{Incident, TokenHash, TokenView};

#[derive(Debug, Default)]
pub struct State {
    pub time: LogTime,
    /// How often the node has started.
    pub starts: u64,
    /// The epochs of its latest starts; the last is the running one.
    pub runs: Vec<Epoch>,
    /// Indexed by `Sender`; the first is this machine.
    pub senders: Vec<MachineName>,
    pub backlogs: Map<BacklogId, Backlog>,
    pub next_backlog: u32,
    pub queues: Map<QueueName, Queue>,
    pub progress: Map<BacklogId, Progress>,
    /// For each sender's lane, the marks of its latest epochs.
    pub marks: Map<(Sender, u32), Marks>,
    /// For each sender's lane that has brought delayed messages.
    pub delay_starts: Map<(Sender, u32), DelayStart>,
    /// The machines that may return receipts for this node to send on, each with where to.
    pub receipt_routes: BTreeSet<(Host, Address)>,
    pub sessions: BTreeMap<SessionId, Session>,
    pub era: u32,
    pub ordered_grants: OrderedGrants,
    pub facts: Facts,
    pub peers: BTreeMap<MachineName, PeerRecord>,
    pub aliases: BTreeMap<Host, MachineName>,
    pub paused: BTreeSet<(Host, Option<QueueName>)>,
    pub groups: BTreeMap<MachineName, Vec<MachineName>>,
    pub tokens: BTreeMap<TokenHash, TokenView>,
    pub incidents: VecDeque<Incident>,
    pub usage: Usage,
    /// The latest checkpoints, oldest first.
    pub stamps: Vec<Stamp>,
    pub derived: Derived,
    pub news: News,
}

/// What follows from the rest, kept at hand.
#[derive(Debug, Default)]
pub struct Derived {
    pub page_entries: usize,
    pub sender_numbers: BTreeMap<MachineName, Sender>,
    /// Each destination's lanes, in the order in which they send. An alias can give it several of
    /// one priority, and new messages then go to the last.
    pub lanes: BTreeMap<Host, Map<QueueName, Few<(Priority, BacklogId)>>>,
    /// Envelope bytes that wait for each host.
    pub outgoing_bytes: BTreeMap<Host, u64>,
    pub message_bytes: u64,
    /// The part of `message_bytes` that is in journals.
    pub journal_bytes: u64,
    pub wakes: BTreeSet<(TimerTime, PageId)>,
    pub dirty: BTreeSet<PageId>,
    /// Stored pages with entries that the look-up tables may not know.
    pub unindexed: BTreeSet<PageId>,
    /// Loaded pages, in line for eviction.
    pub loaded: VecDeque<PageId>,
    /// Entries that the next checkpoint has to store, at most. One with extras counts as four, for
    /// the memory that it takes.
    pub dirty_entries: usize,
    /// Entries removed since the last checkpoint.
    pub removed_entries: usize,
    /// Of the last checkpoint, without its pages and facts.
    pub checkpoint_bytes: u64,
    /// Roughly the bytes by which the state has grown since then.
    growth: i64,
    /// The queues that are being emptied in order to be deleted. A restart forgets them.
    pub(crate) being_deleted: BTreeSet<QueueName>,
}

/// What the applied changes mean for those who wait.
#[derive(Debug, Default)]
pub struct News {
    /// Have entries at their end, which become visible with the sync.
    pub grown: BTreeSet<BacklogId>,
    pub shrunk: BTreeSet<BacklogId>,
    /// Entries put among the visible ones.
    pub revised: Vec<(BacklogId, Position)>,
    /// A group with one entry fewer retrying_groups in this `;retry`.
    pub rested: Vec<(BacklogId, u32)>,
}

impl State {
    pub fn name(&self) -> &MachineName {
        &self.senders[0]
    }

    /// Whether the queue is being emptied in order to be deleted.
    pub fn is_being_deleted(&self, name: &QueueName) -> bool {
        self.derived.being_deleted.contains(name)
    }

    pub fn epoch(&self) -> Epoch {
        self.runs.last().copied().unwrap_or_default()
    }

    pub fn sender_name(&self, sender: Sender) -> &MachineName {
        self.senders.get(sender.0 as usize).unwrap_or(self.name())
    }

    pub fn backlog_of(&self, path: &QueuePath) -> Option<BacklogId> {
        self.queues.get(&path.name)?.backlogs.get(&path.subqueue).copied()
    }

    pub fn backlog_at(&self, path: &QueuePath) -> Option<&Backlog> {
        self.backlogs.get(&self.backlog_of(path)?)
    }

    pub fn page(&self, (backlog, key): PageId) -> Option<&Page> {
        self.backlogs.get(&backlog)?.pages.get(&key)
    }

    pub fn page_mut(&mut self, (backlog, key): PageId) -> Option<&mut Page> {
        self.backlogs.get_mut(&backlog)?.pages.get_mut(&key)
    }

    pub fn pages(&self) -> impl Iterator<Item = (PageId, &Page)> {
        let backlogs = self.backlogs.iter();
        backlogs
            .flat_map(|(id, backlog)| backlog.pages.iter().map(|(key, page)| ((*id, *key), page)))
    }

    pub fn lane_key(&self, lane: BacklogId) -> Option<&LaneKey> {
        match &self.backlogs.get(&lane)?.place {
            Place::Lane(key) => Some(key),
            Place::Queue(_) => None,
        }
    }

    /// The lanes to `host`, or only those to one of its queues.
    pub fn lanes_to(&self, host: &Host, queue: Option<&QueueName>) -> Vec<BacklogId> {
        let Some(queues) = self.derived.lanes.get(host) else { return Vec::new() };
        let id = |(_, lane): &(Priority, BacklogId)| *lane;
        match queue {
            Some(queue) => queues.get(queue).into_iter().flatten().map(id).collect(),
            None => queues.values().flatten().map(id).collect(),
        }
    }

    /// The lanes to the same queue as `key`, in the order in which they send.
    pub fn lanes_beside(&self, key: &LaneKey) -> &[(Priority, BacklogId)] {
        let lanes = self.derived.lanes.get(&key.host).and_then(|lanes| lanes.get(&key.queue));
        lanes.map_or(&[], Few::as_slice)
    }

    /// What counts against a queue's quota: all but its journal.
    pub fn queue_bytes(&self, queue: &Queue) -> u64 {
        let counted = queue
            .backlogs
            .iter()
            .filter(|(name, _)| name.as_ref().is_none_or(|name| name.as_str() != "journal"));
        counted.filter_map(|(_, id)| self.backlogs.get(id)).map(|backlog| backlog.bytes).sum()
    }

    /// Works out `derived`'s indexes of names, lanes and journals afresh.
    fn index_names(&mut self) {
        let numbered = self.senders.iter().cloned().zip((0..).map(Sender));
        self.derived.sender_numbers = numbered.skip(1).collect();
        self.derived.lanes.clear();
        self.derived.outgoing_bytes.clear();
        let journals =
            self.backlogs.values().filter(|backlog| backlog.is_subqueue(&Subqueue::journal()));
        self.derived.journal_bytes = journals.map(|journal| journal.bytes).sum();
        for (id, backlog) in &self.backlogs {
            if let Place::Lane(key) = &backlog.place {
                self.derived.list_lane(key, *id);
                *self.derived.outgoing_bytes.entry(key.host.clone()).or_default() += backlog.bytes;
            }
        }
    }
}

impl Derived {
    fn list_lane(&mut self, key: &LaneKey, lane: BacklogId) {
        self.outgoing_bytes.entry(key.host.clone()).or_default();
        let lanes = self.lanes.entry(key.host.clone()).or_default();
        let lanes = lanes.entry(key.queue.clone()).or_default();
        lanes.push((key.priority, lane));
        lanes.sort_by_key(|(priority, lane)| (priority.rank(), *lane));
    }
}
