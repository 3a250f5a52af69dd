//! Trying the takes and peeks that wait on a queue, and answering them.

use std::sync::Arc;

use waypost_api::{Address, Delivery, Error, ErrorCode, Problem, QueuePath};
use waypost_storage::{Stall, Step};

use super::consumption::ConsumptionTable;
use super::leases::Leases;
use super::wait_list::{Interest, Request, Ticket, WaitList, Waiter};
use super::{grant_log, privacy, take};
use crate::cx::{Asker, Client, Cx, Task};
use crate::{access, directory, messages};

/// After reading this many pages' worth of messages, a pass puts off the remaining scans.
const PAGES_PER_PASS: u64 = 4;

/// Borrows what a waiter's try changes, for the length of one call.
pub(super) struct Server<'a> {
    waiters: &'a mut WaitList,
    leases: &'a mut Leases,
    consumption: &'a mut ConsumptionTable,
}

impl<'a> Server<'a> {
    pub(super) fn new(
        waiters: &'a mut WaitList,
        leases: &'a mut Leases,
        consumption: &'a mut ConsumptionTable,
    ) -> Self {
        Self { waiters, leases, consumption }
    }

    /// Adds a waiter, to be tried in this turn.
    pub(super) fn begin(
        &mut self,
        asker: Asker,
        client: &Arc<Client>,
        queue: QueuePath,
        request: Request,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        if request.max() == 0 {
            return Err(Error::invalid("no messages are asked for; ask for at least one"));
        }
        let path = directory::local_path(&Address::local(queue), cx)?;
        let deadline = cx.env.now.deadline(request.wait());
        self.waiters.add(asker, Arc::clone(client), path.clone(), deadline, request);
        cx.env.schedule.now(Task::Queue(path));
        Ok(())
    }

    /// Makes one pass over the due waiters of `path`, in the order of their arrival.
    ///
    /// A scan, such as a take by label, may read many messages. So that a turn stays short however
    /// many scans wait, a pass that has read its share puts off the remaining ones. The next pass
    /// resumes with the first of those, and skips the scans that have just had their try.
    pub(super) fn serve(&mut self, path: &QueuePath, cx: &mut Cx) -> Step<()> {
        let Some(list) = self.waiters.list_of(path) else { return Ok(()) };
        self.waiters.wake_for_time(path, cx.env.now.steady, cx.env.schedule.store_answers());
        let share = PAGES_PER_PASS * cx.env.config.tuning.page_entries as u64;
        let read_limit = cx.storage.messages_read() + share;
        let scans_from = self.waiters.take_first_put_off(path).unwrap_or(Ticket::MIN);
        let mut first_put_off = None;
        let mut from = Ticket::MIN;
        while let Some(due) = self.waiters.next_due(list, from) {
            let ticket = due.ticket();
            from = ticket.next();
            if due.is_scan() && ticket < scans_from {
                continue;
            }
            if due.is_scan() && cx.storage.messages_read() >= read_limit {
                first_put_off.get_or_insert(ticket);
                continue;
            }
            let waiter = self.waiters.check_out(ticket);
            self.serve_waiter(waiter, cx);
        }
        if let Some(ticket) = first_put_off {
            self.waiters.put_off_scans_from(path, ticket);
        }
        if self.waiters.has_due(list) {
            cx.env.schedule.next_turn(Task::Queue(path.clone()));
        } else if let Some((deadline, _)) = self.waiters.first_deadline(list) {
            cx.env.schedule.at(deadline, Task::Queue(path.clone()));
        }
        if self.waiters.has_stalled(list) { Err(Stall::Wait) } else { Ok(()) }
    }

    /// Removes waiters without answering them.
    pub(super) fn drop_waiters(&mut self, tickets: &[Ticket], cx: &mut Cx) {
        for ticket in tickets {
            let waiter = self.waiters.check_out(*ticket);
            self.end_wait(&waiter, cx);
            // The next in line may have inherited a wake-up.
            cx.env.schedule.now(Task::Queue(waiter.path));
        }
    }

    fn serve_waiter(&mut self, mut waiter: Box<Waiter>, cx: &mut Cx) {
        if waiter.stands_in_line() && self.waiters.is_line_stalled(&waiter.path) {
            self.waiters.stall(waiter);
            return;
        }
        match self.try_waiter(&mut waiter, cx) {
            Ok(None) => self.waiters.sleep(waiter),
            Err(Stall::Wait) => self.waiters.stall(waiter),
            Ok(Some(mut deliveries)) => {
                self.end_wait(&waiter, cx);
                let caller = &waiter.client.caller;
                privacy::withhold_errors(caller, &mut deliveries);
                grant_log::reply_once_recorded(waiter.asker, caller, deliveries, cx);
            }
            Err(Stall::Refused(error)) => {
                self.end_wait(&waiter, cx);
                cx.storage.report_if_damage(&error);
                cx.env.reply(waiter.asker, Err(error));
            }
        }
    }

    /// Returns the waiter's answer, or `None` if it should go on waiting.
    fn try_waiter(&mut self, waiter: &mut Waiter, cx: &mut Cx) -> Step<Option<Vec<Delivery>>> {
        // The queue can be deleted, and the right withdrawn, during a wait.
        directory::queue(&waiter.path.name, cx)?;
        access::may_receive(&waiter.client.caller, &waiter.path.name, cx)?;
        let backlog = cx.state().backlog_of(&waiter.path);
        let deliveries = match (backlog, &mut waiter.request) {
            (None, _) => Vec::new(),
            (Some(backlog), Request::Take(take, files)) => take::try_take(
                &waiter.client,
                backlog,
                take,
                *files,
                self.leases,
                self.consumption,
                cx,
            )?,
            (Some(backlog), Request::Peek(peek, files)) => {
                messages::peek(&[backlog], peek, *files, cx)?
            }
        };
        if !deliveries.is_empty() {
            return Ok(Some(deliveries));
        }
        if cx.env.now.steady < waiter.deadline {
            return Ok(None);
        }
        let is_faulted = backlog.is_some_and(|id| !cx.state().backlogs[&id].faults.is_empty());
        if waiter.stands_in_line() && is_faulted {
            let fault = Problem::QueueFaulted { queue: waiter.path.clone() };
            return Err(Error::new(ErrorCode::QueueFaulted, fault.to_string()).into());
        }
        Ok(Some(deliveries))
    }

    fn end_wait(&mut self, waiter: &Waiter, cx: &Cx) {
        self.waiters.remove(waiter);
        if let Interest::Label(label) = &waiter.interest
            && !self.waiters.shares_interest(waiter)
            && let Some(backlog) = cx.state().backlog_of(&waiter.path)
        {
            self.consumption.of(backlog).order.retire_label(label);
        }
    }
}
