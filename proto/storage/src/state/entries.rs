//! Applying the changes that add and remove entries, with the counts and indexes that follow.

use waypost_api::{Error, Subqueue};

use super::growth::PAGE_SUMMARY_BYTES;
use super::{Derived, Sender, State};
use crate::backlog::{Backlog, BacklogId, Entry, Page, PageId, Place};
use crate::io::Span;
use crate::record::envelope::Parser;
use crate::record::{Change, Payload, damaged};
use crate::{ClockShift, Position, TimerTime};

impl State {
    /// The pages that must be loaded before `change` is applied.
    pub fn pages_for(&self, change: &Change) -> Vec<PageId> {
        let (id, first, last) = match change {
            Change::Put { backlog, entry } => (*backlog, entry.position, entry.position),
            Change::Remove { backlog, first, last } => (*backlog, *first, *last),
            Change::Add { backlog, first, .. } => (*backlog, *first, *first),
            _ => return Vec::new(),
        };
        let pages =
            self.backlogs.get(&id).into_iter().flat_map(|backlog| backlog.pages_from(first));
        pages.take_while(|(key, _)| *key <= last).map(|(key, _)| (id, key)).collect()
    }

    pub(super) fn add(
        &mut self,
        id: BacklogId,
        first: Position,
        (messages, payload): (Span, Payload<'_>),
        (from, shift): (Sender, ClockShift),
        unit: Option<Position>,
    ) -> Result<(), Error> {
        let Some(stage) = self.backlogs.get(&id).map(Backlog::stage) else { return Ok(()) };
        let mut rest = payload.get(messages).ok_or_else(|| damaged("a record", payload.at))?;
        let (arrived, mut parser) = (self.time.wall, Parser::default());
        let entries = (first.0..u64::MAX).map(Position).map_while(|position| {
            let envelope = parser.parse(rest)?;
            let entry =
                Entry::new(&envelope, messages.end() - rest.len() as u64, from, stage, shift);
            rest = &rest[envelope.len()..];
            let unit_offset = unit.map_or(0, |start| position.0.wrapping_sub(start.0) as u32);
            Some(Entry { position, arrived, unit_offset, ..entry })
        });
        self.put(id, entries);
        if rest.is_empty() { Ok(()) } else { Err(damaged("a message", messages.at)) }
    }

    pub(super) fn put(&mut self, id: BacklogId, entries: impl IntoIterator<Item = Entry>) {
        let epoch = self.epoch();
        let Self { backlogs, derived, usage, news, progress, .. } = self;
        let Some(backlog) = backlogs.get_mut(&id) else { return };
        let bytes_before = backlog.bytes;
        let mut first_new = None;
        let mut joined = Joined::default();
        for entry in entries {
            let is_new = entry.position >= backlog.next[entry.position.rank()];
            if is_new {
                first_new = first_new.or(Some(entry.position));
            } else {
                news.revised.push((id, entry.position));
            }
            let (key, page) = backlog.page_for(entry.position, derived.page_entries);
            if page.count == 0 {
                derived.growth += PAGE_SUMMARY_BYTES;
            }
            derived.dirty_entries += if entry.extra.is_some() { 4 } else { 1 };
            derived.soil((id, key), page);
            if let Some(wake) = entry.wake().filter(|wake| page.wake.is_none_or(|old| *wake < old))
            {
                derived.set_wake((id, key), page, Some(wake));
            }
            entry.spans().for_each(|span| joined.push(span, |run| usage.add(run)));
            if let Some(old) = backlog.put(key, entry) {
                joined.flush(|run| usage.add(run));
                old.spans().for_each(|span| usage.subtract(span));
            }
        }
        joined.flush(|run| usage.add(run));
        derived.count_bytes(backlog, bytes_before);
        let Some(first) = first_new else { return };
        news.grown.insert(id);
        if let Some(progress) = progress.get_mut(&id).filter(|progress| !progress.running) {
            progress.epochs.push((epoch, first));
            progress.running = true;
        }
    }

    pub(super) fn remove(&mut self, id: BacklogId, first: Position, last: Position) {
        let Self { backlogs, derived, usage, news, .. } = self;
        let Some(backlog) = backlogs.get_mut(&id) else { return };
        let bytes_before = backlog.bytes;
        let (mut next, mut joined) = (backlog.page_from(first), Joined::default());
        while let Some(key) = next.filter(|key| *key <= last) {
            next = backlog.pages.range(key + 1..).next().map(|(key, _)| *key);
            let worn = backlog.remove(key, first, last, |entry| {
                derived.removed_entries += 1;
                entry.spans().for_each(|span| joined.push(span, |run| usage.subtract(run)));
                if entry.extra().original_position.is_some() {
                    news.rested.push((id, entry.group));
                }
            });
            let Some(page) = backlog.pages.get_mut(&key) else { continue };
            if page.count == 0 {
                derived.set_wake((id, key), page, None);
                derived.dirty.remove(&(id, key));
                if let Some(span) = page.stored {
                    derived.unindexed.remove(&(id, key));
                    usage.subtract(span);
                }
                backlog.pages.remove(&key);
                derived.growth -= PAGE_SUMMARY_BYTES;
            } else if worn {
                derived.soil((id, key), page);
            }
        }
        joined.flush(|run| usage.subtract(run));
        derived.count_bytes(backlog, bytes_before);
        news.shrunk.insert(id);
    }

    /// Decodes a stored page into memory.
    pub fn load_page(&mut self, id: PageId, span: Span, bytes: &[u8]) -> Result<(), Error> {
        let Some(page) =
            self.backlogs.get_mut(&id.0).and_then(|backlog| backlog.pages.get_mut(&id.1))
        else {
            return Ok(());
        };
        page.load(id.1, span, bytes)?;
        self.derived.list_loaded(id, page);
        Ok(())
    }

    /// Drops the entries of clean pages beyond `keep`, but not those touched since round `protected`.
    pub fn evict_pages(&mut self, keep: usize, protected: u64) {
        // With many busy queues most pages are this small, and take less to keep than to read.
        let (small, mut spared) = (self.derived.page_entries / 64, 0);
        while self.derived.loaded.len() > keep && spared < keep.max(16) {
            let Some(id) = self.derived.loaded.pop_front() else { break };
            let Some(Page { cache, count, .. }) = self.page_mut(id) else { continue };
            if !cache.dirty && (cache.leased > 0 || cache.touched >= protected) {
                self.derived.loaded.push_back(id);
                spared += 1;
                continue;
            }
            // The checkpoint lists a dirty page again.
            cache.listed = false;
            if !cache.dirty {
                cache.entries.take_if(|_| *count as usize > small);
                cache.entries.iter_mut().for_each(|entries| entries.shrink_to(small));
            }
        }
    }

    /// Has the next checkpoint store this loaded page again.
    pub fn rewrite_page(&mut self, id: PageId) {
        if let Some(page) =
            self.backlogs.get_mut(&id.0).and_then(|backlog| backlog.pages.get_mut(&id.1))
        {
            self.derived.soil(id, page);
        }
    }

    pub fn set_wake(&mut self, id: PageId, wake: Option<TimerTime>) {
        if let Some(page) =
            self.backlogs.get_mut(&id.0).and_then(|backlog| backlog.pages.get_mut(&id.1))
        {
            self.derived.set_wake(id, page, wake);
        }
    }
}

impl Derived {
    fn soil(&mut self, id: PageId, page: &mut Page) {
        if !std::mem::replace(&mut page.cache.dirty, true) {
            self.dirty.insert(id);
            self.dirty_entries += page.count as usize;
        }
    }

    fn set_wake(&mut self, id: PageId, page: &mut Page, wake: Option<TimerTime>) {
        if let Some(old) = std::mem::replace(&mut page.wake, wake) {
            self.wakes.remove(&(old, id));
        }
        self.wakes.extend(wake.map(|wake| (wake, id)));
    }

    pub(super) fn list_loaded(&mut self, id: PageId, page: &mut Page) {
        if !std::mem::replace(&mut page.cache.listed, true) {
            self.loaded.push_back(id);
        }
    }

    fn count_bytes(&mut self, backlog: &Backlog, before: u64) {
        let update = |total: &mut u64| *total = (*total + backlog.bytes).saturating_sub(before);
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
}

/// Joins adjacent spans, so that a batch is counted in one step.
#[derive(Default)]
struct Joined(Option<Span>);

impl Joined {
    fn push(&mut self, span: Span, count: impl FnOnce(Span)) {
        match &mut self.0 {
            Some(run) if run.end() == span.at => run.len += span.len,
            run => run.replace(span).map_or((), count),
        }
    }

    fn flush(&mut self, count: impl FnOnce(Span)) {
        if let Some(run) = self.0.take() {
            count(run);
        }
    }
}
