//! Flow-control credit among all the links of a busy receiver.
//!
//! An ack lets its sender send as many bytes again. If a thousand senders were acked at once, their
//! bytes would overflow the node's one socket, and QUIC would leave the unlucky ones silent for
//! seconds. So large acks are held back, and only a limited credit is out at a time, first come,
//! first served.

use std::collections::VecDeque;

use waypost_api::Period;
use waypost_storage::{Map, Set, SteadyTime};

use crate::io::LinkId;

/// The most that one link counts for, so that a few fast links never wait.
const MAX_COUNTED_BYTES: u64 = 256 << 10;
/// A link that has not used its credit after this long is slow or done, and no longer counts.
const CREDIT_LIFETIME: Period = Period(100);

/// The links that wait for credit, and the credit that is out.
///
/// Invariant: `waiting` holds each of `waiting_links` exactly once.
#[derive(Default)]
pub(in crate::links) struct LinkCredit {
    /// In the order in which the links asked.
    waiting: VecDeque<LinkId>,
    waiting_links: Set<LinkId>,
    /// Oldest first.
    unused: Map<LinkId, Credit>,
}

struct Credit {
    bytes: u64,
    expires: SteadyTime,
}

impl LinkCredit {
    /// Puts `link` in line. It has used its last credit, and all that it sent has been handled.
    pub(in crate::links) fn request(&mut self, link: LinkId) {
        self.unused.shift_remove(&link);
        if self.waiting_links.insert(link) {
            self.waiting.push_back(link);
        }
    }

    /// Serves waiting links until `budget` bytes are out. `ack` acks a link, and returns the bytes
    /// that it acked. If the budget is spent, returns when to call again.
    pub(in crate::links) fn give(
        &mut self,
        budget: u64,
        now: SteadyTime,
        mut ack: impl FnMut(LinkId) -> u64,
    ) -> Option<SteadyTime> {
        self.unused.retain(|_, credit| credit.expires > now);
        let mut given: u64 = self.unused.values().map(|credit| credit.bytes).sum();
        while given < budget {
            let link = self.waiting.pop_front()?;
            self.waiting_links.swap_remove(&link);
            let bytes = ack(link).min(MAX_COUNTED_BYTES);
            self.unused.insert(link, Credit { bytes, expires: now + CREDIT_LIFETIME });
            given += bytes;
        }
        self.unused.first().map(|(_, oldest)| oldest.expires)
    }

    pub(in crate::links) fn check_invariants(&self) {
        assert_eq!(self.waiting.len(), self.waiting_links.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives out a budget for two links, and returns the links that were acked.
    fn served(credit: &mut LinkCredit, now: u64) -> Vec<u64> {
        let mut links = Vec::new();
        credit.give(2 * MAX_COUNTED_BYTES, SteadyTime(now), |link| {
            links.push(link.0);
            8 << 20
        });
        links
    }

    #[test]
    fn links_are_served_in_order_as_credit_is_used_or_expires() {
        let mut credit = LinkCredit::default();
        (1..=4).for_each(|link| credit.request(LinkId(link)));
        assert_eq!(served(&mut credit, 0), [1, 2]);
        assert!(served(&mut credit, 10).is_empty());
        credit.request(LinkId(1));
        assert_eq!(served(&mut credit, 20), [3]);
        assert_eq!(served(&mut credit, 100), [4]);
        assert_eq!(served(&mut credit, 120), [1]);
    }
}
