//! The totals and indexes that follow from the rest of the state, kept at hand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use waypost_api::{Host, MachineName, Priority, QueueName, Subqueue};

use crate::audit::Audit;
use crate::backlog::{Backlog, LaneKey, Page, Place};
use crate::ids::{BacklogId, PageId, Sender};
use crate::units::TimerTime;
use crate::{Few, Map};

/// What no checkpoint stores, because it can be worked out again or need not survive a restart.
#[derive(Debug, Default)]
pub struct Derived {
    /// How many entries a page takes.
    pub page_entries: usize,
    /// The number of each other machine that has sent messages here.
    pub sender_numbers: BTreeMap<MachineName, Sender>,
    /// Each destination's lanes, in the order in which they send. An alias can give a destination
    /// several lanes of one priority, and new messages then go to the last.
    pub lanes: BTreeMap<Host, Map<QueueName, Few<(Priority, BacklogId)>>>,
    /// The message bytes that wait for each host.
    pub outgoing_bytes: BTreeMap<Host, u64>,
    /// The message bytes in all backlogs, without kept copies.
    pub message_bytes: u64,
    /// The bytes of all kept copies.
    pub kept_bytes: u64,
    /// The part of `message_bytes` that is in journals.
    pub journal_bytes: u64,
    /// The pages that have timers, by their [`Page::wake`].
    pub wakes: BTreeSet<(TimerTime, PageId)>,
    /// The pages that the next checkpoint must store.
    pub(crate) dirty: BTreeSet<PageId>,
    /// The stored pages with entries that the look-up tables may not know.
    pub(crate) unindexed: BTreeSet<PageId>,
    /// The loaded pages, in line for eviction.
    pub(super) loaded: VecDeque<PageId>,
    /// The entries that the next checkpoint has to store, at most. An entry with extras counts as
    /// four, for the memory that it takes.
    pub(crate) dirty_entries: usize,
    /// The entries removed since the last checkpoint.
    pub(crate) removed_entries: usize,
    /// The size of the last checkpoint, without its pages and look-up records.
    pub(crate) checkpoint_bytes: u64,
    /// How many body files the last checkpoint lists.
    pub(super) checkpoint_body_files: usize,
    /// Roughly the bytes by which the state has grown since the last checkpoint.
    pub(super) growth: i64,
    /// The queues that are being emptied in order to be deleted.
    pub(super) being_deleted: BTreeSet<QueueName>,
}

impl Derived {
    /// Works out the indexes of names and lanes, and the totals of bytes, afresh.
    pub(super) fn rebuild_indexes(
        &mut self,
        senders: &[MachineName],
        backlogs: &Map<BacklogId, Backlog>,
    ) {
        let numbered = senders.iter().cloned().zip((0..).map(Sender));
        self.sender_numbers = numbered.skip(1).collect();
        self.lanes.clear();
        self.outgoing_bytes.clear();
        self.message_bytes = 0;
        self.journal_bytes = 0;
        self.kept_bytes = 0;
        for (id, backlog) in backlogs {
            if let Place::Lane(key) = &backlog.place {
                self.list_lane(key, *id);
            }
            self.update_totals(backlog, 0, &mut Audit::default());
        }
    }

    /// The most runs that a set of positions keeps apart: as many as a page has entries.
    pub(super) fn most_runs(&self) -> usize {
        self.page_entries
    }

    pub(super) fn list_lane(&mut self, key: &LaneKey, lane: BacklogId) {
        self.outgoing_bytes.entry(key.host.clone()).or_default();
        let queues = self.lanes.entry(key.host.clone()).or_default();
        let lanes = queues.entry(key.queue.clone()).or_default();
        lanes.push((key.priority, lane));
        lanes.sort_by_key(|(priority, lane)| (priority.rank(), *lane));
    }

    /// Brings the totals up to date with a backlog that had `bytes_before`.
    pub(super) fn update_totals(
        &mut self,
        backlog: &Backlog,
        bytes_before: u64,
        audit: &mut Audit,
    ) {
        let mut update = |total: &mut u64| {
            *total = total.saturating_add(backlog.bytes);
            audit.subtract(total, bytes_before);
        };
        if backlog.kept_for().is_some() {
            return update(&mut self.kept_bytes);
        }
        update(&mut self.message_bytes);
        if backlog.is_subqueue(&Subqueue::journal()) {
            update(&mut self.journal_bytes);
        }
        if let Place::Lane(key) = &backlog.place
            && let Some(total) = self.outgoing_bytes.get_mut(&key.host)
        {
            update(total);
        }
    }

    pub(super) fn mark_dirty(&mut self, id: PageId, page: &mut Page) {
        if !page.cache.dirty {
            page.cache.dirty = true;
            self.dirty.insert(id);
            self.dirty_entries += page.count as usize;
        }
    }

    pub(super) fn set_wake(&mut self, id: PageId, page: &mut Page, wake: Option<TimerTime>) {
        if let Some(old) = std::mem::replace(&mut page.wake, wake) {
            self.wakes.remove(&(old, id));
        }
        self.wakes.extend(wake.map(|wake| (wake, id)));
    }

    /// Puts a loaded page in the line for eviction, unless it is there.
    pub(super) fn list_loaded(&mut self, id: PageId, page: &mut Page) {
        if !page.cache.listed {
            page.cache.listed = true;
            self.loaded.push_back(id);
        }
    }
}
