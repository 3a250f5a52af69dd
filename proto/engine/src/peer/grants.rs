//! Letting many busy senders take turns.
//!
//! A sender gets room for more when it hears what was received. If a thousand heard that at once,
//! their bytes would overflow the one socket, and QUIC would leave the unlucky ones silent for
//! seconds. So only so much room is given out at a time, first come, first served.

use std::collections::VecDeque;

use waypost_storage::{Map, Set};

use crate::engine::{Engine, Task};
use crate::io::LinkId;

/// The most that one link counts for, so that a few fast ones never wait.
const COUNTED_BYTES: u64 = 256 << 10;
/// A link that has not used its room by then is slow or done, and no longer counts.
const COUNTED_MS: u64 = 100;

#[derive(Default)]
pub(crate) struct Grants {
    /// In the order in which they asked.
    waiting: VecDeque<LinkId>,
    waiting_links: Set<LinkId>,
    /// Oldest first.
    unused: Map<LinkId, Grant>,
}

struct Grant {
    bytes: u64,
    until: u64,
}

impl Engine {
    /// `link` has sent much, and all of it has been taken in.
    pub(super) fn ask_for_grant(&mut self, link: LinkId) {
        let grants = &mut self.peers.grants;
        grants.unused.shift_remove(&link);
        if grants.waiting_links.insert(link) {
            grants.waiting.push_back(link);
        }
        self.schedule.now(Task::Grants);
    }

    pub(crate) fn give_grants(&mut self) {
        let (now, unused) = (self.now.steady, &mut self.peers.grants.unused);
        unused.retain(|_, grant| grant.until > now);
        let mut given: u64 = unused.values().map(|grant| grant.bytes).sum();
        while given < self.config.tuning.granted_bytes {
            let Some(link) = self.peers.grants.waiting.pop_front() else { return };
            self.peers.grants.waiting_links.swap_remove(&link);
            let bytes = self.tell_received(link).min(COUNTED_BYTES);
            self.peers.grants.unused.insert(link, Grant { bytes, until: now + COUNTED_MS });
            given += bytes;
        }
        if let Some((_, oldest)) = self.peers.grants.unused.first() {
            self.schedule.at(oldest.until, Task::Grants);
        }
    }
}
