//! The only ways in which the state changes without a record in the log: which pages are loaded,
//! which entries are leased or visible, and what the look-up tables still lack. None of it needs to
//! survive a restart.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use waypost_api::{Error, QueueName};

use super::State;
use super::derived::Derived;
use super::events::{StateEvent, StateEvents};
use crate::backlog::{Entry, Page};
use crate::body::BodyId;
use crate::ids::{BacklogId, InflowId, PageId};
use crate::io::Span;
use crate::record::page;
use crate::units::{LogOffset, Position, ReadBatch, TimerTime};
use crate::values::{Inflow, UnindexedRecords};

impl State {
    /// Makes a recovered state ready for a run. All of it is on disk, so all of it is visible.
    pub(crate) fn prepare_to_run(&mut self, page_entries: usize) {
        self.derived.page_entries = page_entries;
        for backlog in self.backlogs.values_mut() {
            backlog.visible = backlog.next;
        }
    }

    /// Makes the positions below `below` visible, and returns the limits from before. Returns `None`
    /// if the backlog is gone.
    pub(crate) fn make_visible(
        &mut self,
        backlog: BacklogId,
        below: [Position; Position::RANKS],
    ) -> Option<[Position; Position::RANKS]> {
        Some(std::mem::replace(&mut self.backlogs.get_mut(&backlog)?.visible, below))
    }

    pub(crate) fn lease(&mut self, backlog: BacklogId, position: Position) -> &Entry {
        self.backlogs[&backlog].set_leased(position, true)
    }

    pub(crate) fn unlease(&mut self, backlog: BacklogId, position: Position) -> &Entry {
        self.backlogs[&backlog].set_leased(position, false)
    }

    /// The ranges of an inflow that have been finished since the last call.
    pub(crate) fn take_unreported(&mut self, id: InflowId) -> Vec<RangeInclusive<Position>> {
        self.inflows.all.get_mut(&id).map_or_else(Vec::new, Inflow::take_unreported)
    }

    pub(crate) fn begin_deleting(&mut self, name: &QueueName) {
        self.derived.being_deleted.insert(name.clone());
    }

    pub(crate) fn end_deleting(&mut self, name: &QueueName) {
        self.derived.being_deleted.remove(name);
    }

    /// A page, together with the indexes that refer to it.
    fn page_mut(&mut self, (backlog, key): PageId) -> Option<(&mut Page, &mut Derived)> {
        Some((self.backlogs.get_mut(&backlog)?.pages.get_mut(&key)?, &mut self.derived))
    }

    /// Where a page is stored, if it exists and is not loaded.
    pub(crate) fn span_to_load(&self, id: PageId) -> Option<Span> {
        self.page(id).filter(|page| !page.is_loaded())?.stored
    }

    /// Decodes `bytes`, which were read from [`State::span_to_load`], into the page.
    pub(crate) fn load_page(&mut self, id: PageId, span: Span, bytes: &[u8]) -> Result<(), Error> {
        let entries = page::decode(span, bytes)?;
        let (page, derived) = self.page_mut(id).expect("the page has a span to load");
        let (_, key) = id;
        page.load(key, entries);
        derived.list_loaded(id, page);
        Ok(())
    }

    /// Notes that a page was needed after `batch` had arrived.
    pub(crate) fn touch_page(&mut self, id: PageId, batch: ReadBatch) {
        if let Some((page, _)) = self.page_mut(id) {
            page.cache.last_used = batch;
        }
    }

    /// Unloads clean pages beyond `keep`, but not those that have leased entries or were used since
    /// the batch `protected` arrived.
    pub(crate) fn evict_pages(&mut self, keep: usize, protected: Option<ReadBatch>) {
        // With many busy queues most pages are this small, and take less to keep than to read.
        let small = self.derived.page_entries / 64;
        let mut spared = 0;
        while self.derived.loaded.len() > keep && spared < keep.max(16) {
            let Some(id) = self.derived.loaded.pop_front() else { break };
            let Some((page, derived)) = self.page_mut(id) else { continue };
            if page.cache.dirty {
                // The checkpoint that stores the page lists it again.
                page.cache.listed = false;
            } else if page.cache.leased > 0 || Some(page.cache.last_used) == protected {
                derived.loaded.push_back(id);
                spared += 1;
            } else {
                page.cache.listed = false;
                page.unload_unless_small(small);
            }
        }
    }

    /// Has the next checkpoint store this loaded page again.
    pub(crate) fn mark_page_dirty(&mut self, id: PageId) {
        let (page, derived) = self.page_mut(id).expect("the page exists");
        assert!(page.is_loaded(), "only a loaded page can be stored");
        derived.mark_dirty(id, page);
    }

    pub(crate) fn set_wake(&mut self, id: PageId, wake: Option<TimerTime>) {
        if let Some((page, derived)) = self.page_mut(id) {
            derived.set_wake(id, page, wake);
        }
    }

    /// Stops covering for the look-up tables in all that was stored below `offset`. Returns the
    /// records that leave memory.
    pub(crate) fn forget_unindexed_below(&mut self, offset: LogOffset) -> Vec<UnindexedRecords> {
        let mut pages = std::mem::take(&mut self.derived.unindexed);
        pages.retain(|id| self.page(*id).is_some_and(|page| page.since >= offset));
        self.derived.unindexed = pages;
        self.lookup_records.unindexed.extract_if(.., |batch| batch.written_at < offset).collect()
    }

    /// A backlog that has new entries at its end since it was last returned.
    pub(crate) fn take_grown(&mut self) -> Option<BacklogId> {
        self.events.grown.pop_first()
    }

    /// The body files that the state has begun or ceased to need since the last call.
    pub(crate) fn take_changed_body_files(&mut self) -> BTreeSet<BodyId> {
        std::mem::take(&mut self.body_files.changed)
    }

    pub(crate) fn poll_event(&mut self) -> Option<StateEvent> {
        self.events.poll()
    }

    /// For recovery and repair, in which nothing waits for events.
    pub(crate) fn discard_events(&mut self) {
        self.events = StateEvents::default();
        self.body_files.changed.clear();
    }
}
