//! Emptying segments: their live data is copied to the end of the log, and each message keeps its
//! place in its backlog.
//!
//! The live bytes of a segment say too little about the work: a message may reach far beyond the
//! segment, and each entry needs a record of its own. So an evacuation goes through the index pages
//! twice. It first measures the cost of each segment, and then copies for those that are worth it.

use std::collections::{BTreeMap, BTreeSet};

use crate::backlog::{BacklogId, Entry, PageId};
use crate::io::Span;
use crate::record::{Change, blob};
use crate::state::{LookupKey, LookupRecord};
use waypost_api::ErrorCode;

use super::Purpose;
use super::Storage;
use super::victims::{Candidate, Cost, Terms};
use crate::{LogOffset, Stall, Step};

const PAGES_PER_TURN: usize = 8;
/// How often the pages are gone through again for messages that have moved during the copying.
const FURTHER_PASSES: u32 = 3;
/// The record that announces a stretch of data.
const DATA_RECORD_BYTES: u64 = 8;

pub(super) struct Evacuation {
    terms: Terms,
    /// The free space that it must leave beyond the reserve's floor.
    keep_free: u64,
    /// The segments to empty, each with its cost as far as that is measured.
    victims: BTreeMap<u64, Cost>,
    /// The pages still to go through, last first.
    pages: Vec<PageId>,
    /// While measuring: the stretches of the log that have been counted.
    counted: BTreeSet<Span>,
    /// While copying: where each stretch went, so that a shared body is copied once.
    copies: BTreeMap<Span, Span>,
    /// The log's end when the current pass of copying began.
    pass_began: LogOffset,
    passes_left: u32,
}

/// Where a running evacuation copies to.
#[derive(Clone, Copy)]
pub(super) struct Copying {
    /// No segment from this one on may be freed meanwhile. A copy there can lose its only entry,
    /// and then be given to another entry that shared the original.
    pub(super) first_segment: u64,
    /// The most that is still to be written.
    pub(super) bytes_left: u64,
}

/// How far an evacuation got in one turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Headway {
    Unfinished,
    /// Measuring showed that no segment is worth emptying.
    NotWorthIt,
    Copied,
}

impl Evacuation {
    /// The victims in which a part of `span` lies.
    fn victims_of(&self, span: Span) -> impl Iterator<Item = u64> {
        let size = self.terms.segment_bytes;
        let segments = span.at / size..=span.end().0.saturating_sub(1).max(span.at.0) / size;
        self.victims.range(segments).map(|(segment, _)| *segment)
    }

    fn must_move(&self, span: Span) -> bool {
        self.victims_of(span).next().is_some()
    }

    fn charge(&mut self, victims: impl IntoIterator<Item = u64>, cost: Cost) {
        for victim in victims {
            *self.victims.entry(victim).or_default() += cost;
        }
    }

    /// Counts the copy of `span` unless it is counted already, and returns the victims that it
    /// lies in.
    fn count_copy(&mut self, span: Span) -> Vec<u64> {
        let victims: Vec<u64> = self.victims_of(span).collect();
        if !victims.is_empty() && self.counted.insert(span) {
            let bytes = u64::from(span.len) + DATA_RECORD_BYTES;
            self.charge(victims.iter().copied(), Cost { bytes, entries: 0 });
        }
        victims
    }
}

/// The record that stores `entry` anew, and what it adds to the next checkpoint.
fn cost_of_record(entry: &Entry) -> Cost {
    match entry.extra {
        None => Cost { bytes: 48, entries: 1 },
        Some(_) => Cost { bytes: 80, entries: 4 },
    }
}

impl<T> Storage<T> {
    /// An evacuation of the best of `segments`, unless none of them looks worth it.
    pub(super) fn plan_evacuation(
        &mut self,
        segments: impl Iterator<Item = u64>,
        terms: Terms,
        keep_free: u64,
    ) -> Option<Evacuation> {
        self.reclaim.known_costs.retain(&self.space.segments);
        let chosen = self.choose_among(segments, terms, keep_free);
        if chosen.is_empty() {
            return None;
        }
        let victims = chosen.iter().map(|chosen| (chosen.segment, Cost::default())).collect();
        let (pages, counted, copies) = Default::default();
        let mut evacuation = Evacuation {
            terms,
            keep_free,
            victims,
            pages,
            counted,
            copies,
            pass_began: LogOffset::MIN,
            passes_left: FURTHER_PASSES,
        };
        self.list_pages(&mut evacuation);
        Some(evacuation)
    }

    fn choose_among(
        &self,
        segments: impl Iterator<Item = u64>,
        terms: Terms,
        keep_free: u64,
    ) -> Vec<Candidate> {
        let candidates = segments.filter(|segment| !self.reclaim.damaged.contains(segment));
        let candidates = candidates.map(|segment| Candidate {
            segment,
            padding: LogOffset((segment + 1) * terms.segment_bytes).beyond(self.tail.head()),
            cost: self.reclaim.known_costs.predict(segment, self.state.usage.live_bytes(segment)),
        });
        let reserve = self.reserve();
        let room = self.free_bytes().saturating_sub(reserve.floor() + keep_free);
        // The upper limit bounds the memory for `counted` and `copies`.
        terms.choose(candidates.collect(), room.min(3 * reserve.unit()))
    }

    fn list_pages(&self, evacuation: &mut Evacuation) {
        let (size, victims) = (evacuation.terms.segment_bytes, &evacuation.victims);
        let reaches_victim = |(from, to): (LogOffset, LogOffset)| {
            victims.range(from / size..=to.max(from) / size).next().is_some()
        };
        let pages = self.state.pages().filter(|(_, page)| {
            reaches_victim(page.reach) || page.stored.is_some_and(|span| evacuation.must_move(span))
        });
        let mut pages: Vec<PageId> = pages.map(|(id, _)| id).collect();
        pages.reverse();
        evacuation.pages = pages;
    }

    /// Does one turn's share of the work. A refusal means that the evacuation cannot go on.
    pub(super) fn evacuate(&mut self, evacuation: &mut Evacuation) -> Step<Headway> {
        let is_copying = self.reclaim.copying.is_some();
        for _ in 0..PAGES_PER_TURN {
            if is_copying && evacuation.pages.is_empty() {
                self.look_for_stragglers(evacuation);
            }
            let Some(id) = evacuation.pages.last().copied() else {
                return if is_copying {
                    self.copy_facts(evacuation).map(|()| Headway::Copied)
                } else {
                    Ok(self.begin_copying(evacuation))
                };
            };
            let stored = self.state.page(id).and_then(|page| page.stored);
            let loaded = self.load(id);
            match self.unless_damaged(stored.unwrap_or_default(), loaded)? {
                Some(()) if is_copying => self.copy_page(evacuation, id)?,
                Some(()) => self.measure_page(evacuation, id),
                // Nobody knows where its entries point, so no victim that it reaches can be freed.
                None => self.give_up_on_reach(evacuation, id),
            }
            evacuation.pages.pop();
        }
        Ok(Headway::Unfinished)
    }

    /// A message that is retried, journalled or moved during a pass can land in a page that the pass
    /// has left behind. One such message keeps a whole segment, so the pages are listed again unless
    /// the log has stood still.
    fn look_for_stragglers(&self, evacuation: &mut Evacuation) {
        let is_in_use = |victim: &u64| self.state.usage.live_bytes(*victim) > 0;
        if evacuation.passes_left > 0
            && evacuation.pass_began < self.tail.head()
            && evacuation.victims.keys().any(is_in_use)
        {
            evacuation.passes_left -= 1;
            evacuation.pass_began = self.tail.head();
            self.list_pages(evacuation);
        }
    }

    fn give_up_on_reach(&mut self, evacuation: &Evacuation, id: PageId) {
        let Some((from, to)) = self.state.page(id).map(|page| page.reach) else { return };
        let size = evacuation.terms.segment_bytes;
        let reached = evacuation.victims.range(from / size..=to.max(from) / size);
        self.reclaim.damaged.extend(reached.map(|(segment, _)| *segment));
    }

    fn measure_page(&self, evacuation: &mut Evacuation, id: PageId) {
        let Some(page) = self.state.page(id) else { return };
        let mut touched: BTreeSet<u64> =
            page.stored.iter().flat_map(|span| evacuation.victims_of(*span)).collect();
        for entry in page.entries() {
            let mut victims: Vec<u64> =
                entry.spans().flat_map(|span| evacuation.count_copy(span)).collect();
            victims.dedup();
            touched.extend(&victims);
            evacuation.charge(victims, cost_of_record(entry));
        }
        if !page.cache.dirty {
            let bytes = page.stored.map_or(0, |span| span.len.into());
            evacuation.charge(touched, Cost { bytes, entries: page.count.into() });
        }
    }

    /// Ends the measuring, and keeps the victims that are worth their true cost.
    fn begin_copying(&mut self, evacuation: &mut Evacuation) -> Headway {
        for block in &self.state.facts.blocks {
            evacuation.count_copy(block.span);
        }
        evacuation.counted.clear();
        for (&segment, &cost) in &evacuation.victims {
            // Data may have been added to the log's last segment since its pages were measured.
            let live = self.state.usage.live_bytes(segment);
            let bytes = cost.bytes.max(live);
            self.reclaim.known_costs.insert(segment, live, Cost { bytes, ..cost });
        }
        let measured = evacuation.victims.keys().copied();
        let chosen = self.choose_among(measured, evacuation.terms, evacuation.keep_free);
        if chosen.is_empty() {
            return Headway::NotWorthIt;
        }
        let mut total = Cost::default();
        for candidate in &chosen {
            total += candidate.cost;
            if candidate.padding > 0 {
                self.tail.data(|buffer, _| {
                    buffer.resize(buffer.len() + candidate.padding as usize, 0);
                });
            }
        }
        evacuation.victims = chosen.iter().map(|chosen| (chosen.segment, chosen.cost)).collect();
        self.list_pages(evacuation);
        self.reclaim.copying = Some(Copying {
            first_segment: self.tail.head() / evacuation.terms.segment_bytes,
            bytes_left: evacuation.terms.space_for(total),
        });
        Headway::Unfinished
    }

    /// Passes on a wait. Damage is reported, and its segments are left for a repair.
    fn unless_damaged<R>(&mut self, span: Span, read: Step<R>) -> Step<Option<R>> {
        match read {
            Err(Stall::Refused(error)) if error.code == ErrorCode::Damaged => {
                self.reclaim.damaged.extend(self.state.usage.segments(span));
                self.report_if_damage(&error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Takes `bytes` of the space that the evacuation has set aside.
    fn take_copy_room(&mut self, bytes: u64) -> Step<()> {
        // Dirty entries count against the free space until a checkpoint has stored them.
        let has_many_dirty =
            self.state.derived.dirty_entries >= self.config.tuning.checkpoint_entries;
        if has_many_dirty && self.checkpoint_fits() {
            return Err(Stall::Wait);
        }
        self.reserve_space_with_backpressure(bytes, Purpose::Reclaim)?;
        if let Some(copying) = &mut self.reclaim.copying {
            copying.bytes_left = copying.bytes_left.saturating_sub(bytes);
        }
        Ok(())
    }

    fn copy_page(&mut self, evacuation: &mut Evacuation, id: PageId) -> Step<()> {
        let Some(page) = self.state.page(id) else { return Ok(()) };
        let page_must_move = page.stored.is_some_and(|span| evacuation.must_move(span));
        let survivors: Vec<Entry> = page
            .entries()
            .iter()
            .filter(|entry| entry.spans().any(|span| evacuation.must_move(span)))
            .cloned()
            .collect();
        for (index, entry) in survivors.iter().enumerate() {
            if let Err(stall) = self.copy_entry(evacuation, id.0, entry.clone()) {
                survivors[index..]
                    .iter()
                    .flat_map(Entry::spans)
                    .filter(|span| {
                        evacuation.must_move(*span) && !evacuation.copies.contains_key(span)
                    })
                    .for_each(|span| self.reader().prefetch(span));
                return Err(stall);
            }
        }
        if page_must_move {
            self.take_copy_room(0)?;
            self.state.rewrite_page(id);
        }
        Ok(())
    }

    fn copy_entry(
        &mut self,
        evacuation: &mut Evacuation,
        backlog: BacklogId,
        mut entry: Entry,
    ) -> Step<()> {
        let lacks_copy =
            |span: &Span| evacuation.must_move(*span) && !evacuation.copies.contains_key(span);
        let body_from = Some(entry.message).filter(lacks_copy);
        let history_from = entry.extra().history.filter(lacks_copy);
        // Both are asked for before either is missed.
        let body = body_from.map(|_| self.reader().envelope(&entry)).transpose();
        let history = history_from.map(|_| self.reader().history(&entry)).transpose();
        let Some(body) = self.unless_damaged(entry.message, body)? else {
            return Ok(());
        };
        let Some(history) = self.unless_damaged(history_from.unwrap_or_default(), history)? else {
            return Ok(());
        };
        let copied = body_from.into_iter().chain(history_from);
        let bytes: u64 = copied.map(|span| u64::from(span.len) + DATA_RECORD_BYTES).sum();
        self.take_copy_room(bytes + cost_of_record(&entry).bytes)?;
        let copies = &mut evacuation.copies;
        if let Some((_, bytes)) = body {
            copies.insert(entry.message, self.tail.data(|buffer, _| buffer.extend(&bytes[..])));
        }
        if let Some((from, history)) = history_from.zip(history.flatten()) {
            copies.insert(from, self.tail.blob(&*history));
        }
        let history = entry.extra.as_mut().and_then(|extra| extra.history.as_mut());
        for span in std::iter::once(&mut entry.message).chain(history) {
            *span = copies.get(span).copied().unwrap_or(*span);
        }
        self.record(Change::Put { backlog, entry });
        Ok(())
    }

    fn copy_facts(&mut self, evacuation: &Evacuation) -> Step<()> {
        let spans = self.state.facts.blocks.iter().map(|block| block.span);
        for from in spans.filter(|span| evacuation.must_move(*span)).collect::<Vec<_>>() {
            let read = self.reader().bytes(from).and_then(|bytes| {
                Ok(blob::open::<Vec<(LookupKey, LookupRecord)>>(
                    "a block of keys",
                    from.at,
                    &bytes,
                )?)
            });
            let Some(facts) = self.unless_damaged(from, read)? else { continue };
            self.take_copy_room(from.len.into())?;
            let to = self.tail.blob(&facts);
            self.record(Change::FactsMoved { from, to });
        }
        Ok(())
    }
}
