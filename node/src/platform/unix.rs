//! Files and the socket for programs, on Unix.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{
    DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown,
};
use std::path::Path;

use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::tokio::{Listener, Stream};
use interprocess::local_socket::{GenericFilePath, ListenerOptions};
use waypost_api::location::Socket;

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A folder that is closed to others but open to its group was shared on purpose.
pub(crate) fn is_private(folder: &Path) -> io::Result<bool> {
    Ok(fs::metadata(folder)?.permissions().mode() & 0o007 == 0)
}

pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    if fs::metadata(folder)?.permissions().mode() & STICKY != 0 {
        return Err(io::Error::other("all users share it; give the node a folder of its own"));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

pub(crate) fn file_options(secret: bool) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(if secret { 0o600 } else { 0o644 });
    options
}

/// What root makes in a service's folder, in a repair or a restore, must be the service's to open.
pub(crate) fn give_to_folders_owner(path: &Path) {
    let folder = path.parent().and_then(|folder| folder.metadata().ok());
    if let (Some(folder), Ok(made)) = (folder, path.symlink_metadata())
        && made.uid() == 0
        && folder.uid() != 0
        && (made.is_dir() || made.nlink() == 1)
    {
        // Where that is refused, the node says which file it cannot open.
        let _ = lchown(path, Some(folder.uid()), Some(folder.gid()));
    }
}

/// Lets those read a secret file who may use the socket.
pub(crate) fn share_with_group(file: &Path) -> io::Result<()> {
    fs::set_permissions(file, Permissions::from_mode(0o640))
}

pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Runs an operation that opens, renames or removes a file. On Unix no other program can make that
/// fail by having the file open, so one try is enough.
pub fn patiently<T>(mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    operation()
}

/// It is on disk after [`sync_folder`].
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Puts the names in a folder on disk.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Where programs connect. Whoever may enter the folder may do so.
pub struct LocalListener(Listener);

impl LocalListener {
    /// The caller has the folder to itself, so a socket that is there is stale.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let socket = Socket::of(folder)?;
        let name = socket.path().to_fs_name::<GenericFilePath>()?;
        let options = ListenerOptions::new().name(name).try_overwrite(true);
        let listener = options.reclaim_name(false).create_tokio()?;
        fs::set_permissions(socket.path(), Permissions::from_mode(0o660))?;
        Ok(Self(listener))
    }

    /// Waits for the next program to connect.
    pub async fn accept(&self) -> io::Result<Stream> {
        self.0.accept().await
    }
}

pub(crate) fn descriptor_limit() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(1024);
    usize::try_from(limit).unwrap_or(usize::MAX)
}

/// Lets the process open as many files as the system allows it.
pub fn raise_descriptor_limit() -> io::Result<()> {
    rlimit::increase_nofile_limit(u64::MAX).map(drop)
}
