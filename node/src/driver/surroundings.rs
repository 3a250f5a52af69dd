//! What an engine is told about the node's folder, which it cannot look at itself.

use std::path::Path;
use std::time::Duration;

use waypost_engine::io::Input;

use super::parts::NodeParts;
use super::report::{Report, Reports};
use crate::tasks::blocking;
use crate::trust;

const MEASURING_INTERVAL: Duration = Duration::from_secs(30);

/// Completes the next engine's settings, and returns its first inputs. Later ones come as reports.
pub(super) async fn prepare(parts: &mut NodeParts, reports: Reports) -> Vec<Input> {
    let folder = parts.folder.clone();
    let (invited, managers, free) = blocking(move || {
        (
            trust::invited_machines(&folder),
            trust::invited_managers(&folder),
            free_disk(folder.path()),
        )
    })
    .await;
    let invited = invited.inspect_err(|cause| {
        tracing::warn!(%cause, "the fleet lacks the machines that have never called");
    });
    let managers = managers.inspect_err(|cause| {
        tracing::warn!(%cause, "the node takes orders only from those that its settings name");
    });
    let config = &mut parts.config;
    config.is_hub = config.inviter.as_ref().is_none_or(|(hub, _)| *hub == config.name);
    config.invited_managers = managers.unwrap_or_default();

    parts.node.tasks.spawn(async move {
        while !reports.is_closed() {
            tokio::time::sleep(MEASURING_INTERVAL).await;
            let _ = reports.send(Report::MeasurementsDue);
        }
    });
    invited.ok().map(Input::Invited).into_iter().chain(free).collect()
}

/// Has the free space on the folder's disk reported.
pub(super) fn measure_free_disk(parts: &NodeParts, reports: Reports) {
    let path = parts.folder.path().to_owned();
    parts.node.tasks.spawn(async move {
        if let Some(input) = blocking(move || free_disk(&path)).await {
            let _ = reports.send(Report::Input(input));
        }
    });
}

fn free_disk(folder: &Path) -> Option<Input> {
    fs4::available_space(folder).ok().map(Input::FreeDisk)
}
