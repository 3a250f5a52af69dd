//! All that survives a restart.
//!
//! Other crates get only `&State`. What is durable changes through `State::apply`, which a running
//! node and recovery share. The few changes that are not logged have named methods in `in_memory`.

mod apply;
mod checkpoint;
mod copies;
mod derived;
mod entries;
mod events;
mod growth;
mod in_memory;
mod origins;
mod salvage;
mod sections;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use derived::Derived;
pub(crate) use events::StateEvent;
use events::StateEvents;
use waypost_api::{
    Address, Host, Incident, MachineName, Priority, QueueName, QueuePath, QueueSettings, SessionId,
    TokenHash, TokenView,
};

use crate::backlog::{Backlog, Entry, LaneKey, Page, Place};
use crate::ids::{BacklogId, Epoch, PageId};
pub use crate::ids::{LookupKey, Sender};
use crate::io::Stamp;
use crate::tuning::Tuning;
use crate::values::LookupStore;
pub use crate::values::{
    BodyFiles, CopyStep, DelayStart, Inflow, InflowKey, Inflows, Keeping, Lineage, LinkTerms,
    LogTime, LookupBlock, LookupRecord, Mark, Marks, MaybeSent, OrderedGrant, OrderedGrants,
    PartialBody, PeerRecord, Progress, Queue, Reporting, Runs, Session, Usage,
};
pub use crate::values::{FleetChange, FleetState, MemberRecord};
pub use crate::values::{GivenOrder, OrderChange, OrderOutcome, OrderStage, Orders, TakenOrders};
use crate::{Few, Map};

/// What the estimate of a checkpoint counts for each index entry that has changed.
pub const DIRTY_ENTRY_BYTES: u64 = 48;

/// The durable state of a node, with the changes that are not yet synced.
#[derive(Debug, Default)]
pub struct State {
    /// The last time that was recorded.
    pub time: LogTime,
    /// How often the node has started.
    pub starts: u64,
    /// The epochs of the latest starts. The last is the running one.
    pub runs: Vec<Epoch>,
    /// The machines that messages came from, indexed by [`Sender`]. The first is this machine.
    pub senders: Vec<MachineName>,
    /// The indexes of all queues, subqueues and lanes.
    pub backlogs: Map<BacklogId, Backlog>,
    /// The number of the next backlog to be opened.
    pub next_backlog: u32,
    /// The queues on this machine, `system$` included.
    pub queues: Map<QueueName, Queue>,
    /// How far each outgoing lane has got.
    pub progress: Map<BacklogId, Progress>,
    /// For each outgoing lane whose receiver reports, the messages that it has not finished with.
    pub keeping: Map<BacklogId, Keeping>,
    /// The messages of other machines that this node has not finished with.
    pub inflows: Inflows,
    /// What a restore or a repair has put in doubt.
    pub lineage: Lineage,
    /// For each sender and its lane's number, the marks of the latest epochs.
    pub marks: Map<(Sender, u32), Marks>,
    /// For each sender's lane that has brought delayed messages, where the last one's delay began.
    pub delay_starts: Map<(Sender, u32), DelayStart>,
    /// The machines that may return receipts for this node to send on, each with where to.
    pub receipt_routes: BTreeSet<(Host, Address)>,
    /// The commit sessions of clients.
    pub sessions: BTreeMap<SessionId, Session>,
    /// Changes whenever sessions are forgotten, so that a forgotten one is not taken for a new one.
    pub era: u32,
    /// The leases of ordered takes that have not ended.
    pub ordered_grants: OrderedGrants,
    pub(crate) lookup_records: LookupStore,
    /// The other machines that this node knows.
    pub peers: BTreeMap<MachineName, PeerRecord>,
    /// The terms of each link that has any.
    pub terms: BTreeMap<MachineName, LinkTerms>,
    /// Other names and addresses for machines.
    pub aliases: BTreeMap<Host, MachineName>,
    /// The hosts, or single queues on them, to which sending is paused.
    pub paused: BTreeSet<(Host, Option<QueueName>)>,
    /// The members of each group of machines.
    pub groups: BTreeMap<MachineName, Vec<MachineName>>,
    /// What is known about the machines for which this node is the hub.
    pub fleet: FleetState,
    /// The orders that this node has given to other machines, and those that it has taken.
    pub orders: Orders,
    /// The access tokens, by their hashes.
    pub tokens: BTreeMap<TokenHash, TokenView>,
    /// The latest incidents, oldest first.
    pub incidents: VecDeque<Incident>,
    /// The live bytes of each segment.
    pub usage: Usage,
    /// The body files that messages refer to, and those that are on their way here.
    pub body_files: BodyFiles,
    /// The latest checkpoints, oldest first.
    pub(crate) stamps: Vec<Stamp>,
    /// The totals and indexes that follow from the rest.
    pub derived: Derived,
    pub(crate) events: StateEvents,
}

impl State {
    /// The state of an empty log.
    pub(crate) fn new(segment_bytes: u64) -> Self {
        let mut state = Self { usage: Usage::new(segment_bytes), ..Self::default() };
        state.derived.page_entries = Tuning::default().page_entries;
        state
    }

    /// This machine's name. Panics before the first start is recorded.
    pub fn name(&self) -> &MachineName {
        &self.senders[0]
    }

    /// The epoch of this run.
    pub fn epoch(&self) -> Epoch {
        self.runs.last().copied().unwrap_or_default()
    }

    /// The name of `sender`, or this machine's if damage has lost it.
    pub fn sender_name(&self, sender: Sender) -> &MachineName {
        self.senders.get(sender.0 as usize).unwrap_or(self.name())
    }

    /// The terms of the link to `peer`.
    pub fn terms_with(&self, peer: &MachineName) -> LinkTerms {
        self.terms.get(peer).copied().unwrap_or_default()
    }

    /// Whether the queue is being emptied in order to be deleted.
    pub fn is_being_deleted(&self, name: &QueueName) -> bool {
        self.derived.being_deleted.contains(name)
    }

    /// The newest queue's settings if they equal `settings`. Where there are very many queues, a
    /// program has made them all alike.
    fn shared_settings(&self, settings: Arc<QueueSettings>) -> Arc<QueueSettings> {
        let newest = self.queues.last().map(|(_, queue)| &queue.settings);
        newest.filter(|newest| **newest == settings).cloned().unwrap_or(settings)
    }

    /// The number of the backlog at `path`, if a message has opened it.
    pub fn backlog_of(&self, path: &QueuePath) -> Option<BacklogId> {
        self.queues.get(&path.name)?.backlogs.get(&path.subqueue).copied()
    }

    /// The backlog at `path`, if a message has opened it.
    pub fn backlog_at(&self, path: &QueuePath) -> Option<&Backlog> {
        self.backlogs.get(&self.backlog_of(path)?)
    }

    /// A page, loaded or not.
    pub fn page(&self, (backlog, key): PageId) -> Option<&Page> {
        self.backlogs.get(&backlog)?.pages.get(&key)
    }

    /// The pages of all backlogs.
    pub fn pages(&self) -> impl Iterator<Item = (PageId, &Page)> {
        let backlogs = self.backlogs.iter();
        backlogs
            .flat_map(|(id, backlog)| backlog.pages.iter().map(|(key, page)| ((*id, *key), page)))
    }

    /// Where `lane` leads, or `None` if that backlog is no lane.
    pub fn lane_key(&self, lane: BacklogId) -> Option<&LaneKey> {
        match &self.backlogs.get(&lane)?.place {
            Place::Lane(key) => Some(key),
            Place::Queue(_) | Place::Kept(_) => None,
        }
    }

    /// The backlog with the copies that `lane` keeps, if it has one.
    pub fn copies_of(&self, lane: BacklogId) -> Option<&Backlog> {
        self.backlogs.get(&self.keeping.get(&lane)?.copies)
    }

    /// Whether `backlog` holds the copies that a lane keeps.
    pub fn is_kept(&self, backlog: BacklogId) -> bool {
        self.backlogs.get(&backlog).is_some_and(|backlog| backlog.kept_for().is_some())
    }

    /// Whether `lane` has delivered messages that its receiver has not reported as finished.
    pub fn has_unfinished(&self, lane: BacklogId) -> bool {
        self.keeping.get(&lane).is_some_and(|keeping| {
            !keeping.unprotected.is_empty() || self.backlogs[&keeping.copies].count > 0
        })
    }

    /// Whether `entry` of `backlog` is possibly doubled for a reason that its history need not show.
    pub fn is_flagged(&self, backlog: BacklogId, entry: &Entry) -> bool {
        entry.extra().doubled || self.lineage.is_revived(backlog, entry.position)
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

    /// The bytes that count against a queue's quota: all but those in its journal.
    pub fn queue_bytes(&self, queue: &Queue) -> u64 {
        let counted = queue
            .backlogs
            .iter()
            .filter(|(name, _)| name.as_ref().is_none_or(|name| name.as_str() != "journal"));
        counted.filter_map(|(_, id)| self.backlogs.get(id)).map(|backlog| backlog.bytes).sum()
    }

    /// Panics if a count or an index disagrees with what it is derived from.
    pub(crate) fn check_invariants(&self) {
        self.backlogs.values().for_each(Backlog::check_invariants);
        let mut afresh = Derived::default();
        afresh.rebuild_indexes(&self.senders, &self.backlogs);
        assert_eq!(self.derived.message_bytes, afresh.message_bytes);
        assert_eq!(self.derived.kept_bytes, afresh.kept_bytes);
        assert_eq!(self.derived.journal_bytes, afresh.journal_bytes);
        assert_eq!(self.derived.outgoing_bytes, afresh.outgoing_bytes);
        let dirty = self.pages().filter(|(_, page)| page.cache.dirty).map(|(id, _)| id);
        assert_eq!(self.derived.dirty, dirty.collect());
        let wakes = self.pages().filter_map(|(id, page)| Some((page.wake?, id)));
        assert_eq!(self.derived.wakes, wakes.collect());
        // Only the spans that are in memory can be checked.
        let mut known = Usage::new(self.usage.segment_bytes);
        self.lookup_records.blocks.iter().for_each(|block| known.add(block.span));
        for (_, page) in self.pages() {
            let entries = page.loaded_entries().into_iter().flatten();
            let spans = entries.flat_map(|entry| entry.spans()).chain(page.stored);
            spans.for_each(|span| known.add(span));
        }
        let entries = self.pages().flat_map(|(_, page)| page.loaded_entries()).flatten();
        let mut loaded = BodyFiles::default();
        entries.filter_map(|entry| entry.file()).for_each(|file| loaded.add_reference(file));
        for (id, count) in loaded.references {
            let counted = self.body_files.references.get(&id);
            assert!(counted >= Some(&count), "body file {id} is undercounted");
        }
        for (segment, bytes) in known.live {
            assert!(self.usage.live_bytes(segment) >= bytes, "segment {segment} is undercounted");
        }
    }
}
