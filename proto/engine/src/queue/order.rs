//! Which page holds the next message to hand out.
//!
//! A page is looked through once. If it has messages of a busy group, it is parked under that
//! group, and looked at again only when the group is free. So finding the next free group never
//! walks the backlog of a busy one twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use waypost_storage::backlog::{Backlog, BacklogId, rank_of};

use crate::engine::Engine;

/// Searches by label that keep their place while nobody waits for them, for the next receive.
const IDLE_SEARCHES: usize = 16;

/// How one backlog is being consumed.
#[derive(Default)]
pub(super) struct Serving {
    pub(super) orders: Orders,
    /// Leases of ordered takes, by group.
    pub(super) held: BTreeMap<u32, u32>,
    /// The first leases of the backlog's grants.
    pub(super) grants: BTreeSet<u64>,
    pub(super) leased: u64,
    /// An ordered take has come since the node started.
    pub(super) has_ordered_takes: bool,
    /// A take has found it stopped by a fault.
    pub(super) stopped: bool,
    pub(super) arrived_total: u64,
    pub(super) settled_total: u64,
}

/// Whether an ordered take holds a message of the group, or one rests in the queue's `retry`.
pub(super) fn is_busy(group: u32, serving: Option<&Serving>, retry: Option<&Backlog>) -> bool {
    serving.is_some_and(|serving| serving.held.contains_key(&group))
        || retry.is_some_and(|retry| retry.resting.contains_key(&group))
}

/// How far each kind of take has come through one backlog.
#[derive(Default)]
pub(super) struct Orders {
    pub(super) plain: Order,
    /// A label's order stays for as long as a take waits for that label.
    by_label: BTreeMap<String, Order>,
    /// The labels for which no take waits any more, longest idle first.
    idle: VecDeque<String>,
}

impl Orders {
    /// The order for a label, or for plain takes.
    pub(super) fn of(&mut self, label: Option<&String>) -> &mut Order {
        let Some(label) = label else { return &mut self.plain };
        self.idle.retain(|idle| idle != label);
        self.by_label.entry(label.clone()).or_default()
    }

    /// The last take that waited for `label` has left.
    pub(super) fn retire(&mut self, label: &String) {
        if self.by_label.contains_key(label) && !self.idle.contains(label) {
            self.idle.push_back(label.clone());
        }
        if self.idle.len() > IDLE_SEARCHES
            && let Some(stalest) = self.idle.pop_front()
        {
            self.by_label.remove(&stalest);
        }
    }

    fn each(&mut self) -> impl Iterator<Item = &mut Order> {
        std::iter::once(&mut self.plain).chain(self.by_label.values_mut())
    }
}

#[derive(Default)]
pub(super) struct Order {
    /// No page with this key or a higher one has been looked through.
    unseen_from: u64,
    /// Pages below `unseen_from` that may have a message that nobody has looked at.
    open: BTreeSet<u64>,
    /// For each group that was busy: the pages where it was passed over, with how many messages.
    pub(super) parked: BTreeMap<u32, BTreeMap<u64, u32>>,
    /// The first parked page of each group that has become free.
    freed: BTreeSet<(u64, u32)>,
    /// Messages whose label was read and does not match. Those of the latest page are kept after
    /// it is finished, since each arrival opens that page again.
    pub(super) unwanted: Positions,
}

/// A set of positions, as the first and last of each run of consecutive ones.
#[derive(Default)]
pub(super) struct Positions(BTreeMap<u64, u64>);

impl Positions {
    /// `position` must not be in the set.
    pub(super) fn insert(&mut self, position: u64) {
        match self.0.range_mut(..position).next_back() {
            Some((_, last)) if *last + 1 == position => *last = position,
            _ => drop(self.0.insert(position, position)),
        }
    }

    /// The position after the run that holds `position`, if one does.
    pub(super) fn end_of_run(&self, position: u64) -> Option<u64> {
        let (_, last) = self.0.range(..=position).next_back()?;
        (position <= *last).then_some(last + 1)
    }
}

impl Serving {
    pub(super) fn hold(&mut self, group: u32) {
        *self.held.entry(group).or_default() += 1;
    }

    /// Returns whether that was the group's last lease.
    pub(super) fn let_go(&mut self, group: u32) -> bool {
        let left = self.held.get_mut(&group).map_or(0, |count| {
            *count -= 1;
            *count
        });
        if left == 0 {
            self.held.remove(&group);
            self.unpark(group);
        }
        left == 0
    }

    fn unpark(&mut self, group: u32) {
        self.orders.each().for_each(|order| order.unpark(group));
    }

    fn open(&mut self, page: u64) {
        for order in self.orders.each().filter(|order| page < order.unseen_from) {
            order.open.insert(page);
        }
    }
}

impl Order {
    fn unpark(&mut self, group: u32) {
        let first = self.parked.get(&group).and_then(|pages| pages.first_key_value());
        self.freed.extend(first.map(|(page, _)| (*page, group)));
    }

    /// For a take that passes over no group.
    pub(super) fn unpark_all(&mut self) {
        self.open
            .extend(std::mem::take(&mut self.parked).into_values().flat_map(BTreeMap::into_keys));
        self.freed.clear();
    }

    pub(super) fn next_page(
        &mut self,
        backlog: &Backlog,
        is_busy: impl Fn(u32) -> bool,
    ) -> Option<u64> {
        while self.freed.first().is_some_and(|(_, group)| is_busy(*group)) {
            self.freed.pop_first();
        }
        let unseen = backlog.pages.range(self.unseen_from..).next().map(|(key, _)| *key);
        let freed = self.freed.first().map(|(page, _)| *page);
        [self.open.first().copied(), freed, unseen].into_iter().flatten().min()
    }

    /// `page` has been looked through. All that is left in it is of the groups in `passed`.
    pub(super) fn finish_page(&mut self, page: u64, passed: BTreeMap<u32, u32>) {
        self.open.remove(&page);
        self.unseen_from = self.unseen_from.max(page + 1);
        self.unwanted.0.retain(|_, last| *last >= page || rank_of(*last) != rank_of(page));
        while let Some(&(_, group)) = self.freed.range((page, 0)..=(page, u32::MAX)).next() {
            self.freed.remove(&(page, group));
            if let Some(pages) =
                self.parked.get_mut(&group).filter(|_| !passed.contains_key(&group))
            {
                pages.remove(&page);
                if pages.is_empty() {
                    self.parked.remove(&group);
                }
                self.unpark(group);
            }
        }
        for (group, count) in passed {
            self.parked.entry(group).or_default().insert(page, count);
        }
    }
}

impl Engine {
    /// Whether the backlog's queue is ordered, or one of its consumers has asked for order.
    pub(crate) fn is_consumed_in_order(&self, id: BacklogId) -> bool {
        let path = self.state.backlogs[&id].path();
        path.is_some_and(|path| self.state.queues[&path.name].settings.ordered)
            || self.queues.serving.get(&id).is_some_and(|serving| serving.has_ordered_takes)
    }

    /// The positions from `before` up to `below` have become visible.
    pub(crate) fn on_queue_grown(&mut self, id: BacklogId, before: [u64; 8], below: [u64; 8]) {
        for (from, to) in before.into_iter().zip(below).filter(|(from, to)| from < to) {
            let serving = self.queues.serving.entry(id).or_default();
            serving.arrived_total += to - from;
            let pages = self.state.backlogs[&id].pages_from(from).take_while(|(key, _)| *key < to);
            pages.for_each(|(key, _)| serving.open(key));
            self.wake_for_positions(id, from, to);
        }
    }

    pub(crate) fn on_queue_shrunk(&mut self, id: BacklogId) {
        if let (Some(backlog), Some(serving)) =
            (self.state.backlogs.get(&id), self.queues.serving.get_mut(&id))
        {
            if backlog.count == 0 {
                serving.orders = Orders::default();
            } else if std::mem::replace(&mut serving.stopped, !backlog.faults.is_empty()) {
                self.wake_queue(id);
            }
        }
    }

    /// The entry at `position` may be free again.
    pub(crate) fn reoffer(&mut self, id: BacklogId, position: u64) {
        let Some(backlog) = self.state.backlogs.get(&id).filter(|backlog| backlog.path().is_some())
        else {
            return;
        };
        let serving = self.queues.serving.entry(id).or_default();
        backlog.page_of(position).into_iter().for_each(|page| serving.open(page));
        self.wake_for_positions(id, position, position + 1);
    }

    /// One of a group's messages has left `;retry`.
    pub(crate) fn on_group_rested(&mut self, retry: BacklogId, group: u32) {
        let queue = self
            .state
            .backlogs
            .get(&retry)
            .and_then(Backlog::path)
            .map(|path| path.name.clone().into());
        if let Some(queue) = queue.and_then(|queue| self.state.backlog_of(&queue)) {
            self.queues.serving.entry(queue).or_default().unpark(group);
            self.wake_queue(queue);
        }
    }
}
