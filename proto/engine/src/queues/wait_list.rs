//! The takes and peeks that wait, indexed so that an event touches only the waiters it concerns.
//!
//! A waiter is asleep, due to be tried, or stalled on the store. Plain takes stand in line: an
//! event wakes only the first, and each one that leaves wakes the next. A waiter for one particular
//! message is woken only by an entry that may be that message.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use waypost_api::{Filter, Peek, Period, QueueName, QueuePath, Take};
use waypost_storage::backlog::{Entry, text_hash};
use waypost_storage::{Position, SteadyTime};

use crate::cx::{Asker, Client};
use crate::io::ClientId;
use crate::messages::FileBodies;

/// Numbers the waiters in the order of their arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

impl Ticket {
    pub(super) const MIN: Self = Self(u64::MIN);
    const MAX: Self = Self(u64::MAX);

    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Stands for a queue or subqueue in the indexes. It is the ticket of the list's first waiter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListId(Ticket);

pub(super) enum Request {
    Take(Take, FileBodies),
    Peek(Peek, FileBodies),
}

impl Request {
    /// The most messages that the answer may have.
    pub(super) fn max(&self) -> u32 {
        match self {
            Self::Take(take, _) => take.max,
            Self::Peek(peek, _) => peek.max,
        }
    }

    /// How long the request waits for a first message.
    pub(super) fn wait(&self) -> Period {
        match self {
            Self::Take(take, _) => take.wait,
            Self::Peek(peek, _) => peek.wait,
        }
    }
}

/// Which messages can end a wait. The order of the variants gives the index its ranges.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interest {
    /// A plain take. If one finds nothing, so would all behind it that are equally `ordered`.
    Next {
        ordered: bool,
    },
    /// The message whose id has this digest.
    IdDigest(u32),
    /// A message whose correlation id has this hash.
    Correlation(u32),
    Position(Position),
    /// A peek that looks at every message.
    Scan,
    /// A take by label, which also looks at every message.
    Label(String),
}

impl Interest {
    fn of(request: &Request) -> Self {
        let (filter, take) = match request {
            Request::Take(take, _) => (&take.filter, Some(take)),
            Request::Peek(peek, _) => (&peek.filter, None),
        };
        match (filter, take) {
            (Filter::Id(id), _) => Self::IdDigest(id.tag()),
            (Filter::CorrelationId(text), _) => Self::Correlation(text_hash(text)),
            (Filter::LookupId(position), _) => Self::Position(Position(*position)),
            (Filter::Any, Some(take)) => Self::Next { ordered: take.ordered },
            (Filter::Label(label), Some(_)) => Self::Label(label.clone()),
            (Filter::Any | Filter::Label(_), None) => Self::Scan,
        }
    }
}

/// A take or a peek that has no answer yet.
pub(super) struct Waiter {
    pub(super) asker: Asker,
    pub(super) client: Arc<Client>,
    pub(super) path: QueuePath,
    pub(super) deadline: SteadyTime,
    pub(super) request: Request,
    pub(super) interest: Interest,
    list: ListId,
    ticket: Ticket,
}

impl Waiter {
    pub(super) fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Whether the waiter may read every message of the queue.
    pub(super) fn is_scan(&self) -> bool {
        self.interest >= Interest::Scan
    }

    /// Whether the waiter is a plain take.
    pub(super) fn stands_in_line(&self) -> bool {
        matches!(self.interest, Interest::Next { .. })
    }
}

/// What the waiters of one queue or subqueue share.
#[derive(Default)]
struct List {
    id: ListId,
    waiters: u32,
    takes: u32,
    /// How many answers the store had given when the stalled waiters were last made due.
    store_answers: u64,
    /// A plain take is stalled, and no other may overtake it.
    line_is_stalled: bool,
    /// The first scan that the last pass put off. The scans before it have just had their try.
    first_put_off: Option<Ticket>,
}

/// The waiters of all queues. They share the indexes, so that a queue with one waiter costs little
/// memory.
///
/// Invariants: each waiter is in `by_asker` and `by_interest`, and in `by_deadline` until its time is
/// up. No waiter is both due and stalled. A list exists exactly while it has waiters.
#[derive(Default)]
pub(super) struct WaitList {
    lists: BTreeMap<QueuePath, List>,
    /// Lacks the waiter that is being tried.
    waiters: BTreeMap<Ticket, Box<Waiter>>,
    by_asker: BTreeSet<(Asker, Ticket)>,
    by_interest: BTreeSet<(ListId, Interest, Ticket)>,
    by_deadline: BTreeSet<(ListId, SteadyTime, Ticket)>,
    due: BTreeSet<(ListId, Ticket)>,
    stalled: BTreeSet<(ListId, Ticket)>,
    last_ticket: Ticket,
}

fn all_of(list: ListId) -> RangeInclusive<(ListId, Ticket)> {
    (list, Ticket::MIN)..=(list, Ticket::MAX)
}

impl WaitList {
    /// Adds a waiter, which is due.
    pub(super) fn add(
        &mut self,
        asker: Asker,
        client: Arc<Client>,
        path: QueuePath,
        deadline: SteadyTime,
        request: Request,
    ) {
        self.last_ticket = self.last_ticket.next();
        let ticket = self.last_ticket;
        let interest = Interest::of(&request);
        let list = self
            .lists
            .entry(path.clone())
            .or_insert(List { id: ListId(ticket), ..List::default() });
        list.waiters += 1;
        list.takes += u32::from(matches!(request, Request::Take(..)));
        let list = list.id;
        self.by_asker.insert((asker, ticket));
        self.by_interest.insert((list, interest.clone(), ticket));
        self.by_deadline.insert((list, deadline, ticket));
        self.due.insert((list, ticket));
        let waiter = Waiter { asker, client, path, deadline, request, interest, list, ticket };
        self.waiters.insert(ticket, Box::new(waiter));
    }

    pub(super) fn list_of(&self, path: &QueuePath) -> Option<ListId> {
        self.lists.get(path).map(|list| list.id)
    }

    pub(super) fn takes_on(&self, path: &QueuePath) -> u32 {
        self.lists.get(path).map_or(0, |list| list.takes)
    }

    /// The lists of a queue and its subqueues.
    pub(super) fn lists_of_queue(&self, name: &QueueName) -> Vec<(QueuePath, ListId)> {
        let from_queue = self.lists.range(QueuePath::from(name.clone())..);
        let of_queue = from_queue.take_while(|(path, _)| path.name == *name);
        of_queue.map(|(path, list)| (path.clone(), list.id)).collect()
    }

    pub(super) fn tickets_of_request(&self, request: Asker) -> Vec<Ticket> {
        self.tickets_between(request, request)
    }

    pub(super) fn tickets_of_client(&self, client: ClientId) -> Vec<Ticket> {
        self.tickets_between(Asker { client, id: u64::MIN }, Asker { client, id: u64::MAX })
    }

    fn tickets_between(&self, first: Asker, last: Asker) -> Vec<Ticket> {
        let found = self.by_asker.range((first, Ticket::MIN)..=(last, Ticket::MAX));
        found.map(|(_, ticket)| *ticket).collect()
    }

    /// Whether another waiter on the same queue has the interest of `waiter`, which has left.
    pub(super) fn shares_interest(&self, waiter: &Waiter) -> bool {
        self.first_with(waiter.list, &waiter.interest, Ticket::MIN).is_some()
    }

    fn first_with(&self, list: ListId, interest: &Interest, from: Ticket) -> Option<Ticket> {
        let (found_list, found, ticket) =
            self.by_interest.range((list, interest.clone(), from)..).next()?;
        (*found_list == list && found == interest).then_some(*ticket)
    }

    fn wake(&mut self, list: ListId, ticket: Ticket) {
        if !self.stalled.contains(&(list, ticket)) {
            self.due.insert((list, ticket));
        }
    }

    /// Wakes those with interests from `first` on, for as long as `is_meant` holds.
    fn wake_range(&mut self, list: ListId, first: Interest, is_meant: impl Fn(&Interest) -> bool) {
        let from_first = self.by_interest.range((list, first, Ticket::MIN)..);
        let meant = from_first.take_while(|(of, interest, _)| *of == list && is_meant(interest));
        let woken = meant.map(|(_, _, ticket)| (list, *ticket));
        self.due.extend(woken.filter(|waiter| !self.stalled.contains(waiter)));
    }

    /// Wakes those for whom any message may do.
    pub(super) fn wake_for_any(&mut self, list: ListId) {
        for ordered in [false, true] {
            if let Some(first) = self.first_with(list, &Interest::Next { ordered }, Ticket::MIN) {
                self.wake(list, first);
            }
        }
        self.wake_range(list, Interest::Scan, |_| true);
    }

    /// Whether anybody waits for one particular message.
    pub(super) fn has_look_ups(&self, list: ListId) -> bool {
        let first = self.by_interest.range((list, Interest::IdDigest(0), Ticket::MIN)..).next();
        first.is_some_and(|(of, interest, _)| *of == list && *interest < Interest::Scan)
    }

    /// Wakes those who may be waiting for the message of `entry` in particular.
    pub(super) fn wake_for_entry(&mut self, list: ListId, entry: &Entry) {
        let correlation = entry.extra().correlation.map(Interest::Correlation);
        let interests = [Interest::IdDigest(entry.id_digest), Interest::Position(entry.position)];
        for wanted in interests.into_iter().chain(correlation) {
            self.wake_range(list, wanted.clone(), |interest| *interest == wanted);
        }
    }

    pub(super) fn wake_all(&mut self, list: ListId) {
        self.wake_range(list, Interest::Next { ordered: false }, |_| true);
    }

    /// Wakes those whose time is up, and the stalled ones if the store has answered since.
    pub(super) fn wake_for_time(&mut self, path: &QueuePath, now: SteadyTime, store_answers: u64) {
        let Some(list) = self.lists.get_mut(path) else { return };
        let id = list.id;
        if std::mem::replace(&mut list.store_answers, store_answers) != store_answers {
            list.line_is_stalled = false;
            self.due.extend(self.stalled.extract_if(all_of(id), |_| true));
        }
        while let Some((deadline, ticket)) = self.first_deadline(id)
            && deadline <= now
        {
            self.by_deadline.remove(&(id, deadline, ticket));
            self.wake(id, ticket);
        }
    }

    pub(super) fn first_deadline(&self, list: ListId) -> Option<(SteadyTime, Ticket)> {
        let (of, deadline, ticket) =
            self.by_deadline.range((list, SteadyTime::MIN, Ticket::MIN)..).next()?;
        (*of == list).then_some((*deadline, *ticket))
    }

    /// The first due waiter from ticket `from` on.
    pub(super) fn next_due(&self, list: ListId, from: Ticket) -> Option<&Waiter> {
        let (_, ticket) = self.due.range((list, from)..=(list, Ticket::MAX)).next()?;
        Some(&self.waiters[ticket])
    }

    pub(super) fn has_due(&self, list: ListId) -> bool {
        self.due.range(all_of(list)).next().is_some()
    }

    pub(super) fn has_stalled(&self, list: ListId) -> bool {
        self.stalled.range(all_of(list)).next().is_some()
    }

    pub(super) fn is_line_stalled(&self, path: &QueuePath) -> bool {
        self.lists.get(path).is_some_and(|list| list.line_is_stalled)
    }

    /// Has the next pass over `path`, on which `ticket` waits, resume its scans there.
    pub(super) fn put_off_scans_from(&mut self, path: &QueuePath, ticket: Ticket) {
        self.list_mut(path).first_put_off = Some(ticket);
    }

    /// Where this pass over `path`, on which somebody waits, resumes its scans.
    pub(super) fn take_first_put_off(&mut self, path: &QueuePath) -> Option<Ticket> {
        self.list_mut(path).first_put_off.take()
    }

    fn list_mut(&mut self, path: &QueuePath) -> &mut List {
        self.lists.get_mut(path).expect("a waiter's queue has a list")
    }

    /// Takes a waiter out, to be handed back to `sleep`, `stall` or `remove`.
    pub(super) fn check_out(&mut self, ticket: Ticket) -> Box<Waiter> {
        let waiter = self.waiters.remove(&ticket).expect("an indexed waiter is listed");
        self.due.remove(&(waiter.list, ticket));
        self.stalled.remove(&(waiter.list, ticket));
        waiter
    }

    pub(super) fn sleep(&mut self, waiter: Box<Waiter>) {
        self.waiters.insert(waiter.ticket, waiter);
    }

    pub(super) fn stall(&mut self, waiter: Box<Waiter>) {
        self.list_mut(&waiter.path).line_is_stalled |= waiter.stands_in_line();
        self.due.remove(&(waiter.list, waiter.ticket));
        self.stalled.insert((waiter.list, waiter.ticket));
        self.sleep(waiter);
    }

    /// Forgets a waiter that is checked out, and wakes the next in its line.
    pub(super) fn remove(&mut self, waiter: &Waiter) {
        let Waiter { asker, deadline, list, ticket, .. } = *waiter;
        self.by_asker.remove(&(asker, ticket));
        self.by_interest.remove(&(list, waiter.interest.clone(), ticket));
        self.by_deadline.remove(&(list, deadline, ticket));
        self.due.remove(&(list, ticket));
        if waiter.stands_in_line()
            && let Some(next) = self.first_with(list, &waiter.interest, ticket)
        {
            self.wake(list, next);
        }
        let shared = self.list_mut(&waiter.path);
        shared.waiters -= 1;
        shared.takes -= u32::from(matches!(waiter.request, Request::Take(..)));
        if shared.waiters == 0 {
            self.lists.remove(&waiter.path);
        }
    }

    pub(super) fn check_invariants(&self) {
        let listed: usize = self.lists.values().map(|list| list.waiters as usize).sum();
        assert_eq!(listed, self.waiters.len());
        assert_eq!(self.by_asker.len(), self.waiters.len());
        assert_eq!(self.by_interest.len(), self.waiters.len());
        assert!(self.due.is_disjoint(&self.stalled));
        for (list, ticket) in self.due.union(&self.stalled) {
            assert_eq!(self.waiters[ticket].list, *list);
        }
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::{Address, Caller};

    use super::*;

    fn path() -> QueuePath {
        "orders".parse::<Address>().unwrap().queue
    }

    /// A list of sleeping takes with these filters, whose tickets count from 1.
    fn asleep(filters: impl IntoIterator<Item = Filter>) -> (WaitList, ListId) {
        let mut waiters = WaitList::default();
        let client = Client {
            id: ClientId(1),
            caller: Caller::Local("a".into()),
            label: "a".into(),
            is_blameless: false,
        };
        let client = Arc::new(client);
        for (filter, id) in filters.into_iter().zip(1..) {
            let take = Take { filter, ..Take::one(Address::local(path())) };
            let asker = Asker { client: client.id, id };
            waiters.add(
                asker,
                client.clone(),
                path(),
                SteadyTime(100 * id),
                Request::Take(take, FileBodies::Included),
            );
            let waiter = waiters.check_out(Ticket(id));
            waiters.sleep(waiter);
        }
        let list = waiters.list_of(&path()).unwrap();
        (waiters, list)
    }

    fn due(waiters: &WaitList) -> Vec<u64> {
        waiters.check_invariants();
        waiters.due.iter().map(|(_, ticket)| ticket.0).collect()
    }

    #[test]
    fn an_arrival_wakes_one_plain_take_which_wakes_the_next_as_it_leaves() {
        let (mut waiters, list) = asleep(vec![Filter::Any; 100]);
        waiters.wake_for_any(list);
        assert_eq!(due(&waiters), [1]);
        let first = waiters.check_out(Ticket(1));
        waiters.remove(&first);
        assert_eq!(due(&waiters), [2]);
        assert_eq!(waiters.takes_on(&path()), 99);
    }

    #[test]
    fn a_reply_wakes_only_the_take_with_its_correlation_id() {
        let (mut waiters, list) = asleep((1..=100).map(|n| Filter::CorrelationId(n.to_string())));
        let mut reply = Entry::default();
        reply.extra_mut().correlation = Some(text_hash("42"));
        waiters.wake_for_any(list);
        waiters.wake_for_entry(list, &reply);
        assert_eq!(due(&waiters), [42]);
    }

    #[test]
    fn a_stalled_waiter_is_due_only_after_the_store_has_answered() {
        let (mut waiters, list) = asleep([Filter::Label("a".into()), Filter::Any]);
        let scan = waiters.check_out(Ticket(1));
        waiters.stall(scan);
        waiters.wake_for_time(&path(), SteadyTime(200), 0);
        waiters.wake_for_any(list);
        assert_eq!(due(&waiters), [2]);
        waiters.wake_for_time(&path(), SteadyTime(200), 1);
        assert_eq!(due(&waiters), [1, 2]);
    }
}
