//! Files and the pipe for programs, on Windows.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use interprocess::local_socket::tokio::Stream;
use interprocess::os::windows::named_pipe::tokio::PipeListener;
use interprocess::os::windows::named_pipe::{PipeListenerOptions, local_socket, pipe_mode::Bytes};
use waypost_api::location::PIPE_FILE;
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DIR_NOT_EMPTY, ERROR_INVALID_FUNCTION, ERROR_LOCK_VIOLATION,
    ERROR_NOT_SUPPORTED, ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE,
};
use windows_sys::Win32::Storage::FileSystem::{FILE_APPEND_DATA, FILE_FLAG_BACKUP_SEMANTICS};

use super::access_lists;

const PIPE_BUFFER_BYTES: u32 = 256 << 10;
/// The errors of a file that another program has open. A rename over such a file, and an open of
/// one whose deletion is pending, are answered with "access denied".
const HELD_FILE_ERRORS: [u32; 5] = [
    ERROR_SHARING_VIOLATION,
    ERROR_LOCK_VIOLATION,
    ERROR_ACCESS_DENIED,
    ERROR_USER_MAPPED_FILE,
    ERROR_DIR_NOT_EMPTY,
];
const LONGEST_HOLD: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Runs an operation that opens, renames or removes a file, and repeats it for a few seconds while
/// another program holds the file, as virus scanners and indexers do after each change.
pub fn patiently<T>(mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + LONGEST_HOLD;
    let is_held = |cause: &io::Error| HELD_FILE_ERRORS.iter().any(|code| is(cause, *code));
    loop {
        match operation() {
            Err(cause) if is_held(&cause) && Instant::now() < deadline => {
                thread::sleep(RETRY_PAUSE)
            }
            result => return result,
        }
    }
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// Files take the folder's access list.
pub(crate) fn file_options(_secret: bool) -> OpenOptions {
    OpenOptions::new()
}

/// The folder's access list decides, whoever made a file.
pub(crate) fn give_to_folders_owner(_path: &Path) {}

/// The folder's access list decides.
pub(crate) fn share_with_group(_file: &Path) -> io::Result<()> {
    Ok(())
}

pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < buffer.len() {
        match file.seek_read(&mut buffer[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match file.seek_write(&bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}

/// Syncing the file commits its new name, also where [`sync_folder`] can do nothing.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    patiently(|| fs::rename(from, to))?;
    patiently(|| OpenOptions::new().write(true).open(to))?.sync_all()
}

/// Puts the names in a folder on disk, where its file system has a way to.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    // A flush needs some right to write. On a folder, this one is the right to make folders.
    let mut options = OpenOptions::new();
    options.access_mode(FILE_APPEND_DATA).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    match options.open(path)?.sync_all() {
        Err(cause) if is(&cause, ERROR_INVALID_FUNCTION) || is(&cause, ERROR_NOT_SUPPORTED) => {
            Ok(())
        }
        synced => synced,
    }
}

fn is(cause: &io::Error, code: u32) -> bool {
    cause.raw_os_error() == Some(code.cast_signed())
}

/// Where programs connect. Whoever may read the folder may do so.
///
/// Any user can make a pipe of any free name. So the name is new at each start, and counts only
/// while the node has the file open that gives it.
pub struct LocalListener {
    _name: File,
    pipe: PipeListener<Bytes, Bytes>,
}

impl LocalListener {
    /// Opens a pipe under a new name, and writes that name to the folder's [`PIPE_FILE`].
    pub fn open(folder: &Path) -> io::Result<Self> {
        let random = ring::rand::generate(&ring::rand::SystemRandom::new());
        let random = random.map_err(|_| io::Error::other("the system gives no random numbers"))?;
        let name = format!(r"\\.\pipe\waypost-{:032x}", u128::from_le_bytes(random.expose()));
        let pipe = PipeListenerOptions::new()
            .path(name.as_str())
            .input_buffer_size_hint(PIPE_BUFFER_BYTES)
            .output_buffer_size_hint(PIPE_BUFFER_BYTES)
            .security_descriptor(Some(access_lists::for_pipe(folder)?))
            .create_tokio_duplex()?;
        // A program that looks for a node also keeps writers out of this file for a moment.
        let mut file = patiently(|| File::create(folder.join(PIPE_FILE)))?;
        file.write_all(name.as_bytes())?;
        Ok(Self { _name: file, pipe })
    }

    /// Waits for the next program to connect.
    pub async fn accept(&self) -> io::Result<Stream> {
        Ok(local_socket::tokio::Stream::from(self.pipe.accept().await?).into())
    }
}

/// The handles that a process can have.
pub(crate) fn descriptor_limit() -> usize {
    1 << 24
}

/// Windows has no lower limit to raise.
pub fn raise_descriptor_limit() -> io::Result<()> {
    Ok(())
}
