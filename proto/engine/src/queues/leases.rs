//! Which consumer holds which messages, and until when.
//!
//! Each delivered message has a lease. The leases of one take form a *grant*: they have consecutive
//! ids, and share one consumer and one deadline. A grant is named by its first lease.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use waypost_api::{History, LeaseId, Message, MessageId};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{Position, SteadyTime};

use super::delivery_order::{Group, TakeOrder};
use crate::cx::Client;
use crate::io::ClientId;
use crate::wire::LEASE_COUNTER_BITS;

/// What the leases of one grant have in common.
pub(super) struct Terms {
    pub(super) consumer: Arc<Client>,
    /// The grant outlives its consumer's connection.
    pub(super) detached: bool,
    pub(super) backlog: BacklogId,
    pub(super) deadline: SteadyTime,
    pub(super) order: TakeOrder,
}

impl Terms {
    /// The connection with which the grant ends.
    pub(super) fn owner(&self) -> Option<ClientId> {
        if self.detached { None } else { Some(self.consumer.id) }
    }
}

/// The message of one lease.
pub(super) struct LeasedMessage {
    pub(super) position: Position,
    pub(super) group: Group,
    /// `None` for a plain message, which has no history and asks for no receipts.
    pub(super) details: Option<Box<Details>>,
}

/// What is kept from a delivery, so that its verdict never waits for the disk.
#[derive(Default)]
pub(super) struct Details {
    pub(super) history: History,
    /// Only if the sender wants receipts or has its own dead-letter queue.
    pub(super) message: Option<(MessageId, Message)>,
}

/// The leases of one take.
pub(super) struct Grant {
    first: LeaseId,
    terms: Terms,
    /// By lease, from `first` on. `None` once that lease has ended.
    messages: Vec<Option<LeasedMessage>>,
    /// How many of `messages` are `Some`.
    open: usize,
}

impl Grant {
    pub(super) fn first(&self) -> LeaseId {
        self.first
    }

    pub(super) fn terms(&self) -> &Terms {
        &self.terms
    }

    /// How many messages the take delivered, including those that are settled since.
    pub(super) fn delivered(&self) -> usize {
        self.messages.len()
    }

    /// The leases that have not ended, in order.
    pub(super) fn open_leases(&self) -> impl Iterator<Item = (LeaseId, &LeasedMessage)> {
        let numbered = self.messages.iter().zip(self.first.0..);
        numbered.filter_map(|(message, lease)| Some((LeaseId(lease), message.as_ref()?)))
    }
}

/// A lease that has just ended. Its entry is still marked as leased in the storage.
pub(super) struct EndedLease {
    pub(super) grant: LeaseId,
    pub(super) backlog: BacklogId,
    pub(super) order: TakeOrder,
    pub(super) message: LeasedMessage,
}

/// All grants of this run.
///
/// Invariants: every grant has an open lease, and is in each index once (in `by_owner` unless it is
/// detached). No lease id is used twice.
pub(super) struct Leases {
    grants: BTreeMap<LeaseId, Grant>,
    by_deadline: BTreeSet<(SteadyTime, LeaseId)>,
    by_backlog: BTreeSet<(BacklogId, LeaseId)>,
    by_owner: BTreeSet<(ClientId, LeaseId)>,
    /// Consumers that have disconnected, and keep their leases until their last commits are done.
    departing: BTreeSet<ClientId>,
    next_id: LeaseId,
}

/// The part of an index that lists the grants of `key`.
fn all_of<Key: Copy>(key: Key) -> RangeInclusive<(Key, LeaseId)> {
    (key, LeaseId(u64::MIN))..=(key, LeaseId(u64::MAX))
}

impl Leases {
    /// Starts the ids at random, so that no lease of an earlier run or another node matches. The
    /// counter's top bit starts clear, so that counting never carries into the bits of the run.
    pub(super) fn new(rng: &mut fastrand::Rng) -> Self {
        Self {
            grants: BTreeMap::new(),
            by_deadline: BTreeSet::new(),
            by_backlog: BTreeSet::new(),
            by_owner: BTreeSet::new(),
            departing: BTreeSet::new(),
            next_id: LeaseId(rng.u64(..) & !(1 << (LEASE_COUNTER_BITS - 1))),
        }
    }

    pub(super) fn next_id(&self) -> LeaseId {
        self.next_id
    }

    /// Leases `messages` under consecutive ids, and returns the first.
    pub(super) fn grant(
        &mut self,
        terms: Terms,
        messages: impl Iterator<Item = LeasedMessage>,
    ) -> LeaseId {
        let messages: Vec<Option<LeasedMessage>> = messages.map(Some).collect();
        assert!(!messages.is_empty(), "a grant has a lease");
        let first = self.next_id;
        self.next_id.0 += messages.len() as u64;
        self.by_deadline.insert((terms.deadline, first));
        self.by_backlog.insert((terms.backlog, first));
        if let Some(owner) = terms.owner() {
            self.by_owner.insert((owner, first));
        }
        self.grants.insert(first, Grant { first, terms, open: messages.len(), messages });
        first
    }

    /// The grant and message of a lease that is still held.
    pub(super) fn find(&self, lease: LeaseId) -> Option<(&Grant, &LeasedMessage)> {
        let (first, grant) = self.grants.range(..=lease).next_back()?;
        let index = usize::try_from(lease.0 - first.0).ok()?;
        Some((grant, grant.messages.get(index)?.as_ref()?))
    }

    /// Ends `lease`, if it is still held. A grant ends with its last lease.
    pub(super) fn end(&mut self, lease: LeaseId) -> Option<EndedLease> {
        let (&first, grant) = self.grants.range_mut(..=lease).next_back()?;
        let index = usize::try_from(lease.0 - first.0).ok()?;
        let message = grant.messages.get_mut(index)?.take()?;
        let Terms { backlog, order, deadline, .. } = grant.terms;
        grant.open -= 1;
        if grant.open == 0 {
            if let Some(owner) = grant.terms.owner() {
                self.by_owner.remove(&(owner, first));
            }
            self.by_deadline.remove(&(deadline, first));
            self.by_backlog.remove(&(backlog, first));
            self.grants.remove(&first);
        }
        Some(EndedLease { grant: first, backlog, order, message })
    }

    /// Moves the deadline of a live grant. Returns whether it differed.
    pub(super) fn set_deadline(&mut self, first: LeaseId, deadline: SteadyTime) -> bool {
        let terms = &mut self.grants.get_mut(&first).expect("the grant is live").terms;
        if terms.deadline == deadline {
            return false;
        }
        self.by_deadline.remove(&(terms.deadline, first));
        self.by_deadline.insert((deadline, first));
        terms.deadline = deadline;
        true
    }

    /// The live grant whose first lease is `first`.
    pub(super) fn live_grant(&self, first: LeaseId) -> &Grant {
        &self.grants[&first]
    }

    /// The grant with the earliest deadline.
    pub(super) fn next_to_expire(&self) -> Option<&Grant> {
        self.by_deadline.first().map(|(_, first)| self.live_grant(*first))
    }

    /// The grants that end with the connection of `client`, oldest first.
    pub(super) fn grants_of(&self, client: ClientId) -> impl Iterator<Item = &Grant> {
        self.by_owner.range(all_of(client)).map(|(_, first)| self.live_grant(*first))
    }

    /// The grants on `backlog`, oldest first.
    pub(super) fn grants_on(&self, backlog: BacklogId) -> impl Iterator<Item = &Grant> {
        self.by_backlog.range(all_of(backlog)).map(|(_, first)| self.live_grant(*first))
    }

    pub(super) fn leased_backlogs(&self) -> BTreeSet<BacklogId> {
        self.by_backlog.iter().map(|(backlog, _)| *backlog).collect()
    }

    /// The lease on a message, and its grant. It walks all leases of the backlog.
    pub(super) fn lease_on(
        &self,
        backlog: BacklogId,
        position: Position,
    ) -> Option<(LeaseId, &Grant)> {
        self.grants_on(backlog).find_map(|grant| {
            let (lease, _) = grant.open_leases().find(|(_, leased)| leased.position == position)?;
            Some((lease, grant))
        })
    }

    /// Marks a disconnected client as departing, if it holds any lease.
    pub(super) fn begin_departure(&mut self, client: ClientId) {
        if self.grants_of(client).next().is_some() {
            self.departing.insert(client);
        }
    }

    /// Returns whether `client` was departing.
    pub(super) fn end_departure(&mut self, client: ClientId) -> bool {
        self.departing.remove(&client)
    }

    /// Whether a departing client holds a message of `backlog`.
    pub(super) fn has_departing_consumer(&self, backlog: BacklogId) -> bool {
        let mut grants = self.departing.iter().flat_map(|client| self.grants_of(*client));
        grants.any(|grant| grant.terms.backlog == backlog)
    }

    pub(super) fn check_invariants(&self) {
        for (&first, grant) in &self.grants {
            assert!(grant.open > 0);
            assert_eq!(grant.open, grant.open_leases().count());
            assert!(self.by_deadline.contains(&(grant.terms.deadline, first)));
            assert!(self.by_backlog.contains(&(grant.terms.backlog, first)));
            assert!(grant.terms.owner().is_none_or(|of| self.by_owner.contains(&(of, first))));
        }
        let owned = self.grants.values().filter(|grant| !grant.terms.detached);
        assert_eq!(self.by_owner.len(), owned.count());
        assert_eq!(self.by_deadline.len(), self.grants.len());
        assert_eq!(self.by_backlog.len(), self.grants.len());
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::Caller;

    use super::*;

    const CLIENT: ClientId = ClientId(1);
    const BACKLOG: BacklogId = BacklogId(4);

    fn leases() -> Leases {
        Leases::new(&mut fastrand::Rng::with_seed(1))
    }

    fn terms() -> Terms {
        let consumer = Client {
            id: CLIENT,
            caller: Caller::Local("a".into()),
            label: "a".into(),
            is_blameless: false,
        };
        Terms {
            consumer: Arc::new(consumer),
            detached: false,
            backlog: BACKLOG,
            deadline: SteadyTime(100),
            order: TakeOrder::Unordered,
        }
    }

    fn at(positions: RangeInclusive<u64>) -> impl Iterator<Item = LeasedMessage> {
        positions.map(|at| LeasedMessage { position: Position(at), group: 0, details: None })
    }

    #[test]
    fn a_lease_ends_once_and_its_grant_ends_with_the_last_one() {
        let mut leases = leases();
        let first = leases.grant(terms(), at(5..=6));
        let second = LeaseId(first.0 + 1);
        assert_eq!(leases.lease_on(BACKLOG, Position(6)).unwrap().0, second);
        assert_eq!(leases.end(first).unwrap().message.position, Position(5));
        assert!(leases.end(first).is_none());
        assert_eq!(leases.find(second).unwrap().0.first(), first);
        leases.check_invariants();
        assert_eq!(leases.end(second).unwrap().grant, first);
        assert!(leases.next_to_expire().is_none());
        leases.check_invariants();
    }

    #[test]
    fn an_id_outside_every_grant_is_no_lease() {
        let mut leases = leases();
        let first = leases.grant(terms(), at(5..=6));
        for id in [0, first.0 - 1, first.0 + 2, u64::MAX].map(LeaseId) {
            assert!(leases.find(id).is_none());
            assert!(leases.end(id).is_none());
        }
    }

    #[test]
    fn a_renewed_grant_expires_after_the_others() {
        let mut leases = leases();
        let renewed = leases.grant(terms(), at(1..=1));
        let other = leases.grant(terms(), at(2..=2));
        assert!(leases.set_deadline(renewed, SteadyTime(200)));
        assert!(!leases.set_deadline(renewed, SteadyTime(200)));
        assert_eq!(leases.next_to_expire().unwrap().first(), other);
        leases.check_invariants();
    }

    #[test]
    fn a_detached_grant_does_not_belong_to_its_connection() {
        let mut leases = leases();
        leases.grant(Terms { detached: true, ..terms() }, at(1..=1));
        assert_eq!(leases.grants_of(CLIENT).count(), 0);
        leases.begin_departure(CLIENT);
        assert!(!leases.end_departure(CLIENT));
        leases.check_invariants();
    }

    #[test]
    fn a_departing_client_blocks_only_the_backlogs_where_it_holds_leases() {
        let mut leases = leases();
        let lease = leases.grant(terms(), at(1..=1));
        assert!(!leases.has_departing_consumer(BACKLOG));
        leases.begin_departure(CLIENT);
        assert!(leases.has_departing_consumer(BACKLOG));
        assert!(!leases.has_departing_consumer(BacklogId(5)));
        leases.end(lease);
        assert!(!leases.has_departing_consumer(BACKLOG));
        assert!(leases.end_departure(CLIENT));
    }
}
