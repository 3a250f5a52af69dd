//! Private queues: who waits for messages, who holds them, and what their verdicts do.

mod fences;
mod leases;
mod manage;
mod order;
mod privacy;
mod settle_cost;
mod take;
mod verdict;
mod view;
mod wait_list;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};

use fences::Fences;
use leases::Grant;
pub(crate) use leases::run_of;
use order::Serving;
pub(crate) use settle_cost::{ENTRY_CHANGE_BYTES, SettleCost};
use wait_list::WaitList;

use crate::io::ClientId;
use waypost_api::QueueName;
use waypost_storage::Map;
use waypost_storage::backlog::BacklogId;

/// What a restart forgets about the queues.
#[derive(Default)]
pub(crate) struct Queues {
    waiters: WaitList,
    serving: Map<BacklogId, Serving>,
    /// By their first lease.
    grants: BTreeMap<u64, Grant>,
    /// When each grant runs out.
    deadlines: BTreeSet<(u64, u64)>,
    next_lease: u64,
    fences: Fences,
    /// Consumers that have disconnected, and keep their leases until their last commits are done.
    pub(crate) departing: BTreeSet<ClientId>,
    /// The node is stopping, and takes back every lease.
    is_releasing_all: bool,
    /// Being deleted; they count as missing.
    closing: BTreeSet<QueueName>,
}

impl Queues {
    pub(crate) fn new(rng: &mut fastrand::Rng) -> Self {
        Self { next_lease: leases::first_lease(rng), ..Self::default() }
    }

    pub(crate) fn is_own(&self, lease: waypost_api::LeaseId) -> bool {
        run_of(lease) == run_of(waypost_api::LeaseId(self.next_lease))
    }
}
