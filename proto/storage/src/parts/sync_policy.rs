//! Deciding when the open frame is written, and when a write is followed by an fsync.
//!
//! | the open frame holds | it is written | with an fsync |
//! |---|---|---|
//! | a change that somebody waits for | at the end of the turn | yes |
//! | other changes | at the end of the turn | once 1 MiB is unsynced |
//! | only lazy changes | with the next frame, or after 2 ms | if somebody waits for them |
//! | nothing, 200 ms after the last write | as a sync marker | yes |
//!
//! Each frame's header states how much of the log was synced when the frame was written. Recovery
//! uses that to tell damage from a torn write. The last changes have no frame after them, so an
//! empty frame, the sync marker, makes that statement for them.

use waypost_api::Period;

use crate::units::{LogOffset, SteadyTime};

/// Changes that nobody waits for are synced at the latest when there are this many bytes of them.
const UNREQUESTED_BYTES: u64 = 1 << 20;
/// How long lazy changes wait for a write that is needed anyway.
const LAZY_DELAY: Period = Period(2);
/// How long the log must be quiet before a sync marker is written.
pub(super) const MARKER_DELAY: Period = Period(200);

/// Returned by [`Storage::begin_lazy_sync`](crate::Storage::begin_lazy_sync), to be passed to
/// [`Storage::end_lazy_sync`](crate::Storage::end_lazy_sync).
#[must_use]
pub struct LazySync {
    frame_bytes: usize,
    was_urgent: bool,
}

/// Invariant: whoever waits for an offset beyond `requested` is covered by `is_urgent` or by
/// `lazy_deadline`, so no wait is endless.
pub(super) struct SyncPolicy {
    /// This many bytes at the start of the open frame are lazy.
    lazy_bytes: usize,
    /// When the lazy changes have waited long enough.
    lazy_deadline: Option<SteadyTime>,
    /// The next write needs an fsync, and must not be put off.
    is_urgent: bool,
    /// The store has been asked to fsync up to here.
    requested: LogOffset,
    /// The header of the last frame states that the log was synced up to here.
    marked: LogOffset,
    /// When the last frame with a payload was written.
    last_write: SteadyTime,
}

impl SyncPolicy {
    /// For a log that is on disk up to `end`.
    pub(super) fn new(end: LogOffset) -> Self {
        Self {
            lazy_bytes: 0,
            lazy_deadline: None,
            is_urgent: false,
            requested: end,
            marked: LogOffset::MIN,
            last_write: SteadyTime::MIN,
        }
    }

    /// Somebody waits until the log is synced up to `offset`.
    pub(super) fn request_sync_through(&mut self, offset: LogOffset) {
        if offset > self.requested {
            self.is_urgent = true;
        }
    }

    /// The open frame is to be written and synced, even if it is empty.
    pub(super) fn force_sync(&mut self) {
        self.is_urgent = true;
    }

    /// The open frame is to be written, even if all of it is lazy.
    pub(super) fn force_write(&mut self) {
        self.lazy_bytes = 0;
    }

    pub(super) fn begin_lazy(&self, frame_bytes: usize) -> LazySync {
        LazySync { frame_bytes, was_urgent: self.is_urgent }
    }

    /// Makes all that happened since `begun` lazy. If anything did, returns when it is due.
    pub(super) fn end_lazy(
        &mut self,
        begun: LazySync,
        frame_bytes: usize,
        now: SteadyTime,
    ) -> Option<SteadyTime> {
        let has_changed = frame_bytes > begun.frame_bytes || self.is_urgent != begun.was_urgent;
        // After a change that is not lazy, the frame is written in this turn anyway.
        if self.lazy_bytes == begun.frame_bytes {
            self.lazy_bytes = frame_bytes;
        }
        self.is_urgent = begun.was_urgent;
        has_changed.then(|| *self.lazy_deadline.get_or_insert(now + LAZY_DELAY))
    }

    pub(super) fn lazy_deadline(&self) -> Option<SteadyTime> {
        self.lazy_deadline
    }

    /// Treats the lazy changes like any others. `awaited` is the highest offset that has a waiter.
    pub(super) fn stop_being_lazy(&mut self, awaited: Option<LogOffset>) {
        self.force_write();
        self.lazy_deadline = None;
        if let Some(offset) = awaited {
            self.request_sync_through(offset);
        }
    }

    /// Whether an open frame with `frame_bytes` of payload is to be written now.
    pub(super) fn must_write(&self, frame_bytes: usize) -> bool {
        self.is_urgent || frame_bytes != self.lazy_bytes
    }

    /// Notes the write of a frame that ends at `end`. Returns whether an fsync must follow.
    pub(super) fn on_write(&mut self, end: LogOffset, synced: LogOffset) -> bool {
        self.marked = synced;
        self.lazy_bytes = 0;
        let needs_sync = self.is_urgent || end - self.requested > UNREQUESTED_BYTES;
        if needs_sync {
            self.is_urgent = false;
            self.requested = end;
            self.lazy_deadline = None;
        }
        needs_sync
    }

    /// Notes that the frame which was just written has a payload.
    pub(super) fn on_content(&mut self, now: SteadyTime) {
        self.last_write = now;
    }

    /// Whether a frame's header states that the log is synced up to `offset`.
    pub(super) fn has_marked(&self, offset: LogOffset) -> bool {
        self.marked >= offset
    }

    pub(super) fn is_quiet(&self, now: SteadyTime) -> bool {
        now >= self.last_write + MARKER_DELAY
    }

    /// Has a sync marker written, unless an fsync is in flight, which the marker could not state.
    pub(super) fn request_marker(&mut self, synced: LogOffset) {
        if synced >= self.requested {
            self.force_sync();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: LogOffset = LogOffset(1000);
    const NOW: SteadyTime = SteadyTime(50);

    #[test]
    fn a_change_that_somebody_waits_for_is_synced_once() {
        let mut policy = SyncPolicy::new(START);
        policy.request_sync_through(START + 30);
        assert!(policy.on_write(START + 30, START));
        policy.request_sync_through(START + 30);
        assert!(!policy.must_write(0));
    }

    #[test]
    fn other_changes_are_written_at_once_and_synced_when_they_pile_up() {
        let mut policy = SyncPolicy::new(START);
        assert!(policy.must_write(10));
        assert!(!policy.on_write(START + 30, START));
        assert!(policy.on_write(START + UNREQUESTED_BYTES + 1, START));
    }

    #[test]
    fn lazy_changes_wait_for_another_change_or_their_deadline() {
        let mut policy = SyncPolicy::new(START);
        let lazy = policy.begin_lazy(0);
        policy.request_sync_through(START + 30);
        assert_eq!(policy.end_lazy(lazy, 10, NOW), Some(NOW + LAZY_DELAY));
        assert!(!policy.must_write(10));
        assert!(policy.must_write(11));
        policy.stop_being_lazy(Some(START + 30));
        assert!(policy.must_write(10));
        assert!(policy.on_write(START + 30, START));
    }

    #[test]
    fn a_sync_marker_waits_for_the_fsync_that_it_is_to_state() {
        let (mut policy, end) = (SyncPolicy::new(START), START + 30);
        policy.force_sync();
        policy.on_write(end, START);
        policy.request_marker(START);
        assert!(!policy.must_write(0) && !policy.has_marked(end));
        policy.request_marker(end);
        assert!(policy.must_write(0) && policy.on_write(end + 20, end));
        assert!(policy.has_marked(end));
    }
}
