//! This machine's queues as consumers see them: who waits for messages, who holds them, and what
//! their verdicts do.
//!
//! A message passes through the files in this order:
//!
//! 1. A take joins the [`wait_list`]. News of the message reaches it through [`wakeups`], and
//!    [`serve`] tries it again.
//! 2. [`search`] chooses the messages, guided by the backlog's [`delivery_order`], and [`take`]
//!    turns them into a grant of [`leases`].
//! 3. The consumer's verdict is checked in [`validate`], priced in [`settle_cost`], and carried out
//!    by a [`settlement`]. After a failure, the [`retry_policy`] decides and [`retry`] acts.
//!
//! Leases do not survive a restart. So that order does, the [`grant_log`] records ordered grants,
//! and the next run turns them into [`fences`].

mod consumption;
mod delivery_order;
mod fences;
mod grant_log;
mod leases;
mod manage;
mod privacy;
mod retry;
mod retry_policy;
mod search;
mod serve;
mod settle_cost;
mod settlement;
mod take;
mod validate;
mod view;
mod wait_list;
mod wakeups;

use std::sync::Arc;

use consumption::ConsumptionTable;
use fences::{FencedGroup, Fences};
use grant_log::GrantLog;
use leases::Leases;
pub(crate) use manage::{Deletion, IfExists, contract, publish_contract};
pub(crate) use privacy::may_read_errors;
use serve::Server;
pub(crate) use settle_cost::SettleCost;
use settlement::Settlement;
use view::Viewer;
use wait_list::{Request, WaitList};
use waypost_api::{
    Caller, Delivery, Error, LeaseId, Peek, Period, Problem, QueueName, QueuePath, QueueSettings,
    QueueView, Reply, Setting, Settle, Take,
};
use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::state::State;
use waypost_storage::{Position, Step};

use crate::cx::{Asker, Client, Cx, Task};
use crate::io::ClientId;
use crate::messages::FileBodies;
use crate::messages::LoadedMessage;

/// Everything about the queues that a restart forgets. The messages themselves are in the storage.
///
/// Invariants:
/// - An entry is marked as leased in the storage exactly while a lease in `leases` covers it. Whoever
///   wants to remove or move a leased entry calls [`Queues::revoke_lease`] first.
/// - A backlog's count of leases, and of the holds on each group, is the sum over its grants and
///   fences.
pub(crate) struct Queues {
    waiters: WaitList,
    leases: Leases,
    consumption: ConsumptionTable,
    grant_log: GrantLog,
    fences: Fences,
}

impl Queues {
    /// Raises the fences that the last run left, and creates the queues that the settings declare.
    pub(crate) fn start(cx: &mut Cx) -> Self {
        let mut queues = Self {
            waiters: WaitList::default(),
            leases: Leases::new(&mut cx.env.rng),
            consumption: ConsumptionTable::default(),
            grant_log: GrantLog::default(),
            fences: Fences::default(),
        };
        for fenced in queues.fences.raise(cx) {
            queues.consumption.of(fenced.backlog).order.hold(fenced.group);
        }
        queues.declare(cx);
        queues
    }

    /// Creates the queues that the settings declare, or gives them their declared settings.
    pub(crate) fn declare(&mut self, cx: &mut Cx) {
        manage::declare_queues(&mut self.waiters, cx);
    }

    /// Takes back every lease without charging an attempt. Ordered grants stay in the log and fences
    /// stay up, because their consumers are still at work.
    pub(crate) fn stop(&mut self, cx: &mut Cx) {
        self.grant_log.close();
        for backlog in self.leases.leased_backlogs() {
            self.settlement().release_backlog(backlog, cx);
        }
    }

    /// Starts a take, which [`Task::Queue`] answers. After an error, the caller answers.
    pub(crate) fn begin_take(
        &mut self,
        asker: Asker,
        client: &Arc<Client>,
        take: Take,
        files: FileBodies,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        validate::lease_period(take.lease)?;
        let queue = take.queue.queue.clone();
        self.server().begin(asker, client, queue, Request::Take(take, files), cx)
    }

    /// Starts a peek at `queue`, which [`Task::Queue`] answers. After an error, the caller answers.
    pub(crate) fn begin_peek(
        &mut self,
        asker: Asker,
        client: &Arc<Client>,
        queue: &QueuePath,
        peek: Peek,
        files: FileBodies,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        self.server().begin(asker, client, queue.clone(), Request::Peek(peek, files), cx)
    }

    /// Ends a waiting take or peek, and answers it with no messages. Returns whether it was found.
    pub(crate) fn cancel(&mut self, request: Asker, cx: &mut Cx) -> bool {
        let tickets = self.waiters.tickets_of_request(request);
        if tickets.is_empty() {
            return false;
        }
        self.server().drop_waiters(&tickets, cx);
        cx.env.reply(request, Ok(Reply::Messages(Vec::new())));
        true
    }

    /// Runs [`Task::Queue`].
    pub(crate) fn serve(&mut self, path: &QueuePath, cx: &mut Cx) -> Step<()> {
        self.server().serve(path, cx)
    }

    /// Drops a disconnected client's waiters. Its leases last until [`Queues::on_client_gone`].
    pub(crate) fn on_client_disconnected(&mut self, client: ClientId, cx: &mut Cx) {
        let tickets = self.waiters.tickets_of_client(client);
        self.server().drop_waiters(&tickets, cx);
    }

    /// Notes that a disconnected client still has commits queued. Takes from the backlogs where it
    /// holds leases wait until it is gone.
    pub(crate) fn on_client_departing(&mut self, client: ClientId) {
        self.leases.begin_departure(client);
    }

    /// Takes back what a disconnected client still holds after its last commit.
    pub(crate) fn on_client_gone(&mut self, client: ClientId, cx: &mut Cx) {
        let unfenced = self.fences.lower_held_by(client, cx);
        self.free_groups(unfenced, cx);
        self.settlement().abandon_grants_of(client, cx);
        if self.leases.end_departure(client) {
            cx.env.schedule.resume();
        }
    }

    /// The value of [`crate::wire::lease_run`] for every lease that this run gives.
    pub(crate) fn lease_run(&self) -> u64 {
        crate::wire::lease_run(self.leases.next_id())
    }

    /// Returns the settles that cannot be carried out, in their order.
    pub(crate) fn validate_settles<'a>(
        &mut self,
        client: &Arc<Client>,
        settles: impl IntoIterator<Item = &'a Settle>,
        cx: &mut Cx,
    ) -> Vec<(LeaseId, Error)> {
        let refused = validate::settles(&client.caller, settles, &self.leases, cx);
        // A verdict on a lease of the last run is refused, but shows that its consumer has finished.
        for (lease, _) in &refused {
            let unfenced = self.fences.lower_lease(&client.caller, *lease, cx);
            self.free_groups(unfenced, cx);
        }
        refused
    }

    /// Where the message of `lease` lies. Its page is loaded.
    pub(crate) fn place_of(&self, lease: LeaseId) -> Result<(BacklogId, Position), Error> {
        let (grant, message) = self.leases.find(lease).ok_or_else(validate::lease_lost)?;
        Ok((grant.terms().backlog, message.position))
    }

    /// What `settles` would add to the log.
    pub(crate) fn cost_of_settles(&self, settles: &[Settle], cx: &Cx) -> SettleCost {
        SettleCost::of(settles, &self.leases, cx.state())
    }

    /// The bytes of the messages that `settles` complete.
    pub(crate) fn bytes_completed_by(&self, settles: &[Settle], cx: &Cx) -> u64 {
        settle_cost::bytes_completed_by(settles, &self.leases, cx.state())
    }

    /// Whether any of `settles` is for a message that is flagged as possibly doubled.
    pub(crate) fn settles_flagged(&self, settles: &[Settle]) -> bool {
        let messages = settles.iter().filter_map(|settle| self.leases.find(settle.lease));
        let mut details = messages.filter_map(|(_, message)| message.details.as_ref());
        details.any(|details| details.history.possibly_doubled)
    }

    /// Carries out validated `settles`, except the refused ones and those of unknown leases. Of two
    /// settles for one lease, the first counts.
    pub(crate) fn settle(&mut self, settles: &[Settle], refused: &[(LeaseId, Error)], cx: &mut Cx) {
        self.settlement().settle(settles, refused, cx);
    }

    /// Makes the grants of `leases` last for `period` from now. Returns the leases that are lost.
    pub(crate) fn renew(
        &mut self,
        client: &Arc<Client>,
        leases: &[LeaseId],
        period: Period,
        cx: &mut Cx,
    ) -> Result<Vec<LeaseId>, Error> {
        validate::lease_period(period)?;
        let deadline = cx.env.now.deadline(period);
        let mut lost = Vec::new();
        for &lease in leases {
            match self.leases.find(lease) {
                Some((grant, _)) if validate::may_use(&client.caller, grant, cx).is_ok() => {
                    if self.leases.set_deadline(grant.first(), deadline) {
                        cx.env.schedule.at(deadline, Task::Leases);
                    }
                }
                _ => {
                    self.fences.renew(client, lease, deadline, cx);
                    lost.push(lease);
                }
            }
        }
        Ok(lost)
    }

    /// Runs [`Task::Leases`].
    pub(crate) fn expire_leases(&mut self, cx: &mut Cx) {
        let unfenced = self.fences.lower_expired(cx);
        self.free_groups(unfenced, cx);
        self.settlement().abandon_expired_grants(cx);
    }

    /// Takes a message away from its consumer, for an operator.
    pub(crate) fn revoke_lease(&mut self, backlog: BacklogId, position: Position, cx: &mut Cx) {
        if let Some((lease, _)) = self.leases.lease_on(backlog, position) {
            self.settlement().release(&[lease], cx);
        }
    }

    /// Takes back all leases on a backlog and lowers its fences. Returns the number of leases.
    pub(crate) fn release_leases_of(&mut self, backlog: BacklogId, cx: &mut Cx) -> u64 {
        let released = self.settlement().release_backlog(backlog, cx);
        let unfenced = self.fences.lower_on(backlog, cx);
        self.free_groups(unfenced, cx);
        released
    }

    /// Moves a message to a queue or subqueue here. In `;retry` it waits for the retry delay.
    pub(crate) fn move_within(&self, message: LoadedMessage, to: QueuePath, cx: &mut Cx) {
        retry::move_within(message, to, &self.consumption, cx);
    }

    /// Moves an entry, whose page is loaded, from `;retry` or `;delayed` into its queue.
    pub(crate) fn end_retry_or_delay(
        &self,
        backlog: BacklogId,
        entry: Entry,
        cx: &mut Cx,
    ) -> Step<()> {
        retry::end_retry_or_delay(backlog, entry, &self.consumption, cx)
    }

    /// For each rank, the positions from `from` up to `below` have become visible in a queue.
    pub(crate) fn on_visible(
        &mut self,
        backlog: BacklogId,
        from: [Position; Position::RANKS],
        below: [Position; Position::RANKS],
        cx: &mut Cx,
    ) {
        for (from, below) in from.into_iter().zip(below).filter(|(from, below)| from < below) {
            if self.consumption.note_arrivals(backlog, from..below, cx.state()) {
                wakeups::for_positions(&mut self.waiters, backlog, from..below, cx);
            }
        }
    }

    /// Messages have left a queue's backlog.
    pub(crate) fn on_shrunk(&mut self, backlog: BacklogId, cx: &mut Cx) {
        if self.consumption.note_removals(backlog, cx.state()) {
            wakeups::for_any_message(&mut self.waiters, backlog, cx);
        }
    }

    /// An entry has changed, or has returned to its old position, so it may be free again.
    pub(crate) fn on_revised(&mut self, backlog: BacklogId, position: Position, cx: &mut Cx) {
        self.settlement().offer_again(backlog, position, cx);
    }

    /// A message that held back `group` has left the subqueue `retry`.
    pub(crate) fn on_retry_ended(&mut self, retry: BacklogId, group: u32, cx: &mut Cx) {
        let state = cx.state();
        let Some(path) = state.backlogs.get(&retry).and_then(|retry| retry.path()) else { return };
        if let Some(queue) = state.backlog_of(&path.name.clone().into()) {
            self.consumption.of(queue).order.unpark(group);
            wakeups::for_any_message(&mut self.waiters, queue, cx);
        }
    }

    /// Creates a queue. The reply counts the queues created.
    pub(crate) fn create_queue(
        &mut self,
        name: &QueueName,
        settings: &QueueSettings,
        if_exists: IfExists,
        cx: &mut Cx,
    ) -> Result<Reply, Error> {
        manage::create_queue(name, settings, if_exists, &mut self.waiters, cx)
    }

    /// Replaces all settings of a queue.
    pub(crate) fn set_queue(
        &mut self,
        name: &QueueName,
        settings: &QueueSettings,
        cx: &mut Cx,
    ) -> Result<Reply, Error> {
        manage::set_queue(name, settings, &mut self.waiters, cx)
    }

    /// Changes some settings of a queue. The reply counts 1 if any of them differed.
    pub(crate) fn change_queue(
        &mut self,
        name: &QueueName,
        changes: &[Setting],
        cx: &mut Cx,
    ) -> Result<Reply, Error> {
        manage::change_queue(name, changes, &mut self.waiters, cx)
    }

    /// Begins to delete an existing queue. It counts as missing while its messages are removed.
    pub(crate) fn close_queue(&mut self, name: &QueueName, cx: &mut Cx) {
        let backlogs: Vec<BacklogId> = cx.state().queues[name].backlogs.values().copied().collect();
        for backlog in backlogs {
            self.release_leases_of(backlog, cx);
        }
        manage::begin_deleting(name, &mut self.waiters, cx);
    }

    /// Ends what [`Queues::close_queue`] began.
    pub(crate) fn end_closing(&mut self, name: &QueueName, deletion: Deletion, cx: &mut Cx) {
        manage::end_deleting(name, deletion, &mut self.consumption, cx);
    }

    /// The queues that `caller` may see, by name.
    pub(crate) fn list_queues(&self, caller: &Caller, cx: &Cx) -> Vec<QueueView> {
        self.viewer().list_queues(caller, cx)
    }

    /// One queue, with the messages that block it.
    pub(crate) fn show_queue(
        &self,
        caller: &Caller,
        name: &QueueName,
        cx: &mut Cx,
    ) -> Step<QueueView> {
        self.viewer().show_queue(caller, name, cx)
    }

    /// Says why a message, whose page is loaded, is still in its queue.
    pub(crate) fn why_queued(&self, message: &Delivery, cx: &Cx) -> String {
        self.viewer().why_queued(message, cx)
    }

    /// The faulted queues, the poison messages and the dead letters.
    pub(crate) fn problems(&self, cx: &Cx) -> Vec<Problem> {
        view::problems(cx.state())
    }

    /// Panics if an invariant is broken. It is slow, and meant for the simulator.
    pub(crate) fn check_invariants(&self, state: &State) {
        self.waiters.check_invariants();
        self.leases.check_invariants();
        self.grant_log.check_invariants();
        self.fences.check_invariants(state);
        self.consumption.check_invariants(&self.leases, self.fences.groups(state), state);
    }

    fn free_groups(&mut self, unfenced: Vec<FencedGroup>, cx: &mut Cx) {
        for FencedGroup { backlog, group } in unfenced {
            self.consumption.of(backlog).order.release(group);
            wakeups::for_any_message(&mut self.waiters, backlog, cx);
        }
    }

    fn server(&mut self) -> Server<'_> {
        Server::new(&mut self.waiters, &mut self.leases, &mut self.consumption)
    }

    fn settlement(&mut self) -> Settlement<'_> {
        let Self { waiters, leases, consumption, grant_log, .. } = self;
        Settlement::new(waiters, leases, consumption, grant_log)
    }

    fn viewer(&self) -> Viewer<'_> {
        Viewer::new(&self.waiters, &self.leases, &self.consumption, &self.fences)
    }
}
