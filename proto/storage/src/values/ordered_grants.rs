//! The leases of ordered takes that have not ended. The leases themselves do not survive a restart,
//! but their consumers do, so the next run must know which groups may still be in work.

use std::collections::BTreeMap;

use waypost_api::Period;

use crate::ids::BacklogId;

/// The leases of one ordered take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrderedGrant {
    /// The queue that the messages were taken from.
    pub backlog: BacklogId,
    /// How long each lease lasts.
    pub lease: Period,
    /// The consumer is a program on the local socket, which reports back as soon as it can.
    pub reconnects: bool,
    /// The ordering group of each lease's message; `None` once that lease has ended.
    pub groups: Vec<Option<u32>>,
}

/// The grants that have open leases, by their first lease.
#[derive(Debug, Default)]
pub struct OrderedGrants(pub BTreeMap<u64, OrderedGrant>);

impl OrderedGrants {
    /// The grant that gave `lease`, with its first lease.
    pub fn of(&self, lease: u64) -> Option<(u64, &OrderedGrant)> {
        let (first, grant) = self.0.range(..=lease).next_back()?;
        (lease - first < grant.groups.len() as u64).then_some((*first, grant))
    }

    /// Ends `count` leases from `from` on, which are all of one grant.
    pub(crate) fn end(&mut self, from: u64, count: u32) {
        let Some((&first, grant)) = self.0.range_mut(..=from).next_back() else { return };
        let ended = grant.groups.iter_mut().skip((from - first) as usize).take(count as usize);
        ended.for_each(|group| *group = None);
        // Leases mostly end from the front, so an open one is soonest found from the back.
        if grant.groups.iter().rev().all(Option::is_none) {
            self.0.remove(&first);
        }
    }
}
