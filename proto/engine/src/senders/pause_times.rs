//! When each pause of forwarding began, for the listing of outgoing queues.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{Host, QueueName, Timestamp};

/// What a pause covers: one queue on a machine or, without a queue, the whole machine.
type Scope = (Host, Option<QueueName>);

/// The start of each pause that was made in this run. The store keeps pauses without their times.
#[derive(Default)]
pub(crate) struct PauseTimes(BTreeMap<Scope, Timestamp>);

impl PauseTimes {
    /// Follows a change to the set of pauses, so that pausing twice keeps the first time.
    pub(crate) fn update(
        &mut self,
        before: &BTreeSet<Scope>,
        after: &BTreeSet<Scope>,
        now: Timestamp,
    ) {
        self.0.retain(|scope, _| after.contains(scope));
        self.0.extend(after.difference(before).map(|scope| (scope.clone(), now)));
    }

    /// The start of the oldest pause that covers the queue; `None` if it predates this run.
    pub(crate) fn since(
        &self,
        paused: &BTreeSet<Scope>,
        host: &Host,
        queue: &QueueName,
    ) -> Option<Timestamp> {
        let scopes = [(host.clone(), None), (host.clone(), Some(queue.clone()))];
        let in_force = scopes.iter().filter(|scope| paused.contains(scope));
        // `None` sorts first, as a pause from an earlier run should.
        in_force.map(|scope| self.0.get(scope).copied()).min().flatten()
    }
}
