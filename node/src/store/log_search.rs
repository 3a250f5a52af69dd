//! Answers look-ups straight from the log while the look-up tables are checked or rebuilt, or
//! have failed.
//!
//! Reading the tables' sources takes a fraction of the time that building the tables does. The
//! first search for a key also fills a Bloom filter, so that later new keys, which are nearly all
//! keys, need no read at all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastbloom::BloomFilter;
use waypost_api::Error;
use waypost_storage::Map;
use waypost_storage::io::{
    Answers, IndexJob, Queries, RecordAnswer, Row, RowSource, SearchJob, StoreEvent,
};
use waypost_storage::state::LookupKey;

use super::Segments;
use super::indexer::read;

/// 4 MiB. Beyond a million records, ever more new keys get through the filter.
const FILTER_BITS: usize = 32 << 20;
const FILTER_HASHES: u32 = 4;

/// The rows found so far, by the prefix that was asked for.
type Matches = BTreeMap<Vec<u8>, Vec<Row>>;

/// Answers look-ups by reading the log, while the tables cannot.
pub struct LogSearch {
    segments: Arc<Segments>,
    /// Has every record that the engine does not hold in memory.
    keys: Option<BloomFilter>,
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

    fn look_up(&mut self, index: &IndexJob, queries: Queries) -> Result<Answers, String> {
        let records = self.find_records(index, queries.keys)?;
        let mut rows: Matches = queries.prefixes.into_iter().map(|it| (it, Vec::new())).collect();
        if !rows.is_empty() {
            self.find_pages(index, &mut rows)?;
        }
        Ok(Answers { records, rows: rows.into_iter().collect() })
    }

    /// Reads the newest block first, because a later record replaces an earlier one of the same key.
    fn find_records(
        &mut self,
        index: &IndexJob,
        keys: Vec<LookupKey>,
    ) -> Result<Vec<RecordAnswer>, String> {
        let empty_filter =
            || BloomFilter::with_num_bits(FILTER_BITS).seed(&0).hashes(FILTER_HASHES);
        let mut new_filter = (self.keys.is_none() && !keys.is_empty()).then(empty_filter);
        let may_exist =
            |key: &LookupKey| self.keys.as_ref().is_none_or(|it| it.contains_hash(key.prefix()));
        let mut missing = keys.iter().filter(|key| may_exist(key)).count();
        let mut answers: Map<_, _> = keys.into_iter().map(|key| (key, None)).collect();
        for block in index.sources.iter().rev().filter(|source| source.page.is_none()) {
            if missing == 0 && new_filter.is_none() {
                break;
            }
            for record in self.read(block, RowSource::records)? {
                let key = record.key();
                if let Some(filter) = &mut new_filter {
                    filter.insert_hash(key.prefix());
                }
                if let Some(answer @ None) = answers.get_mut(&key)
                    && may_exist(&key)
                {
                    *answer = Some(record);
                    missing -= 1;
                }
            }
        }
        self.keys = self.keys.take().or(new_filter);
        Ok(answers.into_iter().collect())
    }

    fn find_pages(&self, index: &IndexJob, matches: &mut Matches) -> Result<(), String> {
        let lengths: BTreeSet<usize> = matches.keys().map(Vec::len).collect();
        for page in index.sources.iter().filter(|source| source.page.is_some()) {
            for row in self.read(page, RowSource::rows)? {
                for prefix in lengths.iter().filter_map(|length| row.key.get(..*length)) {
                    if let Some(found) = matches.get_mut(prefix) {
                        found.push(row.clone());
                    }
                }
            }
        }
        Ok(())
    }

    fn read<T>(
        &self,
        source: &RowSource,
        decode: fn(&RowSource, &[u8]) -> Result<T, Error>,
    ) -> Result<T, String> {
        if self.stopping.load(Ordering::Relaxed) {
            return Err("the node is stopping".to_owned());
        }
        read(&self.segments, source, decode)
    }
}
