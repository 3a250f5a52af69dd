//! Serving the takes and peeks that wait on a queue.

use waypost_api::{
    Address, Delivery, Error, ErrorCode, Peek, Period, Problem, QueueName, QueuePath, Reply, Take,
};
use waypost_storage::backlog::{Backlog, BacklogId};

use super::leases::check_period;
use super::wait_list::{Interest, Request, Waiter};
use crate::engine::{Asker, Engine, Stall, Step, Task};
use crate::io::ClientId;

impl Engine {
    pub(crate) fn begin_take(&mut self, asker: Asker, take: Take) -> Result<(), Error> {
        check_period(take.lease)?;
        let queue = take.queue.queue.clone();
        self.begin_wait(asker, &queue, (take.max, take.wait), Request::Take(take))
    }

    pub(crate) fn begin_peek(
        &mut self,
        asker: Asker,
        queue: &QueuePath,
        peek: Peek,
    ) -> Result<(), Error> {
        self.begin_wait(asker, queue, (peek.max, peek.wait), Request::Peek(peek))
    }

    fn begin_wait(
        &mut self,
        asker: Asker,
        queue: &QueuePath,
        (max, wait): (u32, Period),
        request: Request,
    ) -> Result<(), Error> {
        if max == 0 {
            return Err(Error::invalid("no messages are asked for; ask for at least one"));
        }
        let (path, deadline) =
            (self.local_path(&Address::local(queue.clone()))?, self.deadline(wait));
        self.queues.waiters.add(asker, path.clone(), deadline, request);
        self.schedule.now(Task::Queue(path));
        Ok(())
    }

    /// Tries the waiters that are due, in the order of their arrival.
    ///
    /// Once a pass has read a few pages' worth of messages, the remaining scans are put off to the
    /// next turn, where they go first. So a turn stays short however many search by label.
    pub(crate) fn serve_queue(&mut self, path: &QueuePath) -> Step<()> {
        let Some(list) = self.queues.waiters.list_of(path) else { return Ok(()) };
        self.queues.waiters.wake_for_time(path, self.now.steady, self.schedule.store_answers);
        let read_limit = self.cache.messages_read + 4 * self.config.tuning.page_entries as u64;
        let scans_from = self.queues.waiters.resume_scans_at(path, 0);
        let (mut from, mut first_put_off) = (0, None);
        while let Some((ticket, is_scan)) = self.queues.waiters.next_due(list, from) {
            from = ticket + 1;
            if is_scan && ticket < scans_from {
                continue;
            }
            if is_scan && self.cache.messages_read >= read_limit {
                first_put_off.get_or_insert(ticket);
                continue;
            }
            let waiter = self.queues.waiters.check_out(ticket);
            self.serve_waiter(waiter);
        }
        if let Some(ticket) = first_put_off {
            self.queues.waiters.resume_scans_at(path, ticket);
        }
        if self.queues.waiters.has_due(list) {
            self.schedule.next_turn(Task::Queue(path.clone()));
        } else if let Some((deadline, _)) = self.queues.waiters.first_deadline(list) {
            self.schedule.at(deadline, Task::Queue(path.clone()));
        }
        if self.queues.waiters.has_stalled(list) { Err(Stall::Wait) } else { Ok(()) }
    }

    fn serve_waiter(&mut self, mut waiter: Box<Waiter>) {
        let tried = if waiter.stands_in_line() && self.queues.waiters.is_line_stalled(&waiter.path)
        {
            Err(Stall::Wait)
        } else {
            self.try_waiter(&mut waiter)
        };
        match tried {
            Ok(None) => self.queues.waiters.sleep(waiter),
            Err(Stall::Wait) => self.queues.waiters.stall(waiter),
            Ok(Some(mut deliveries)) => {
                self.end_wait(&waiter);
                self.withhold_errors(waiter.asker.client, &mut deliveries);
                self.hand_out(waiter.asker, deliveries);
            }
            Err(Stall::Refused(error)) => {
                self.end_wait(&waiter);
                self.note_failure(&error);
                self.answer(waiter.asker, Err(error));
            }
        }
    }

    /// `None` while it should go on waiting.
    fn try_waiter(&mut self, waiter: &mut Waiter) -> Step<Option<Vec<Delivery>>> {
        let (path, client) = (&waiter.path, waiter.asker.client);
        self.queue(&path.name)?;
        // A right can be withdrawn during a wait.
        self.may_receive(client, &path.name)?;
        let backlog = self.state.backlog_of(path);
        let deliveries = match (backlog, &mut waiter.request) {
            (None, _) => Vec::new(),
            (Some(backlog), Request::Take(take)) => self.take(client, backlog, take)?,
            (Some(backlog), Request::Peek(peek)) => self.peek(&[backlog], peek)?,
        };
        if !deliveries.is_empty() {
            return Ok(Some(deliveries));
        }
        if self.now.steady < waiter.deadline {
            return Ok(None);
        }
        if waiter.stands_in_line()
            && backlog.is_some_and(|backlog| !self.state.backlogs[&backlog].faults.is_empty())
        {
            let fault = Problem::QueueFaulted { queue: path.clone() };
            return Err(Error::new(ErrorCode::QueueFaulted, fault.to_string()).into());
        }
        Ok(Some(deliveries))
    }

    fn end_wait(&mut self, waiter: &Waiter) {
        self.queues.waiters.remove(waiter);
        if let Interest::Label(label) = &waiter.interest
            && !self.queues.waiters.shares_interest(waiter)
            && let Some(backlog) = self.state.backlog_of(&waiter.path)
        {
            self.queues.serving.entry(backlog).or_default().orders.retire(label);
        }
    }

    /// Drops the waiters of one request of a client, or of all. Returns whether there were any.
    pub(crate) fn drop_waiters(&mut self, client: ClientId, request: Option<u64>) -> bool {
        let tickets = self.queues.waiters.tickets_of(client, request);
        for ticket in &tickets {
            let waiter = self.queues.waiters.check_out(*ticket);
            self.end_wait(&waiter);
            // The next in line may have inherited a wake-up.
            self.schedule.now(Task::Queue(waiter.path));
        }
        !tickets.is_empty()
    }

    pub(crate) fn cancel(&mut self, request: Asker) -> Reply {
        if self.drop_waiters(request.client, Some(request.id)) {
            self.answer(request, Ok(Reply::Messages(Vec::new())));
        } else {
            self.cancel_call(request);
        }
        Reply::Done
    }

    /// Wakes those who take whichever message comes next, now that one may be free.
    pub(super) fn wake_queue(&mut self, backlog: BacklogId) {
        let Some(path) = self.state.backlogs.get(&backlog).and_then(Backlog::path) else { return };
        if let Some(list) = self.queues.waiters.list_of(path) {
            self.queues.waiters.wake_for_any(list);
            self.schedule.now(Task::Queue(path.clone()));
        }
    }

    /// Wakes all who may want one of the messages from position `from` up to `below`.
    pub(super) fn wake_for_positions(&mut self, id: BacklogId, from: u64, below: u64) {
        self.wake_queue(id);
        let (backlog, waiters) = (&self.state.backlogs[&id], &mut self.queues.waiters);
        let list = backlog.path().and_then(|path| waiters.list_of(path));
        let Some(list) = list.filter(|list| waiters.has_look_ups(*list)) else { return };
        for (_, page) in backlog.pages_from(from).take_while(|(key, _)| *key < below) {
            if !page.is_loaded() {
                return waiters.wake_all(list);
            }
            for entry in page.entries_from(from).take_while(|entry| entry.position < below) {
                waiters.wake_for_entry(list, entry);
            }
        }
    }

    /// Wakes everybody who waits on a queue or on one of its subqueues.
    pub(super) fn wake_waiters_of(&mut self, name: &QueueName) {
        for path in self.queues.waiters.paths_of(&name.clone().into()) {
            if let Some(list) = self.queues.waiters.list_of(&path) {
                self.queues.waiters.wake_all(list);
            }
            self.schedule.now(Task::Queue(path));
        }
    }
}
