//! Tells a client that has stalled from one that is only slow.

/// A client has stalled if it has not moved `PROGRESS_BYTES` in this many reviews. Reviews are
/// counted instead of seconds, so that a pause of the node itself blames no client.
pub(super) const PATIENCE_REVIEWS: u32 = 5;

pub(super) const PROGRESS_BYTES: usize = 1 << 20;

/// A client's progress since it last kept up.
#[derive(Default)]
pub(super) struct Progress {
    moved_bytes: usize,
    reviews: u32,
}

impl Progress {
    pub(super) fn note_progress(&mut self, bytes: usize) {
        self.moved_bytes = self.moved_bytes.saturating_add(bytes);
    }

    /// Counts one review, and returns whether the client has stalled.
    pub(super) fn review(&mut self, held_bytes: usize) -> bool {
        if self.moved_bytes >= held_bytes.min(PROGRESS_BYTES) {
            *self = Self::default();
        } else {
            self.reviews = self.reviews.saturating_add(1);
        }
        self.reviews >= PATIENCE_REVIEWS
    }
}
