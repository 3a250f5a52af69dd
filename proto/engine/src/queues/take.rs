//! One try of a take: finding messages, and leasing them.

use std::sync::Arc;

use bytes::Bytes;
use waypost_api::{Delivery, LeaseId, Take};
use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::record::Change;
use waypost_storage::{Position, Purpose, Stall, Step};

use super::consumption::{Consumption, ConsumptionTable, is_queue_ordered};
use super::delivery_order::TakeOrder;
use super::leases::{Details, LeasedMessage, Leases, Terms};
use super::search::{Search, SearchEnd};
use super::{grant_log, retry};
use crate::cx::{Client, Cx, Task};
use crate::messages::{self, ENTRY_CHANGE_BYTES, FileBodies};

/// Leases the messages that `take` can have now, which may be none.
pub(super) fn try_take(
    client: &Arc<Client>,
    backlog: BacklogId,
    take: &Take,
    files: FileBodies,
    leases: &mut Leases,
    table: &mut ConsumptionTable,
    cx: &mut Cx,
) -> Step<Vec<Delivery>> {
    let consumption = table.of(backlog);
    consumption.has_ordered_takes |= take.ordered;
    if cx.state().backlogs[&backlog].count == consumption.leased {
        return Ok(Vec::new());
    }
    // The messages of a consumer that has disconnected may yet come back, and its successor must
    // not get later ones first.
    if leases.has_departing_consumer(backlog) {
        return Err(Stall::Wait);
    }
    let is_ordered = take.ordered || is_queue_ordered(backlog, cx.state());
    let order = if is_ordered { TakeOrder::Ordered } else { TakeOrder::Unordered };
    let mut search = Search::new(take, files, backlog, order, cx);
    let outcome = run_search(&mut search, backlog, table, cx);
    let mut deliveries = search.finish(outcome, cx)?;
    if deliveries.is_empty() {
        return Ok(deliveries);
    }

    let deadline = cx.env.now.deadline(take.lease);
    let consumer = Arc::clone(client);
    let terms = Terms { consumer, detached: take.detached, backlog, deadline, order };
    let first = grant(terms, &mut deliveries, leases, table.of(backlog), cx);
    cx.env.schedule.at(deadline, Task::Leases);
    if is_ordered {
        grant_log::record_grant(leases.live_grant(first), take.lease, cx);
    }
    if let [only] = &deliveries[..]
        && (take.max == 1 || only.alone)
        && !client.is_blameless
    {
        mark_as_being_tried(backlog, Position(only.position), cx);
    }
    Ok(deliveries)
}

/// Runs `search` to its end, and counts the attempts that a stop of the node interrupted.
fn run_search(
    search: &mut Search<'_>,
    backlog: BacklogId,
    table: &mut ConsumptionTable,
    cx: &mut Cx,
) -> Step<()> {
    while let SearchEnd::Interrupted(position) = search.run(table.of(backlog), cx)? {
        let entry = cx.storage.entry(backlog, position)?.expect("the search has just seen it");
        let message = messages::load(backlog, entry, cx)?;
        retry::fail(message, "the node stopped while a consumer held it", table, cx);
    }
    Ok(())
}

/// Gives each of `deliveries`, whose pages are loaded, a lease. Returns the first lease.
fn grant(
    terms: Terms,
    deliveries: &mut [Delivery],
    leases: &mut Leases,
    consumption: &mut Consumption,
    cx: &mut Cx,
) -> LeaseId {
    let Terms { backlog, order, .. } = terms;
    let clock = cx.storage.clock();
    consumption.leased += deliveries.len() as u64;
    let first = leases.next_id();
    let leased = deliveries.iter_mut().enumerate().map(|(index, delivery)| {
        let entry = cx.storage.lease(backlog, Position(delivery.position));
        if order == TakeOrder::Ordered {
            consumption.order.hold(entry.group);
        }
        delivery.lease = Some(LeaseId(first.0 + index as u64));
        delivery.attempts = delivery.attempts.saturating_add(1);
        delivery.time_left = entry.extra().expires.map(|expires| expires.since(clock));
        let details = details_to_keep(entry, delivery);
        LeasedMessage { position: entry.position, group: entry.group, details }
    });
    leases.grant(terms, leased)
}

fn details_to_keep(entry: &Entry, delivery: &Delivery) -> Option<Box<Details>> {
    let is_watched = entry.extra().watched;
    if !is_watched && delivery.history.is_none() {
        return None;
    }
    let message = is_watched.then(|| {
        let mut message = delivery.message.clone();
        // Only a negative receipt carries the body, and it shares a body file.
        if !message.properties().receipts.not_received || entry.file().is_some() {
            message.body = Bytes::new();
        }
        (delivery.id, message)
    });
    let history = delivery.history.as_deref().cloned().unwrap_or_default();
    Some(Box::new(Details { history, message }))
}

/// A message that is handed out by itself is certainly tried. Recording that lets the next run
/// count the attempt, if the message takes the whole machine down.
fn mark_as_being_tried(backlog: BacklogId, position: Position, cx: &mut Cx) {
    if !cx.storage.disk_has_room(ENTRY_CHANGE_BYTES, Purpose::Rearrange) {
        return;
    }
    let leased = cx.state().backlogs[&backlog].entry(position);
    let mut entry = leased.expect("a lease has its entry").clone();
    entry.extra_mut().trying = true;
    cx.storage.record(Change::Put { backlog, entry });
}
