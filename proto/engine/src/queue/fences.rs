//! Keeping order across a restart.
//!
//! An ordered take is recorded in the log before its consumer sees the messages. After a restart,
//! each recorded grant that has not ended becomes a fence: its groups stay busy until the consumer
//! settles the lost leases, disconnects, or fails to renew them in time. Other groups do not wait.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use waypost_api::{Caller, Delivery, LeaseId, Period, Reply, Settle, Take};
use waypost_storage::backlog::BacklogId;
use waypost_storage::io::{LogJob, StoreJob};
use waypost_storage::record::Change;
use waypost_storage::state::OrderedGrant;

use crate::engine::{Asker, Engine, Task};
use crate::io::{ClientId, Output};

/// How long a fence waits to hear from a program on the local socket. Such a program reconnects
/// within a fraction of a second, unless it has ended, as after a reboot.
const RECONNECT_GRACE: Period = Period::seconds(10);

#[derive(Default)]
pub(super) struct Fences {
    /// By the first lease of their grant.
    standing: BTreeMap<u64, Fence>,
    deadlines: BTreeSet<(u64, u64)>,
    /// Ended leases that are still to be recorded: their grant, the first of them, and how many.
    ended: Option<(u64, u64, u32)>,
    /// Answers to ordered takes, each with the log position that must be written before it leaves.
    unwritten: VecDeque<(u64, Asker, Vec<Delivery>)>,
    /// The log position up to which the store has been asked to report its writes.
    reports_through: u64,
}

struct Fence {
    deadline: u64,
    /// The connection that last renewed it, if the fence ends with that connection.
    holder: Option<ClientId>,
}

impl Fences {
    fn set(&mut self, first: u64, fence: Fence) {
        self.remove(first);
        self.deadlines.insert((fence.deadline, first));
        self.standing.insert(first, fence);
    }

    fn remove(&mut self, first: u64) {
        if let Some(fence) = self.standing.remove(&first) {
            self.deadlines.remove(&(fence.deadline, first));
        }
    }
}

/// Recording, while the leases are live.
impl Engine {
    /// Records the grant of `deliveries`, whose pages are loaded.
    pub(super) fn record_grant(
        &mut self,
        client: ClientId,
        backlog: BacklogId,
        take: &Take,
        deliveries: &[Delivery],
    ) {
        let Some(LeaseId(first)) = deliveries.first().and_then(|first| first.lease) else { return };
        let entries = &self.state.backlogs[&backlog];
        let groups = deliveries.iter().map(|leased| Some(entries.entry(leased.position)?.group));
        let reconnects = !take.detached && self.is_local(client);
        let grant =
            OrderedGrant { backlog, lease: take.lease, reconnects, groups: groups.collect() };
        self.record(Change::OrderedGrant { first, grant });
    }

    /// Answers a take or a peek, after the record of its grant if it has one.
    ///
    /// A power cut ends the programs on this machine too, so for them the record needs no fsync:
    /// once it is written, it survives the node's process.
    pub(super) fn hand_out(&mut self, asker: Asker, deliveries: Vec<Delivery>) {
        let lease = deliveries.first().and_then(|first| first.lease);
        if lease.is_none_or(|lease| !self.state.ordered_grants.0.contains_key(&lease.0)) {
            self.answer(asker, Ok(Reply::Messages(deliveries)));
        } else if self.is_local(asker.client) {
            self.queues.fences.unwritten.push_back((self.tail.head(), asker, deliveries));
        } else {
            self.confirm(asker, Ok(Reply::Messages(deliveries)));
        }
    }

    fn is_local(&self, client: ClientId) -> bool {
        matches!(self.caller(client), Some(Caller::Local(_)))
    }

    /// Called after the turn's frame has gone to the store.
    pub(crate) fn ask_for_write_report(&mut self) {
        let fences = &mut self.queues.fences;
        if let Some((head, ..)) = fences.unwritten.back()
            && *head > fences.reports_through
        {
            fences.reports_through = *head;
            self.outputs.push_back(Output::Store(StoreJob::Log(LogJob::ReportWritten)));
        }
    }

    pub(crate) fn on_written(&mut self, through: u64) {
        while let Some((_, asker, deliveries)) =
            self.queues.fences.unwritten.pop_front_if(|(head, ..)| *head <= through)
        {
            self.answer(asker, Ok(Reply::Messages(deliveries)));
        }
    }

    /// Notes the end of a lease of the ordered grant `first`. `record_ended_leases` must follow.
    ///
    /// The leases that a stopping node takes back stay recorded: their consumers are still at work.
    pub(super) fn note_ended_lease(&mut self, first: u64, LeaseId(lease): LeaseId) {
        match &mut self.queues.fences.ended {
            _ if self.queues.is_releasing_all => {}
            Some((grant, from, count)) if *grant == first && *from + u64::from(*count) == lease => {
                *count += 1;
            }
            _ => {
                self.record_ended_leases();
                self.queues.fences.ended = Some((first, lease, 1));
            }
        }
    }

    pub(super) fn record_ended_leases(&mut self) {
        if let Some((grant, from, count)) = self.queues.fences.ended.take()
            && self.state.ordered_grants.0.contains_key(&grant)
        {
            self.record(Change::OrderedLeasesEnded { from, count });
        }
    }
}

/// The fences, after a restart.
impl Engine {
    pub(crate) fn raise_fences(&mut self) {
        for (first, grant) in &self.state.ordered_grants.0 {
            let serving = self.queues.serving.entry(grant.backlog).or_default();
            grant.groups.iter().flatten().for_each(|group| serving.hold(*group));
            let wait =
                if grant.reconnects { grant.lease.min(RECONNECT_GRACE) } else { grant.lease };
            let deadline = self.deadline(wait);
            self.queues.fences.set(*first, Fence { deadline, holder: None });
            self.schedule.at(deadline, Task::Leases);
        }
    }

    /// The fence that stands for `lease`, if `client` may speak for it.
    fn fence_of(&self, client: ClientId, lease: LeaseId) -> Option<(u64, &OrderedGrant)> {
        let (first, grant) = self.state.ordered_grants.of(lease.0)?;
        let queue = &self.state.backlogs.get(&grant.backlog)?.path()?.name;
        (self.queues.fences.standing.contains_key(&first)
            && self.may_receive(client, queue).is_ok())
        .then_some((first, grant))
    }

    /// A renewal of a lost lease says that its consumer is still at work.
    pub(super) fn renew_fence(&mut self, client: ClientId, lease: LeaseId, deadline: u64) {
        if let Some((first, grant)) = self.fence_of(client, lease) {
            let holder = grant.reconnects.then_some(client);
            self.queues.fences.set(first, Fence { deadline, holder });
            self.schedule.at(deadline, Task::Leases);
        }
    }

    /// A verdict on a lost lease, though it is refused, says that its consumer has finished.
    pub(super) fn lower_settled_fences(&mut self, client: ClientId, settles: &[Settle]) {
        if self.queues.fences.standing.is_empty() {
            return;
        }
        for Settle { lease, .. } in settles {
            if let Some((first, _)) = self.fence_of(client, *lease) {
                self.lower(first, lease.0, 1);
            }
        }
    }

    pub(super) fn lower_expired_fences(&mut self) {
        while let Some((deadline, first)) = self.queues.fences.deadlines.first().copied() {
            if deadline > self.now.steady {
                return self.schedule.at(deadline, Task::Leases);
            }
            self.lower(first, first, u32::MAX);
        }
    }

    pub(super) fn lower_fences_held_by(&mut self, client: ClientId) {
        self.lower_fences_where(|fence, _| fence.holder == Some(client));
    }

    pub(super) fn lower_fences_on(&mut self, backlog: BacklogId) {
        self.lower_fences_where(|_, grant| grant.backlog == backlog);
    }

    fn lower_fences_where(&mut self, is_meant: impl Fn(&Fence, &OrderedGrant) -> bool) {
        let meant = self.fences().filter(|(_, fence, grant)| is_meant(fence, grant));
        for first in meant.map(|(first, ..)| first).collect::<Vec<_>>() {
            self.lower(first, first, u32::MAX);
        }
    }

    /// Ends up to `count` leases of the fence `first`, from lease `from` on.
    fn lower(&mut self, first: u64, from: u64, count: u32) {
        let grant = &self.state.ordered_grants.0[&first];
        let (backlog, leases) = (grant.backlog, &grant.groups[(from - first) as usize..]);
        let serving = self.queues.serving.entry(backlog).or_default();
        let mut has_ended_one = false;
        for group in leases.iter().take(count as usize).flatten() {
            serving.let_go(*group);
            has_ended_one = true;
        }
        if has_ended_one {
            self.record(Change::OrderedLeasesEnded { from, count });
            self.wake_queue(backlog);
        }
        if !self.state.ordered_grants.0.contains_key(&first) {
            self.queues.fences.remove(first);
        }
    }

    /// The steady time until which a consumer from before the restart keeps `group` busy.
    pub(super) fn fenced_until(&self, backlog: BacklogId, group: u32) -> Option<u64> {
        let holding = self.fences().filter(|(_, _, grant)| {
            grant.backlog == backlog && grant.groups.contains(&Some(group))
        });
        holding.map(|(_, fence, _)| fence.deadline).max()
    }

    pub(super) fn has_fence_on(&self, backlog: BacklogId) -> bool {
        self.fences().any(|(_, _, grant)| grant.backlog == backlog)
    }

    fn fences(&self) -> impl Iterator<Item = (u64, &Fence, &OrderedGrant)> {
        let standing = self.queues.fences.standing.iter();
        standing.map(|(first, fence)| (*first, fence, &self.state.ordered_grants.0[first]))
    }
}
