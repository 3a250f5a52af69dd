//! Ending leases: by a consumer's verdict, by an operator, or because the consumer has gone silent.

use std::collections::BTreeSet;

use waypost_api::{Class, Error, LeaseId, OnError, QueuePath, Settle, Subqueue, Verdict};
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::Change;
use waypost_storage::state::State;
use waypost_storage::{Position, Purpose};

use super::consumption::ConsumptionTable;
use super::delivery_order::TakeOrder;
use super::grant_log::GrantLog;
use super::leases::{Details, EndedLease, Leases};
use super::retry::{self, path_of};
use super::wait_list::WaitList;
use super::wakeups;
use crate::cx::{Cx, Event, Task};
use crate::io::ClientId;
use crate::messages::{self, ENTRY_CHANGE_BYTES, LoadedMessage};

/// Consecutive completed messages, which one record removes.
struct Completed {
    backlog: BacklogId,
    first: Position,
    last: Position,
}

/// Whether a consumer that went silent held other grants than the one being taken back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holdings {
    OnlyThisGrant,
    SeveralGrants,
}

impl Holdings {
    /// A detached grant has no owner, so nothing else is known to be held with it.
    fn of(owner: Option<ClientId>, leases: &Leases) -> Self {
        let has_second = owner.is_some_and(|owner| leases.grants_of(owner).nth(1).is_some());
        if has_second { Self::SeveralGrants } else { Self::OnlyThisGrant }
    }
}

/// Borrows what the end of a lease changes, for the length of one call.
pub(super) struct Settlement<'a> {
    waiters: &'a mut WaitList,
    leases: &'a mut Leases,
    consumption: &'a mut ConsumptionTable,
    grant_log: &'a mut GrantLog,
    /// Completed messages whose removal is still to be recorded.
    completed: Option<Completed>,
}

impl<'a> Settlement<'a> {
    pub(super) fn new(
        waiters: &'a mut WaitList,
        leases: &'a mut Leases,
        consumption: &'a mut ConsumptionTable,
        grant_log: &'a mut GrantLog,
    ) -> Self {
        Self { waiters, leases, consumption, grant_log, completed: None }
    }

    /// Carries out `settles`, except the refused ones. Of two settles for one lease, the first counts.
    pub(super) fn settle(mut self, settles: &[Settle], refused: &[(LeaseId, Error)], cx: &mut Cx) {
        let refused: BTreeSet<LeaseId> = refused.iter().map(|(lease, _)| *lease).collect();
        // A commit's settles are mostly of one backlog, so its settings are looked up once.
        let mut last_backlog = None;
        let mut is_journaled = false;
        for Settle { lease, verdict } in settles {
            if refused.contains(lease) {
                continue;
            }
            let Some(ended) = self.end_lease(*lease, cx) else { continue };
            if last_backlog != Some(ended.backlog) {
                last_backlog = Some(ended.backlog);
                is_journaled = keeps_journal(ended.backlog, cx.state());
            }
            // The hot path: a plain message needs nothing but its removal.
            if *verdict == Verdict::Complete && ended.message.details.is_none() && !is_journaled {
                self.complete(ended.backlog, ended.message.position, cx);
                continue;
            }
            let message = unlease(ended, cx);
            match verdict {
                Verdict::Complete => {
                    messages::report_fate(&message, Class::Received, cx);
                    if is_journaled {
                        let queue = path_of(message.backlog, cx.state()).name.clone();
                        let history = message.entry.extra().history;
                        messages::journal(queue, message.entry.clone(), history, cx);
                    }
                    self.complete(message.backlog, message.entry.position, cx);
                }
                Verdict::Release => self.put_back(message, cx),
                Verdict::Fail { error } => retry::fail(message, error, self.consumption, cx),
                Verdict::Poison { error } => retry::give_up(message, error, OnError::Move, cx),
                Verdict::Reject { error } => retry::give_up(message, error, OnError::Reject, cx),
                Verdict::Move { subqueue } => {
                    let name = path_of(message.backlog, cx.state()).name.clone();
                    let to = QueuePath { name, subqueue: subqueue.clone() };
                    retry::move_within(message, to, self.consumption, cx);
                }
            }
        }
        self.record_completed(cx);
        self.grant_log.flush(cx);
    }

    /// Takes back `leases` without counting an attempt.
    pub(super) fn release(self, leases: &[LeaseId], cx: &mut Cx) {
        let release = |lease: &LeaseId| Settle { lease: *lease, verdict: Verdict::Release };
        self.settle(&leases.iter().map(release).collect::<Vec<_>>(), &[], cx);
    }

    /// Takes back all leases on `backlog`, and returns how many there were.
    pub(super) fn release_backlog(self, backlog: BacklogId, cx: &mut Cx) -> u64 {
        let open = self.leases.grants_on(backlog).flat_map(|grant| grant.open_leases());
        let leases: Vec<LeaseId> = open.map(|(lease, _)| lease).collect();
        self.release(&leases, cx);
        leases.len() as u64
    }

    /// Takes back the grants whose time is up, and sets the alarm for the next.
    pub(super) fn abandon_expired_grants(mut self, cx: &mut Cx) {
        while let Some(grant) = self.leases.next_to_expire() {
            let deadline = grant.terms().deadline;
            if deadline > cx.env.now.steady {
                cx.env.schedule.at(deadline, Task::Leases);
                return;
            }
            let holdings = Holdings::of(grant.terms().owner(), self.leases);
            self.abandon(grant.first(), holdings, "let its lease run out", cx);
        }
    }

    /// Takes back the grants of a client whose connection has ended.
    pub(super) fn abandon_grants_of(mut self, client: ClientId, cx: &mut Cx) {
        let holdings = Holdings::of(Some(client), self.leases);
        let grants: Vec<LeaseId> = self.leases.grants_of(client).map(|of| of.first()).collect();
        for first in grants {
            self.abandon(first, holdings, "ended without settling it", cx);
        }
    }

    /// Takes back a grant whose consumer gave no verdict, and may have crashed on one message.
    ///
    /// A message that kills its consumer must reach `;poison` in the end, but the innocent messages
    /// that were delivered with it must not. So an attempt is counted only against a message that
    /// must be the one that was being tried: it was all that the consumer still held, or it was
    /// already a suspect and was delivered alone. Every other message only becomes a suspect, which
    /// means that it is delivered alone next time.
    fn abandon(&mut self, first: LeaseId, holdings: Holdings, what_happened: &str, cx: &mut Cx) {
        let grant = self.leases.live_grant(first);
        let error = format!("{} {what_happened}", grant.terms().consumer.label);
        let was_delivered_alone = grant.delivered() == 1;
        let leases: Vec<LeaseId> = grant.open_leases().map(|(lease, _)| lease).collect();
        let was_all_it_held = holdings == Holdings::OnlyThisGrant && leases.len() == 1;
        let is_blameless = grant.terms().consumer.is_blameless;
        for lease in leases {
            let ended = self.end_lease(lease, cx).expect("the lease is open");
            let mut message = unlease(ended, cx);
            if is_blameless {
                self.put_back(message, cx);
                continue;
            }
            // On a full disk the attempt goes uncounted, to keep the space for removals.
            if !message.entry.extra().trying
                && !cx.storage.disk_has_room(ENTRY_CHANGE_BYTES, Purpose::Exchange)
            {
                self.offer_again(message.backlog, message.entry.position, cx);
                continue;
            }
            let extra = message.entry.extra_mut();
            let was_suspect = std::mem::replace(&mut extra.suspect, true);
            if was_all_it_held || (was_delivered_alone && was_suspect) {
                retry::fail(message, &error, self.consumption, cx);
            } else {
                extra.trying = false;
                messages::amend(message, cx);
            }
        }
        self.grant_log.flush(cx);
        // No reply waits for these records, so this is what requests their fsync.
        cx.storage.after_sync(Event::Run(Task::Leases));
    }

    /// Lets takes find the entry at `position`, which may be free again.
    pub(super) fn offer_again(&mut self, id: BacklogId, position: Position, cx: &mut Cx) {
        let Some(backlog) = cx.state().backlogs.get(&id) else { return };
        if backlog.path().is_none() {
            return;
        }
        if let Some(page) = backlog.page_of(position) {
            self.consumption.of(id).order.reopen(page);
        }
        wakeups::for_positions(self.waiters, id, position..position + 1, cx);
    }

    /// Ends a lease, if it is still held, and frees its group.
    fn end_lease(&mut self, lease: LeaseId, cx: &mut Cx) -> Option<EndedLease> {
        let ended = self.leases.end(lease)?;
        let consumption = self.consumption.of(ended.backlog);
        consumption.leased -= 1;
        if ended.order == TakeOrder::Ordered {
            self.grant_log.note_ended(ended.grant, lease, cx);
            if consumption.order.release(ended.message.group) {
                wakeups::for_any_message(self.waiters, ended.backlog, cx);
            }
        }
        Some(ended)
    }

    /// Returns a released message to its queue. An amended entry is offered again when the storage
    /// reports it as revised.
    fn put_back(&mut self, mut message: LoadedMessage, cx: &mut Cx) {
        if message.entry.extra().trying {
            message.entry.extra_mut().trying = false;
            messages::amend(message, cx);
        } else {
            self.offer_again(message.backlog, message.entry.position, cx);
        }
    }

    fn complete(&mut self, backlog: BacklogId, position: Position, cx: &mut Cx) {
        match &mut self.completed {
            Some(range) if range.backlog == backlog && range.last + 1 == position => {
                range.last = position;
            }
            _ => {
                self.record_completed(cx);
                self.completed = Some(Completed { backlog, first: position, last: position });
            }
        }
    }

    fn record_completed(&mut self, cx: &mut Cx) {
        let Some(Completed { backlog, first, last }) = self.completed.take() else { return };
        cx.storage.record(Change::Remove { backlog, first, last });
        let count = last - first + 1;
        cx.env.totals.settled += count;
        self.consumption.of(backlog).settled_total += count;
    }
}

/// Clears the storage's mark on the entry of an ended lease, so that it can be moved or offered again.
fn unlease(ended: EndedLease, cx: &mut Cx) -> LoadedMessage {
    let entry = cx.storage.unlease(ended.backlog, ended.message.position).clone();
    let Details { history, message } = ended.message.details.map(|kept| *kept).unwrap_or_default();
    LoadedMessage { backlog: ended.backlog, entry, history, message }
}

/// Whether a message that is completed in `backlog` leaves a copy in its queue's journal.
fn keeps_journal(backlog: BacklogId, state: &State) -> bool {
    let path = path_of(backlog, state);
    !path.name.is_system()
        && state.queues[&path.name].settings.journal
        && path.subqueue != Some(Subqueue::journal())
}
