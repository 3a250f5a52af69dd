//! An ordered run of messages: a queue, a subqueue or an outgoing lane.
//!
//! A position holds the priority's rank in its top bits and a rising number below, so sorting by
//! position gives the order of delivery. Synced positions are never reused, and a page's key is
//! at or below all of its positions. A backlog's cost in memory is one summary for each page.

mod entry;
pub mod page;

use std::collections::{BTreeMap, BTreeSet};

pub use entry::{Entry, Extra, Stage, text_hash};
pub use page::Page;
use serde::{Deserialize, Serialize};

use crate::Position;
use waypost_api::{Address, Host, Priority, QueueName, QueuePath, Subqueue, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BacklogId(pub u32);

/// A backlog and the key of one of its pages.
pub type PageId = (BacklogId, Position);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Queue(QueuePath),
    Lane(LaneKey),
}

/// Where a lane leads. The host has a port only if it is an IP address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneKey {
    pub host: Host,
    /// `system$` on the lane that returns dead letters.
    pub queue: QueueName,
    pub priority: Priority,
}

impl LaneKey {
    pub fn address(&self) -> Address {
        let is_system = self.queue.is_system();
        let queue = if is_system { QueuePath::dead_letter() } else { self.queue.clone().into() };
        Address { host: self.host.clone(), queue }
    }
}

#[derive(Clone, Debug)]
pub struct Backlog {
    pub place: Place,
    pub pages: BTreeMap<Position, Page>,
    /// For each rank, the next position.
    pub next: [Position; 8],
    pub count: u64,
    /// Of the envelopes.
    pub bytes: u64,
    /// The positions of the entries that stop it.
    pub faults: BTreeSet<Position>,
    /// In `;retry`: how many entries hold back each group.
    pub retrying_groups: BTreeMap<u32, u32>,
    /// For each rank, the first position that is not to be seen yet, since a crash could lose it.
    pub visible: [Position; 8],
}

impl Backlog {
    pub fn new(place: Place) -> Self {
        let next = std::array::from_fn(|rank| Position::start_of_rank(rank) + 1);
        let (pages, faults, retrying_groups) = Default::default();
        Self { place, pages, next, count: 0, bytes: 0, faults, retrying_groups, visible: next }
    }

    pub fn path(&self) -> Option<&QueuePath> {
        match &self.place {
            Place::Queue(path) => Some(path),
            Place::Lane(_) => None,
        }
    }

    pub fn is_subqueue(&self, name: &Subqueue) -> bool {
        self.path().is_some_and(|path| path.subqueue.as_ref() == Some(name))
    }

    pub fn stage(&self) -> Stage {
        match self.path() {
            None => Stage::Outgoing,
            Some(path) if path.subqueue.as_ref().is_some_and(|name| name.as_str() == "delayed") => {
                Stage::Delayed
            }
            Some(_) => Stage::Queued,
        }
    }

    pub fn next_position(&self, priority: Priority) -> Position {
        self.next[usize::from(priority.rank())]
    }

    pub fn is_visible(&self, position: Position) -> bool {
        position < self.visible[position.rank()]
    }

    /// The key of the page that holds `position`, if any can.
    pub fn page_of(&self, position: Position) -> Option<Position> {
        let (key, page) = self.pages.range(..=position).next_back()?;
        (position <= page.last).then_some(*key)
    }

    /// The key of the first page that can hold `position` or a later one.
    pub fn page_from(&self, position: Position) -> Option<Position> {
        self.page_of(position).or_else(|| self.pages.range(position..).next().map(|(key, _)| *key))
    }

    /// The pages that can hold `position` or a later one.
    pub fn pages_from(&self, position: Position) -> impl Iterator<Item = (Position, &Page)> {
        let start = self.page_of(position).unwrap_or(position);
        self.pages.range(start..).map(|(key, page)| (*key, page))
    }

    /// The entry at `position`, if there is one. Panics if the page that could hold it is not loaded.
    pub fn entry(&self, position: Position) -> Option<&Entry> {
        let (_, page) =
            self.pages.range(..=position).next_back().filter(|(_, page)| position <= page.last)?;
        page.entries().get(page.index_of(position).ok()?)
    }

    /// The entry at `position`, if there is one and its page is loaded.
    pub fn loaded_entry(&self, position: Position) -> Option<&Entry> {
        let (_, page) = self.pages.range(..=position).next_back()?;
        page.loaded_entries()?.get(page.index_of(position).ok()?)
    }

    /// The page into which `position` goes, made if need be. An entry for the end starts a new
    /// page rather than wait for a stored one.
    pub fn page_for(&mut self, position: Position, page_entries: usize) -> (Position, &mut Page) {
        let fits = |(key, page): &(&Position, &Page)| {
            let has_room = page.is_loaded() && (page.count as usize) < page_entries;
            position <= page.last || has_room && key.rank() == position.rank()
        };
        let key = self
            .pages
            .range(..=position)
            .next_back()
            .filter(fits)
            .map_or(position, |(key, _)| *key);
        (key, self.pages.entry(key).or_insert_with(Page::empty))
    }

    /// Puts `entry` into the loaded page `key`, and returns the entry that it replaces.
    pub fn put(&mut self, key: Position, entry: Entry) -> Option<Entry> {
        let next = &mut self.next[entry.position.rank()];
        *next = (*next).max(Position(entry.position.0.saturating_add(1)));
        self.tally(&entry);
        let (position, faulted) = (entry.position, entry.extra().faulted);
        let replaced = self.pages.get_mut(&key)?.put(entry);
        if let Some(old) = &replaced {
            self.uncount(old);
        }
        if faulted {
            self.faults.insert(position);
        }
        replaced
    }

    /// Removes positions `first..=last` from the loaded page `key`. Returns whether the page should
    /// be stored again.
    pub fn remove(
        &mut self,
        key: Position,
        first: Position,
        last: Position,
        mut removed: impl FnMut(&Entry),
    ) -> bool {
        let mut pages = std::mem::take(&mut self.pages);
        let worn = pages.get_mut(&key).is_some_and(|page| {
            page.remove(key, first, last, |entry| {
                self.uncount(entry);
                removed(entry);
            })
        });
        self.pages = pages;
        worn
    }

    /// Counts an entry, but for its fault.
    pub fn tally(&mut self, entry: &Entry) {
        self.count += 1;
        self.bytes += u64::from(entry.message.len);
        if entry.extra().original_position.is_some() {
            *self.retrying_groups.entry(entry.group).or_default() += 1;
        }
    }

    fn uncount(&mut self, entry: &Entry) {
        self.count = self.count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(entry.message.len.into());
        let Some(extra) = &entry.extra else { return };
        if extra.faulted {
            self.faults.remove(&entry.position);
        }
        if let (Some(_), Some(count)) =
            (extra.original_position, self.retrying_groups.get_mut(&entry.group))
        {
            *count -= 1;
            if *count == 0 {
                self.retrying_groups.remove(&entry.group);
            }
        }
    }

    pub fn set_leased(&mut self, position: Position, leased: bool) -> Option<&Entry> {
        let (_, page) = self.pages.range_mut(..=position).next_back()?;
        let index = page.index_of(position).ok()?;
        let entry = &mut page.cache.entries.as_mut()?[index];
        let was = std::mem::replace(&mut entry.leased, leased);
        page.cache.leased = page.cache.leased + u32::from(leased) - u32::from(was);
        Some(entry)
    }

    /// When the oldest of the messages at the head of each priority arrived.
    pub fn oldest(&self) -> Option<Timestamp> {
        let heads =
            (0..8).filter_map(|rank| self.pages.range(Position::start_of_rank(rank)..).next());
        heads.map(|(_, page)| page.oldest()).min()
    }
}
