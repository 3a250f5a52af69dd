//! Backing a data folder up, putting a backup back, and checking and repairing a store.
//!
//! A backup is itself a data folder. These functions block.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use waypost_proto::repair::Findings;

use crate::folder::{Folder, IDENTITY};
use crate::store::{self, Inspection, LOG_FOLDER, TABLES_FOLDER, give_to_folders_owner};
use crate::trust::Identity;
use crate::{Clock, NodeError, platform};

/// These belong to one run of a node. Nor are the look-up tables copied: the log has it all.
const PASSING_FILES: [&str; 2] = [store::LOCK_FILE, "http.json"];
/// Where a restore gathers its files, until they are all there and checked.
const RESTORING: &str = "restoring";

/// What a backup or a restore has copied and then read back.
#[derive(Clone, Debug, Serialize)]
pub struct Copied {
    pub bytes: u64,
    #[serde(flatten)]
    pub findings: Findings,
    /// Where a restore has put the data that was there.
    pub replaced: Option<PathBuf>,
}

/// Copies the node in `data` to the new or empty folder `to`, with all that it had confirmed when
/// the call began. The node may be running.
pub fn back_up(data: &Path, to: &Path) -> Result<Copied, NodeError> {
    Identity::require(data)?;
    if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) {
        let to = to.display();
        return Err(NodeError::Invalid(format!("{to} is not empty; name a new folder")));
    }
    let _held = store::Folder::read_only(&data.join(LOG_FOLDER)).hold_segments()?;
    copy(data, Folder::prepare(to)?.path())
}

/// Makes `data` a copy of `backup`. A store that is there is refused, or with `replace` moved aside.
pub fn restore(backup: &Path, data: &Path, replace: bool) -> Result<Copied, NodeError> {
    if !backup.join(IDENTITY).exists() || !backup.join(LOG_FOLDER).join(store::ANCHOR).exists() {
        return Err(NodeError::Invalid(format!(
            "{} is not a whole backup; name a folder that `waypost backup` has finished",
            backup.display()
        )));
    }
    // A backup that is the folder of a running node would change while it is read.
    let _unused = backup
        .join(store::LOCK_FILE)
        .exists()
        .then(|| Folder::lock(backup))
        .filter(is_taken)
        .transpose()?;
    let folder = Folder::prepare(data)?;
    let data = folder.path();
    if !replace && (folder.has(LOG_FOLDER) || folder.has(IDENTITY)) {
        return Err(NodeError::Invalid(format!(
            "{} already holds a node; add --replace to move that one aside, or give another \
             folder with --data",
            data.display()
        )));
    }
    let staging = data.join(RESTORING);
    if staging.exists() {
        fs::remove_dir_all(&staging).map_err(NodeError::file("remove", &staging))?;
    }
    make_folder(&staging)?;
    let mut copied = copy(backup, &staging)?;
    let small_files = small_files(&staging)?;
    let parts =
        || [LOG_FOLDER, TABLES_FOLDER].into_iter().chain(small_files.iter().map(String::as_str));
    if parts().any(|part| folder.has(part)) {
        let aside = copied.replaced.insert(dated(data, "replaced"));
        make_folder(aside)?;
        move_parts(parts(), data, aside)?;
    }
    move_parts(parts(), &staging, data)?;
    fs::remove_dir(&staging).map_err(NodeError::file("remove", &staging))?;
    Ok(copied)
}

/// A backup on a read-only medium cannot be locked, and needs no lock.
fn is_taken(locked: &Result<Folder, NodeError>) -> bool {
    matches!(locked, Ok(_) | Err(NodeError::Store(store::StoreError::Locked { .. })))
}

fn copy(from: &Path, to: &Path) -> Result<Copied, NodeError> {
    for name in &small_files(from)? {
        let path = to.join(name);
        let copied = fs::read(from.join(name)).and_then(|bytes| {
            let mut file = platform::file_options(true).write(true).create_new(true).open(&path)?;
            std::io::Write::write_all(&mut file, &bytes)?;
            file.sync_all()
        });
        copied.map_err(NodeError::file("copy", &from.join(name)))?;
        give_to_folders_owner(&path);
    }
    platform::sync_folder(to).map_err(NodeError::file("sync", to))?;
    let source = Arc::new(store::Folder::read_only(&from.join(LOG_FOLDER)));
    let bytes = store::copy_log(source, &store::Folder::open(&to.join(LOG_FOLDER))?)?;
    Ok(Copied { bytes, findings: check(to)?, replaced: None })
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

fn move_parts<'a>(
    parts: impl Iterator<Item = &'a str>,
    from: &Path,
    to: &Path,
) -> Result<(), NodeError> {
    for path in parts.map(|part| from.join(part)).filter(|path| path.exists()) {
        let moved = fs::rename(&path, to.join(path.file_name().unwrap_or_default()));
        moved.map_err(NodeError::file("move", &path))?;
    }
    [to, from].into_iter().try_for_each(|folder| {
        platform::sync_folder(folder).map_err(NodeError::file("sync", folder))
    })
}

fn make_folder(path: &Path) -> Result<(), NodeError> {
    platform::create_folder(path).map_err(NodeError::file("create the folder", path))?;
    give_to_folders_owner(path);
    Ok(())
}

/// A new folder's path, such as `damaged-2030-01-31T120000.000Z`.
fn dated(data: &Path, what: &str) -> PathBuf {
    data.join(format!("{what}-{}", Clock::default().now().wall).replace(':', ""))
}

pub(crate) fn check(data: &Path) -> Result<Findings, NodeError> {
    let log = store::Folder::read_only(&data.join(LOG_FOLDER));
    Ok(Inspection::of(Arc::new(log))?.findings().clone())
}

pub(crate) fn repair(data: &Path) -> Result<(Findings, Option<PathBuf>), NodeError> {
    let inspection = Inspection::of(Arc::new(store::Folder::open(&data.join(LOG_FOLDER))?))?;
    let findings = inspection.findings().clone();
    if findings.damage.is_empty() {
        return Ok((findings, None));
    }
    let aside = dated(data, "damaged");
    let (now, random) = (Clock::default().now().wall, RandomState::new().hash_one(&aside));
    inspection.repair(&store::Folder::open(&aside)?, now, random)?;
    Ok((findings, Some(aside)))
}
