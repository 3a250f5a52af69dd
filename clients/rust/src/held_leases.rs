//! The leases of one take: the program settles them one by one, and the driver renews the rest.

use std::sync::atomic::{AtomicBool, Ordering};

use waypost_api::{LeaseId, Period};

/// The driver refers to this only weakly, so renewal stops when the program drops the last message.
#[derive(Debug)]
pub(crate) struct HeldLeases {
    period: Period,
    /// Each with whether it is still held.
    leases: Vec<(LeaseId, AtomicBool)>,
}

impl HeldLeases {
    pub(crate) fn new(period: Period, ids: impl Iterator<Item = LeaseId>) -> Self {
        Self { period, leases: ids.map(|id| (id, AtomicBool::new(true))).collect() }
    }

    /// How long each renewal lasts.
    pub(crate) fn period(&self) -> Period {
        self.period
    }

    pub(crate) fn id(&self, index: u32) -> LeaseId {
        self.leases[index as usize].0
    }

    pub(crate) fn is_held(&self, index: u32) -> bool {
        self.leases[index as usize].1.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_settled(&self, index: u32) {
        self.leases[index as usize].1.store(false, Ordering::Relaxed);
    }

    pub(crate) fn unsettled(&self) -> Vec<LeaseId> {
        let held = self.leases.iter().filter(|(_, held)| held.load(Ordering::Relaxed));
        held.map(|(id, _)| *id).collect()
    }

    /// Notes the leases that the node would not renew.
    pub(crate) fn lose(&self, mut lost: Vec<LeaseId>) {
        lost.sort_unstable();
        for (_, held) in self.leases.iter().filter(|(id, _)| lost.binary_search(id).is_ok()) {
            held.store(false, Ordering::Relaxed);
        }
    }
}
