//! Backing a data folder up, putting a backup back, and checking and repairing a store.
//!
//! A backup is itself a data folder. These functions block.

mod check;
mod losses;
mod restore;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use waypost_api::location::PIPE_FILE;
use waypost_storage::repair::Findings;

pub use self::check::{Checked, check};
pub(crate) use self::losses::report_losses;
pub use self::restore::restore;
use crate::folder::Folder;
use crate::platform::give_to_folders_owner;
use crate::store::{self, Inspection, LOG_FOLDER};
use crate::trust::Identity;
use crate::{Clock, HTTP_FILE, NodeError, platform};

/// These belong to one run of a node. Nor are the look-up tables copied: the log has it all.
const PASSING_FILES: [&str; 5] = [store::LOCK_FILE, HTTP_FILE, PIPE_FILE, RESTORED, FIRST_START];
/// Names the backup, from a restore until the node's next start.
const RESTORED: &str = "restored";
/// Exists until the node's first start is in the log. While it does, an empty log is no loss.
const FIRST_START: &str = "first-start";

/// What a backup or a restore has copied and then read back.
#[derive(Clone, Debug, Serialize)]
pub struct Copied {
    /// The size of the log and the body files that were copied.
    pub bytes: u64,
    /// What the copy holds, as reading it back has shown.
    #[serde(flatten)]
    pub findings: Findings,
    /// Where a restore has put the data that was there.
    pub replaced: Option<PathBuf>,
}

/// Copies the node in `data` to the new or empty folder `to`, with all that it had confirmed when
/// the call began. The node may be running.
pub fn back_up(data: &Path, to: &Path) -> Result<Copied, NodeError> {
    Identity::require(data)?;
    let _held = store::Folder::read_only(&data.join(LOG_FOLDER)).hold_segments()?;
    let was_there = to.exists();
    let folder = Folder::prepare_empty(to)?;
    let copied = copy(data, folder.path());
    drop(folder);
    if copied.is_err() {
        // The cause of the failure matters more than that of a failure to tidy up.
        let _ = if was_there { empty_folder(to) } else { fs::remove_dir_all(to) };
    }
    copied
}

fn empty_folder(folder: &Path) -> std::io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| match entry?.path() {
        path if path.is_dir() => fs::remove_dir_all(path),
        path => fs::remove_file(path),
    })
}

fn copy(from: &Path, to: &Path) -> Result<Copied, NodeError> {
    for name in &small_files(from)? {
        let path = from.join(name);
        let bytes =
            platform::patiently(|| fs::read(&path)).map_err(NodeError::file("read", &path))?;
        write_new(&to.join(name), &bytes)?;
    }
    platform::sync_folder(to).map_err(NodeError::file("sync", to))?;
    let source = Arc::new(store::Folder::read_only(&from.join(LOG_FOLDER)));
    let bytes = store::copy_log(source, &store::Folder::open(&to.join(LOG_FOLDER))?)?;
    Ok(Copied { bytes, findings: inspect(to)?, replaced: None })
}

fn write_new(path: &Path, bytes: &[u8]) -> Result<(), NodeError> {
    let created = platform::file_options(true).write(true).create_new(true).open(path);
    let written = created.and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
    give_to_folders_owner(path);
    written.map_err(NodeError::file("write", path))
}

/// The identity, the settings and whatever else lies beside the store.
fn small_files(data: &Path) -> Result<Vec<String>, NodeError> {
    let mut names = Vec::new();
    for entry in fs::read_dir(data).map_err(NodeError::file("list", data))? {
        let entry = entry.map_err(NodeError::file("list", data))?;
        let name = entry.file_name().into_string().ok().filter(|_| entry.path().is_file());
        names.extend(
            name.filter(|name| !PASSING_FILES.contains(&name.as_str()) && !name.ends_with(".new")),
        );
    }
    Ok(names)
}

/// A new folder's path, such as `damaged-2030-01-31T120000.000Z`.
fn dated(data: &Path, what: &str) -> PathBuf {
    data.join(format!("{what}-{}", Clock::default().now().wall).replace(':', ""))
}

fn inspect(data: &Path) -> Result<Findings, NodeError> {
    let log = store::Folder::read_only(&data.join(LOG_FOLDER));
    Ok(Inspection::of(Arc::new(log))?.findings().clone())
}
