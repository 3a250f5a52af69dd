//! The room that quotas, `max_outgoing_size` and `max_store_size` leave for one commit's sends.

use std::collections::BTreeMap;

use waypost_api::{Host, QueueName};

use super::checks::room_left;
use super::obstacle::Obstacle;
use crate::cx::Cx;
use crate::directory::Target;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Quota(QueueName),
    /// Shared by all queues on that machine.
    Outgoing(Host),
}

/// What is left under each limit, as a commit's messages are admitted one by one.
///
/// A commit stores nothing until all its messages are validated, so the stored totals do not show
/// what its earlier messages have used. A message that is refused uses nothing.
pub(crate) struct Allowances {
    store_left: Option<u64>,
    /// Each limit's index in `left`, so that admitting a message needs no map look-up.
    slots: BTreeMap<Limit, usize>,
    left: Vec<u64>,
}

/// The targets of one sending, and the limits that apply to them.
pub(crate) struct Claim<'a> {
    targets: &'a [Target],
    limited: Vec<LimitedTarget>,
}

struct LimitedTarget {
    /// An index into `Claim::targets`.
    target: usize,
    /// An index into `Allowances::left`.
    slot: usize,
}

impl Allowances {
    /// `store_left` is what `max_store_size` leaves, if that limit is set.
    pub(crate) fn new(store_left: Option<u64>) -> Self {
        Self { store_left, slots: BTreeMap::new(), left: Vec::new() }
    }

    /// Looks up the limits of one sending's targets.
    pub(crate) fn claim<'a>(&mut self, targets: &'a [Target], cx: &Cx) -> Claim<'a> {
        self.claim_with(targets, |target| room_left(target, cx))
    }

    /// `room_left` says what a target's limit left before the commit, if it has one.
    fn claim_with<'a>(
        &mut self,
        targets: &'a [Target],
        room_left: impl Fn(&Target) -> Option<u64>,
    ) -> Claim<'a> {
        let mut limited = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            let Some(left) = room_left(target) else { continue };
            let limit = match target {
                Target::Queue(name) => Limit::Quota(name.clone()),
                Target::Lane { host, .. } => Limit::Outgoing(host.clone()),
            };
            let slot = *self.slots.entry(limit).or_insert_with(|| {
                self.left.push(left);
                self.left.len() - 1
            });
            limited.push(LimitedTarget { target: index, slot });
        }
        Claim { targets, limited }
    }

    /// Takes room for one message of `bytes` for each target, or else for none.
    ///
    /// A machine whose outgoing backlog is full must not hold up the other targets, so it is passed
    /// over as long as any target has room. Returns the indexes of the targets passed over.
    pub(crate) fn take(&mut self, claim: &Claim<'_>, bytes: u64) -> Result<Vec<usize>, Obstacle> {
        let mut full = Vec::new();
        for &LimitedTarget { target, slot } in &claim.limited {
            match self.left[slot].checked_sub(bytes) {
                Some(left) => self.left[slot] = left,
                None => full.push(target),
            }
        }
        // A copy that is passed over is stored too, as a dead letter.
        let in_all = bytes * claim.targets.len() as u64;
        let none_has_room = full.len() == claim.targets.len();
        let mut full_targets = full.iter().map(|index| &claim.targets[*index]);
        let refusing =
            full_targets.find(|target| none_has_room || matches!(target, Target::Queue(_)));
        let obstacle = match refusing {
            Some(target) => Obstacle::full(target),
            None if self.store_left.is_some_and(|left| left < in_all) => Obstacle::StoreFull,
            None => {
                self.store_left = self.store_left.map(|left| left - in_all);
                return Ok(full);
            }
        };
        // The message is refused, so the targets that had room get it back.
        for limited in &claim.limited {
            if full.binary_search(&limited.target).is_err() {
                self.left[limited.slot] += bytes;
            }
        }
        Err(obstacle)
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
        let claim = allowances
            .claim_with(&targets, |target| Some(if *target == targets[0] { 25 } else { 10 }));
        assert_eq!(allowances.take(&claim, 10), Ok(vec![]));
        assert_eq!(allowances.take(&claim, 10), Ok(vec![1]));
        assert_eq!(allowances.take(&claim, 10), Err(Obstacle::full(&targets[0])));
    }

    #[test]
    fn a_refused_message_takes_nothing() {
        let targets = [Target::Queue("prices".parse().expect("a name")), lane("shop")];
        let mut allowances = Allowances::new(Some(30));
        let claim = allowances
            .claim_with(&targets, |target| Some(if *target == targets[0] { 20 } else { 30 }));
        assert_eq!(allowances.take(&claim, 25), Err(Obstacle::full(&targets[0])));
        assert_eq!(allowances.take(&claim, 20), Err(Obstacle::StoreFull));
        assert_eq!(allowances.take(&claim, 15), Ok(vec![]));
    }
}
