//! The room that quotas, `max_outgoing_size` and `max_store_size` leave for one commit's sends.

use std::collections::BTreeMap;

use waypost_api::{Host, QueueName};

use crate::engine::Target;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Quota(QueueName),
    /// Shared by all queues on that machine.
    Outgoing(Host),
}

/// What is left under each limit, as the commit's messages are taken from it one by one.
pub(super) struct Allowances {
    store: Option<u64>,
    /// Each limit's index in `left`.
    limits: BTreeMap<Limit, usize>,
    left: Vec<u64>,
}

/// The targets of one sending, and the limits that apply to them.
pub(super) struct Claim<'a> {
    targets: &'a [Target],
    /// For each target that has a limit: its index, and the limit's index in `Allowances::left`.
    limited: Vec<(usize, usize)>,
}

/// The limit that refuses a message.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Shortage<'a> {
    Store,
    Target(&'a Target),
}

impl Allowances {
    pub(super) fn new(store: Option<u64>) -> Self {
        Self { store, limits: BTreeMap::new(), left: Vec::new() }
    }

    /// `left_for` says what a target's limit left before the commit, if it has one.
    pub(super) fn claim<'a>(
        &mut self,
        targets: &'a [Target],
        left_for: impl Fn(&Target) -> Option<u64>,
    ) -> Claim<'a> {
        let limited = targets.iter().enumerate().filter_map(|(index, target)| {
            let left = left_for(target)?;
            let limit = match target {
                Target::Queue(name) => Limit::Quota(name.clone()),
                Target::Lane { host, .. } => Limit::Outgoing(host.clone()),
            };
            let slot = *self.limits.entry(limit).or_insert_with(|| {
                self.left.push(left);
                self.left.len() - 1
            });
            Some((index, slot))
        });
        Claim { targets, limited: limited.collect() }
    }

    /// Takes room for one message of `bytes` for each target, or else for none.
    ///
    /// A machine whose outgoing backlog is full must not hold up the other targets, so it is passed
    /// over as long as any target has room. Returns the indexes of the targets passed over.
    pub(super) fn take<'a>(
        &mut self,
        claim: &Claim<'a>,
        bytes: u64,
    ) -> Result<Vec<usize>, Shortage<'a>> {
        let mut full = Vec::new();
        for &(target, slot) in &claim.limited {
            match self.left[slot].checked_sub(bytes) {
                Some(left) => self.left[slot] = left,
                None => full.push(target),
            }
        }
        // A copy that is passed over is stored too, as a dead letter.
        let in_all = bytes * claim.targets.len() as u64;
        let none_has_room = full.len() == claim.targets.len();
        let refusing = (full.iter().map(|target| &claim.targets[*target]))
            .find(|target| none_has_room || matches!(target, Target::Queue(_)));
        let store_is_full = self.store.is_some_and(|left| left < in_all);
        let Some(shortage) =
            refusing.map(Shortage::Target).or(store_is_full.then_some(Shortage::Store))
        else {
            self.store = self.store.map(|left| left - in_all);
            return Ok(full);
        };
        for (_, slot) in claim.limited.iter().filter(|(at, _)| full.binary_search(at).is_err()) {
            self.left[*slot] += bytes;
        }
        Err(shortage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lane(host: &str) -> Target {
        let (host, queue) = (host.parse().expect("a host"), "prices".parse().expect("a name"));
        Target::Lane { host, queue, port: None }
    }

    #[test]
    fn a_full_machine_is_passed_over_until_all_are_full() {
        let targets = [lane("alive"), lane("dead")];
        let mut allowances = Allowances::new(None);
        let claim =
            allowances.claim(&targets, |target| Some(if *target == targets[0] { 25 } else { 10 }));
        assert_eq!(allowances.take(&claim, 10), Ok(vec![]));
        assert_eq!(allowances.take(&claim, 10), Ok(vec![1]));
        assert_eq!(allowances.take(&claim, 10), Err(Shortage::Target(&targets[0])));
    }

    #[test]
    fn a_refused_message_takes_nothing() {
        let targets = [Target::Queue("prices".parse().expect("a name")), lane("shop")];
        let mut allowances = Allowances::new(Some(30));
        let claim =
            allowances.claim(&targets, |target| Some(if *target == targets[0] { 20 } else { 30 }));
        assert_eq!(allowances.take(&claim, 25), Err(Shortage::Target(&targets[0])));
        assert_eq!(allowances.take(&claim, 20), Err(Shortage::Store));
        assert_eq!(allowances.take(&claim, 15), Ok(vec![]));
    }
}
