//! Where `receive` puts messages: standard output, or a file for each.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use waypost_client::Received;
use waypost_node::platform;

use crate::bodies::{self, Bodies};
use crate::printing::{self, Style};

#[derive(Clone)]
pub(super) struct Output {
    pub(super) style: Style,
    pub(super) folder: Option<PathBuf>,
    pub(super) bodies: Bodies,
}

impl Output {
    /// Whether large bodies can be written piece by piece.
    pub(super) fn can_stream(&self) -> bool {
        match (&self.folder, self.style) {
            (None, _) | (_, Style::Json) => self.style.can_stream(),
            (Some(_), _) => true,
        }
    }

    /// Blocks until the messages are written and, where they go to a file, on disk.
    pub(super) fn write(&self, messages: &[Received]) -> anyhow::Result<()> {
        if let Some(folder) = &self.folder {
            save(folder, messages, &self.bodies)
                .map_err(|error| bodies::explain(error, folder.display()))?;
        }
        let printed = printing::print(|output| {
            messages.iter().try_for_each(|message| match (&self.folder, self.style) {
                (None, _) | (_, Style::Json) => self.style.write(output, message, &self.bodies),
                (Some(folder), _) => writeln!(output, "{}", file_for(folder, message).display()),
            })
        });
        printed.map_err(|error| bodies::explain(error, "standard output"))?;
        if self.folder.is_none() {
            sync_standard_output().context("cannot sync standard output")?;
        }
        Ok(())
    }
}

#[cfg(unix)]
fn sync_standard_output() -> io::Result<()> {
    use std::os::fd::AsFd;

    use rustix::fs::{OFlags, fcntl_getfl};

    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // `Stdout` ignores the error of a write to a descriptor that is open only for reading.
    if !fcntl_getfl(&output)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return Err(io::Error::other("it is not open for writing"));
    }
    if output.metadata()?.is_file() { output.sync_all() } else { Ok(()) }
}

/// On a pipe, `FlushFileBuffers` waits until the reader has taken everything.
#[cfg(windows)]
fn sync_standard_output() -> io::Result<()> {
    use std::os::windows::io::AsHandle;

    use windows_sys::Win32::Foundation::{ERROR_INVALID_FUNCTION, ERROR_INVALID_HANDLE};

    // The answers of `NUL` and of a console, which buffer nothing.
    let unbuffered = [ERROR_INVALID_FUNCTION, ERROR_INVALID_HANDLE].map(u32::cast_signed);
    match File::from(io::stdout().as_handle().try_clone_to_owned()?).sync_all() {
        Err(cause) if cause.raw_os_error().is_some_and(|code| unbuffered.contains(&code)) => Ok(()),
        synced => synced,
    }
}

fn file_for(folder: &Path, message: &Received) -> PathBuf {
    folder.join(message.id.to_string())
}

/// Each file appears whole, and is on disk with its name when this returns.
fn save(folder: &Path, messages: &[Received], bodies: &Bodies) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&folder)?;
    let unfinished = folder.join(format!(".waypost-{}.part", std::process::id()));
    for message in messages {
        let mut file = platform::patiently(|| File::create(&unfinished))?;
        let written = bodies.write(&mut file, message).and_then(|()| file.sync_all());
        drop(file);
        // The part of a large body may be what has filled the disk.
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        platform::patiently(|| fs::rename(&unfinished, file_for(&folder, message)))?;
    }
    folder.ancestors().take(missing + 1).try_for_each(platform::sync_folder)
}
