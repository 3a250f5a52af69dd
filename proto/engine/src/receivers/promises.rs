//! The memory that is promised to announced transfers. A parcel is assembled in memory before it is
//! stored, so large ones take turns.

use std::collections::BTreeMap;

use super::waiting::InboundId;
use crate::wire::link::UNANNOUNCED_BYTES;

/// The bytes of the large transfer that each lane has been allowed to send.
///
/// Invariant: the promises stay within the budget, unless there is only one.
#[derive(Default)]
pub(super) struct Promises(BTreeMap<InboundId, u64>);

impl Promises {
    /// Returns whether the lane may send `bytes` now. A small transfer needs no promise. A single
    /// large one may exceed the `budget`, or it could never be sent.
    pub(super) fn try_make(&mut self, id: InboundId, bytes: u64, budget: u64) -> bool {
        if bytes <= UNANNOUNCED_BYTES {
            return true;
        }
        let promised: u64 = self.0.values().sum();
        if promised > 0 && promised + bytes > budget {
            return false;
        }
        self.0.insert(id, bytes);
        true
    }

    pub(super) fn has(&self, id: InboundId) -> bool {
        self.0.contains_key(&id)
    }

    /// Frees what the lane was promised. Returns whether there was anything.
    pub(super) fn end(&mut self, id: InboundId) -> bool {
        self.0.remove(&id).is_some()
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = InboundId> {
        self.0.keys().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::LinkId;

    #[test]
    fn large_transfers_share_the_budget_and_small_ones_pass() {
        const BUDGET: u64 = 4 * UNANNOUNCED_BYTES;
        let [first, second] = [1, 2].map(|lane| InboundId { link: LinkId(1), lane });
        let mut promises = Promises::default();
        assert!(promises.try_make(first, 2 * BUDGET, BUDGET));
        assert!(!promises.try_make(second, BUDGET / 2, BUDGET));
        assert!(promises.try_make(second, UNANNOUNCED_BYTES, BUDGET));
        assert!(!promises.end(second));
        assert!(promises.end(first));
        assert!(promises.try_make(first, BUDGET / 2, BUDGET));
        assert!(promises.try_make(second, BUDGET / 2, BUDGET));
    }
}
