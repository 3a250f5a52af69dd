//! Choosing the messages for one take.

use std::collections::BTreeMap;

use waypost_api::{Delivery, Filter, Subqueue, Take};
use waypost_storage::backlog::{BacklogId, PageId};
use waypost_storage::record::Change;

use super::ENTRY_CHANGE_BYTES;
use super::order::{self, Order, Positions};
use crate::engine::{Engine, Haul, Matching, Stall, Step};
use crate::io::ClientId;
use crate::log::{Purpose, Reader};

/// What one lease of an ordered grant adds to the log and to a checkpoint, at most.
const RECORDED_LEASE_BYTES: u64 = 24;

/// One take's way through a backlog.
struct Search<'a> {
    take: &'a Take,
    backlog: BacklogId,
    ordered: bool,
    haul: Haul,
    /// The entry that it last looked at.
    reached: u64,
}

/// How looking through a page ended.
enum Looked {
    /// With how many messages of each busy group were passed over.
    Through(BTreeMap<u32, u32>),
    Enough,
    /// The node stopped while this message was being tried.
    Interrupted(u64),
}

impl Engine {
    pub(super) fn take(
        &mut self,
        client: ClientId,
        backlog: BacklogId,
        take: &Take,
    ) -> Step<Vec<Delivery>> {
        let serving = self.queues.serving.entry(backlog).or_default();
        serving.has_ordered_takes |= take.ordered;
        if self.state.backlogs[&backlog].count == serving.leased {
            return Ok(Vec::new());
        }
        // The messages of a consumer that has gone may yet come back, and its successor must not
        // get later ones first.
        if self.has_departing_consumer(backlog) {
            return Err(Stall::Wait);
        }
        let path = self.state.backlogs[&backlog].path();
        let queue_is_ordered =
            path.is_some_and(|path| self.state.queues[&path.name].settings.ordered);
        let ordered = take.ordered || queue_is_ordered;
        let mut search =
            Search { take, backlog, ordered, haul: self.new_haul(take.max), reached: 0 };
        let gathering = if take.filter.is_look_up() {
            self.look_up(&mut search)
        } else {
            self.go_in_order(&mut search)
        };
        if matches!(gathering, Err(Stall::Wait))
            && !take.filter.is_look_up()
            && self.cache.takes_requests()
        {
            self.read_ahead(backlog, search.reached, usize::MAX);
        }
        let mut deliveries = search.haul.finish(gathering)?;
        if deliveries.is_empty() {
            return Ok(deliveries);
        }
        self.grant(client, backlog, take, ordered, &mut deliveries);
        // The record is garbage once its leases end, so it may use the room for removals. Beyond
        // that it is left out, since a full disk must not keep a queue from being drained.
        let record_bytes = ENTRY_CHANGE_BYTES + RECORDED_LEASE_BYTES * deliveries.len() as u64;
        if ordered && self.disk_has_room(record_bytes, Purpose::Drain) {
            self.record_grant(client, backlog, take, &deliveries);
        }
        // A message that is handed out by itself is certainly tried, even if the node then dies.
        if let [only] = &deliveries[..]
            && (take.max == 1 || only.alone)
            && let Some(mut entry) = self.state.backlogs[&backlog].entry(only.position).cloned()
            && self.disk_has_room(ENTRY_CHANGE_BYTES, Purpose::Rearrange)
        {
            entry.extra_mut().trying = true;
            self.record(Change::Put { backlog, entry });
        }
        Ok(deliveries)
    }

    fn has_departing_consumer(&self, backlog: BacklogId) -> bool {
        let clients = self.queues.departing.iter().filter_map(|id| self.clients.get(id));
        let mut grants = clients.flat_map(|client| &client.grants);
        grants.any(|first| self.queues.grants.get(first).is_some_and(|of| of.backlog == backlog))
    }

    /// A message that is asked for by name is given whatever its group is doing.
    fn look_up(&mut self, search: &mut Search<'_>) -> Step<()> {
        for key in self.pages_matching(search.backlog, &search.take.filter)? {
            let page = (search.backlog, key);
            self.load(page)?;
            let clock = self.time.clock();
            if let Looked::Enough =
                search.look(self.reader(), page, clock, &mut Positions::default(), |_| false)?
            {
                break;
            }
        }
        Ok(())
    }

    fn go_in_order(&mut self, search: &mut Search<'_>) -> Step<()> {
        let label = if let Filter::Label(label) = &search.take.filter { Some(label) } else { None };
        let serving = self.queues.serving.entry(search.backlog).or_default();
        let mut order = std::mem::take(serving.orders.of(label));
        if !search.ordered {
            order.unpark_all();
        }
        let gathering = self.follow(&mut order, search);
        *self.queues.serving.entry(search.backlog).or_default().orders.of(label) = order;
        gathering
    }

    fn follow(&mut self, order: &mut Order, search: &mut Search<'_>) -> Step<()> {
        let (id, clock) = (search.backlog, self.time.clock());
        let path = self.state.backlogs[&id].path().filter(|path| path.subqueue.is_none());
        let retry_path =
            path.filter(|_| search.ordered).map(|path| path.sibling(Subqueue::retry()));
        let mut loaded = None;
        loop {
            // Charging an interrupted message can be what opens `;retry`.
            let retry = retry_path.as_ref().and_then(|path| self.state.backlog_of(path));
            let (backlog, serving) =
                (&self.state.backlogs[&id], self.queues.serving.entry(id).or_default());
            serving.stopped = !backlog.faults.is_empty();
            let (retry, ordered) =
                (retry.map(|retry| &self.state.backlogs[&retry]), search.ordered);
            let is_busy = |group: u32| ordered && order::is_busy(group, Some(serving), retry);
            let Some(key) = order
                .next_page(backlog, is_busy)
                .filter(|_| !serving.stopped && !search.haul.is_full())
            else {
                return Ok(());
            };
            let Some(page) = backlog.pages.get(&key) else {
                order.finish_page(key, BTreeMap::new());
                continue;
            };
            let looked = match page.only_group.filter(|group| is_busy(*group)) {
                Some(group) => {
                    Looked::Through(BTreeMap::from([(group, page.count - page.cache.leased)]))
                }
                None if loaded != Some(key) => {
                    search.reached = key;
                    self.load((id, key))?;
                    loaded = Some(key);
                    continue;
                }
                None => {
                    let reader = Reader::new(&self.state, &self.tail, &mut self.cache);
                    search.look(reader, (id, key), clock, &mut order.unwanted, is_busy)?
                }
            };
            match looked {
                Looked::Through(passed) => order.finish_page(key, passed),
                Looked::Enough => return Ok(()),
                Looked::Interrupted(position) => self.charge_interrupted(id, position)?,
            }
        }
    }

    fn charge_interrupted(&mut self, backlog: BacklogId, position: u64) -> Step<()> {
        if let Some(entry) = self.entry(backlog, position)? {
            let subject = self.subject(backlog, entry)?;
            self.fail(subject, "the node stopped while a consumer held it");
        }
        Ok(())
    }
}

impl Search<'_> {
    fn look(
        &mut self,
        mut reader: Reader<'_>,
        (id, key): PageId,
        clock: u64,
        unwanted: &mut Positions,
        is_busy: impl Fn(u32) -> bool,
    ) -> Step<Looked> {
        let (backlog, filter) = (&reader.state.backlogs[&id], &self.take.filter);
        let correlation = filter.correlation();
        let mut passed = BTreeMap::new();
        let page = &backlog.pages[&key];
        let first = page.entries().front().map_or(key, |entry| entry.position);
        let unread = page.entries_from(unwanted.end_of_run(first).unwrap_or(first));
        for entry in unread.take_while(|entry| backlog.is_visible(entry.position)) {
            if entry.leased
                || !filter.may_match(entry, correlation)
                || entry.has_expired(clock)
                || unwanted.end_of_run(entry.position).is_some()
            {
                continue;
            }
            if is_busy(entry.group) {
                *passed.entry(entry.group).or_default() += 1;
                continue;
            }
            let extra = entry.extra();
            let interrupted = extra.trying && !filter.is_look_up();
            if self.haul.is_full()
                || (extra.suspect || interrupted) && !self.haul.deliveries.is_empty()
            {
                return Ok(Looked::Enough);
            }
            if interrupted {
                return Ok(Looked::Interrupted(entry.position));
            }
            self.reached = entry.position;
            self.haul.make_room(entry.message.len)?;
            let delivery = reader.delivery(id, entry)?;
            if !filter.matches(&delivery) {
                unwanted.insert(entry.position);
                continue;
            }
            self.haul.push(Delivery { alone: extra.suspect, ..delivery });
            if extra.suspect {
                self.haul.close();
            }
        }
        Ok(Looked::Through(passed))
    }
}
