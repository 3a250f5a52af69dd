//! Finding idempotency keys, old marks and message ids through the look-up tables.
//!
//! What the tables do not hold yet is still in memory, so an answer combines the two. While the
//! tables are checked or rebuilt, and for as long as they cannot be, as on a full disk, the store
//! searches the log in their place.

mod indexing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexing::{Finished, Indexing, PAGES_READ_UNINDEXED, PATIENCE, sources};
use waypost_api::{Error, limits};

use super::checkpoints::Checkpoints;
use super::env::{Chore, Env};
use super::log::Log;
use crate::ids::{BacklogId, LookupKey, PageId};
use crate::io::{Answers, IndexJob, Queries, Row, SearchJob, StoreJob, TablesJob};
use crate::rows::Probe;
use crate::schedule::{Stall, Step};
use crate::state::State;
use crate::units::Position;
use crate::values::LookupRecord;
use crate::{Map, Set};

/// Answers beyond this many are dropped as soon as no work is stalled.
const KEPT_ANSWERS: usize = 1024;
/// New keys stay in memory until the tables take them in. With this many checkpoints' worth of
/// them, look-ups wait for an index job instead of searching the log, which is backpressure.
const UNINDEXED_CHECKPOINTS: usize = 16;

/// Batches the queries of stalled work, and keeps the answers until that work runs again.
///
/// Invariant: a kept answer and the state in memory together never miss a match.
pub(crate) struct Lookups {
    indexing: Indexing,
    /// The queries for the next batch.
    wanted_keys: Set<LookupKey>,
    wanted_prefixes: BTreeSet<Vec<u8>>,
    /// Where the batch in flight was sent.
    in_flight: Option<Asked>,
    /// The kept answers.
    records: Map<LookupKey, Option<LookupRecord>>,
    rows: BTreeMap<Vec<u8>, Vec<Row>>,
    /// Searches of the log that have failed in a row since the last index job.
    failed_searches: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    Tables,
    Log,
}

impl Lookups {
    pub(crate) fn new(state: &State) -> Self {
        Self {
            indexing: Indexing::new(state),
            wanted_keys: Set::default(),
            wanted_prefixes: BTreeSet::new(),
            in_flight: None,
            records: Map::default(),
            rows: BTreeMap::new(),
            failed_searches: 0,
        }
    }

    /// Whether the store may be reading an index job's sources, whose segments must then stay.
    pub(crate) fn is_reading_sources(&self) -> bool {
        self.indexing.is_running() || self.in_flight == Some(Asked::Log)
    }

    pub(crate) fn problem(&self) -> Option<Error> {
        self.indexing.problem()
    }

    pub(crate) fn note_checkpoint(&mut self) {
        self.indexing.note_checkpoint();
    }

    /// Whether the tables have anything to find. Fails if neither they nor the log can be read.
    fn is_worth_asking(&self) -> Step<bool> {
        if self.indexing.are_tables_empty() {
            return Ok(false);
        }
        if self.failed_searches >= PATIENCE
            && let Some(problem) = self.problem()
        {
            return Err(problem.into());
        }
        Ok(true)
    }

    fn rows(&mut self, prefix: Vec<u8>) -> Step<&[Row]> {
        if !self.is_worth_asking()? {
            return Ok(&[]);
        }
        let Some(rows) = self.rows.get(&prefix) else {
            self.wanted_prefixes.insert(prefix);
            return Err(Stall::Wait);
        };
        Ok(rows)
    }

    fn record(&mut self, key: &LookupKey) -> Step<Option<LookupRecord>> {
        if !self.is_worth_asking()? {
            return Ok(None);
        }
        let Some(record) = self.records.get(key) else {
            self.wanted_keys.insert(*key);
            return Err(Stall::Wait);
        };
        Ok(*record)
    }

    pub(crate) fn look_up(&mut self, key: &LookupKey, log: &Log) -> Step<Option<LookupRecord>> {
        let records = &log.state().lookup_records;
        let record = match records.in_memory(key) {
            None if !records.blocks.is_empty() => self.record(key)?,
            known => known,
        };
        Ok(record.filter(|record| record.expires() > log.time().clock()))
    }

    pub(crate) fn forget(&mut self, key: &LookupKey) {
        self.records.swap_remove(key);
    }

    pub(crate) fn pages_with(
        &mut self,
        probe: Probe,
        backlog: Option<BacklogId>,
        state: &State,
    ) -> Step<BTreeSet<PageId>> {
        let first = (backlog.unwrap_or(BacklogId(0)), Position::MIN);
        let last = (backlog.unwrap_or(BacklogId(u32::MAX)), Position::MAX);
        let mut pages: BTreeSet<PageId> =
            state.derived.unindexed.range(first..=last).copied().collect();
        // Reading all pages that the tables lack would be a scan, and would fill the memory.
        let mut on_disk = pages.iter().filter(|id| state.span_to_load(**id).is_some());
        let tables_can_help = self.indexing.is_running() || self.indexing.can_catch_up(state);
        if tables_can_help && on_disk.nth(PAGES_READ_UNINDEXED).is_some() {
            if !self.indexing.is_running() {
                self.indexing.note_waiting_lookup();
            }
            return Err(Stall::Wait);
        }
        let dirty = state.derived.dirty.range(first..=last);
        pages.extend(dirty.filter(|id| state.page(**id).is_some_and(|page| page.cache.grown)));
        let has_all_pages = backlog
            .and_then(|id| state.backlogs.get(&id))
            .is_some_and(|backlog| backlog.pages.len() == pages.len());
        if !has_all_pages {
            let indexed = self.rows(probe.query(backlog))?.iter().filter_map(Row::page);
            pages.extend(indexed.filter(|id| state.page(*id).is_some()));
        }
        Ok(pages)
    }

    /// Drops the answers if there are many. No work may be stalled, or it would lose its answer.
    pub(crate) fn trim_answers(&mut self) {
        if self.in_flight.is_none() {
            self.drop_answers_beyond(KEPT_ANSWERS);
        }
    }

    /// Drops all answers if there are more than `most`.
    fn drop_answers_beyond(&mut self, most: usize) {
        if self.records.len() + self.rows.len() > most {
            self.records = Map::default();
            self.rows.clear();
        }
    }

    /// Sends the store the next batch of queries and the next index job, as far as they are due.
    pub(crate) fn submit_jobs(&mut self, checkpoints: &Checkpoints, log: &Log, env: &mut Env) {
        if self.indexing.are_tables_sound() && self.has_batch() {
            let queries = self.take_batch(Asked::Tables);
            env.submit(StoreJob::Tables(TablesJob::LookUp(queries)));
        }
        let state = log.state();
        let has_too_many_keys = state.lookup_records.unindexed.len() >= UNINDEXED_CHECKPOINTS;
        // A search of the log must end first, or its answers would be older than the tables.
        if self.indexing.is_due()
            && !self.is_reading_sources()
            && (has_too_many_keys || !self.indexing.is_backing_off(env.now.steady))
            && are_sources_on_disk(checkpoints, log)
            && let Some(job) = self.indexing.start(state, log.time().clock())
        {
            env.submit(StoreJob::Tables(TablesJob::Index(job)));
        }
        if self.has_batch()
            && !has_too_many_keys
            && let Some(index) = self.sources_to_search(checkpoints, log)
        {
            let queries = self.take_batch(Asked::Log);
            env.submit(StoreJob::Search(SearchJob::LookUp { index, queries }));
        }
    }

    fn has_batch(&self) -> bool {
        self.in_flight.is_none()
            && !(self.wanted_keys.is_empty() && self.wanted_prefixes.is_empty())
    }

    fn take_batch(&mut self, asked: Asked) -> Queries {
        self.in_flight = Some(asked);
        Queries {
            keys: std::mem::take(&mut self.wanted_keys).into_iter().collect(),
            prefixes: std::mem::take(&mut self.wanted_prefixes).into_iter().collect(),
        }
    }

    /// What the store is to search in place of the tables, if anything. While failed tables wait
    /// for their next index job, the list is made afresh each time, as reclaiming moves the sources.
    fn sources_to_search(&self, checkpoints: &Checkpoints, log: &Log) -> Option<Arc<IndexJob>> {
        if self.indexing.is_running() {
            return self.indexing.rebuild();
        }
        if !self.indexing.have_tables_failed() || !are_sources_on_disk(checkpoints, log) {
            return None;
        }
        Some(Arc::new(IndexJob {
            lineage: Vec::new(),
            sources: sources(log.state()).collect(),
            live_pages: BTreeSet::new(),
            clock: log.time().clock(),
        }))
    }

    /// Lets go of what memory held for the index job. That is right even if the job has failed,
    /// because later searches of the log find all that it was to add.
    pub(crate) fn on_indexed(&mut self, result: Result<(), String>, log: &mut Log, env: &mut Env) {
        let Finished { reached, had_stand_in } = self.indexing.finish(&result);
        let dropped = log.state_mut().forget_unindexed_below(reached);
        // A search's Bloom filter may lack the keys that have just left memory.
        if had_stand_in && (!dropped.is_empty() || result.is_ok()) {
            env.submit(StoreJob::Search(SearchJob::End));
        }
        self.failed_searches = 0;
        if let Err(cause) = result {
            self.on_tables_failed(cause, env);
        }
        // An earlier answer is stale wherever memory has stopped covering for it: for all pages,
        // and for the dropped keys.
        self.rows.clear();
        self.records.retain(|key, _| !dropped.iter().any(|batch| batch.records.contains_key(key)));
    }

    pub(crate) fn on_found(&mut self, result: Result<Answers, String>, env: &mut Env) {
        let asked = self.in_flight.take().expect("a batch of queries was in flight");
        if asked == Asked::Log {
            self.failed_searches =
                if result.is_ok() { 0 } else { self.failed_searches.saturating_add(1) };
        }
        match result {
            Ok(answers) if asked == Asked::Log || self.indexing.are_tables_sound() => {
                // Under steady load some work is always stalled, so `trim_answers` is never called.
                // Work whose answer is dropped here asks again.
                self.drop_answers_beyond(2 * limits::COMMIT_MESSAGES);
                let records = answers.records.into_iter();
                self.records.extend(records.map(|(key, found)| (key, found.map(|it| it.unpack()))));
                self.rows.extend(answers.rows);
            }
            Ok(_) => {}
            Err(cause) => self.on_tables_failed(cause, env),
        }
    }

    fn on_tables_failed(&mut self, cause: String, env: &mut Env) {
        self.drop_answers_beyond(0);
        let retry_at = self.indexing.fail(cause, env.now.steady);
        env.schedule.at(retry_at, Chore::RetryTables);
    }
}

/// The store reads only what is synced, which a new checkpoint or a moved block may not be yet.
fn are_sources_on_disk(checkpoints: &Checkpoints, log: &Log) -> bool {
    let blocks = &log.state().lookup_records.blocks;
    !checkpoints.is_in_flight() && blocks.iter().all(|block| block.span.end() <= log.synced())
}
