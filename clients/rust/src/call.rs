//! Requests other than commits: each has a frame and an answer of its own.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use waypost_api::{Command, Reply, Take};

use crate::lease::{Hold, Taker};
use crate::outbox::Entry;
use crate::{Client, Error, Period, Received, Result};

/// A node closes the connection when it cannot read a request, such as one from a later version.
/// A call is given up after this many such hang-ups in a row, which restarts are too slow to cause.
const MOST_HANG_UPS: u32 = 10;
/// A connection that outlasts a call's transmission by this long did not end because of that call.
const HANG_UP_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Call {
    /// Even; commits have the odd ids.
    pub(crate) id: u64,
    pub(crate) command: Command,
    pub(crate) asker: Asker,
    asked_at: Instant,
    transmitted_at: Instant,
    /// Connections in a row that ended right after this call was transmitted.
    hang_ups: u32,
    cancelled: Arc<AtomicBool>,
}

/// Who gets the answer.
pub(crate) enum Asker {
    Caller(oneshot::Sender<Result<Reply>>),
    Taker(Taker, oneshot::Sender<Result<Vec<Received>>>),
    Renewal(Weak<Hold>),
    Nobody,
}

impl Call {
    pub(crate) fn new(counter: &AtomicU64, command: Command, asker: Asker) -> Self {
        let id = 2 * counter.fetch_add(1, Ordering::Relaxed);
        let (now, cancelled) = (Instant::now(), Arc::default());
        Self { id, command, asker, asked_at: now, transmitted_at: now, hang_ups: 0, cancelled }
    }

    /// Hands over the answer. Returns the leases that now need renewing.
    ///
    /// The outbox must not be locked if there are messages: those that nobody waits for are
    /// released from here.
    pub(crate) fn answer(self, result: Result<Reply>) -> Option<Arc<Hold>> {
        match (self.asker, result) {
            (Asker::Caller(caller), result) => drop(caller.send(result)),
            (Asker::Taker(taker, caller), Ok(Reply::Messages(deliveries))) => {
                let (hold, messages) = taker.hold(deliveries);
                drop(caller.send(Ok(messages)));
                return Some(hold);
            }
            (Asker::Taker(_, caller), result) => {
                drop(caller.send(Err(result.err().unwrap_or_else(Error::unexpected_reply))));
            }
            (Asker::Renewal(hold), Ok(Reply::Lost(leases))) => hold.upgrade()?.lose(leases),
            (Asker::Renewal(_) | Asker::Nobody, _) => {}
        }
        None
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Acquire)
    }

    /// Answers a cancelled take or peek that the node does not have.
    pub(crate) fn answer_empty(self) {
        self.answer(Ok(Reply::Messages(Vec::new())));
    }

    /// Whether it does no harm to ask twice.
    pub(crate) fn is_repeatable(&self) -> bool {
        use Command::*;
        matches!(
            self.command,
            Take(_)
                | Peek(_)
                | AwaitDelivery { .. }
                | AwaitDeliveryAt { .. }
                | ShowOutgoing(_)
                | ShowQueue(_)
                | ListQueues
                | Trace(_)
                | ListOutgoing
                | OutgoingReport
                | StatusReport
                | ListPeers
                | ListGroups
                | ReadContract(_)
                | ListTokens
                | WhoAmI
                | IsHere(_)
                | Status
        )
    }

    /// Whether the node may keep it unanswered for long.
    pub(crate) fn waits(&self) -> bool {
        matches!(
            self.command,
            Command::Take(_)
                | Command::Peek(_)
                | Command::AwaitDelivery { .. }
                | Command::AwaitDeliveryAt { .. }
        )
    }

    /// Notes that the connection ended before the answer. Returns whether the node hangs up
    /// whenever it gets this call.
    pub(crate) fn count_hang_up(&mut self) -> bool {
        let is_prompt = self.transmitted_at.elapsed() < HANG_UP_TIME;
        self.hang_ups = if is_prompt { self.hang_ups + 1 } else { 0 };
        self.hang_ups >= MOST_HANG_UPS
    }

    /// Readies the call for transmission: takes the time that has passed off the command's wait.
    pub(crate) fn prepare(&mut self) {
        self.transmitted_at = Instant::now();
        let wait = match &mut self.command {
            Command::Take(take) => &mut take.wait,
            Command::Peek(peek) => &mut peek.wait,
            Command::AwaitDelivery { wait, .. } | Command::AwaitDeliveryAt { wait, .. } => wait,
            _ => return,
        };
        *wait = Period(wait.0.saturating_sub(self.asked_at.elapsed().as_millis() as u64));
        self.asked_at = Instant::now();
    }
}

/// A queued call's id, and its mark of being cancelled.
type Ticket = (u64, Arc<AtomicBool>);

/// The answer to a request that is already queued. Dropping it cancels a take or a peek.
#[derive(Debug)]
#[must_use = "the request may be refused; await this to know"]
pub struct Pending<T> {
    client: Client,
    /// Set while there is a take or a peek to cancel.
    cancellable: Option<Ticket>,
    answer: oneshot::Receiver<Result<T>>,
}

impl<T> Pending<T> {
    /// Ends the wait of a take or a peek. It is still answered, with whatever it had found.
    pub fn cancel(&mut self) {
        let Some((id, cancelled)) = self.cancellable.take() else { return };
        cancelled.store(true, Ordering::Release);
        let unsent = self.client.with_outbox(|outbox| {
            let is_own = |entry: &Entry| matches!(entry, Entry::Call(call) if call.id == id);
            let place = outbox.entries.iter().position(is_own);
            place.and_then(|place| outbox.entries.remove(place))
        });
        match unsent {
            Some(Entry::Call(call)) => call.answer_empty(),
            _ => drop(self.client.queue_call(Command::Cancel { request: id }, Asker::Nobody)),
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(Pin::new(&mut self.answer).poll(context));
        self.cancellable = None;
        Poll::Ready(answer.unwrap_or_else(|_| Err(Error::closed())))
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Client {
    /// Any command of the node. Queued now, behind all earlier requests.
    pub fn call(&self, command: Command) -> Pending<Reply> {
        let waits = matches!(command, Command::Take(_) | Command::Peek(_));
        let (caller, answer) = oneshot::channel();
        let ticket = self.queue_call(command, Asker::Caller(caller));
        Pending { client: self.clone(), cancellable: ticket.filter(|_| waits), answer }
    }

    /// Leases up to `take.max` messages. Their leases are renewed for as long as they are held.
    pub async fn take(&self, take: Take) -> Result<Vec<Received>> {
        let mut messages = self.prefetch(take, Arc::default()).await?;
        messages.iter_mut().for_each(Received::hand_out);
        Ok(messages)
    }

    /// A take whose messages are released if they are dropped before they are handed out.
    pub(crate) fn prefetch(&self, take: Take, returned: Arc<AtomicBool>) -> Pending<Vec<Received>> {
        let taker = Taker { client: self.clone(), lease: take.lease, returned };
        let (caller, answer) = oneshot::channel();
        let cancellable = self.queue_call(Command::Take(take), Asker::Taker(taker, caller));
        Pending { client: self.clone(), cancellable, answer }
    }

    /// `None` if the client is closed.
    fn queue_call(&self, command: Command, asker: Asker) -> Option<Ticket> {
        let call = Call::new(&self.shared.calls_made, command, asker);
        self.with_outbox(|outbox| {
            let ticket = (call.id, call.cancelled.clone());
            (!outbox.closed).then(|| outbox.push(Entry::Call(call))).map(|()| ticket)
        })
    }
}
