//! Answers look-ups straight from the log while the look-up tables are checked or rebuilt, or
//! have failed.
//!
//! Reading the tables' sources takes a small fraction of the time that inserting their rows into
//! sled does. The first search for a key also fills a Bloom filter, so that later new keys, which
//! are nearly all keys, need no read at all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use waypost_storage::io::{IndexJob, Query, Row, RowSource, SearchJob, StoreEvent};

use super::Segments;
use super::indexer::read_rows;
use super::key_filter::KeyFilter;

/// The rows found so far, by the key or prefix that was asked for.
type Matches = BTreeMap<Vec<u8>, Vec<Row>>;

/// Answers look-ups by reading the log, while the tables cannot.
pub struct LogSearch {
    segments: Arc<Segments>,
    /// Has every record that the engine does not hold in memory.
    keys: Option<KeyFilter>,
    stopping: Arc<AtomicBool>,
}

impl LogSearch {
    /// A long search fails soon after `stopping` is set.
    pub fn new(segments: Arc<Segments>, stopping: Arc<AtomicBool>) -> Self {
        Self { segments, keys: None, stopping }
    }

    /// Does one job, and returns its answer if it calls for one.
    pub fn run(&mut self, job: SearchJob) -> Option<StoreEvent> {
        match job {
            SearchJob::LookUp { index, queries } => {
                Some(StoreEvent::Found(self.look_up(&index, queries)))
            }
            SearchJob::End => {
                self.keys = None;
                None
            }
        }
    }

    fn look_up(
        &mut self,
        index: &IndexJob,
        queries: Vec<Query>,
    ) -> Result<Vec<(Query, Vec<Row>)>, String> {
        let (mut records, mut pages) = (Matches::new(), Matches::new());
        for query in &queries {
            match query {
                Query::Exact(key) if self.keys.as_ref().is_some_and(|keys| !keys.may_have(key)) => {
                }
                Query::Exact(key) => drop(records.insert(key.clone(), Vec::new())),
                Query::Prefix(prefix) => drop(pages.insert(prefix.clone(), Vec::new())),
            }
        }
        if !records.is_empty() {
            self.find_records(index, &mut records)?;
        }
        if !pages.is_empty() {
            self.find_pages(index, &mut pages)?;
        }
        let answer = |query: Query| {
            let rows = match &query {
                Query::Exact(key) => records.remove(key),
                Query::Prefix(prefix) => pages.remove(prefix),
            };
            (query, rows.unwrap_or_default())
        };
        Ok(queries.into_iter().map(answer).collect())
    }

    /// Reads the newest block first, because a later record replaces an earlier one of the same key.
    fn find_records(&mut self, index: &IndexJob, matches: &mut Matches) -> Result<(), String> {
        let mut new_filter = self.keys.is_none().then(KeyFilter::default);
        let mut missing = matches.len();
        for block in index.sources.iter().rev().filter(|source| source.page.is_none()) {
            if missing == 0 && new_filter.is_none() {
                break;
            }
            for row in self.read(block)? {
                if let Some(filter) = &mut new_filter {
                    filter.add(&row);
                }
                if let Some(found) = matches.get_mut(&row.key).filter(|found| found.is_empty()) {
                    found.push(row);
                    missing -= 1;
                }
            }
        }
        self.keys = self.keys.take().or(new_filter);
        Ok(())
    }

    fn find_pages(&self, index: &IndexJob, matches: &mut Matches) -> Result<(), String> {
        let lengths: std::collections::BTreeSet<usize> = matches.keys().map(Vec::len).collect();
        for page in index.sources.iter().filter(|source| source.page.is_some()) {
            for row in self.read(page)? {
                for prefix in lengths.iter().filter_map(|length| row.key.get(..*length)) {
                    if let Some(found) = matches.get_mut(prefix) {
                        found.push(row.clone());
                    }
                }
            }
        }
        Ok(())
    }

    fn read(&self, source: &RowSource) -> Result<Vec<Row>, String> {
        if self.stopping.load(Ordering::Relaxed) {
            return Err("the node is stopping".to_owned());
        }
        read_rows(&self.segments, source)
    }
}
