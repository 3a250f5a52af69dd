//! Leases. A take's messages share one grant, which has one owner and one deadline.

use std::sync::Arc;

use waypost_api::{
    Caller, Delivery, Error, ErrorCode, History, LeaseId, MachineName, Message, MessageId, Period,
    Reply, Settle, Take, Verdict,
};
use waypost_storage::backlog::BacklogId;

use super::ENTRY_CHANGE_BYTES;
use crate::engine::{Asker, Engine, Subject, Task};
use crate::io::ClientId;
use crate::log::{AfterSync, Purpose};

const COUNTER_BITS: u32 = 42;

/// Random, so that no lease of an earlier run or another node matches.
pub(super) fn first_lease(rng: &mut fastrand::Rng) -> u64 {
    rng.u64(..) & !(1 << (COUNTER_BITS - 1))
}

/// The same for all leases that one run of a node gives.
pub(crate) fn run_of(lease: LeaseId) -> u64 {
    lease.0 >> COUNTER_BITS
}

pub(super) struct Grant {
    /// `None` if it outlives its connection.
    owner: Option<ClientId>,
    /// Set if another machine holds it.
    machine: Option<MachineName>,
    pub(super) consumer: Arc<str>,
    pub(super) backlog: BacklogId,
    pub(super) deadline: u64,
    ordered: bool,
    /// By lease; `None` once settled.
    pub(super) held: Vec<Option<Held>>,
    open: usize,
}

pub(super) struct Held {
    pub(super) position: u64,
    group: u32,
    /// Kept from the delivery, so that a verdict never waits for the disk.
    details: Option<Box<Details>>,
}

struct Details {
    history: History,
    message: Option<(MessageId, Message)>,
}

impl Held {
    pub(super) fn is_plain(&self) -> bool {
        self.details.is_none()
    }
}

pub(super) fn lease_lost() -> Error {
    let text = "the lease is lost: it ran out, the node restarted, or the message was removed; \
                a message that is still queued will be delivered again";
    Error::new(ErrorCode::LeaseLost, text)
}

impl Engine {
    /// Leases `deliveries`, whose pages are loaded.
    pub(super) fn grant(
        &mut self,
        client: ClientId,
        id: BacklogId,
        take: &Take,
        ordered: bool,
        deliveries: &mut [Delivery],
    ) {
        let (first, deadline) = (self.queues.next_lease, self.deadline(take.lease));
        self.queues.next_lease += deliveries.len() as u64;
        let clock = self.time.clock();
        let (Some(backlog), Some(owner)) =
            (self.state.backlogs.get_mut(&id), self.clients.get_mut(&client))
        else {
            return;
        };
        let serving = self.queues.serving.entry(id).or_default();
        let mut held = Vec::with_capacity(deliveries.len());
        for (delivery, lease) in deliveries.iter_mut().zip(first..) {
            let Some(entry) = backlog.set_leased(delivery.position, true) else { continue };
            let details = (entry.extra().watched || delivery.history.is_some()).then(|| {
                let mut message = delivery.message.clone();
                if !message.properties().receipts.not_received {
                    message.body = bytes::Bytes::new();
                }
                let history = delivery.history.as_deref().cloned().unwrap_or_default();
                Box::new(Details {
                    history,
                    message: entry.extra().watched.then_some((delivery.id, message)),
                })
            });
            if ordered {
                serving.hold(entry.group);
            }
            held.push(Some(Held { position: entry.position, group: entry.group, details }));
            delivery.lease = Some(LeaseId(lease));
            delivery.attempts += 1;
            delivery.time_left = entry.extra().expires.map(|end| Period(end.saturating_sub(clock)));
        }
        serving.grants.insert(first);
        serving.leased += held.len() as u64;
        if !take.detached {
            owner.grants.insert(first);
        }
        let machine =
            if let Caller::Machine(name) = &owner.caller { Some(name.clone()) } else { None };
        let (consumer, owner) = (owner.label.clone(), (!take.detached).then_some(client));
        let grant = Grant {
            owner,
            machine,
            consumer,
            backlog: id,
            deadline,
            ordered,
            open: held.len(),
            held,
        };
        self.queues.grants.insert(first, grant);
        self.queues.deadlines.insert((deadline, first));
        self.schedule.at(deadline, Task::Leases);
    }

    /// The grant of a lease that is still held, with that grant's first lease.
    pub(super) fn grant_of(&self, lease: LeaseId) -> Option<(u64, &Grant)> {
        let (first, grant) = self.queues.grants.range(..=lease.0).next_back()?;
        grant.held.get(usize::try_from(lease.0 - first).ok()?)?.as_ref().map(|_| (*first, grant))
    }

    fn may_use(&self, client: ClientId, grant: &Grant) -> Result<(), Error> {
        match (
            self.caller(client),
            self.state.backlogs.get(&grant.backlog).and_then(|backlog| backlog.path()),
        ) {
            (Some(Caller::Machine(name)), _) if grant.machine.as_ref() != Some(name) => {
                Err(lease_lost())
            }
            (_, Some(path)) => self.may_receive(client, &path.name),
            (_, None) => Err(lease_lost()),
        }
    }

    /// The settles that cannot be carried out, in their order. Leases of other nodes are left out.
    pub(crate) fn judge_settles(
        &mut self,
        client: ClientId,
        settles: &[Settle],
    ) -> Vec<(LeaseId, Error)> {
        self.lower_settled_fences(client, settles);
        let mut allowed = None;
        let mut judge = |settle: &Settle| {
            let (first, grant) = self.grant_of(settle.lease).ok_or_else(lease_lost)?;
            if allowed != Some(first) {
                self.may_use(client, grant)?;
                allowed = Some(first);
            }
            self.check_verdict(grant.backlog, &settle.verdict)
        };
        let local = settles.iter().filter(|settle| self.lender(client, settle.lease).is_none());
        local.filter_map(|settle| Some((settle.lease, judge(settle).err()?))).collect()
    }

    /// Ends a lease. Its entry is still marked as leased.
    pub(super) fn end_lease(&mut self, lease: LeaseId) -> Option<(BacklogId, Held)> {
        let (&first, grant) = self.queues.grants.range_mut(..=lease.0).next_back()?;
        let held = grant.held.get_mut(usize::try_from(lease.0 - first).ok()?)?.take()?;
        grant.open -= 1;
        let (backlog, ordered, over) = (grant.backlog, grant.ordered, grant.open == 0);
        let serving = self.queues.serving.entry(backlog).or_default();
        serving.leased -= 1;
        let freed = ordered && serving.let_go(held.group);
        if let Some(grant) = over.then(|| self.queues.grants.remove(&first)).flatten() {
            serving.grants.remove(&first);
            self.queues.deadlines.remove(&(grant.deadline, first));
            if let Some(owner) = grant.owner.and_then(|owner| self.clients.get_mut(&owner)) {
                owner.grants.remove(&first);
            }
        }
        if ordered {
            self.note_ended_lease(first, lease);
        }
        if freed {
            self.wake_queue(backlog);
        }
        Some((backlog, held))
    }

    /// The message of an ended lease, free to be moved or offered again.
    pub(super) fn unlease(&mut self, backlog: BacklogId, held: Held) -> Option<Subject> {
        let entry =
            self.state.backlogs.get_mut(&backlog)?.set_leased(held.position, false)?.clone();
        let (history, message) = held
            .details
            .map_or_else(Default::default, |details| (details.history, details.message));
        Some(Subject { backlog, entry, history, message })
    }

    pub(super) fn leases_of(&self, first: u64) -> Vec<LeaseId> {
        let held = self.queues.grants.get(&first).into_iter().flat_map(|grant| &grant.held);
        held.zip(first..)
            .filter(|(held, _)| held.is_some())
            .map(|(_, lease)| LeaseId(lease))
            .collect()
    }

    /// The lease on a message, and its grant.
    pub(super) fn lease_on(&self, backlog: BacklogId, position: u64) -> Option<(LeaseId, &Grant)> {
        self.queues.serving.get(&backlog)?.grants.iter().find_map(|first| {
            let grant = self.queues.grants.get(first)?;
            let index = grant
                .held
                .iter()
                .position(|held| held.as_ref().is_some_and(|held| held.position == position))?;
            Some((LeaseId(first + index as u64), grant))
        })
    }

    /// Takes a message from its consumer, for an operator.
    pub(crate) fn revoke_lease(&mut self, backlog: BacklogId, position: u64) {
        if let Some((lease, _)) = self.lease_on(backlog, position) {
            self.settle(&[Settle { lease, verdict: Verdict::Release }], &[]);
        }
    }

    /// Returns how many there were.
    pub(crate) fn release_leases_of(&mut self, backlog: BacklogId) -> u64 {
        let grants =
            self.queues.serving.get(&backlog).into_iter().flat_map(|serving| &serving.grants);
        let leases = grants.flat_map(|first| self.leases_of(*first));
        let settles: Vec<Settle> =
            leases.map(|lease| Settle { lease, verdict: Verdict::Release }).collect();
        self.settle(&settles, &[]);
        if !self.queues.is_releasing_all {
            self.lower_fences_on(backlog);
        }
        settles.len() as u64
    }

    pub(crate) fn release_all_leases(&mut self) {
        self.queues.is_releasing_all = true;
        for backlog in self.queues.serving.keys().copied().collect::<Vec<_>>() {
            self.release_leases_of(backlog);
        }
    }

    pub(crate) fn renew(
        &mut self,
        asker: Asker,
        leases: &[LeaseId],
        period: Period,
    ) -> Result<(), Error> {
        check_period(period)?;
        let deadline = self.deadline(period);
        let mut lost = Vec::new();
        for lease in leases
            .iter()
            .filter(|lease| self.lender(asker.client, **lease).is_none())
            .copied()
            .collect::<Vec<_>>()
        {
            let usable =
                self.grant_of(lease).filter(|(_, grant)| self.may_use(asker.client, grant).is_ok());
            let Some((first, old)) = usable.map(|(first, grant)| (first, grant.deadline)) else {
                self.renew_fence(asker.client, lease, deadline);
                lost.push(lease);
                continue;
            };
            if let Some(grant) = self.queues.grants.get_mut(&first).filter(|_| old != deadline) {
                grant.deadline = deadline;
                self.queues.deadlines.remove(&(old, first));
                self.queues.deadlines.insert((deadline, first));
                self.schedule.at(deadline, Task::Leases);
            }
        }
        let foreign = self.foreign_renewals(asker.client, leases, period);
        if foreign.is_empty() {
            self.answer(asker, Ok(Reply::Lost(lost)))
        } else {
            self.join(asker, Reply::Lost(lost), foreign)
        }
        Ok(())
    }

    pub(crate) fn expire_leases(&mut self) {
        self.lower_expired_fences();
        while let Some((deadline, first)) = self.queues.deadlines.first().copied() {
            if deadline > self.now.steady {
                return self.schedule.at(deadline, Task::Leases);
            }
            let owner =
                self.queues.grants.get(&first).and_then(|grant| self.clients.get(&grant.owner?));
            let is_all_it_holds = owner.is_none_or(|owner| owner.grants.len() == 1);
            self.abandon(first, is_all_it_holds, "let its lease run out");
        }
    }

    pub(crate) fn abandon_leases(&mut self, client: ClientId) {
        self.lower_fences_held_by(client);
        let grants =
            self.clients.get(&client).map(|client| client.grants.clone()).unwrap_or_default();
        for first in &grants {
            self.abandon(*first, grants.len() == 1, "ended without settling it");
        }
    }

    /// A message is charged only if it must be the one that was being tried. Of several, each is
    /// delivered alone next time.
    fn abandon(&mut self, first: u64, is_all_it_holds: bool, what: &str) {
        let Some(grant) = self.queues.grants.get(&first) else { return };
        let (error, was_alone) = (format!("{} {what}", grant.consumer), grant.held.len() == 1);
        let leases = self.leases_of(first);
        for lease in &leases {
            let Some(mut subject) =
                self.end_lease(*lease).and_then(|(backlog, held)| self.unlease(backlog, held))
            else {
                continue;
            };
            // On a full disk the attempt goes uncounted, to keep the room for removals.
            if !subject.entry.extra().trying
                && !self.disk_has_room(ENTRY_CHANGE_BYTES, Purpose::Exchange)
            {
                self.reoffer(subject.backlog, subject.entry.position);
                continue;
            }
            let extra = subject.entry.extra_mut();
            let was_suspect = std::mem::replace(&mut extra.suspect, true);
            if was_alone && was_suspect || is_all_it_holds && leases.len() == 1 {
                self.fail(subject, &error);
            } else {
                extra.trying = false;
                self.amend(subject);
            }
        }
        self.record_ended_leases();
        self.after_sync(AfterSync::Run(Task::Leases));
    }
}

pub(super) fn check_period(lease: Period) -> Result<(), Error> {
    if lease == Period::ZERO {
        Err(Error::invalid("a lease of no length would end at once; give a duration"))
    } else {
        Ok(())
    }
}
