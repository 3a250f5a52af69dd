//! A disk in memory that does the worst that a real one may.
//!
//! What has not been synced may be kept, lost or garbled in any part, names included. A failed
//! sync forgets its pages, which may still read as if they had been written.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use waypost_node::store::{Disk, DiskFile};

use crate::{lock, one_in};

/// Far below a real sector, so that even a header can be torn.
const SECTOR_BYTES: usize = 16;

/// A call that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Open,
    Read,
    /// It fails part of the way through.
    Write,
    Sync,
    /// Creating, renaming or removing.
    Name,
    SyncNames,
}

#[derive(Clone, Default)]
struct Content {
    /// What a read sees.
    cached: Vec<u8>,
    /// What a power cut leaves.
    durable: Vec<u8>,
    dirty: Vec<Range<usize>>,
}

/// `file` loses the name `from` and takes the name `to`, in one step.
#[derive(Clone)]
struct Naming {
    file: usize,
    from: Option<String>,
    to: Option<String>,
}

impl Naming {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            names.retain(|_, file| *file != self.file);
            names.insert(to.clone(), self.file);
        }
    }
}

#[derive(Clone)]
struct State {
    random: Rng,
    files: BTreeMap<usize, Content>,
    next_file: usize,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<Naming>,
    limit_bytes: Option<u64>,
    names_frozen: bool,
    failing: Vec<Operation>,
    /// Changes left until the machine stops.
    countdown: Option<u32>,
    halted: bool,
    bytes_read: u64,
}

/// A handle: its clones are the same disk.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: Rng::with_seed(seed),
            files: BTreeMap::new(),
            next_file: 0,
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            limit_bytes: None,
            names_frozen: false,
            failing: Vec::new(),
            countdown: None,
            halted: false,
            bytes_read: 0,
        })))
    }

    /// Another, healthy disk, with what this one would hold after a power cut now.
    pub fn copy(&self) -> Self {
        let copy = Self(Arc::new(Mutex::new(lock(&self.0).clone())));
        copy.mend();
        copy.cut_power();
        copy
    }

    /// The next such call fails with an I/O error.
    pub fn fail_next(&self, operation: Operation) {
        lock(&self.0).failing.push(operation);
    }

    /// The files may take this many bytes together.
    pub fn limit(&self, bytes: u64) {
        lock(&self.0).limit_bytes = Some(bytes);
    }

    /// Something else takes all the free space.
    pub fn fill(&self) {
        self.limit(self.used_bytes());
    }

    /// As if the folder had lost its write permission.
    pub fn freeze_names(&self) {
        lock(&self.0).names_frozen = true;
    }

    /// Ends every fault that is set or waiting.
    pub fn mend(&self) {
        let state = &mut *lock(&self.0);
        (state.limit_bytes, state.names_frozen, state.countdown) = (None, false, None);
        state.failing.clear();
    }

    /// After `changes` more writes, syncs and renames, every call fails until the next crash.
    pub fn halt_after(&self, changes: u32) {
        lock(&self.0).countdown = Some(changes);
    }

    pub fn is_halted(&self) -> bool {
        lock(&self.0).halted
    }

    /// The process has died, and the system goes on with its cache.
    pub fn end_process(&self) {
        let state = &mut *lock(&self.0);
        (state.countdown, state.halted) = (None, false);
        state.forget_unnamed_files();
    }

    pub fn cut_power(&self) {
        {
            let State { random, files, names, durable_names, unsynced_names, .. } =
                &mut *lock(&self.0);
            for content in files.values_mut() {
                content.write_back_in_part(random);
                content.cached.clone_from(&content.durable);
            }
            for naming in unsynced_names.drain(..).filter(|_| random.bool()) {
                naming.apply(durable_names);
            }
            names.clone_from(durable_names);
        }
        self.end_process();
    }

    pub fn used_bytes(&self) -> u64 {
        lock(&self.0).used_bytes()
    }

    /// All that has been read from the disk so far.
    pub fn bytes_read(&self) -> u64 {
        lock(&self.0).bytes_read
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.0).names.keys().cloned().collect()
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<String> {
        lock(&self.0).names.keys().filter(|name| name.ends_with(".seg")).cloned().collect()
    }

    /// Every file's name and bytes.
    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let state = lock(&self.0);
        let content = |(name, file): (&String, _)| (name.clone(), state.files[file].cached.clone());
        state.names.iter().map(content).collect()
    }

    /// The first file and offset that hold `bytes`.
    pub fn find(&self, bytes: &[u8]) -> Option<(String, usize)> {
        self.contents().into_iter().find_map(|(name, content)| {
            Some((name, content.windows(bytes.len()).position(|window| window == bytes)?))
        })
    }

    /// Damages a file behind the store's back, on disk and in the cache.
    pub fn alter(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *lock(&self.0);
        let content = state.content(state.names[name]);
        change(&mut content.cached);
        content.durable.clone_from(&content.cached);
        content.dirty.clear();
    }

    fn handle(&self, file: usize) -> Arc<dyn DiskFile> {
        Arc::new(SimFile { disk: self.clone(), file })
    }
}

impl Content {
    /// Some of what is dirty reaches the disk, and the rest never will.
    fn write_back_in_part(&mut self, random: &mut Rng) {
        if random.bool() {
            self.durable.resize(self.cached.len(), 0);
        }
        let kept_in_four = random.u32(0..=4);
        for range in self.dirty.drain(..) {
            let range = range.start..range.end.min(self.durable.len());
            let torn = random.bool();
            let mut kept = random.u32(..4) < kept_in_four;
            for at in range {
                if torn && at % SECTOR_BYTES == 0 {
                    kept = random.u32(..4) < kept_in_four;
                }
                if kept {
                    self.durable[at] = self.cached[at];
                } else if torn && self.durable[at] != self.cached[at] && one_in(random, 64) {
                    self.durable[at] = random.u8(..);
                }
            }
        }
    }
}

impl State {
    fn check_running(&mut self, changes: bool) -> io::Result<()> {
        if changes && let Some(left) = self.countdown {
            self.halted |= left == 0;
            self.countdown = left.checked_sub(1);
        }
        if self.halted { Err(io::Error::other("the machine has stopped")) } else { Ok(()) }
    }

    fn check_failing(&mut self, operation: Operation) -> io::Result<()> {
        let place = self.failing.iter().position(|failing| *failing == operation);
        match place.map(|place| self.failing.remove(place)) {
            Some(_) => Err(io::Error::other("input/output error")),
            None => Ok(()),
        }
    }

    fn begin(&mut self, operation: Operation) -> io::Result<()> {
        self.check_running(!matches!(operation, Operation::Open | Operation::Read))?;
        if operation == Operation::Name && self.names_frozen {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.check_failing(operation)
    }

    fn named(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn name(&mut self, file: usize, from: Option<&str>, to: Option<&str>) {
        let naming = Naming { file, from: from.map(str::to_owned), to: to.map(str::to_owned) };
        naming.apply(&mut self.names);
        self.unsynced_names.push(naming);
    }

    fn content(&mut self, file: usize) -> &mut Content {
        self.files.get_mut(&file).expect("a file outlives the process that opened it")
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|file| self.files[file].cached.len() as u64).sum()
    }

    fn grow(&mut self, file: usize, size: usize) -> io::Result<()> {
        let more = size.saturating_sub(self.content(file).cached.len());
        if more > 0 {
            if self.limit_bytes.is_some_and(|limit| self.used_bytes() + more as u64 > limit) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.content(file).cached.resize(size, 0);
        }
        Ok(())
    }

    fn forget_unnamed_files(&mut self) {
        let named = self.names.values().chain(self.durable_names.values());
        let renamed = self.unsynced_names.iter().map(|naming| &naming.file);
        let kept: std::collections::BTreeSet<usize> = named.chain(renamed).copied().collect();
        self.files.retain(|file, _| kept.contains(file));
    }
}

impl Disk for SimDisk {
    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(format!("log/{name}"))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let state = &mut *lock(&self.0);
        state.begin(Operation::Open)?;
        Ok(state.names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let state = &mut *lock(&self.0);
        state.begin(Operation::Open)?;
        Ok(self.handle(state.named(name)?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let state = &mut *lock(&self.0);
        state.begin(Operation::Name)?;
        state.next_file += 1;
        let file = state.next_file;
        state.files.insert(file, Content::default());
        state.name(file, None, Some(name));
        Ok(self.handle(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let state = &mut *lock(&self.0);
        state.begin(Operation::Name)?;
        state.name(state.named(from)?, Some(from), Some(to));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let state = &mut *lock(&self.0);
        state.begin(Operation::Name)?;
        state.name(state.named(name)?, Some(name), None);
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        let state = &mut *lock(&self.0);
        state.begin(Operation::SyncNames)?;
        state.durable_names.clone_from(&state.names);
        state.unsynced_names.clear();
        Ok(())
    }

    fn unless_held(&self, work: &mut dyn FnMut()) -> io::Result<()> {
        work();
        Ok(())
    }
}

struct SimFile {
    disk: SimDisk,
    file: usize,
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.disk.0).content(self.file).cached.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = &mut *lock(&self.disk.0);
        state.begin(Operation::Read)?;
        state.bytes_read += buffer.len() as u64;
        let bytes = state.content(self.file).cached.get(offset as usize..);
        let bytes = bytes.and_then(|bytes| bytes.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let state = &mut *lock(&self.disk.0);
        state.check_running(false)?;
        let outcome = state.begin(Operation::Write);
        let count = if outcome.is_ok() { bytes.len() } else { state.random.usize(..=bytes.len()) };
        let range = offset as usize..offset as usize + count;
        state.grow(self.file, range.end)?;
        let content = state.content(self.file);
        content.cached[range.clone()].copy_from_slice(&bytes[..count]);
        content.dirty.push(range);
        outcome
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let state = &mut *lock(&self.disk.0);
        state.check_running(true)?;
        state.grow(self.file, size as usize)
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *lock(&self.disk.0);
        state.check_running(true)?;
        let (outcome, mut random) = (state.check_failing(Operation::Sync), state.random.fork());
        let content = state.content(self.file);
        content.durable.resize(content.cached.len(), 0);
        if outcome.is_err() {
            content.write_back_in_part(&mut random);
            if random.bool() {
                content.cached.clone_from(&content.durable);
            }
        }
        for range in content.dirty.drain(..) {
            content.durable[range.clone()].copy_from_slice(&content.cached[range]);
        }
        outcome
    }
}
