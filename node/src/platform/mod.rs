//! All that the node does differently on each operating system.

#[cfg(windows)]
mod access_lists;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(windows)]
pub(crate) use access_lists::{
    admit_only, admits, always_admitted, is_private, make_private, owner,
};
#[cfg(target_os = "linux")]
pub(crate) use linux::{start_writeback, time_asleep};
pub use system::{LocalListener, patiently, raise_descriptor_limit, sync_folder};
pub(crate) use system::{
    create_folder, descriptor_limit, file_options, give_to_folders_owner, read_at, rename,
    share_with_group, write_at,
};
#[cfg(unix)]
pub(crate) use system::{is_private, make_private};

#[cfg(unix)]
use self::unix as system;
#[cfg(windows)]
use self::windows as system;

#[cfg(not(target_os = "linux"))]
pub(crate) fn start_writeback(_file: &std::fs::File, _bytes: std::ops::Range<u64>) {}

/// On Windows, `Instant` counts the time asleep by itself.
#[cfg(not(target_os = "linux"))]
pub(crate) fn time_asleep() -> std::time::Duration {
    std::time::Duration::ZERO
}

/// On Unix the option lets a restarted node have its port back; on Windows it lets others take it.
pub(crate) const REUSE_TCP_ADDRESS: bool = cfg!(unix);
