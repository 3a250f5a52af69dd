//! A disk that fails on demand.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use waypost_node::store::{Disk, DiskFile};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fault {
    #[default]
    None,
    Full,
    SyncFails,
    SyncHangs,
    SyncPanics,
}

pub(super) struct Faulty<T: ?Sized>(pub(super) Arc<Mutex<Fault>>, pub(super) Arc<T>);

impl<T: ?Sized> Faulty<T> {
    fn has(&self, fault: Fault) -> bool {
        *self.0.lock().unwrap() == fault
    }
}

impl Disk for Faulty<dyn Disk> {
    fn path(&self, name: &str) -> PathBuf {
        self.1.path(name)
    }
    fn list(&self) -> io::Result<Vec<String>> {
        self.1.list()
    }
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(Faulty(self.0.clone(), self.1.open(name)?)))
    }
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        if self.has(Fault::Full) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(Arc::new(Faulty(self.0.clone(), self.1.create(name)?)))
    }
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.1.rename(from, to)
    }
    fn remove(&self, name: &str) -> io::Result<()> {
        self.1.remove(name)
    }
    fn sync_names(&self) -> io::Result<()> {
        self.1.sync_names()
    }
    fn unless_held(&self, work: &mut dyn FnMut()) -> io::Result<()> {
        self.1.unless_held(work)
    }
}

impl DiskFile for Faulty<dyn DiskFile> {
    fn size(&self) -> io::Result<u64> {
        self.1.size()
    }
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.1.read_at(buffer, offset)
    }
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.1.write_at(bytes, offset)
    }
    fn allocate(&self, size: u64) -> io::Result<()> {
        self.1.allocate(size)
    }
    fn sync(&self) -> io::Result<()> {
        assert!(!self.has(Fault::SyncPanics), "a planted bug");
        // Bounded, so that a failed test can still drop its cluster.
        for _ in (0..2000).take_while(|_| self.has(Fault::SyncHangs)) {
            std::thread::sleep(Duration::from_millis(10));
        }
        if self.has(Fault::SyncFails) { Err(io::Error::other("bad sector")) } else { self.1.sync() }
    }
}
