//! What only Linux has, or needs.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc;
use nix::time::ClockId;

/// Has the disk begin on these bytes. It does not wait, so any failure is left for the next sync.
#[allow(unsafe_code, reason = "no library wraps this call")]
pub(crate) fn start_writeback(file: &File, bytes: Range<u64>) {
    let offset = bytes.start as i64;
    let length = (bytes.end - bytes.start) as i64;
    // SAFETY: the file is open, and the call takes no pointers.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, length, libc::SYNC_FILE_RANGE_WRITE) };
}

/// How long the machine has been suspended since it booted, which `Instant` leaves out. The
/// order of the two readings can make the result too small, and never too large.
pub(crate) fn time_asleep() -> Duration {
    let read = |clock: ClockId| Duration::from(clock.now().expect("Linux has both clocks"));
    let since_boot = read(ClockId::CLOCK_BOOTTIME);
    since_boot.saturating_sub(read(ClockId::CLOCK_MONOTONIC))
}
