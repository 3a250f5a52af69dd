//! Backing a data folder up, putting a backup back, and checking and repairing a store.
//!
//! A backup is itself a data folder. These functions block.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use waypost_client::location::PIPE_FILE;
use waypost_proto::api::IncidentKind;
use waypost_proto::engine::Recovered;
use waypost_proto::repair::Findings;

use crate::folder::{Folder, IDENTITY};
use crate::platform::give_to_folders_owner;
use crate::store::{self, Inspection, LOG_FOLDER, StoreError, TABLES_FOLDER};
use crate::trust::Identity;
use crate::{Clock, NodeError, platform};

/// These belong to one run of a node. Nor are the look-up tables copied: the log has it all.
const PASSING_FILES: [&str; 4] = [store::LOCK_FILE, "http.json", PIPE_FILE, RESTORED];
/// Names the backup, from a restore until the node's next start.
const RESTORED: &str = "restored";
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
    let (was_there, folder) = (to.exists(), Folder::prepare(to)?);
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
    let mut copied = stage(backup, &staging).inspect_err(|_| drop(fs::remove_dir_all(&staging)))?;
    let small_files = small_files(&staging)?;
    let parts = || {
        [RESTORED, LOG_FOLDER, TABLES_FOLDER]
            .into_iter()
            .chain(small_files.iter().map(String::as_str))
    };
    if parts().any(|part| folder.has(part)) {
        let aside = copied.replaced.insert(dated(data, "replaced"));
        make_folder(aside)?;
        move_parts(parts(), data, aside)?;
    }
    move_parts(parts(), &staging, data)?;
    fs::remove_dir(&staging).map_err(NodeError::file("remove", &staging))?;
    Ok(copied)
}

fn stage(backup: &Path, staging: &Path) -> Result<Copied, NodeError> {
    let copied = match copy(backup, staging) {
        Ok(copied) if copied.findings.damage.is_empty() => copied,
        Ok(_) | Err(NodeError::Store(StoreError::Damaged { .. })) => {
            return Err(NodeError::Invalid(format!(
                "{0} is damaged, and nothing was restored; use another backup, or run `waypost \
                 --data {0} check --repair` first",
                backup.display()
            )));
        }
        Err(error) => return Err(error),
    };
    Identity::require(backup)?;
    let source = std::path::absolute(backup).map_err(NodeError::file("find", backup))?;
    write_new(&staging.join(RESTORED), source.to_string_lossy().as_bytes())?;
    Ok(copied)
}

/// Tells a starting node what became of its store while it was stopped.
pub(crate) fn report_losses(
    folder: &Folder,
    has_run: bool,
    recovered: &mut Recovered,
) -> Result<(), NodeError> {
    if has_run && recovered.is_new() {
        let text = format!(
            "this node has run before, but {} was missing or empty, so it started with a new store; \
             whatever it held is lost unless a backup is restored",
            folder.path().join(LOG_FOLDER).display()
        );
        recovered.report(IncidentKind::DataLost, text);
    }
    if let Some(backup) = folder.read(RESTORED)? {
        let text = format!(
            "this node was restored from {backup:?}; messages stored after that backup are missing, \
             and those settled after it come again"
        );
        recovered.report(IncidentKind::Rollback, text);
        let path = folder.path().join(RESTORED);
        fs::remove_file(&path).map_err(NodeError::file("remove", &path))?;
    }
    Ok(())
}

/// A backup on a read-only medium cannot be locked, and needs no lock.
fn is_taken(locked: &Result<Folder, NodeError>) -> bool {
    matches!(locked, Ok(_) | Err(NodeError::Store(StoreError::Locked { .. })))
}

fn copy(from: &Path, to: &Path) -> Result<Copied, NodeError> {
    for name in &small_files(from)? {
        let bytes = fs::read(from.join(name)).map_err(NodeError::file("read", &from.join(name)))?;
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

fn inspect(data: &Path) -> Result<Findings, NodeError> {
    let log = store::Folder::read_only(&data.join(LOG_FOLDER));
    Ok(Inspection::of(Arc::new(log))?.findings().clone())
}

/// What a check has found.
#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    #[serde(flatten)]
    pub findings: Findings,
    /// Where a repair has put the damaged bytes.
    pub kept_aside: Option<PathBuf>,
    /// What is wrong with the node's identity, which no repair can mend.
    pub identity_problem: Option<String>,
}

/// Reads everything that a stopped node holds. Only with `repair` does it change anything.
pub fn check(data: &Path, repair: bool) -> Result<Checked, NodeError> {
    let log = data.join(LOG_FOLDER);
    if !log.exists() {
        Identity::require(data)?;
        return Err(StoreError::NothingToSave { path: log }.into());
    }
    let _locked = Folder::lock(data)?;
    let identity_problem = match Identity::load(data) {
        Ok(Some(_)) => None,
        Ok(None) => Some(format!(
            "{} is missing; copy it from a backup, or start with --invite FILE, which keeps the messages",
            data.join(IDENTITY).display()
        )),
        Err(error) => Some(error.to_string()),
    };
    let disk = if repair { store::Folder::open(&log)? } else { store::Folder::read_only(&log) };
    let inspection = Inspection::of(Arc::new(disk))?;
    let findings = inspection.findings().clone();
    let kept_aside = (repair && !findings.damage.is_empty()).then(|| dated(data, "damaged"));
    if let Some(aside) = &kept_aside {
        let (now, random) = (Clock::default().now().wall, RandomState::new().hash_one(aside));
        inspection.repair(&store::Folder::open(aside)?, now, random)?;
    }
    Ok(Checked { findings, kept_aside, identity_problem })
}
