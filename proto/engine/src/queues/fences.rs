//! Keeping order across a restart.
//!
//! At a start, each ordered grant that the log shows as open becomes a *fence*. Its groups stay busy
//! until the consumer settles the lost leases, disconnects, or fails to renew them in time. Other
//! groups do not wait. The methods that lower a fence return the groups that it no longer holds.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{Caller, LeaseId, Period};
use waypost_storage::SteadyTime;
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::Change;
use waypost_storage::state::{OrderedGrant, State};

use super::delivery_order::Group;
use crate::access;
use crate::cx::{Client, Cx, Task};
use crate::io::ClientId;

/// How long a fence waits to hear from a program on the local socket. Such a program reconnects
/// within a fraction of a second, unless it has ended, as after a reboot.
const RECONNECT_GRACE: Period = Period::seconds(10);
/// A count of leases that reaches to the end of any grant.
const WHOLE_GRANT: u32 = u32::MAX;

/// One hold on a group, for one lost lease.
pub(super) struct FencedGroup {
    pub(super) backlog: BacklogId,
    pub(super) group: Group,
}

struct Fence {
    deadline: SteadyTime,
    /// The connection that last renewed the fence, if the fence ends with that connection.
    holder: Option<ClientId>,
}

/// The fences that still stand, by the first lease of their grant.
///
/// Invariant: each fence has its grant in [`State::ordered_grants`], and is in `by_deadline` once.
#[derive(Default)]
pub(super) struct Fences {
    standing: BTreeMap<LeaseId, Fence>,
    by_deadline: BTreeSet<(SteadyTime, LeaseId)>,
}

impl Fences {
    /// Raises a fence for each grant that an earlier run left open. Returns the groups to hold.
    pub(super) fn raise(&mut self, cx: &mut Cx) -> Vec<FencedGroup> {
        for (first, grant) in &cx.storage.state().ordered_grants.0 {
            let wait =
                if grant.reconnects { grant.lease.min(RECONNECT_GRACE) } else { grant.lease };
            let deadline = cx.env.now.deadline(wait);
            self.set(LeaseId(*first), Fence { deadline, holder: None });
            cx.env.schedule.at(deadline, Task::Leases);
        }
        self.groups(cx.state()).collect()
    }

    /// Extends the fence of a lost lease, since its renewal shows that the consumer is still at work.
    pub(super) fn renew(
        &mut self,
        client: &Client,
        lease: LeaseId,
        deadline: SteadyTime,
        cx: &mut Cx,
    ) {
        if let Some((first, grant)) = self.fence_of(&client.caller, lease, cx) {
            let holder = grant.reconnects.then_some(client.id);
            self.set(first, Fence { deadline, holder });
            cx.env.schedule.at(deadline, Task::Leases);
        }
    }

    /// Ends one lost lease, whose consumer has given its verdict.
    pub(super) fn lower_lease(
        &mut self,
        caller: &Caller,
        lease: LeaseId,
        cx: &mut Cx,
    ) -> Vec<FencedGroup> {
        match self.fence_of(caller, lease, cx) {
            Some((first, _)) => self.lower(first, lease, 1, cx),
            None => Vec::new(),
        }
    }

    /// Lowers the fences whose time is up, and sets the alarm for the next.
    pub(super) fn lower_expired(&mut self, cx: &mut Cx) -> Vec<FencedGroup> {
        let now = cx.env.now.steady;
        let expired = self.by_deadline.iter().take_while(|(deadline, _)| *deadline <= now);
        let freed = self.lower_all(expired.map(|(_, first)| *first).collect(), cx);
        if let Some((deadline, _)) = self.by_deadline.first() {
            cx.env.schedule.at(*deadline, Task::Leases);
        }
        freed
    }

    /// Lowers the fences that end with the connection of `client`.
    pub(super) fn lower_held_by(&mut self, client: ClientId, cx: &mut Cx) -> Vec<FencedGroup> {
        let held = self.standing.iter().filter(|(_, fence)| fence.holder == Some(client));
        self.lower_all(held.map(|(first, _)| *first).collect(), cx)
    }

    /// Lowers the fences on `backlog`, for an operator.
    pub(super) fn lower_on(&mut self, backlog: BacklogId, cx: &mut Cx) -> Vec<FencedGroup> {
        let firsts = self.standing_on(backlog, cx.state()).collect();
        self.lower_all(firsts, cx)
    }

    /// Until when a consumer from before the restart keeps `group` busy.
    pub(super) fn fenced_until(
        &self,
        backlog: BacklogId,
        group: Group,
        state: &State,
    ) -> Option<SteadyTime> {
        self.standing_on(backlog, state)
            .filter(|first| grant_of(*first, state).groups.contains(&Some(group)))
            .map(|first| self.standing[&first].deadline)
            .max()
    }

    pub(super) fn has_fence_on(&self, backlog: BacklogId, state: &State) -> bool {
        self.standing_on(backlog, state).next().is_some()
    }

    /// Every hold that the fences have.
    pub(super) fn groups(&self, state: &State) -> impl Iterator<Item = FencedGroup> {
        self.standing.keys().map(|first| grant_of(*first, state)).flat_map(|grant| {
            let groups = grant.groups.iter().flatten();
            groups.map(|group| FencedGroup { backlog: grant.backlog, group: *group })
        })
    }

    pub(super) fn check_invariants(&self, state: &State) {
        assert_eq!(self.by_deadline.len(), self.standing.len());
        for (first, fence) in &self.standing {
            assert!(self.by_deadline.contains(&(fence.deadline, *first)));
            assert!(state.ordered_grants.0.contains_key(&first.0));
        }
    }

    fn standing_on(&self, backlog: BacklogId, state: &State) -> impl Iterator<Item = LeaseId> {
        let firsts = self.standing.keys().copied();
        firsts.filter(move |first| grant_of(*first, state).backlog == backlog)
    }

    /// The fence that stands for `lease`, if `caller` may receive from its queue.
    fn fence_of<'a>(
        &self,
        caller: &Caller,
        lease: LeaseId,
        cx: &'a Cx,
    ) -> Option<(LeaseId, &'a OrderedGrant)> {
        let (first, grant) = cx.state().ordered_grants.of(lease.0)?;
        if !self.standing.contains_key(&LeaseId(first)) {
            return None;
        }
        let queue = &cx.state().backlogs.get(&grant.backlog)?.path()?.name;
        access::may_receive(caller, queue, cx).ok()?;
        Some((LeaseId(first), grant))
    }

    fn lower_all(&mut self, firsts: Vec<LeaseId>, cx: &mut Cx) -> Vec<FencedGroup> {
        firsts.into_iter().flat_map(|first| self.lower(first, first, WHOLE_GRANT, cx)).collect()
    }

    /// Ends up to `count` leases of the fence `first`, from lease `from` on.
    fn lower(
        &mut self,
        first: LeaseId,
        from: LeaseId,
        count: u32,
        cx: &mut Cx,
    ) -> Vec<FencedGroup> {
        let grant = grant_of(first, cx.state());
        let ending = grant.groups[(from.0 - first.0) as usize..].iter().take(count as usize);
        let freed: Vec<FencedGroup> = ending
            .flatten()
            .map(|group| FencedGroup { backlog: grant.backlog, group: *group })
            .collect();
        if !freed.is_empty() {
            cx.storage.record(Change::OrderedLeasesEnded { from: from.0, count });
        }
        if !cx.state().ordered_grants.0.contains_key(&first.0) {
            self.remove(first);
        }
        freed
    }

    fn set(&mut self, first: LeaseId, fence: Fence) {
        self.remove(first);
        self.by_deadline.insert((fence.deadline, first));
        self.standing.insert(first, fence);
    }

    fn remove(&mut self, first: LeaseId) {
        if let Some(fence) = self.standing.remove(&first) {
            self.by_deadline.remove(&(fence.deadline, first));
        }
    }
}

/// The recorded grant of a standing fence.
fn grant_of(fence: LeaseId, state: &State) -> &OrderedGrant {
    &state.ordered_grants.0[&fence.0]
}
