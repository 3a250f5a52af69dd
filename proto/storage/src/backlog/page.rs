//! A page of a backlog's index. Its summary always stays in memory. Its entries are stored in the
//! log at a checkpoint, and read back when they are needed.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use waypost_api::Timestamp;

use super::entry::Entry;
use crate::io::Span;
use crate::units::{LogOffset, Position, ReadBatch, TimerTime};

/// Up to about a thousand neighbouring entries.
///
/// Invariants: a page is never empty between changes. It is loaded, stored, or both. A page that is
/// dirty or has leased entries is loaded.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Where the last checkpoint that stored the page has put it.
    pub(crate) stored: Option<Span>,
    /// The positions removed from the stored copy, less the page's key. They spare a removal the
    /// rewriting of its page.
    pub(crate) gone: Vec<u32>,
    /// Where the page was last stored with new entries.
    pub(crate) since: LogOffset,
    /// The number of entries.
    pub count: u32,
    /// No entry has a higher position.
    pub last: Position,
    /// When the first entry arrived, for the time during which the page is not loaded.
    pub(crate) oldest: Timestamp,
    /// No timer of the entries runs out earlier.
    pub wake: Option<TimerTime>,
    /// Set if all entries are of this ordering group.
    pub only_group: Option<u32>,
    /// All that the entries point to lies between these two offsets.
    pub(crate) reach: (LogOffset, LogOffset),
    /// The part that checkpoints leave out.
    pub cache: Cached,
}

/// What is known about a page only in memory.
#[derive(Clone, Debug, Default)]
pub struct Cached {
    /// Sorted by position. `None` unless the page is loaded.
    entries: Option<VecDeque<Entry>>,
    /// The next checkpoint must store the page.
    pub dirty: bool,
    /// The page has entries that its stored copy lacks.
    pub(crate) grown: bool,
    /// The number of leased entries.
    pub leased: u32,
    /// The batch of reads after which the page was last needed.
    pub(crate) last_used: ReadBatch,
    /// The page is in the line for eviction.
    pub(crate) listed: bool,
}

const NOT_LOADED: &str = "a page is loaded before its entries are used";

impl Page {
    pub(super) fn empty() -> Self {
        // Most pages of a node with very many queues never get a second entry.
        let cache = Cached { entries: Some(VecDeque::with_capacity(1)), ..Cached::default() };
        Self { cache, ..Self::default() }
    }

    /// Whether the entries are in memory.
    pub fn is_loaded(&self) -> bool {
        self.cache.entries.is_some()
    }

    /// The entries, if the page is loaded.
    pub fn loaded_entries(&self) -> Option<&VecDeque<Entry>> {
        self.cache.entries.as_ref()
    }

    /// The entries. Panics if the page is not loaded, because an unloaded page is not an empty one.
    #[track_caller]
    pub fn entries(&self) -> &VecDeque<Entry> {
        self.loaded_entries().expect(NOT_LOADED)
    }

    fn entries_mut(&mut self) -> &mut VecDeque<Entry> {
        self.cache.entries.as_mut().expect(NOT_LOADED)
    }

    /// The entries at `position` or later. Panics if the page is not loaded.
    #[track_caller]
    pub fn entries_from(&self, position: Position) -> impl Iterator<Item = &Entry> {
        let entries = self.entries();
        entries.range(entries.partition_point(|entry| entry.position < position)..)
    }

    /// The index of the entry at `position`, or else the index at which it would go. Panics if the
    /// page is not loaded.
    #[track_caller]
    pub fn index_of(&self, position: Position) -> Result<usize, usize> {
        let entries = self.entries();
        // Positions are mostly consecutive.
        let guess = entries.front().map_or(0, |first| position.beyond(first.position)) as usize;
        match entries.get(guess) {
            Some(entry) if entry.position == position => Ok(guess),
            _ => entries.binary_search_by_key(&position, |entry| entry.position),
        }
    }

    /// The positions that were removed since the page was stored.
    pub(crate) fn gone(&self, key: Position) -> impl Iterator<Item = Position> {
        self.gone.iter().map(move |offset| key.saturating_add(u64::from(*offset)))
    }

    /// When the first entry arrived.
    pub fn oldest(&self) -> Timestamp {
        self.loaded_entries().and_then(VecDeque::front).map_or(self.oldest, |entry| entry.arrived)
    }

    /// Adds `entry`, or replaces and returns the one at its position. A lease stays with the position.
    pub(super) fn put(&mut self, mut entry: Entry) -> Option<Entry> {
        if self.count == 0 {
            self.restart_summary(&entry);
        }
        self.summarize(&entry);
        let is_last = self.entries().back().is_none_or(|back| back.position < entry.position);
        let place = if is_last { Err(self.entries().len()) } else { self.index_of(entry.position) };
        let entries = self.entries_mut();
        match place {
            Ok(index) => {
                entry.leased = entries[index].leased;
                Some(std::mem::replace(&mut entries[index], entry))
            }
            Err(index) => {
                entry.leased = false;
                entries.insert(index, entry);
                self.count += 1;
                self.cache.grown = true;
                None
            }
        }
    }

    /// Removes the entries at `positions`, and shows each to `removed`. Returns whether the page
    /// needs to be rewritten, since `gone` has become too long or cannot hold a position.
    pub(super) fn remove(
        &mut self,
        key: Position,
        positions: RangeInclusive<Position>,
        mut removed: impl FnMut(&Entry),
    ) -> bool {
        let entries = self.cache.entries.as_mut().expect(NOT_LOADED);
        let start = entries.partition_point(|entry| entry.position < *positions.start());
        let end = entries.partition_point(|entry| entry.position <= *positions.end());
        let mut is_too_far = false;
        for entry in entries.drain(start..end.max(start)) {
            self.count -= 1;
            self.cache.leased -= u32::from(entry.leased);
            match offset_from(key, entry.position) {
                Some(_) if self.cache.dirty => {}
                Some(offset) => self.gone.push(offset),
                None => is_too_far = true,
            }
            removed(&entry);
        }
        self.oldest = self.oldest();
        is_too_far || self.gone.len() > self.count as usize
    }

    /// Panics unless the entry is loaded.
    pub(super) fn set_leased(&mut self, position: Position, is_leased: bool) -> &Entry {
        let index = self.index_of(position).expect("only an entry that exists is leased");
        let was_leased = std::mem::replace(&mut self.entries_mut()[index].leased, is_leased);
        self.cache.leased = self.cache.leased + u32::from(is_leased) - u32::from(was_leased);
        &self.entries()[index]
    }

    fn restart_summary(&mut self, first: &Entry) {
        self.oldest = first.arrived;
        self.only_group = Some(first.group);
        self.reach = (LogOffset::MAX, LogOffset::MIN);
    }

    fn summarize(&mut self, entry: &Entry) {
        self.last = self.last.max(entry.position);
        self.only_group = self.only_group.filter(|group| *group == entry.group);
        let (from, to) = &mut self.reach;
        for span in entry.spans() {
            *from = span.at.min(*from);
            *to = span.end().max(*to);
        }
    }

    /// Notes that the entries have been stored at `span`, and narrows the summary to them.
    pub(crate) fn mark_stored(&mut self, span: Span) {
        let entries = self.cache.entries.take().expect(NOT_LOADED);
        if let Some(first) = entries.front() {
            self.restart_summary(first);
        }
        entries.iter().for_each(|entry| self.summarize(entry));
        self.cache.entries = Some(entries);
        if std::mem::take(&mut self.cache.grown) {
            self.since = span.at;
        }
        self.cache.dirty = false;
        self.gone = Vec::new();
        self.stored = Some(span);
    }

    /// Takes the entries of the stored copy, without those that were removed since.
    pub(crate) fn load(&mut self, key: Position, mut entries: Vec<Entry>) {
        self.gone.sort_unstable();
        let is_gone = |offset: u32| self.gone.binary_search(&offset).is_ok();
        entries.retain(|entry| !offset_from(key, entry.position).is_some_and(is_gone));
        self.count = entries.len() as u32;
        self.cache.entries = Some(entries.into());
    }

    /// Drops the entries of a clean page from memory, unless there are at most `small` of them.
    pub(crate) fn unload_unless_small(&mut self, small: usize) {
        if self.count as usize > small {
            self.cache.entries = None;
        } else if let Some(entries) = &mut self.cache.entries {
            entries.shrink_to(small);
        }
    }

    pub(super) fn check_invariants(&self, key: Position) {
        assert!(self.count > 0 && key <= self.last, "page {key} is empty");
        let Some(entries) = self.loaded_entries() else {
            assert!(self.stored.is_some() && !self.cache.dirty, "page {key} has lost its entries");
            return assert_eq!(self.cache.leased, 0, "page {key} has lost its leases");
        };
        assert_eq!(entries.len(), self.count as usize);
        assert!(entries.iter().is_sorted_by(|earlier, later| earlier.position < later.position));
        assert!(entries.iter().all(|entry| (key..=self.last).contains(&entry.position)));
        assert_eq!(entries.iter().filter(|entry| entry.leased).count(), self.cache.leased as usize);
    }
}

/// How `Page::gone` holds `position`, if it can.
fn offset_from(key: Position, position: Position) -> Option<u32> {
    position.0.checked_sub(key.0)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Position = Position(10);

    fn entries() -> Vec<Entry> {
        (10..15)
            .map(|position| Entry { position: Position(position), ..Entry::default() })
            .collect()
    }

    fn stored_page() -> Page {
        let mut page = Page::empty();
        entries().into_iter().for_each(|entry| drop(page.put(entry)));
        page.mark_stored(Span { at: LogOffset(100), len: 50 });
        page
    }

    #[test]
    fn removed_entries_stay_gone_and_the_page_is_rewritten_once_most_are() {
        let mut page = stored_page();
        assert!(!page.remove(KEY, Position(11)..=Position(12), |_| {}));
        page.unload_unless_small(0);
        page.load(KEY, entries());
        let left: Vec<u64> = page.entries().iter().map(|entry| entry.position.0).collect();
        assert_eq!(left, [10, 13, 14]);
        page.check_invariants(KEY);
        assert!(page.remove(KEY, KEY..=KEY, |_| {}));
    }

    #[test]
    #[should_panic = "a page is loaded before"]
    fn an_unloaded_page_is_not_read_as_empty() {
        let mut page = stored_page();
        page.unload_unless_small(0);
        page.entries();
    }
}
