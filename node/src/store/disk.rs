//! What the store asks of a disk: one flat folder of files.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::StoreError;

/// A change of names may be undone by a power cut until [`Disk::sync_names`] has succeeded.
pub trait Disk: Send + Sync {
    /// How a message to a person names this file.
    fn path(&self, name: &str) -> PathBuf;
    /// The names of all files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    /// An empty file, in place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    /// In one step, and in place of any file named `to`.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Fsyncs the folder, so that the names of its files survive a power cut.
    fn sync_names(&self) -> io::Result<()>;
    /// Runs `work` unless a backup is copying the files, and keeps one from starting meanwhile.
    fn unless_held(&self, work: &mut dyn FnMut()) -> io::Result<()>;
    /// The space that is left for new files, if the disk tells.
    fn free_bytes(&self) -> Option<u64> {
        None
    }
}

/// A change may be undone by a power cut, in any part, until [`DiskFile::sync`] has succeeded.
pub trait DiskFile: Send + Sync {
    /// The file's length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with [`io::ErrorKind::UnexpectedEof`] where the file is too short.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes`. After a failure, any part may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Grows the file to `size` and takes the disk space for it.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// Fsyncs the file's data and length.
    fn sync(&self) -> io::Result<()>;
}

/// Fills a stretch of a file with zeros.
pub(super) fn write_zeros(file: &dyn DiskFile, from: u64, to: u64) -> io::Result<()> {
    // Linux sizes its cache pages by the write that made them, and later handles each as a whole,
    // so large writes here would slow every small append.
    static ZEROS: [u8; 64 << 10] = [0; 64 << 10];
    (from..to).step_by(ZEROS.len()).try_for_each(|offset| {
        let length = (to - offset).min(ZEROS.len() as u64);
        file.write_at(&ZEROS[..length as usize], offset)
    })
}

/// The names of all files. An error names the folder.
pub(super) fn list(disk: &dyn Disk) -> Result<Vec<String>, StoreError> {
    disk.list().map_err(StoreError::io("list", || disk.path("")))
}
