//! What a queue shows of itself, and why a message waits in it.

use waypost_api::text::quoted;
use waypost_api::{
    Blocker, BlockerKind, Caller, Delivery, History, Problem, QueueName, QueuePath, QueueView,
    Subqueue, SubqueueView, Timestamp,
};
use waypost_storage::backlog::{Backlog, BacklogId, Entry};
use waypost_storage::state::{Queue, State};
use waypost_storage::{Position, Step};

use super::consumption::{Consumption, ConsumptionTable};
use super::delivery_order::Group;
use super::fences::Fences;
use super::leases::Leases;
use super::privacy;
use super::retry::path_of;
use super::wait_list::WaitList;
use crate::cx::Cx;
use crate::{access, directory};

/// How many faulted messages, and how many grants, are shown for each backlog.
const SHOWN_BLOCKERS: usize = 5;
const EARLIER_CONSUMER: &str = "a consumer from before the restart";

/// Borrows what the views read, for the length of one call.
pub(super) struct Viewer<'a> {
    waiters: &'a WaitList,
    leases: &'a Leases,
    consumption: &'a ConsumptionTable,
    fences: &'a Fences,
}

impl<'a> Viewer<'a> {
    pub(super) fn new(
        waiters: &'a WaitList,
        leases: &'a Leases,
        consumption: &'a ConsumptionTable,
        fences: &'a Fences,
    ) -> Self {
        Self { waiters, leases, consumption, fences }
    }

    pub(super) fn list_queues(&self, caller: &Caller, cx: &Cx) -> Vec<QueueView> {
        let state = cx.state();
        let mut views: Vec<QueueView> = state
            .queues
            .iter()
            .filter(|(name, _)| {
                access::may_see(caller, name, state) && !state.is_being_deleted(name)
            })
            .map(|(name, queue)| self.queue_view(name, queue, state))
            .collect();
        views.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        views
    }

    pub(super) fn show_queue(
        &self,
        caller: &Caller,
        name: &QueueName,
        cx: &mut Cx,
    ) -> Step<QueueView> {
        let queue = directory::queue(name, cx)?;
        let mut view = self.queue_view(name, queue, cx.state());
        for (backlog, position) in self.likely_blockers(queue, cx.state()) {
            if let Some(entry) = cx.storage.entry_from(backlog, position)? {
                view.blockers.extend(self.blocker(backlog, &entry, cx)?);
            }
        }
        if !privacy::may_read_errors(caller, name, cx) {
            view.blockers.iter_mut().for_each(|blocker| blocker.error = None);
        }
        Ok(view)
    }

    /// Where to look for blockers: at faulted messages, at the oldest grants, and at the head of
    /// `;retry` and of a fenced backlog.
    fn likely_blockers(&self, queue: &Queue, state: &State) -> Vec<(BacklogId, Position)> {
        let mut places = Vec::new();
        for &id in queue.backlogs.values() {
            let backlog = &state.backlogs[&id];
            places.extend(backlog.faults.iter().take(SHOWN_BLOCKERS).map(|at| (id, *at)));
            let oldest = self.leases.grants_on(id).filter_map(|grant| grant.open_leases().next());
            places.extend(oldest.take(SHOWN_BLOCKERS).map(|(_, leased)| (id, leased.position)));
            if backlog.is_subqueue(&Subqueue::retry()) || self.fences.has_fence_on(id, state) {
                places.extend(backlog.pages.keys().next().map(|head| (id, *head)));
            }
        }
        places
    }

    fn blocker(&self, backlog: BacklogId, entry: &Entry, cx: &mut Cx) -> Step<Option<Blocker>> {
        let delivery = cx.storage.reader().delivery(backlog, entry)?;
        let error = delivery.history.as_deref().and_then(History::last_error).map(str::to_owned);
        let mut blocker = Blocker {
            id: delivery.id,
            kind: BlockerKind::Leased,
            error,
            consumer: None,
            until: None,
        };
        if let Some((_, grant)) = self.leases.lease_on(backlog, entry.position) {
            blocker.consumer = Some(grant.terms().consumer.label.to_string());
            blocker.until = Some(cx.env.now.wall_at(grant.terms().deadline));
        } else if entry.extra().faulted {
            blocker.kind = BlockerKind::Fault;
        } else if let Some(due) = due_at(entry, cx) {
            blocker.kind = BlockerKind::Retrying;
            blocker.until = Some(due);
        } else if let Some(until) = self.fences.fenced_until(backlog, entry.group, cx.state()) {
            blocker.consumer = Some(EARLIER_CONSUMER.into());
            blocker.until = Some(cx.env.now.wall_at(until));
        } else {
            return Ok(None);
        }
        Ok(Some(blocker))
    }

    fn queue_view(&self, name: &QueueName, queue: &Queue, state: &State) -> QueueView {
        let backlog = |subqueue| queue.backlogs.get(&subqueue).map(|id| &state.backlogs[id]);
        let count = |subqueue| backlog(subqueue).map_or(0, |backlog| backlog.count);
        let unused = Consumption::default();
        let main_id = queue.backlogs.get(&None);
        let consumption = main_id.and_then(|id| self.consumption.get(*id)).unwrap_or(&unused);
        let messages = count(None);
        let unleased = messages - consumption.leased;
        let held = if backlog(None).is_some_and(|main| !main.faults.is_empty()) {
            unleased
        } else {
            // Skipped messages may have expired or been removed since they were counted.
            consumption.order.skipped_messages(backlog(Some(Subqueue::retry()))).min(unleased)
        };
        let subqueues = queue.backlogs.iter().filter_map(|(name, id)| {
            let backlog = Some(&state.backlogs[id]).filter(|backlog| backlog.count > 0)?;
            Some(SubqueueView {
                name: name.clone()?,
                messages: backlog.count,
                bytes: backlog.bytes,
                oldest_at: backlog.oldest(),
            })
        });
        QueueView {
            name: name.clone(),
            settings: (*queue.settings).clone(),
            messages,
            ready: unleased - held,
            leased: consumption.leased,
            held,
            faulted: queue.backlogs.values().any(|id| !state.backlogs[id].faults.is_empty()),
            retrying: count(Some(Subqueue::retry())),
            delayed: count(Some(Subqueue::delayed())),
            poison: count(Some(Subqueue::poison())),
            bytes: state.queue_bytes(queue),
            oldest_at: backlog(None).and_then(Backlog::oldest),
            subqueues: subqueues.collect(),
            waiting_consumers: self.waiters.takes_on(&name.clone().into()),
            blockers: Vec::new(),
            has_contract: queue.contract.is_some(),
            arrived_total: consumption.arrived_total,
            settled_total: consumption.settled_total,
        }
    }

    pub(super) fn why_queued(&self, message: &Delivery, cx: &Cx) -> String {
        let state = cx.state();
        let id = BacklogId(message.backlog);
        let backlog = &state.backlogs[&id];
        let path = path_of(id, state);
        let Some(entry) = backlog.loaded_entry(Position(message.position)) else {
            return String::new();
        };
        let error = message.history.as_deref().and_then(History::last_error);
        let error = error.map_or(String::new(), |error| format!(": {}", error.escape_debug()));
        let attempts = entry.extra().attempts;
        if let Some((_, grant)) = self.leases.lease_on(id, entry.position) {
            let until = cx.env.now.wall_at(grant.terms().deadline);
            format!("{} holds it until {until}", quoted(&grant.terms().consumer.label))
        } else if entry.extra().faulted {
            format!("it failed all {attempts} attempts, and stops the queue{error}")
        } else if let Some(due) = due_at(entry, cx) {
            if backlog.is_subqueue(&Subqueue::retry()) {
                format!("it rests until {due} after {attempts} failed attempts{error}")
            } else {
                format!("it is delayed until {due}")
            }
        } else if backlog.is_subqueue(&Subqueue::journal()) {
            let fate = if path.name.is_system() { "handed over" } else { "received" };
            format!("it was {fate}; this is the journal's copy")
        } else if entry.extra().dead {
            format!("it is a dead letter{error}")
        } else if backlog.is_subqueue(&Subqueue::poison()) {
            format!("it is poison after {attempts} failed attempts{error}")
        } else if !backlog.faults.is_empty() {
            Problem::QueueFaulted { queue: path.clone() }.to_string()
        } else if let Some(until) = self.fences.fenced_until(id, entry.group, state) {
            format!("{EARLIER_CONSUMER} holds its group until {}", cx.env.now.wall_at(until))
        } else if path.subqueue.is_none() && self.is_group_busy(id, entry.group, state) {
            "it waits for an earlier message of its group, which is leased or rests in ;retry"
                .into()
        } else {
            "it waits for a consumer".into()
        }
    }

    fn is_group_busy(&self, backlog: BacklogId, group: Group, state: &State) -> bool {
        let retry = state.backlog_at(&path_of(backlog, state).sibling(Subqueue::retry()));
        let unused = Consumption::default();
        self.consumption.get(backlog).unwrap_or(&unused).order.held().is_busy(group, retry)
    }
}

/// When an entry leaves `;retry` or `;delayed`.
fn due_at(entry: &Entry, cx: &Cx) -> Option<Timestamp> {
    entry.extra().due.map(|due| cx.storage.time().wall_at(due))
}

/// What in the queues needs an operator.
pub(super) fn problems(state: &State) -> Vec<Problem> {
    let problem_of = |backlog: &Backlog| {
        let path = backlog.path()?;
        let messages = backlog.count;
        if !backlog.faults.is_empty() {
            Some(Problem::QueueFaulted { queue: path.clone() })
        } else if backlog.is_subqueue(&Subqueue::poison()) {
            Some(Problem::Poison { queue: path.clone(), messages })
        } else if *path == QueuePath::dead_letter() {
            Some(Problem::DeadLetters { messages })
        } else {
            None
        }
    };
    state.backlogs.values().filter(|backlog| backlog.count > 0).filter_map(problem_of).collect()
}
