//! Which queues get series of their own when there are too many for one scrape.
//!
//! Those that an alert would be about come first, and then those with the oldest messages.

use std::cmp::Reverse;

use waypost_api::{KeptView, LaneState, LaneView, QueueView, Timestamp};

/// For each of queues, outgoing queues and kept copies. A scrape then stays below about 8 MB.
pub(super) const DEFAULT_LIMIT: usize = 5000;

pub(super) trait Ranked {
    /// Whether it needs a person, or holds the dead letters.
    fn is_alarming(&self) -> bool;
    fn oldest_at(&self) -> Option<Timestamp>;
    fn messages(&self) -> u64;
}

impl Ranked for QueueView {
    fn is_alarming(&self) -> bool {
        let is_filling = self.settings.quota_bytes.is_some_and(|quota| self.bytes > quota / 2);
        self.name.is_system() || self.faulted || self.poison > 0 || is_filling
    }

    fn oldest_at(&self) -> Option<Timestamp> {
        self.oldest_at
    }

    fn messages(&self) -> u64 {
        self.messages
    }
}

impl Ranked for LaneView {
    fn is_alarming(&self) -> bool {
        self.state.is_blocked() && !matches!(self.state, LaneState::Unreachable | LaneState::Paused)
    }

    fn oldest_at(&self) -> Option<Timestamp> {
        self.oldest_at
    }

    fn messages(&self) -> u64 {
        self.messages
    }
}

impl Ranked for KeptView {
    fn is_alarming(&self) -> bool {
        self.unprotected > 0 || self.lost_total > 0
    }

    fn oldest_at(&self) -> Option<Timestamp> {
        self.oldest_kept_at
    }

    fn messages(&self) -> u64 {
        self.kept
    }
}

/// What has no series of its own.
#[derive(Debug)]
pub(super) struct LeftOut {
    pub(super) count: u64,
    pub(super) messages: u64,
}

/// Cuts `things` down to the `limit` most pressing.
pub(super) fn keep_most_pressing<T: Ranked>(things: &mut Vec<T>, limit: usize) -> LeftOut {
    if things.len() > limit {
        // The sort is stable, so the choice among equals stays the same from scrape to scrape.
        things.sort_by_cached_key(|it| Reverse((it.is_alarming(), it.oldest_at().map(Reverse))));
    }
    let rest = things.drain(limit.min(things.len())..);
    LeftOut { count: rest.len() as u64, messages: rest.map(|it| it.messages()).sum() }
}
