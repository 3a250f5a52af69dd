//! How each backlog is being consumed: its delivery order and its counts.

use std::collections::BTreeMap;
use std::ops::Range;

use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;
use waypost_storage::{Map, Position};

use super::delivery_order::{DeliveryOrder, HeldGroups, TakeOrder};
use super::fences::FencedGroup;
use super::leases::Leases;

/// How one queue or subqueue has been consumed since the node started.
#[derive(Default)]
pub(super) struct Consumption {
    pub(super) order: DeliveryOrder,
    /// How many of its messages are leased now.
    pub(super) leased: u64,
    /// A take has asked for order.
    pub(super) has_ordered_takes: bool,
    /// The last take found it stopped by a faulted message, so takes may be waiting for that to go.
    pub(super) was_found_faulted: bool,
    pub(super) arrived_total: u64,
    pub(super) settled_total: u64,
}

/// The [`Consumption`] of each backlog that has been used in this run.
#[derive(Default)]
pub(super) struct ConsumptionTable(Map<BacklogId, Consumption>);

impl ConsumptionTable {
    pub(super) fn get(&self, backlog: BacklogId) -> Option<&Consumption> {
        self.0.get(&backlog)
    }

    /// The consumption of `backlog`, made if need be.
    pub(super) fn of(&mut self, backlog: BacklogId) -> &mut Consumption {
        self.0.entry(backlog).or_default()
    }

    /// Forgets a backlog that is being deleted.
    pub(super) fn forget(&mut self, backlog: BacklogId) {
        if let Some(consumption) = self.0.swap_remove(&backlog) {
            assert_eq!(consumption.leased, 0, "a deleted queue has no leases");
        }
    }

    /// Whether the backlog's queue is ordered, or one of its consumers has asked for order.
    pub(super) fn is_in_order(&self, backlog: BacklogId, state: &State) -> bool {
        is_queue_ordered(backlog, state)
            || self.get(backlog).is_some_and(|consumption| consumption.has_ordered_takes)
    }

    /// Counts newly visible messages, and reopens their pages. Returns whether the backlog still
    /// exists.
    pub(super) fn note_arrivals(
        &mut self,
        id: BacklogId,
        positions: Range<Position>,
        state: &State,
    ) -> bool {
        let Some(backlog) = state.backlogs.get(&id) else { return false };
        let consumption = self.of(id);
        consumption.arrived_total += positions.end - positions.start;
        let pages = backlog.pages_from(positions.start);
        for (key, _) in pages.take_while(|(key, _)| *key < positions.end) {
            consumption.order.reopen(key);
        }
        true
    }

    /// Notes that messages have left a backlog. Returns whether takes should try again, because the
    /// message that stopped them may be among those.
    pub(super) fn note_removals(&mut self, id: BacklogId, state: &State) -> bool {
        let Some(backlog) = state.backlogs.get(&id) else { return false };
        let Some(consumption) = self.0.get_mut(&id) else { return false };
        if backlog.count == 0 {
            consumption.order.reset_cursors();
            return false;
        }
        std::mem::replace(&mut consumption.was_found_faulted, !backlog.faults.is_empty())
    }

    /// Checks the counts against the leases, the fences and the storage's marks.
    pub(super) fn check_invariants(
        &self,
        leases: &Leases,
        fenced: impl Iterator<Item = FencedGroup>,
        state: &State,
    ) {
        let mut held: BTreeMap<BacklogId, HeldGroups> = BTreeMap::new();
        for FencedGroup { backlog, group } in fenced {
            held.entry(backlog).or_default().add(group);
        }
        for (id, consumption) in &self.0 {
            let mut held = held.remove(id).unwrap_or_default();
            let mut leased = 0;
            for grant in leases.grants_on(*id) {
                for (_, message) in grant.open_leases() {
                    let entry = state.backlogs[id].entry(message.position);
                    assert!(entry.is_some_and(|entry| entry.leased), "a lease has a leased entry");
                    leased += 1;
                    if grant.terms().order == TakeOrder::Ordered {
                        held.add(message.group);
                    }
                }
            }
            assert_eq!(consumption.leased, leased);
            assert_eq!(*consumption.order.held(), held);
            let pages = state.backlogs.get(id).into_iter().flat_map(|of| of.pages.values());
            let marked: u64 = pages.map(|page| u64::from(page.cache.leased)).sum();
            assert_eq!(marked, leased, "a leased entry has a lease");
        }
        assert!(held.is_empty(), "a fence holds its groups");
    }
}

/// Whether the settings of the backlog's queue make every take ordered.
pub(super) fn is_queue_ordered(backlog: BacklogId, state: &State) -> bool {
    state.backlogs[&backlog].path().is_some_and(|path| state.queues[&path.name].settings.ordered)
}
