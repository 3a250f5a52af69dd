//! Counters that start at zero with each run of the node.

use std::collections::BTreeMap;

use waypost_api::MachineName;

/// Numbers the messages that this run sends.
#[derive(Default)]
pub(crate) struct MessageIds {
    next: u64,
}

impl MessageIds {
    /// Reserves `count` consecutive numbers, and returns the first.
    pub(super) fn reserve(&mut self, count: u64) -> u64 {
        let first = self.next;
        self.next += count;
        first
    }
}

/// Counts the receipts that were dropped for lack of room, for each machine that asked for them.
#[derive(Default)]
pub(crate) struct DroppedReceipts(BTreeMap<MachineName, u64>);

impl DroppedReceipts {
    /// Counts one more receipt for `sender`, and returns the new count.
    pub(crate) fn add(&mut self, sender: MachineName) -> u64 {
        let count = self.0.entry(sender).or_default();
        *count += 1;
        *count
    }
}
