//! Tells a starting node what became of its store while it was stopped.
//!
//! Two marker files carry that knowledge. Each is removed only once the start is in the log, so a
//! kill at any moment neither hides a loss nor invents one.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use waypost_api::{Caller, Command, IncidentKind};
use waypost_storage::Recovered;

use super::{FIRST_START, RESTORED};
use crate::folder::Folder;
use crate::handle::Handle;
use crate::store::LOG_FOLDER;
use crate::{NodeError, platform};

/// A node on a full or stalled disk becomes ready regardless, and its next start clears the markers.
const LONGEST_SYNC_WAIT: Duration = Duration::from_secs(5);

/// The marker files that a start has found or written.
#[must_use = "the markers stay until they are cleared"]
pub(crate) struct Markers(Vec<PathBuf>);

/// Adds incidents to `recovered`. `has_listened` says whether an earlier start got that far.
pub(crate) fn report_losses(
    folder: &Folder,
    has_listened: bool,
    recovered: &mut Recovered,
) -> Result<Markers, NodeError> {
    if recovered.is_new() && !has_listened {
        folder.write(FIRST_START, "")?;
    } else if recovered.is_new() && !folder.has(FIRST_START) {
        let text = format!(
            "this node has run before, but {} was missing or empty, so it started with a new store; \
             whatever it held is lost unless a backup is restored",
            folder.path().join(LOG_FOLDER).display()
        );
        recovered.report(IncidentKind::DataLost, text);
        recovered.note_restored();
    }
    if let Some(backup) = folder.read(RESTORED)? {
        let text = format!(
            "this node was restored from {backup:?}; messages stored after that backup are missing, \
             and those settled after it come again"
        );
        recovered.report(IncidentKind::Rollback, text);
        recovered.note_restored();
    }
    let present = [FIRST_START, RESTORED].into_iter().filter(|marker| folder.has(marker));
    Ok(Markers(present.map(|marker| folder.path().join(marker)).collect()))
}

impl Markers {
    /// Waits until the running node's start is on disk, and then removes the files.
    pub(crate) async fn clear(self, node: &Handle) -> Result<(), NodeError> {
        if self.0.is_empty() {
            return Ok(());
        }
        // Opening a session stores nothing, and is answered once the start has been synced.
        let synced = node.call(Caller::Local("the starting node".into()), Command::OpenSession);
        if !matches!(tokio::time::timeout(LONGEST_SYNC_WAIT, synced).await, Ok(Ok(_))) {
            return Ok(());
        }
        self.0.iter().try_for_each(|path| {
            platform::patiently(|| fs::remove_file(path)).map_err(NodeError::file("remove", path))
        })
    }
}
