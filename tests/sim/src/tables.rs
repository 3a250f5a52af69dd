//! Look-up tables in memory, as unreliable as sled after a power cut.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use waypost_node::store::{ScratchFile, ScratchFiles, Tables};
use waypost_storage::io::Row;

use crate::{lock, one_in};

type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Default)]
struct State {
    rows: Rows,
    /// What the last power cut left; the next one may go back to it.
    earlier: Rows,
    /// Calls left until one fails.
    countdown: Option<u32>,
    is_full: bool,
    /// The temporary files that are open.
    files: usize,
}

/// A handle: its clones are the same tables.
#[derive(Clone, Default)]
pub struct SimTables(Arc<Mutex<State>>);

impl SimTables {
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(State { files: 0, ..lock(&self.0).clone() })))
    }

    pub fn rows(&self) -> usize {
        lock(&self.0).rows.len()
    }

    pub fn temporary_files(&self) -> usize {
        lock(&self.0).files
    }

    /// As if their folder had been deleted. For a node that is not running.
    pub fn delete(&self) {
        lock(&self.0).rows.clear();
    }

    /// One call fails, after `calls` that work.
    pub fn fail_after(&self, calls: u32) {
        lock(&self.0).countdown = Some(calls);
    }

    /// As on a full disk, they cannot begin to take in rows.
    pub fn fill(&self) {
        lock(&self.0).is_full = true;
    }

    pub fn mend(&self) {
        let state = &mut *lock(&self.0);
        (state.countdown, state.is_full) = (None, false);
    }

    pub(crate) fn cut_power(&self, random: &mut Rng) {
        let State { rows, earlier, .. } = &mut *lock(&self.0);
        match random.u32(..6) {
            0 => rows.clear(),
            1 => rows.retain(|_, _| !one_in(random, 8)),
            2 => rows.clone_from(earlier),
            _ => earlier.clone_from(rows),
        }
    }

    fn with_rows<T>(&self, work: impl FnOnce(&mut Rows) -> T) -> Result<T, String> {
        let state = &mut *lock(&self.0);
        let fails = state.countdown == Some(0);
        state.countdown = state.countdown.and_then(|left| left.checked_sub(1));
        if fails { Err("tables: input/output error".to_owned()) } else { Ok(work(&mut state.rows)) }
    }
}

/// Its reads and writes count among the calls that can fail.
struct TemporaryFile {
    tables: SimTables,
    bytes: Vec<u8>,
}

impl ScratchFile for TemporaryFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> Result<(), String> {
        let end = offset as usize + bytes.len();
        self.bytes.resize(end.max(self.bytes.len()), 0);
        self.tables.with_rows(|_| self.bytes[offset as usize..end].copy_from_slice(bytes))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), String> {
        let bytes = &self.bytes[offset as usize..][..buffer.len()];
        self.tables.with_rows(|_| buffer.copy_from_slice(bytes))
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        lock(&self.tables.0).files -= 1;
    }
}

impl ScratchFiles for SimTables {
    fn create_scratch_file(&mut self) -> Result<Box<dyn ScratchFile>, String> {
        self.with_rows(|_| ())?;
        lock(&self.0).files += 1;
        Ok(Box::new(TemporaryFile { tables: self.clone(), bytes: Vec::new() }))
    }
}

impl Tables for SimTables {
    fn scan(&mut self, from: &[u8], limit: usize) -> Result<Vec<Row>, String> {
        self.with_rows(|rows| {
            let rows = rows.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)).take(limit);
            rows.map(|(key, value)| Row { key: key.clone(), value: value.clone() }).collect()
        })
    }

    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, String> {
        self.with_rows(|rows| rows.get(key).cloned())
    }

    fn insert(&mut self, row: &Row) -> Result<Option<Vec<u8>>, String> {
        self.with_rows(|rows| rows.insert(row.key.clone(), row.value.clone()))
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), String> {
        self.with_rows(|rows| drop(rows.remove(key)))
    }

    fn flush(&mut self) -> Result<(), String> {
        self.with_rows(|_| ())
    }

    fn clear(&mut self) -> Result<(), String> {
        self.with_rows(Rows::clear)
    }

    fn check_room(&mut self) -> Result<(), String> {
        if lock(&self.0).is_full { Err("tables: the disk is full".to_owned()) } else { Ok(()) }
    }
}
