//! Asking the look-up tables, and keeping them up to date.
//!
//! What the tables do not have yet is still in memory, so an answer is theirs and memory's
//! together. While the tables are checked or rebuilt, and for as long as they cannot be, as on a
//! full disk, the store searches the log in their place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Storage, Task};
use crate::backlog::{BacklogId, PageId};
use crate::io::{IndexJob, Query, Row, RowSource, SearchJob, Stamp, StoreJob, TablesJob};
use crate::rows::{Probe, fact_query};
use crate::state::{LookupKey, LookupRecord, State};
use crate::{LogOffset, Position, Stall, SteadyTime, Step};
use waypost_api::Period;
use waypost_api::{Error, ErrorCode};

const RETRY_MS: Period = Period(1000);
/// After this many failures in a row, the tables are reported as a problem. After as many failed
/// searches of the log, look-ups are refused instead of kept waiting.
const PATIENCE: u32 = 3;
const PAGES_READ_UNINDEXED: usize = 16;
const KEPT_ANSWERS: usize = 1024;
/// New keys stay in memory until the tables take them in. With this many checkpoints' worth of
/// them, look-ups wait for an index job instead of searching the log, which is backpressure.
const UNINDEXED_CHECKPOINTS: usize = 16;

#[derive(Default)]
pub(crate) struct Lookups {
    tables: Tables,
    /// A checkpoint is on disk that the tables lack.
    pub(super) behind: bool,
    /// Where the last checkpoint lies that they have taken in.
    reached: LogOffset,
    /// A look-up has found too many pages that they lack, so they must take in the newest too.
    missed: bool,
    /// The checkpoint that they are taking in, and how they will then stand.
    indexing: Option<(Stamp, Tables)>,
    /// The running index job, if it checks or rebuilds doubtful tables.
    rebuild: Option<Arc<IndexJob>>,
    wanted: BTreeSet<Query>,
    /// Where the batch of queries that is in flight was sent.
    asking: Option<Asked>,
    answers: BTreeMap<Query, Vec<Row>>,
    /// The cause, how often in a row, and when to try again.
    failure: Option<(String, u32, SteadyTime)>,
    /// Searches of the log that have failed in a row since the last index job.
    failed_searches: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Tables {
    /// They are empty, and every page counts as unindexed.
    #[default]
    Unused,
    Doubtful,
    Sound,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    Tables,
    Log,
}

impl Lookups {
    pub(crate) fn new(state: &State) -> Self {
        let behind = sources(state).next().is_some();
        Self {
            tables: if behind { Tables::Doubtful } else { Tables::Unused },
            behind,
            ..Self::default()
        }
    }

    fn is_indexing(&self) -> bool {
        self.indexing.is_some()
    }

    /// Whether the store may be reading an index job's sources, whose segments must then stay.
    pub(super) fn is_reading_sources(&self) -> bool {
        self.is_indexing() || self.asking == Some(Asked::Log)
    }

    fn take_queries(&mut self, asked: Asked) -> Option<Vec<Query>> {
        if self.wanted.is_empty() || self.asking.is_some() {
            return None;
        }
        self.asking = Some(asked);
        Some(std::mem::take(&mut self.wanted).into_iter().collect())
    }

    pub(crate) fn problem(&self) -> Option<Error> {
        let (cause, ..) = self.failure.as_ref().filter(|(_, failures, _)| *failures >= PATIENCE)?;
        let text = format!("the look-up tables for keys and ids cannot be built: {cause}");
        Some(Error::new(ErrorCode::StoreFailed, text))
    }

    fn has_newest(&self, state: &State) -> bool {
        state.stamps.last().is_some_and(|newest| newest.position == self.reached)
    }

    fn rows(&mut self, query: Query) -> Step<&[Row]> {
        if self.tables == Tables::Unused {
            return Ok(&[]);
        }
        if let Some(problem) = self.problem().filter(|_| self.failed_searches >= PATIENCE) {
            return Err(problem.into());
        }
        match self.answers.get(&query) {
            Some(rows) => Ok(rows),
            None => {
                self.wanted.insert(query);
                Err(Stall::Wait)
            }
        }
    }
}

fn sources(state: &State) -> impl Iterator<Item = RowSource> {
    let blocks = state.facts.blocks.iter().map(|block| RowSource {
        span: block.span,
        since: block.since,
        page: None,
    });
    blocks.chain(state.pages().filter_map(|((backlog, key), page)| {
        Some(RowSource { span: page.stored?, since: page.since, page: Some((backlog, key)) })
    }))
}

impl<T> Storage<T> {
    pub fn look_up(&mut self, key: &LookupKey) -> Step<Option<LookupRecord>> {
        let facts = &self.state.facts;
        let fact = match facts.in_memory(key) {
            None if !facts.blocks.is_empty() => {
                self.lookups.rows(fact_query(key))?.first().and_then(Row::fact)
            }
            known => known,
        };
        Ok(fact.filter(|fact| fact.expires() > self.time.clock()))
    }

    /// The pages that may hold a match, of one backlog or of all.
    pub fn pages_with(
        &mut self,
        probe: Probe,
        backlog: Option<BacklogId>,
    ) -> Step<BTreeSet<PageId>> {
        let range = backlog
            .map_or((BacklogId(0), Position::MIN)..=(BacklogId(u32::MAX), Position::MAX), |id| {
                (id, Position::MIN)..=(id, Position::MAX)
            });
        let (state, lookups) = (&self.state, &mut self.lookups);
        let mut pages: BTreeSet<PageId> =
            state.derived.unindexed.range(range.clone()).copied().collect();
        // Reading all that the tables are behind by would be a scan, and would fill the memory.
        let mut on_disk =
            pages.iter().filter_map(|id| state.page(*id)).filter(|page| !page.is_loaded());
        let can_catch_up = lookups.tables != Tables::Doubtful && !lookups.has_newest(state);
        if (can_catch_up || lookups.is_indexing()) && on_disk.nth(PAGES_READ_UNINDEXED).is_some() {
            if !lookups.is_indexing() {
                (lookups.missed, lookups.behind) = (true, true);
            }
            return Err(Stall::Wait);
        }
        let dirty = state.derived.dirty.range(range);
        pages.extend(dirty.filter(|id| state.page(**id).is_some_and(|page| page.cache.grown)));
        let all_at_hand = backlog
            .and_then(|id| self.state.backlogs.get(&id))
            .is_some_and(|backlog| backlog.pages.len() == pages.len());
        if !all_at_hand {
            let rows = self.lookups.rows(probe.query(backlog))?;
            pages.extend(
                rows.iter().filter_map(Row::page).filter(|id| self.state.page(*id).is_some()),
            );
        }
        Ok(pages)
    }

    /// Sends the tables their next jobs.
    pub(crate) fn flush_lookups(&mut self, has_stalled_work: bool) {
        self.ask_tables(has_stalled_work);
        self.start_indexing();
        self.search_log();
    }

    fn ask_tables(&mut self, has_stalled_work: bool) {
        let lookups = &mut self.lookups;
        if lookups.tables == Tables::Sound
            && let Some(queries) = lookups.take_queries(Asked::Tables)
        {
            self.jobs.push_back(StoreJob::Tables(TablesJob::LookUp(queries)));
        } else if lookups.asking.is_none()
            && lookups.answers.len() > KEPT_ANSWERS
            && !has_stalled_work
        {
            lookups.answers.clear();
        }
    }

    fn search_log(&mut self) {
        if !self.lookups.wanted.is_empty()
            && self.lookups.asking.is_none()
            && !self.has_too_many_unindexed_keys()
            && let Some(index) = self.lookups.rebuild.clone().or_else(|| self.stand_in())
            && let Some(queries) = self.lookups.take_queries(Asked::Log)
        {
            let job = SearchJob::LookUp { index, queries };
            self.jobs.push_back(StoreJob::Search(job));
        }
    }

    /// What to search while failed tables wait for their next index job. The list is made afresh
    /// for each search, because reclaiming moves the sources in between.
    fn stand_in(&self) -> Option<Arc<IndexJob>> {
        let has_failed = self.lookups.failure.is_some() && !self.lookups.is_indexing();
        (has_failed && self.are_sources_on_disk()).then(|| {
            Arc::new(IndexJob {
                lineage: Vec::new(),
                sources: sources(&self.state).collect(),
                live_pages: BTreeSet::new(),
                clock: self.time.clock(),
            })
        })
    }

    fn has_too_many_unindexed_keys(&self) -> bool {
        self.state.facts.unindexed.len() >= UNINDEXED_CHECKPOINTS
    }

    /// A checkpoint that is being written has sources that cannot be read yet.
    fn are_sources_on_disk(&self) -> bool {
        !self.checkpoints.is_writing()
            && self.state.facts.blocks.iter().all(|block| block.span.end() <= self.tail.synced)
    }

    fn start_indexing(&mut self) {
        let (on_disk, is_urgent) = (self.are_sources_on_disk(), self.has_too_many_unindexed_keys());
        let lookups = &mut self.lookups;
        let resting = !is_urgent
            && lookups.failure.as_ref().is_some_and(|(_, _, until)| self.now.steady < *until);
        // A search of the log must end first, or its answers would be older than the tables.
        if !lookups.behind || lookups.is_reading_sources() || resting || !on_disk {
            return;
        }
        lookups.behind = false;
        // The pages of a steady flow are gone by the next checkpoint, so the newest are left out
        // unless they are needed.
        let takes_newest = std::mem::take(&mut lookups.missed)
            || lookups.tables == Tables::Doubtful
            // They must never go back behind what they have.
            || lookups.has_newest(&self.state)
            || !self.state.facts.blocks.is_empty();
        let mut lineage = self.state.stamps.clone();
        lineage.pop_if(|_| !takes_newest);
        let Some(&target) = lineage.last() else { return };
        let is_due = |since: LogOffset| since < target.position;
        let mut unread =
            self.state.pages().filter(|(_, page)| is_due(page.since) && !page.is_loaded());
        let is_little = !takes_newest && unread.nth(PAGES_READ_UNINDEXED).is_none();
        if lookups.tables == Tables::Unused && is_little {
            return;
        }
        let sources: Vec<RowSource> =
            sources(&self.state).filter(|source| is_due(source.since)).collect();
        let outcome = if sources.is_empty() { Tables::Unused } else { Tables::Sound };
        lookups.indexing = Some((target, outcome));
        let job = Arc::new(IndexJob {
            lineage,
            sources,
            live_pages: self.state.pages().map(|((backlog, key), _)| (backlog, key)).collect(),
            clock: self.time.clock(),
        });
        lookups.rebuild = (lookups.tables == Tables::Doubtful).then(|| job.clone());
        self.jobs.push_back(StoreJob::Tables(TablesJob::Index(job)));
    }

    pub(crate) fn on_indexed(&mut self, result: Result<(), String>) {
        let Some((Stamp { position: reached, .. }, outcome)) = self.lookups.indexing.take() else {
            return;
        };
        // A search's Bloom filter may lack the keys that leave memory below.
        let drops_keys = self.state.facts.unindexed.first().is_some_and(|(at, _)| *at < reached);
        let has_searched = self.lookups.rebuild.take().is_some() || self.lookups.failure.is_some();
        if has_searched && (drops_keys || result.is_ok()) {
            self.jobs.push_back(StoreJob::Search(SearchJob::End));
        }
        self.give_back();
        self.lookups.failed_searches = 0;
        match result {
            Ok(()) => {
                (self.lookups.tables, self.lookups.reached) = (outcome, reached);
                self.lookups.failure = None;
            }
            // Later searches of the log find all that the job was to add, so memory lets go of it too.
            Err(cause) => self.on_tables_failed(cause),
        }
        let (lookups, state) = (&mut self.lookups, &mut self.state);
        // Answers given before this are stale wherever memory is about to stop covering for them.
        lookups.answers.retain(|query, _| matches!(query, Query::Exact(_)));
        for (_, facts) in state.facts.unindexed.extract_if(.., |(at, _)| *at < reached) {
            facts.keys().for_each(|key| drop(lookups.answers.remove(&fact_query(key))));
        }
        let mut unindexed = std::mem::take(&mut state.derived.unindexed);
        unindexed.retain(|id| state.page(*id).is_some_and(|page| page.since >= reached));
        state.derived.unindexed = unindexed;
    }

    pub(crate) fn on_found(&mut self, result: Result<Vec<(Query, Vec<Row>)>, String>) {
        let from_log = self.lookups.asking.take() == Some(Asked::Log);
        if from_log {
            let failed = &mut self.lookups.failed_searches;
            *failed = if result.is_ok() { 0 } else { *failed + 1 };
            self.give_back();
        }
        match result {
            Ok(answers) if from_log || self.lookups.tables == Tables::Sound => {
                // Under steady load somebody is always waiting, and asks again for what goes here.
                if self.lookups.answers.len() > 2 * waypost_api::limits::COMMIT_MESSAGES {
                    self.lookups.answers.clear();
                }
                self.lookups.answers.extend(answers);
            }
            Ok(_) => {}
            Err(cause) => self.on_tables_failed(cause),
        }
    }

    /// The answer about this fact has been used.
    pub fn forget_lookup(&mut self, key: &LookupKey) {
        if !self.lookups.answers.is_empty() {
            self.lookups.answers.remove(&fact_query(key));
        }
    }

    fn on_tables_failed(&mut self, cause: String) {
        let lookups = &mut self.lookups;
        let failures = lookups.failure.as_ref().map_or(0, |(_, failures, _)| *failures) + 1;
        if failures <= PATIENCE {
            tracing::warn!("the look-up tables failed, and will be rebuilt from the log: {cause}");
        }
        let until = self.now.steady + Period(RETRY_MS.0 * u64::from(failures - 1).min(10));
        lookups.failure = Some((cause, failures, until));
        lookups.tables = Tables::Doubtful;
        lookups.behind = true;
        lookups.answers.clear();
        self.schedule.at(until, Task::Tables);
    }
}
