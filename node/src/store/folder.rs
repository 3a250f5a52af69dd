//! The real disk, and the lock on a data folder.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::disk::write_zeros;
use super::{Disk, DiskFile, StoreError};
use crate::platform::{self, give_to_folders_owner, patiently, sync_folder};

/// The disk works on a write this large while the next is copied, instead of waiting for the sync.
const EARLY_WRITEBACK_BYTES: usize = 192 << 10;
const PAGE_BYTES: u64 = 4096;
/// A backup holds a shared lock on this file in the log's folder.
pub(super) const BACKUP_LOCK: &str = "backup.lock";

/// Keeps every other node out of a data folder. The system lifts it when the process ends.
#[derive(Debug)]
pub struct FolderLock {
    file: File,
}

impl FolderLock {
    /// Makes the folder if it is missing.
    pub fn acquire(data: &Path) -> Result<Self, StoreError> {
        create_folder(data)?;
        let path = data.join(super::LOCK_FILE);
        let file = open_or_create(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { file }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked { data: data.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(StoreError::Io { action: "lock", path, cause }),
        }
    }
}

impl Drop for FolderLock {
    /// Closing is not enough: a child that another thread is just starting shares the file.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

/// A folder on a real file system.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// `None` if it is only read. Threads take turns, since the system sees them as one holder.
    backup_lock: Option<Mutex<File>>,
}

impl Folder {
    /// Makes the folder if it is missing.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        create_folder(path)?;
        give_to_folders_owner(path);
        let backup_lock = Some(Mutex::new(open_or_create(&path.join(BACKUP_LOCK))?));
        Ok(Self { path: path.to_owned(), backup_lock })
    }

    /// Its files cannot be written, so it may lie on a read-only medium.
    pub fn read_only(path: &Path) -> Self {
        Self { path: path.to_owned(), backup_lock: None }
    }

    pub(crate) fn backup_lock_path(&self) -> PathBuf {
        self.path(BACKUP_LOCK)
    }

    /// Keeps a running node from removing or reusing segments and body files until the file is dropped.
    pub(crate) fn hold_segments(&self) -> Result<File, StoreError> {
        let path = || self.backup_lock_path();
        let file = open_or_create(&path())?;
        file.lock_shared().map_err(StoreError::io("lock", path))?;
        Ok(file)
    }
}

impl Disk for Folder {
    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let is_writable = self.backup_lock.is_some();
        Ok(Arc::new(patiently(|| private_file().write(is_writable).open(self.path(name)))?))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let file = patiently(|| private_file().create(true).truncate(true).open(self.path(name)))?;
        give_to_folders_owner(&self.path(name));
        Ok(Arc::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        platform::rename(&self.path(from), &self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        patiently(|| fs::remove_file(self.path(name)))
    }

    fn sync_names(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }

    fn unless_held(&self, work: &mut dyn FnMut()) -> io::Result<()> {
        let lock = self.backup_lock.as_ref().ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
        let lock = lock.lock().unwrap_or_else(PoisonError::into_inner);
        match lock.try_lock() {
            Ok(()) => {
                work();
                lock.unlock()
            }
            Err(TryLockError::WouldBlock) => Ok(()),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    fn free_bytes(&self) -> Option<u64> {
        // A file system that does not count its space reports zeros.
        let counts = fs4::statvfs(&self.path).ok().filter(|counts| counts.total_space() > 0)?;
        Some(counts.available_space())
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        platform::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        platform::write_at(self, bytes, offset)?;
        if bytes.len() >= EARLY_WRITEBACK_BYTES {
            // The last page is left, since the next write changes it.
            let end = offset + bytes.len() as u64;
            platform::start_writeback(self, offset..end - end % PAGE_BYTES);
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match fs4::FileExt::allocate(self, size) {
            Err(cause) if cause.kind() != io::ErrorKind::Unsupported => Err(cause),
            // Some file systems only give space to what is written.
            _ => write_zeros(self, self.size()?, size),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()?;
        // If ext4 is shut down during a sync, the sync can succeed though the data is lost. Any
        // later call fails, even one that reads nothing.
        #[cfg(target_os = "linux")]
        std::os::unix::fs::FileExt::read_at(self, &mut [], 0)?;
        Ok(())
    }
}

/// For reading and writing. A new file is closed to other users, as it will hold messages.
fn private_file() -> OpenOptions {
    let mut options = platform::file_options(true);
    options.read(true).write(true);
    options
}

fn open_or_create(path: &Path) -> Result<File, StoreError> {
    let opened = patiently(|| private_file().create(true).truncate(false).open(path));
    give_to_folders_owner(path);
    opened.map_err(StoreError::io("open", || path.to_owned()))
}

/// Makes a folder and those above it, so that they outlast a power cut.
fn create_folder(path: &Path) -> Result<(), StoreError> {
    let failed = || StoreError::io("create", || path.to_owned());
    let path = std::path::absolute(path).map_err(failed())?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&path).map_err(failed())?;
    // A folder that is there may have been made a moment ago, by a script or a start that died.
    for parent in path.ancestors().skip(1).take(missing.max(1)) {
        match sync_folder(parent) {
            // A service need not be allowed to read the folder above its own.
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {}
            // Nor need that folder be on a file system that can be written, or synced.
            Err(_) if missing == 0 => {}
            synced => synced.map_err(failed())?,
        }
    }
    Ok(())
}
