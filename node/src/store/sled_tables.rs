//! The look-up tables in sled. It is opened at the first use, and has no files while it is empty.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{fs, io};

use waypost_storage::io::Row;

use super::{ScratchFile, ScratchFiles, Tables};
use crate::platform;

/// sled takes several times this much memory.
const CACHE_BYTES: u64 = 2 << 20;
/// sled can hang on a full disk, so it is not written with less than this to spare.
const ROOM_BYTES: u64 = 4 << 20;
/// This file is there while sled opens, so damage that ends the process does so only once.
const OPENING: &str = "opening";

/// A running node's [`Tables`], kept in sled.
pub struct SledTables {
    path: PathBuf,
    db: Option<sled::Db>,
}

impl SledTables {
    /// The tables in the folder `path`, which are opened on first use.
    pub fn new(path: PathBuf) -> Self {
        Self { path, db: None }
    }

    fn open(&self) -> sled::Result<sled::Db> {
        platform::create_folder(&self.path)?;
        let opening = self.path.join(OPENING);
        fs::File::create_new(&opening)?;
        let config = sled::Config::new().path(&self.path).cache_capacity(CACHE_BYTES);
        let db = config.flush_every_ms(None).open()?;
        platform::patiently(|| fs::remove_file(&opening))?;
        Ok(db)
    }

    /// sled panics on some kinds of damage.
    fn with_db<T>(&mut self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, String> {
        let outcome = catch_unwind(AssertUnwindSafe(|| match &self.db {
            Some(db) => work(db),
            None => self.open().and_then(|db| work(self.db.insert(db))),
        }));
        match outcome {
            Ok(outcome) => outcome.map_err(|cause| self.describe(cause)),
            Err(_) => Err(self.describe("its files are damaged")),
        }
    }

    fn is_absent(&self) -> bool {
        self.db.is_none() && !self.path.exists()
    }

    fn close(&mut self) {
        let db = self.db.take();
        // It writes as it closes, which may fail like any other use; the next check shows that.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(db)));
    }

    fn describe(&self, cause: impl std::fmt::Display) -> String {
        describe(&self.path, cause)
    }
}

fn describe(folder: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot use {}: {cause}", folder.display())
}

/// The system removes it when it is closed, also if the process is killed.
struct TemporaryFile {
    file: fs::File,
    folder: PathBuf,
}

impl ScratchFile for TemporaryFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> Result<(), String> {
        platform::write_at(&self.file, bytes, offset).map_err(|cause| describe(&self.folder, cause))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), String> {
        platform::read_at(&self.file, buffer, offset).map_err(|cause| describe(&self.folder, cause))
    }
}

impl ScratchFiles for SledTables {
    fn create_scratch_file(&mut self) -> Result<Box<dyn ScratchFile>, String> {
        let file =
            platform::create_folder(&self.path).and_then(|()| tempfile::tempfile_in(&self.path));
        let file = file.map_err(|cause| self.describe(cause))?;
        Ok(Box::new(TemporaryFile { file, folder: self.path.clone() }))
    }
}

impl Tables for SledTables {
    fn scan(&mut self, from: &[u8], limit: usize) -> Result<Vec<Row>, String> {
        if self.is_absent() {
            return Ok(Vec::new());
        }
        let row = |(key, value): (sled::IVec, sled::IVec)| Row {
            key: key.to_vec(),
            value: value.to_vec(),
        };
        self.with_db(|db| db.range(from..).take(limit).map(|found| found.map(row)).collect())
    }

    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, String> {
        if self.is_absent() {
            return Ok(None);
        }
        self.with_db(|db| Ok(db.get(key)?.map(|value| value.to_vec())))
    }

    fn insert(&mut self, row: &Row) -> Result<Option<Vec<u8>>, String> {
        self.with_db(|db| Ok(db.insert(&row.key, &*row.value)?.map(|value| value.to_vec())))
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), String> {
        self.with_db(|db| db.remove(key).map(drop))
    }

    fn flush(&mut self) -> Result<(), String> {
        self.with_db(|db| db.flush().map(drop))
    }

    fn clear(&mut self) -> Result<(), String> {
        self.close();
        match platform::patiently(|| fs::remove_dir_all(&self.path)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.describe(cause)),
            _ => Ok(()),
        }
    }

    fn check_room(&mut self) -> Result<(), String> {
        let data = self.path.parent().unwrap_or(&self.path);
        match fs4::available_space(data).map_err(|cause| self.describe(cause))? {
            ..ROOM_BYTES => Err(self.describe("the disk is full")),
            _ => Ok(()),
        }
    }
}

impl Drop for SledTables {
    fn drop(&mut self) {
        self.close();
    }
}
