//! What a queue shows of itself, and why a message waits in it.

use waypost_api::text::quoted;
use waypost_api::{
    Blocker, BlockerKind, Delivery, History, Problem, QueueName, QueuePath, QueueView, Subqueue,
    SubqueueView, Timestamp,
};
use waypost_storage::backlog::{Backlog, BacklogId, Entry};
use waypost_storage::state::Queue;

use crate::engine::{Engine, Step};
use crate::io::ClientId;

const SHOWN_BLOCKERS: usize = 5;
const EARLIER_CONSUMER: &str = "a consumer from before the restart";

impl Engine {
    pub(crate) fn list_queues(&self, client: ClientId) -> Vec<QueueView> {
        let seen = self
            .state
            .queues
            .iter()
            .filter(|(name, _)| self.may_see(client, name) && self.queue(name).is_ok());
        let sorted: std::collections::BTreeMap<_, _> = seen.collect();
        sorted.into_iter().map(|(name, queue)| self.queue_view(name, queue)).collect()
    }

    pub(crate) fn show_queue(&mut self, client: ClientId, name: &QueueName) -> Step<QueueView> {
        let queue = self.queue(name)?;
        let mut view = self.queue_view(name, queue);
        let mut places = Vec::new();
        for id in queue.backlogs.values() {
            let backlog = &self.state.backlogs[id];
            places.extend(
                backlog.faults.iter().take(SHOWN_BLOCKERS).map(|position| (*id, *position)),
            );
            let grants =
                self.queues.serving.get(id).into_iter().flat_map(|serving| &serving.grants);
            let oldest = grants
                .filter_map(|first| self.queues.grants.get(first)?.held.iter().flatten().next());
            places.extend(oldest.take(SHOWN_BLOCKERS).map(|held| (*id, held.position)));
            if backlog.is_subqueue(&Subqueue::retry()) || self.has_fence_on(*id) {
                places.extend(backlog.pages.keys().next().map(|first| (*id, *first)));
            }
        }
        for (backlog, position) in places {
            if let Some(entry) = self.entry_from(backlog, position)? {
                view.blockers.extend(self.blocker(backlog, &entry)?);
            }
        }
        if !self.may_read_errors(client, name) {
            view.blockers.iter_mut().for_each(|blocker| blocker.error = None);
        }
        Ok(view)
    }

    fn blocker(&mut self, backlog: BacklogId, entry: &Entry) -> Step<Option<Blocker>> {
        let delivery = self.reader().delivery(backlog, entry)?;
        let error = delivery.history.as_deref().and_then(History::last_error).map(str::to_owned);
        let (kind, consumer, until) = match self.lease_on(backlog, entry.position) {
            Some((_, grant)) => (
                BlockerKind::Leased,
                Some(grant.consumer.to_string()),
                Some(self.wall_at(grant.deadline)),
            ),
            None if entry.extra().faulted => (BlockerKind::Fault, None, None),
            None if entry.extra().due.is_some() => {
                (BlockerKind::Retrying, None, self.due_at(entry))
            }
            None => {
                let Some(until) = self.fenced_until(backlog, entry.group) else { return Ok(None) };
                (BlockerKind::Leased, Some(EARLIER_CONSUMER.into()), Some(self.wall_at(until)))
            }
        };
        Ok(Some(Blocker { id: delivery.id, kind, error, consumer, until }))
    }

    fn due_at(&self, entry: &Entry) -> Option<Timestamp> {
        entry.extra().due.map(|due| self.time.wall_at(due))
    }

    fn queue_view(&self, name: &QueueName, queue: &Queue) -> QueueView {
        let backlog = |subqueue: Option<Subqueue>| {
            queue.backlogs.get(&subqueue).map(|id| &self.state.backlogs[id])
        };
        let count = |subqueue: Subqueue| backlog(Some(subqueue)).map_or(0, |backlog| backlog.count);
        let serving = queue.backlogs.get(&None).and_then(|id| self.queues.serving.get(id));
        let (messages, leased) = (
            backlog(None).map_or(0, |backlog| backlog.count),
            serving.map_or(0, |serving| serving.leased),
        );
        let held = if backlog(None).is_some_and(|backlog| !backlog.faults.is_empty()) {
            messages - leased
        } else {
            let parked = serving.into_iter().flat_map(|serving| &serving.orders.plain.parked);
            let busy = parked.filter(|(group, _)| {
                queue.backlogs.get(&None).is_some_and(|id| self.is_group_busy(*id, **group))
            });
            busy.flat_map(|(_, pages)| pages.values())
                .map(|count| u64::from(*count))
                .sum::<u64>()
                .min(messages - leased)
        };
        let subqueues = queue.backlogs.iter().filter_map(|(name, id)| {
            let backlog = Some(&self.state.backlogs[id]).filter(|backlog| backlog.count > 0)?;
            Some(SubqueueView {
                name: name.clone()?,
                messages: backlog.count,
                bytes: backlog.bytes,
                oldest_at: backlog.oldest(),
            })
        });
        QueueView {
            name: name.clone(),
            settings: queue.settings.clone(),
            messages,
            ready: messages - leased - held,
            leased,
            held,
            faulted: queue.backlogs.values().any(|id| !self.state.backlogs[id].faults.is_empty()),
            retrying: count(Subqueue::retry()),
            delayed: count(Subqueue::delayed()),
            poison: count(Subqueue::poison()),
            bytes: self.state.queue_bytes(queue),
            oldest_at: backlog(None).and_then(Backlog::oldest),
            subqueues: subqueues.collect(),
            waiting_consumers: self.queues.waiters.takes_on(&name.clone().into()),
            blockers: Vec::new(),
            has_contract: queue.contract.is_some(),
            arrived_total: serving.map_or(0, |serving| serving.arrived_total),
            settled_total: serving.map_or(0, |serving| serving.settled_total),
        }
    }

    fn is_group_busy(&self, id: BacklogId, group: u32) -> bool {
        let retry = self.state.backlogs[&id]
            .path()
            .and_then(|path| self.state.backlog_at(&path.sibling(Subqueue::retry())));
        super::order::is_busy(group, self.queues.serving.get(&id), retry)
    }

    /// For a message in a queue here, whose page is loaded.
    pub(crate) fn why_queued(&self, message: &Delivery) -> String {
        let id = BacklogId(message.backlog);
        let backlog = &self.state.backlogs[&id];
        let (Some(path), Some(entry)) = (backlog.path(), backlog.entry(message.position)) else {
            return String::new();
        };
        let error = message.history.as_deref().and_then(History::last_error);
        let error = error.map_or(String::new(), |error| format!(": {}", error.escape_debug()));
        let attempts = entry.extra().attempts;
        if let Some((_, grant)) = self.lease_on(id, entry.position) {
            format!("{} holds it until {}", quoted(&grant.consumer), self.wall_at(grant.deadline))
        } else if entry.extra().faulted {
            format!("it failed all {attempts} attempts, and stops the queue{error}")
        } else if let (true, Some(due)) =
            (backlog.is_subqueue(&Subqueue::retry()), self.due_at(entry))
        {
            format!("it rests until {due} after {attempts} failed attempts{error}")
        } else if let Some(due) = self.due_at(entry) {
            format!("it is delayed until {due}")
        } else if backlog.is_subqueue(&Subqueue::journal()) {
            format!(
                "it was {}; this is the journal's copy",
                if path.name.is_system() { "handed over" } else { "received" }
            )
        } else if entry.extra().dead {
            format!("it is a dead letter{error}")
        } else if backlog.is_subqueue(&Subqueue::poison()) {
            format!("it is poison after {attempts} failed attempts{error}")
        } else if !backlog.faults.is_empty() {
            Problem::QueueFaulted { queue: path.clone() }.to_string()
        } else if let Some(until) = self.fenced_until(id, entry.group) {
            format!("{EARLIER_CONSUMER} holds its group until {}", self.wall_at(until))
        } else if path.subqueue.is_none() && self.is_group_busy(id, entry.group) {
            "it waits for an earlier message of its group, which is leased or rests in ;retry"
                .into()
        } else {
            "it waits for a consumer".into()
        }
    }

    pub(crate) fn queue_problems(&self) -> impl Iterator<Item = Problem> {
        self.state.backlogs.values().filter(|backlog| backlog.count > 0).filter_map(|backlog| {
            let (path, messages) = (backlog.path()?, backlog.count);
            if !backlog.faults.is_empty() {
                Some(Problem::QueueFaulted { queue: path.clone() })
            } else if backlog.is_subqueue(&Subqueue::poison()) {
                Some(Problem::Poison { queue: path.clone(), messages })
            } else {
                (*path == QueuePath::dead_letter()).then_some(Problem::DeadLetters { messages })
            }
        })
    }
}
