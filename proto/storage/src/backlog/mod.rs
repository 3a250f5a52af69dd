//! An ordered sequence of messages: a queue, a subqueue or an outgoing lane.
//!
//! A backlog is an index: its [`Entry`]s point to the messages in the log. The entries are grouped
//! in [`Page`]s, and a backlog's cost in memory is one summary for each page.

mod entry;
mod page;
mod place;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

pub use entry::{Entry, Extra, Stage, text_hash};
pub use page::{Cached, Page};
pub use place::{LaneKey, Place};
use waypost_api::{Priority, QueuePath, Subqueue, Timestamp};

use crate::audit::Audit;
pub use crate::ids::{BacklogId, PageId};
use crate::small_map::SmallMap;
use crate::units::Position;

/// The index of one queue, subqueue or lane.
///
/// Invariants: a page's key is at or below all of its positions, and above those of the page before.
/// A position that was synced is never given to another message. `count`, `bytes`, `faults` and
/// `retrying_groups` agree with the entries.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// Which queue or lane this is.
    pub place: Place,
    /// The pages, by their keys.
    pub pages: SmallMap<Position, Page>,
    /// For each rank, the position of the next new message.
    pub next: [Position; Position::RANKS],
    /// The number of entries.
    pub count: u64,
    /// The size of all their envelopes and body files.
    pub bytes: u64,
    /// The positions of the entries that have failed every attempt and stop the queue.
    pub faults: BTreeSet<Position>,
    /// In `;retry`: for each ordering group, how many entries hold it back.
    pub retrying_groups: BTreeMap<u32, u32>,
    /// For each rank, the first position that must not be seen yet, since a crash could lose it.
    pub visible: [Position; Position::RANKS],
}

impl Backlog {
    /// An empty backlog.
    pub fn new(place: Place) -> Self {
        let next = std::array::from_fn(|rank| Position::start_of_rank(rank) + 1);
        Self {
            place,
            pages: SmallMap::default(),
            next,
            count: 0,
            bytes: 0,
            faults: BTreeSet::new(),
            retrying_groups: BTreeMap::new(),
            visible: next,
        }
    }

    /// The queue or subqueue, or `None` for a lane and for its copies.
    pub fn path(&self) -> Option<&QueuePath> {
        match &self.place {
            Place::Queue(path) => Some(path),
            Place::Lane(_) | Place::Kept(_) => None,
        }
    }

    /// The lane whose copies this backlog keeps, if it keeps any lane's.
    pub fn kept_for(&self) -> Option<BacklogId> {
        if let Place::Kept(lane) = self.place { Some(lane) } else { None }
    }

    /// Whether this is the subqueue `name` of any queue.
    pub fn is_subqueue(&self, name: &Subqueue) -> bool {
        self.path().is_some_and(|path| path.subqueue.as_ref() == Some(name))
    }

    /// Which timers run for the messages here.
    pub fn stage(&self) -> Stage {
        match self.path() {
            None => Stage::Outgoing,
            Some(path) if path.subqueue.as_ref().is_some_and(|name| name.as_str() == "delayed") => {
                Stage::Delayed
            }
            Some(_) => Stage::Queued,
        }
    }

    /// The position that the next new message of `priority` gets.
    pub fn next_position(&self, priority: Priority) -> Position {
        self.next[usize::from(priority.rank())]
    }

    /// Whether the entry at `position` is on disk, and may be delivered or forwarded.
    pub fn is_visible(&self, position: Position) -> bool {
        position < self.visible[position.rank()]
    }

    fn page_holding(&self, position: Position) -> Option<(&Position, &Page)> {
        self.pages.range(..=position).next_back().filter(|(_, page)| position <= page.last)
    }

    /// The key of the page that holds `position`, if any can.
    pub fn page_of(&self, position: Position) -> Option<Position> {
        self.page_holding(position).map(|(key, _)| *key)
    }

    /// The key of the first page that can hold `position` or a later one.
    pub fn page_from(&self, position: Position) -> Option<Position> {
        self.page_of(position).or_else(|| self.pages.range(position..).next().map(|(key, _)| *key))
    }

    /// The pages that can hold `position` or a later one, with their keys.
    pub fn pages_from(&self, position: Position) -> impl Iterator<Item = (Position, &Page)> {
        let start = self.page_of(position).unwrap_or(position);
        self.pages.range(start..).map(|(key, page)| (*key, page))
    }

    /// The keys of the pages that can hold any of `positions`.
    pub fn pages_in(&self, positions: RangeInclusive<Position>) -> impl Iterator<Item = Position> {
        let keys = self.pages_from(*positions.start()).map(|(key, _)| key);
        keys.take_while(move |key| key <= positions.end())
    }

    /// The entry at `position`, if there is one. Panics if the page that could hold it is not loaded.
    #[track_caller]
    pub fn entry(&self, position: Position) -> Option<&Entry> {
        let (_, page) = self.page_holding(position)?;
        page.entries().get(page.index_of(position).ok()?)
    }

    /// The entry at `position`, if there is one and its page is loaded.
    pub fn loaded_entry(&self, position: Position) -> Option<&Entry> {
        let (_, page) = self.page_holding(position)?;
        page.loaded_entries()?.get(page.index_of(position).ok()?)
    }

    /// No entry has a lower position. It is the first entry's own if its page is loaded.
    pub fn first_position(&self) -> Option<Position> {
        let (key, page) = self.pages.first_key_value()?;
        let first_entry = page.loaded_entries().and_then(|entries| entries.front());
        Some(first_entry.map_or(*key, |entry| entry.position))
    }

    /// When the oldest of the messages at the head of each priority arrived.
    pub fn oldest(&self) -> Option<Timestamp> {
        let head_of = |rank| self.pages.range(Position::start_of_rank(rank)..).next();
        (0..Position::RANKS).filter_map(head_of).map(|(_, page)| page.oldest()).min()
    }

    /// The page into which `position` goes, made if need be, and its key. An entry for the end
    /// starts a new page rather than wait for a stored one to be read.
    pub(crate) fn page_for(
        &mut self,
        position: Position,
        page_entries: usize,
    ) -> (Position, &mut Page) {
        let fits = |(key, page): &(&Position, &Page)| {
            let has_room = page.is_loaded() && (page.count as usize) < page_entries;
            position <= page.last || has_room && key.rank() == position.rank()
        };
        let before = self.pages.range(..=position).next_back();
        let key = before.filter(fits).map_or(position, |(key, _)| *key);
        if before.is_none_or(|(existing, _)| *existing != key) {
            self.pages.insert(key, Page::empty());
        }
        (key, self.pages.get_mut(&key).expect("the page was found or made"))
    }

    /// Puts `entry` into the loaded page `key`, and returns the entry that it replaces.
    pub(crate) fn put(&mut self, key: Position, entry: Entry, audit: &mut Audit) -> Option<Entry> {
        let (position, is_faulted) = (entry.position, entry.extra().faulted);
        let next = &mut self.next[position.rank()];
        *next = position.saturating_add(1).max(*next);
        self.count_in(&entry);
        let replaced = self.pages.get_mut(&key).expect("`page_for` gave the key").put(entry);
        if let Some(old) = &replaced {
            self.count_out(old, audit);
            // Counting the old entry out has cleared the position's fault.
            if is_faulted {
                self.faults.insert(position);
            }
        }
        replaced
    }

    /// Removes the entries at `positions` from the loaded page `key`, and shows each to `removed`.
    /// Returns whether the page needs to be rewritten.
    pub(crate) fn remove(
        &mut self,
        key: Position,
        positions: RangeInclusive<Position>,
        audit: &mut Audit,
        mut removed: impl FnMut(&Entry, &mut Audit),
    ) -> bool {
        // The pages are taken out so that the counts can change while one of them is borrowed.
        let mut pages = std::mem::take(&mut self.pages);
        let page = pages.get_mut(&key).expect("the caller has found the page");
        let needs_rewrite = page.remove(key, positions, |entry| {
            self.count_out(entry, audit);
            removed(entry, audit);
        });
        self.pages = pages;
        needs_rewrite
    }

    /// Adds `entry` to the counts.
    pub(crate) fn count_in(&mut self, entry: &Entry) {
        self.count += 1;
        self.bytes += entry.size();
        let Some(extra) = &entry.extra else { return };
        if extra.faulted {
            self.faults.insert(entry.position);
        }
        if extra.original_position.is_some() {
            *self.retrying_groups.entry(entry.group).or_default() += 1;
        }
    }

    fn count_out(&mut self, entry: &Entry, audit: &mut Audit) {
        audit.subtract(&mut self.count, 1);
        audit.subtract(&mut self.bytes, entry.size());
        let Some(extra) = &entry.extra else { return };
        if extra.faulted {
            self.faults.remove(&entry.position);
        }
        if extra.original_position.is_some() {
            let mut count = self.retrying_groups.remove(&entry.group).map_or(0, u64::from);
            audit.subtract(&mut count, 1);
            if count > 0 {
                self.retrying_groups.insert(entry.group, count as u32);
            }
        }
    }

    /// Takes over the counts of `counted`. Returns whether they were the same already.
    pub(crate) fn adopt_counts(&mut self, counted: Self) -> bool {
        let were_same = self.count == counted.count
            && self.bytes == counted.bytes
            && self.faults == counted.faults
            && self.retrying_groups == counted.retrying_groups;
        self.count = counted.count;
        self.bytes = counted.bytes;
        self.faults = counted.faults;
        self.retrying_groups = counted.retrying_groups;
        were_same
    }

    /// Panics unless the entry is loaded.
    pub(crate) fn set_leased(&mut self, position: Position, is_leased: bool) -> &Entry {
        let page = self.pages.floor_mut(&position).expect("only an entry that exists is leased");
        page.set_leased(position, is_leased)
    }

    pub(crate) fn check_invariants(&self) {
        let in_pages: u64 = self.pages.values().map(|page| u64::from(page.count)).sum();
        assert_eq!(self.count, in_pages, "the count of {:?}", self.place);
        assert!(self.count > 0 || self.bytes == 0, "the bytes of {:?}", self.place);
        assert!(self.visible.iter().zip(&self.next).all(|(visible, next)| visible <= next));
        assert!(self.pages.iter().is_sorted_by(|(_, page), (next_key, _)| page.last < **next_key));
        for (key, page) in self.pages.iter() {
            page.check_invariants(*key);
        }
    }
}
