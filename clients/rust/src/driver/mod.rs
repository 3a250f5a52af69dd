//! The task behind a client: it transmits the outbox, passes answers to their callers, renews
//! leases, and reconnects.

mod in_flight;
mod lost;
mod renewals;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{io, mem};

use tokio::time::{self, Instant, MissedTickBehavior};
use waypost_api::wire::client::{Request, Response};
use waypost_api::{Command, limits};

use self::in_flight::{Answered, CommitsInFlight};
use self::lost::{LostLeases, REPORT_EVERY};
use self::renewals::Renewals;
use crate::connection::{Connection, Frames};
use crate::outbox::Entry;
use crate::request::{Asker, Call};
use crate::shared::Shared;
use crate::{Error, ErrorCode, Period, lock};

/// No more is encoded while this much is unwritten.
const WRITE_BYTES: usize = 512 << 10;
const MOST_CALLS: usize = limits::OPEN_REQUESTS / 2;
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// The client's patience is counted in this many ticks, so that time for which the program itself
/// was suspended does not count against the node.
const SILENT_TICKS: u32 = 4;
const SHORTEST_TICK: Duration = Duration::from_millis(250);

enum End {
    Closed,
    Lost(io::Error),
    Silent,
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    in_flight: CommitsInFlight,
    calls: BTreeMap<u64, Call>,
    renewals: Renewals,
    lost: LostLeases,
    /// Since when requests have waited for the node to come back.
    down_since: Option<Instant>,
}

impl Driver {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            in_flight: CommitsInFlight::default(),
            calls: BTreeMap::new(),
            renewals: Renewals::default(),
            lost: LostLeases::default(),
            down_since: None,
        }
    }

    pub(crate) async fn run(mut self, mut connection: Connection) {
        loop {
            let end = self.serve(connection).await;
            self.forget_connection();
            let data = self.shared.data.display();
            match end {
                End::Closed => return,
                End::Lost(cause) if self.is_out_of_patience() => self
                    .give_up(&format!("the node in {data} keeps failing ({cause}); check its log")),
                End::Lost(cause) => tracing::debug!(%cause, "lost the connection to the node"),
                End::Silent => self.give_up(&format!(
                    "the node in {data} does not answer; check that it is running, and its log"
                )),
            }
            match self.reconnect().await {
                Some(next) => connection = next,
                None => return,
            }
        }
    }

    async fn serve(&mut self, connection: Connection) -> End {
        let Connection { mut frames, welcome, session } = connection;
        let shared = self.shared.clone();
        lock(&shared.outbox).welcome = welcome;
        self.in_flight.session = Some(session);
        self.in_flight.repeat(&mut frames);
        if self.in_flight.is_empty() {
            self.down_since = None;
        }
        let outages = lock(&shared.outages).clone();
        for report in outages.into_values() {
            self.ask(Command::ReportOutage(report), Asker::Nobody, &mut frames);
        }

        let tick =
            (shared.options.patience / SILENT_TICKS).clamp(SHORTEST_TICK, Period::MAX.into());
        let mut ticks = time::interval_at(Instant::now() + tick, tick);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        let mut lost_reports = time::interval(REPORT_EVERY);
        lost_reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut renewal = pin!(time::sleep(Duration::ZERO));
        let mut closing = pin!(shared.closing.cancelled());
        let mut is_closing = false;
        loop {
            self.transmit(&mut frames);
            if is_closing && self.is_finished() {
                self.report_lost(&mut frames);
                self.close_session(&mut frames).await;
                return End::Closed;
            }
            let renew_at = self.renewals.earliest();
            if let Some(due) = renew_at.filter(|due| *due != renewal.deadline()) {
                renewal.as_mut().reset(due);
            }
            tokio::select! {
                biased;
                () = &mut renewal, if renew_at.is_some() => self.renew(&mut frames),
                _ = lost_reports.tick(), if !self.lost.is_empty() => self.report_lost(&mut frames),
                exchanged = frames.exchange() => match exchanged {
                    // The commit may be stored. Only a repeat, once the store is back, can tell.
                    Ok(Some(Response { id, result: Err(refusal) }))
                        if refusal.code == ErrorCode::StoreFailed && self.in_flight.contains(id) =>
                    {
                        return End::Lost(io::Error::other(refusal));
                    }
                    Ok(Some(response)) => {
                        silent_ticks = 0;
                        self.handle(response);
                    }
                    Ok(None) => {}
                    Err(cause) => {
                        if cause.kind() == io::ErrorKind::InvalidData {
                            self.fail_calls(&cause);
                        }
                        return End::Lost(cause);
                    }
                },
                () = shared.work.notified() => {
                    // When one answer wakes many sending tasks, tokio may run this task before it
                    // has run them all. Yielding lets the rest join the same commit. Otherwise they
                    // would need an fsync of their own, and the next commit would wait behind it.
                    if lock(&shared.outbox).is_gathering() {
                        tokio::task::yield_now().await;
                    }
                }
                () = &mut closing, if !is_closing => is_closing = true,
                _ = ticks.tick() => {
                    if silent_ticks == SILENT_TICKS {
                        return End::Silent;
                    }
                    if !self.in_flight.is_empty() || !self.calls.is_empty() {
                        silent_ticks += 1;
                        self.ask(Command::WhoAmI, Asker::Nobody, &mut frames);
                    }
                }
            }
        }
    }

    fn transmit(&mut self, frames: &mut Frames) {
        while frames.unwritten_bytes() < WRITE_BYTES {
            let mut outbox = lock(&self.shared.outbox);
            let is_last = outbox.entries.len() == 1;
            let next = outbox.entries.pop_front_if(|entry| match entry {
                Entry::Commit(batch) => self.in_flight.has_room_for(batch, is_last),
                Entry::Call(_) => true,
            });
            drop(outbox);
            match next {
                Some(Entry::Commit(batch)) => self.in_flight.transmit(batch, frames),
                // At its limit of open requests the node stops reading from this connection. It
                // would then never see the cancel or the settle that lets a waiting call end.
                Some(Entry::Call(call)) if self.calls.len() >= MOST_CALLS && call.waits() => {
                    let cause = format!(
                        "{MOST_CALLS} requests already wait on this client; use another for more"
                    );
                    call.answer(Err(Error::refused(ErrorCode::Busy, cause)));
                }
                Some(Entry::Call(call)) => self.transmit_call(call, frames),
                None => break,
            }
        }
    }

    fn transmit_call(&mut self, mut call: Call, frames: &mut Frames) {
        call.prepare();
        frames.put(&mut Request { id: call.id, command: call.command.clone() });
        self.calls.insert(call.id, call);
    }

    /// A request of the driver's own, which goes ahead of the outbox.
    fn ask(&mut self, command: Command, asker: Asker, frames: &mut Frames) {
        self.transmit_call(Call::new(&self.shared.calls_made, command, asker), frames);
    }

    fn renew(&mut self, frames: &mut Frames) {
        for hold in self.renewals.take_due() {
            let leases = hold.unsettled();
            if !leases.is_empty() {
                let command = Command::Renew { leases, lease: hold.period() };
                self.ask(command, Asker::Renewal(Arc::downgrade(&hold)), frames);
            }
        }
    }

    fn report_lost(&mut self, frames: &mut Frames) {
        for command in self.lost.reports() {
            self.ask(command, Asker::Nobody, frames);
        }
    }

    fn handle(&mut self, response: Response) {
        if let Some(call) = self.calls.remove(&response.id) {
            if let Some(hold) = call.answer(response.result.map_err(Error::from)) {
                self.renewals.add(&hold);
            }
        } else {
            self.in_flight.record(response.id, response.result);
            self.resolve_answered();
        }
    }

    /// After a response that cannot be read, since asking again would bring the same one.
    fn fail_calls(&mut self, cause: &io::Error) {
        let text = format!("the node's reply cannot be read ({cause}); use matching versions");
        for call in mem::take(&mut self.calls).into_values() {
            call.answer(Err(Error::Unknown(text.clone())));
        }
    }

    fn resolve_answered(&mut self) {
        while let Some(answered) = self.in_flight.next_answered() {
            self.resolve(answered);
        }
    }

    fn resolve(&mut self, Answered { bytes, answer, result }: Answered) {
        let mut outbox = lock(&self.shared.outbox);
        outbox.unanswered_bytes -= bytes;
        outbox.send_failed |= matches!(result, Err(Error::Unknown(_)));
        drop(outbox);
        self.down_since = None;
        answer.resolve(result);
        self.shared.room.notify_waiters();
    }

    /// Whether closing now would lose nothing. A cancelled take may still bring messages, which
    /// must be released.
    fn is_finished(&self) -> bool {
        self.in_flight.is_empty()
            && !self.calls.values().any(Call::is_cancelled)
            && lock(&self.shared.outbox).entries.is_empty()
    }

    async fn close_session(&mut self, frames: &mut Frames) {
        let Some(session) = self.in_flight.session.filter(|_| self.in_flight.last_number > 0)
        else {
            return;
        };
        frames.put(&mut Request { id: 1, command: Command::CloseSession(session) });
        let answered = async {
            while let Ok(frame) = frames.exchange().await {
                if frame.is_some_and(|response| response.id == 1) {
                    break;
                }
            }
        };
        // The node forgets a session by itself in the end, so this is not worth a long wait.
        let _ = time::timeout(Duration::from_secs(1), answered).await;
    }

    /// Ends the connection's leases, and queues again the calls that can be repeated.
    fn forget_connection(&mut self) {
        self.shared.generation.fetch_add(1, Ordering::AcqRel);
        self.lost.add(mem::take(&mut self.renewals).into_holds());
        // A node hangs up on a request that it cannot read, so repeating that call would loop for
        // ever. Calls are blamed only if no commit was in flight: a commit can end a connection too,
        // and the client's patience already bounds the repeats of a commit.
        let calls_are_suspect = self.in_flight.is_empty();
        for mut call in mem::take(&mut self.calls).into_values().rev() {
            if !call.is_repeatable() {
                let cause =
                    "the connection ended before the node answered; look whether it was done";
                call.answer(Err(Error::Unknown(cause.into())));
            } else if calls_are_suspect && call.count_hang_up() {
                call.answer(Err(Error::NotRunning(format!(
                    "the node in {} keeps closing the connection, as it does if it is older than \
                     this program; restart it after an upgrade, or else check its log",
                    self.shared.data.display()
                ))));
            } else {
                lock(&self.shared.outbox).entries.push_front(Entry::Call(call));
            }
        }
    }

    /// Returns `None` if the client closes first.
    async fn reconnect(&mut self) -> Option<Connection> {
        let shared = self.shared.clone();
        loop {
            if !self.has_work() {
                self.down_since = None;
                let has_news = !self.lost.is_empty() || !lock(&shared.outages).is_empty();
                tokio::select! {
                    biased;
                    () = shared.work.notified() => continue,
                    () = shared.closing.cancelled() => return None,
                    () = time::sleep(REPORT_EVERY), if has_news => {}
                }
                // No request waits, so these tries do not use up the client's patience.
                match Connection::open(&shared.data, &shared.options, self.in_flight.session).await
                {
                    Ok(connection) => return Some(connection),
                    Err(_) => continue,
                }
            }
            self.down_since.get_or_insert_with(Instant::now);
            time::sleep(RECONNECT_PAUSE).await;
            match Connection::open(&shared.data, &shared.options, self.in_flight.session).await {
                Ok(connection) => return Some(connection),
                Err(cause) if self.is_out_of_patience() => self.give_up(&cause.to_string()),
                Err(_) => {}
            }
        }
    }

    /// Whether anything is worth connecting for. Clears out what was cancelled.
    fn has_work(&self) -> bool {
        let mut outbox = lock(&self.shared.outbox);
        for entry in mem::take(&mut outbox.entries) {
            match entry {
                Entry::Call(Call { asker: Asker::Nobody, .. }) => {}
                Entry::Call(call) if call.is_cancelled() => call.answer_empty(),
                entry => outbox.entries.push_back(entry),
            }
        }
        !outbox.entries.is_empty() || !self.in_flight.is_empty()
    }

    fn is_out_of_patience(&self) -> bool {
        self.down_since.is_some_and(|since| since.elapsed() >= self.shared.options.patience)
    }

    /// Fails every request: a transmitted commit as "outcome unknown", and one that was only queued
    /// as "not running". Later requests begin a new session.
    fn give_up(&mut self, cause: &str) {
        let error = Error::NotRunning(cause.into());
        let mut outbox = lock(&self.shared.outbox);
        let entries = mem::take(&mut outbox.entries);
        // Set under the same lock, so that an in-order client cannot queue a send behind those that
        // are about to fail, and have it stored without them.
        outbox.send_failed |= !self.in_flight.is_empty()
            || entries.iter().any(|entry| matches!(entry, Entry::Commit(_)));
        drop(outbox);
        self.in_flight.abandon(cause);
        self.resolve_answered();
        for entry in entries {
            match entry {
                Entry::Commit(batch) => self.resolve(Answered {
                    bytes: batch.draft.bytes,
                    answer: batch.answer,
                    result: Err(error.clone()),
                }),
                Entry::Call(call) => drop(call.answer(Err(error.clone()))),
            }
        }
        self.down_since = None;
    }
}

/// Also runs when the runtime shuts down, so that no caller waits for ever.
impl Drop for Driver {
    fn drop(&mut self) {
        lock(&self.shared.outbox).closed = true;
        self.forget_connection();
        self.give_up(&Error::closed().to_string());
        self.shared.closed.cancel();
    }
}
