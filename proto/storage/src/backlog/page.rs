//! A page of a backlog's index. Its summary always stays in memory; its entries are stored in the
//! log at a checkpoint, and read back when they are needed.
//!
//! In a stored page, each of an entry's numbers is a step from the entry before, and mostly the
//! same step again. So an entry is written as a mask of the steps that have changed, and then those.

use std::collections::VecDeque;

use waypost_api::{Error, Timestamp, wire};

use super::Entry;
use crate::format::{Attributes, Frozen, StoredPage, migration};
use crate::io::Span;
use crate::record::blob;
use crate::{LogOffset, Position, TimerTime};

/// In a mask, above the bits of the fields.
const HAS_EXTRA: i64 = 1 << 10;

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub stored: Option<Span>,
    /// Positions removed from the stored copy, less the page's key. A removal rewrites no page.
    pub gone: Vec<u32>,
    /// Where the log ended when it was last stored with new entries.
    pub since: LogOffset,
    pub count: u32,
    /// No entry has a higher position.
    pub last: Position,
    pub oldest: Timestamp,
    /// No timer of its entries runs out earlier.
    pub wake: Option<TimerTime>,
    /// Set if all entries are of one group.
    pub only_group: Option<u32>,
    /// All that its entries point to lies between these log positions.
    pub reach: (LogOffset, LogOffset),
    pub cache: Cached,
}

#[derive(Clone, Debug, Default)]
pub struct Cached {
    pub entries: Option<VecDeque<Entry>>,
    /// The next checkpoint must store it.
    pub dirty: bool,
    /// It has entries that its stored copy lacks.
    pub grown: bool,
    /// A page with leased entries stays in memory.
    pub leased: u32,
    /// The round of reads in which it was last needed.
    pub touched: u64,
    /// It is in the line for eviction.
    pub listed: bool,
}

impl Page {
    pub(super) fn empty() -> Self {
        let cache = Cached { entries: Some(VecDeque::new()), ..Cached::default() };
        Self { cache, ..Self::default() }
    }

    pub fn is_loaded(&self) -> bool {
        self.cache.entries.is_some()
    }

    /// The entries, if the page is loaded.
    pub fn loaded_entries(&self) -> Option<&VecDeque<Entry>> {
        self.cache.entries.as_ref()
    }

    /// The entries. Panics if the page is not loaded, because an unloaded page is not an empty one.
    pub fn entries(&self) -> &VecDeque<Entry> {
        self.loaded_entries().expect("a page is loaded before its entries are used")
    }

    pub fn entries_from(&self, position: Position) -> impl Iterator<Item = &Entry> {
        let entries = self.entries();
        entries.range(entries.partition_point(|entry| entry.position < position)..)
    }

    pub fn index_of(&self, position: Position) -> Result<usize, usize> {
        let entries = self.entries();
        // Positions are mostly consecutive.
        let guess =
            entries.front().map_or(0, |first| position.0.wrapping_sub(first.position.0)) as usize;
        match entries.get(guess) {
            Some(entry) if entry.position == position => Ok(guess),
            _ => entries.binary_search_by_key(&position, |entry| entry.position),
        }
    }

    /// The positions that were removed since it was stored.
    pub fn gone(&self, key: Position) -> impl Iterator<Item = Position> {
        self.gone.iter().map(move |offset| key + u64::from(*offset))
    }

    pub fn oldest(&self) -> Timestamp {
        self.loaded_entries().and_then(VecDeque::front).map_or(self.oldest, |entry| entry.arrived)
    }

    /// Adds `entry`, or replaces and returns the one at its position.
    pub(super) fn put(&mut self, mut entry: Entry) -> Option<Entry> {
        self.summarize(&entry, self.count == 0);
        let after_all = self.entries().back().is_none_or(|back| back.position < entry.position);
        let place =
            if after_all { Err(self.entries().len()) } else { self.index_of(entry.position) };
        let entries = self.cache.entries.as_mut().expect("a page is loaded before it changes");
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

    /// Returns whether so much is gone that the page should be stored again.
    pub(super) fn remove(
        &mut self,
        key: Position,
        first: Position,
        last: Position,
        mut removed: impl FnMut(&Entry),
    ) -> bool {
        let entries = self.cache.entries.as_mut().expect("a page is loaded before it changes");
        let start = entries.partition_point(|entry| entry.position < first);
        let end = entries.partition_point(|entry| entry.position <= last);
        let mut too_far = false;
        for entry in entries.drain(start..end.max(start)) {
            self.count -= 1;
            self.cache.leased -= u32::from(entry.leased);
            match u32::try_from(entry.position - key) {
                Ok(offset) if !self.cache.dirty => self.gone.push(offset),
                Ok(_) => {}
                Err(_) => too_far = true,
            }
            removed(&entry);
        }
        self.oldest = self.oldest();
        too_far || self.gone.len() > self.count as usize
    }

    fn summarize(&mut self, entry: &Entry, first: bool) {
        if first {
            self.oldest = entry.arrived;
            self.only_group = Some(entry.group);
            self.reach = (LogOffset::MAX, LogOffset::MIN);
        }
        self.last = self.last.max(entry.position);
        self.only_group = self.only_group.filter(|group| *group == entry.group);
        for span in entry.spans() {
            self.reach = (self.reach.0.min(span.at), self.reach.1.max(span.end()));
        }
    }

    /// Appends the stored form to `buffer`, whose end is at log position `at`.
    pub fn store(&mut self, buffer: &mut Vec<u8>, at: LogOffset) -> Span {
        let entries = self.cache.entries.take().expect("a dirty page is loaded");
        let (mut before, mut steps) = ([0; 10], [0; 10]);
        let mut stored = Vec::with_capacity(3 * entries.len());
        let mut attributes = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            self.summarize(entry, index == 0);
            let (numbers, mask) = (entry.numbers(), stored.len());
            stored.push(if entry.extra.is_some() { HAS_EXTRA } else { 0 });
            for (field, old_step) in steps.iter_mut().enumerate() {
                let step = numbers[field].wrapping_sub(before[field]) as i64;
                if std::mem::replace(old_step, step) != step {
                    stored[mask] |= 1 << field;
                    stored.push(step);
                }
            }
            attributes.extend(entry.extra.as_ref().map(Attributes::freeze));
            before = numbers;
        }
        let start = buffer.len();
        let stored = StoredPage::Steps { numbers: stored, attributes };
        blob::put_with(buffer, at, |buffer| wire::put(buffer, &stored));
        self.cache.entries = Some(entries);
        if std::mem::take(&mut self.cache.grown) {
            self.since = at;
        }
        self.cache.dirty = false;
        self.gone = Vec::new();
        *self.stored.insert(Span { at, len: (buffer.len() - start) as u32 })
    }

    pub fn load(&mut self, key: Position, span: Span, bytes: &[u8]) -> Result<(), Error> {
        let mut entries = decode(span, bytes)?;
        self.gone.sort_unstable();
        let is_gone = |offset: u32| self.gone.binary_search(&offset).is_ok();
        entries.retain(|entry| {
            !u32::try_from(entry.position.0.wrapping_sub(key.0)).is_ok_and(is_gone)
        });
        self.count = entries.len() as u32;
        self.cache.entries = Some(entries.into());
        Ok(())
    }
}

/// The entries of a stored page, removed ones too.
pub fn decode(span: Span, bytes: &[u8]) -> Result<Vec<Entry>, Error> {
    let StoredPage::Steps { numbers, attributes } =
        blob::open_with("an index page", span.at, bytes, migration::page)?;
    let (mut stored, mut extras) = (numbers.into_iter(), attributes.into_iter().map(Frozen::thaw));
    let (mut numbers, mut steps) = ([0u64; 10], [0; 10]);
    let entries = std::iter::from_fn(|| {
        let mask = stored.next()?;
        for (field, step) in steps.iter_mut().enumerate() {
            if mask & 1 << field != 0 {
                *step = stored.next()?;
            }
            numbers[field] = numbers[field].wrapping_add_signed(*step);
        }
        let extra = if mask & HAS_EXTRA != 0 { extras.next() } else { None };
        Some(Entry::from_numbers(numbers, extra))
    });
    Ok(entries.collect())
}
