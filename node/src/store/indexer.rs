//! Keeps the look-up tables level with the log.
//!
//! Invariant: a look-up is answered only from tables that hold every row and record of their stamp.
//! The rows are never synced, so a digest is stored with the stamp, and in any doubt the tables are
//! emptied and built again. The records do not outlast the process, so its first job adds them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use waypost_api::Error;
use waypost_storage::LogOffset;
use waypost_storage::io::{
    Answers, IndexJob, Queries, ReadFailure, Row, RowSource, Stamp, StoreEvent, TablesJob,
};

use super::Segments;
use super::records::{RecordIndex, ScratchFiles};

/// Rows read at a time.
const SCAN_ROWS: usize = 256;
/// Rows checked for staleness for each one added. Above 1, stale rows cannot pile up.
const SWEPT_PER_ROW: usize = 2;
const SOURCES_PER_FLUSH: u32 = 16;
/// Below every row's key. Tables without it are emptied, so a new layout needs only a new key.
const SEAL_KEY: &[u8] = b"2";

/// An ordered map on disk, which may lose or damage anything at a crash, and temporary files
/// beside it.
pub trait Tables: ScratchFiles + Send {
    /// Up to `limit` rows, from the key `from` on.
    fn scan(&mut self, from: &[u8], limit: usize) -> Result<Vec<Row>, String>;
    /// The value under `key`.
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, String>;
    /// Returns the value that the key had.
    fn insert(&mut self, row: &Row) -> Result<Option<Vec<u8>>, String>;
    /// Removes the row under `key`, if there is one.
    fn remove(&mut self, key: &[u8]) -> Result<(), String>;
    /// Writes out the changes so far. No confirmation rests on this.
    fn flush(&mut self) -> Result<(), String>;
    /// Removes everything, whatever state it is in.
    fn clear(&mut self) -> Result<(), String>;
    /// Fails if the disk is too full to begin writing.
    fn check_room(&mut self) -> Result<(), String>;
}

/// Stored under [`SEAL_KEY`], after the rows that it covers.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Seal {
    stamp: Stamp,
    digest: Digest,
}

/// A digest of a set of rows, which does not depend on their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Digest {
    rows: u64,
    hashes: u64,
}

impl Digest {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        self.rows += 1;
        self.hashes ^= hash(key, value);
    }

    fn subtract(&mut self, key: &[u8], value: &[u8]) {
        self.rows = self.rows.wrapping_sub(1);
        self.hashes ^= hash(key, value);
    }
}

fn hash(key: &[u8], value: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(value, xxhash_rust::xxh3::xxh3_64(key))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// As an earlier run left them.
    Unchecked,
    Doubtful,
    At(Stamp),
}

/// Fills the look-up tables from what checkpoints have stored in the log, and answers queries.
pub struct Indexer {
    tables: Box<dyn Tables>,
    segments: Arc<Segments>,
    state: State,
    digest: Digest,
    records: RecordIndex,
    /// `records` has the blocks that were first written below this offset.
    records_end: LogOffset,
    /// The sweep goes on after this key.
    swept_to: Vec<u8>,
    stopping: Arc<AtomicBool>,
}

impl Indexer {
    /// A long job fails soon after `stopping` is set.
    pub fn new(
        tables: Box<dyn Tables>,
        segments: Arc<Segments>,
        stopping: Arc<AtomicBool>,
    ) -> Self {
        Self {
            tables,
            segments,
            state: State::Unchecked,
            digest: Digest::default(),
            records: RecordIndex::default(),
            records_end: LogOffset::MIN,
            swept_to: SEAL_KEY.to_vec(),
            stopping,
        }
    }

    /// Does one job. A failure is part of the answer.
    pub fn run(&mut self, job: TablesJob) -> StoreEvent {
        match job {
            TablesJob::Index(job) => StoreEvent::Indexed(self.index(&job)),
            TablesJob::LookUp(queries) => StoreEvent::Found(self.look_up(queries)),
        }
    }

    fn look_up(&mut self, Queries { keys, prefixes }: Queries) -> Result<Answers, String> {
        if !matches!(self.state, State::At(_)) {
            return Err("the look-up tables have to be built again".to_owned());
        }
        let records = self.records.find(keys).inspect_err(|_| self.state = State::Doubtful)?;
        let rows =
            prefixes.into_iter().map(|prefix| self.find_rows(&prefix).map(|it| (prefix, it)));
        Ok(Answers { records, rows: rows.collect::<Result<_, _>>()? })
    }

    fn find_rows(&mut self, prefix: &[u8]) -> Result<Vec<Row>, String> {
        // Most prefixes have a row or two, so the steps start small.
        let (mut found, mut from, mut limit) = (Vec::new(), prefix.to_vec(), 4);
        loop {
            let rows = self.on_tables(|tables| tables.scan(&from, limit))?;
            let before = found.len();
            found.extend(rows.into_iter().take_while(|row| row.key.starts_with(prefix)));
            match found.last() {
                Some(last) if found.len() - before == limit => from = after(&last.key),
                _ => return Ok(found),
            }
            limit = SCAN_ROWS;
        }
    }

    fn index(&mut self, job: &IndexJob) -> Result<(), String> {
        let Some(&target) = job.lineage.last() else { return Ok(()) };
        if job.sources.is_empty() {
            // Nothing is left to find, so the tables need no files at all.
            self.clear()?;
            self.state = State::At(target);
            return Ok(());
        }
        if self.state == State::Unchecked {
            self.state = self.check(job).unwrap_or_else(|cause| {
                tracing::warn!("building the look-up tables again: {cause}");
                State::Doubtful
            });
        }
        self.check_running()?;
        let since = match self.state {
            State::At(stamp) if stamp == target => return self.add_records(job),
            State::At(stamp) if job.lineage.contains(&stamp) => stamp.position,
            _ => self.clear().map(|()| LogOffset::MIN)?,
        };
        self.add_records(job)?;
        let is_new_page = |source: &&RowSource| source.page.is_some() && source.since >= since;
        let mut sources = job.sources.iter().filter(is_new_page).peekable();
        if let Err(cause) = self.tables.check_room() {
            if sources.peek().is_some() {
                return Err(cause);
            }
        } else {
            for (source, count) in sources.zip(1..) {
                self.add_rows(job, source)?;
                // sled keeps in memory what it has not written.
                if count % SOURCES_PER_FLUSH == 0 {
                    self.on_tables(|tables| tables.flush())?;
                }
            }
            self.sweep(job, SCAN_ROWS)?;
            let seal = postcard::to_stdvec(&Seal { stamp: target, digest: self.digest });
            let value = seal.map_err(|cause| cause.to_string())?;
            self.on_tables(|tables| tables.insert(&Row { key: SEAL_KEY.to_vec(), value }))?;
            self.on_tables(|tables| tables.flush())?;
        }
        self.state = State::At(target);
        Ok(())
    }

    /// Reads every row, because sled can come back from a crash or damage with some of them gone.
    fn check(&mut self, job: &IndexJob) -> Result<State, String> {
        let Some(seal) = self.tables.get(SEAL_KEY)? else { return Ok(State::Doubtful) };
        let seal: Seal = postcard::from_bytes(&seal).map_err(|cause| cause.to_string())?;
        if !job.lineage.contains(&seal.stamp) {
            return Err("they belong to another state of the log".to_owned());
        }
        let mut from = after(SEAL_KEY);
        self.digest = Digest::default();
        loop {
            self.check_running()?;
            let rows = self.tables.scan(&from, SCAN_ROWS)?;
            rows.iter().for_each(|row| self.digest.add(&row.key, &row.value));
            match rows.last() {
                Some(last) if self.digest.rows <= seal.digest.rows => from = after(&last.key),
                _ if self.digest == seal.digest => return Ok(State::At(seal.stamp)),
                _ => return Err("their rows do not match their digest".to_owned()),
            }
        }
    }

    /// Adds the blocks of look-up records that are new to this process.
    fn add_records(&mut self, job: &IndexJob) -> Result<(), String> {
        self.records.drop_expired(job.clock);
        let since = self.records_end;
        for block in job.sources.iter().filter(|it| it.page.is_none() && it.since >= since) {
            self.check_running()?;
            self.tables.check_room()?;
            let records = read(&self.segments, block, RowSource::records)?;
            let added = self.records.add(records, job.clock, &mut *self.tables);
            added.inspect_err(|_| self.state = State::Doubtful)?;
            self.records_end = block.since + 1;
        }
        Ok(())
    }

    fn add_rows(&mut self, job: &IndexJob, page: &RowSource) -> Result<(), String> {
        self.check_running()?;
        let rows = read(&self.segments, page, RowSource::rows)?;
        for row in rows.iter().filter(|row| job.keeps(row)) {
            if let Some(old) = self.on_tables(|tables| tables.insert(row))? {
                self.digest.subtract(&row.key, &old);
            }
            self.digest.add(&row.key, &row.value);
        }
        self.sweep(job, rows.len() * SWEPT_PER_ROW)
    }

    /// Checks the next `count` rows, and removes those that nothing needs.
    fn sweep(&mut self, job: &IndexJob, count: usize) -> Result<(), String> {
        let from = after(&self.swept_to);
        let rows = self.on_tables(|tables| tables.scan(&from, count))?;
        for row in rows.iter().filter(|row| !job.keeps(row)) {
            self.on_tables(|tables| tables.remove(&row.key))?;
            self.digest.subtract(&row.key, &row.value);
        }
        if rows.len() < count {
            self.swept_to = SEAL_KEY.to_vec();
        } else if let Some(last) = rows.last() {
            self.swept_to.clone_from(&last.key);
        }
        Ok(())
    }

    fn clear(&mut self) -> Result<(), String> {
        self.state = State::Doubtful;
        self.digest = Digest::default();
        (self.records, self.records_end) = (RecordIndex::default(), LogOffset::MIN);
        self.tables.clear()
    }

    fn on_tables<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Tables) -> Result<T, String>,
    ) -> Result<T, String> {
        work(&mut *self.tables).inspect_err(|_| self.state = State::Doubtful)
    }

    fn check_running(&self) -> Result<(), String> {
        match self.stopping.load(Ordering::Relaxed) {
            true => Err("the node is stopping".to_owned()),
            false => Ok(()),
        }
    }
}

/// Reads `source` from the log, and returns what `decode` makes of it.
pub(super) fn read<T>(
    segments: &Segments,
    source: &RowSource,
    decode: fn(&RowSource, &[u8]) -> Result<T, Error>,
) -> Result<T, String> {
    let bytes = segments.read(source.span);
    let bytes = bytes.map_err(
        |(ReadFailure::Missing(text) | ReadFailure::Corrupt(text) | ReadFailure::Io(text))| text,
    )?;
    decode(source, &bytes).map_err(|error| {
        let path = segments.path(source.span.at.0 / segments.segment_bytes);
        format!("{}: {error}", path.display())
    })
}

/// The lowest key above `key`.
fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
