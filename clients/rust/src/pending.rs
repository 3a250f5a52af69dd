//! Queueing a request other than a commit, and awaiting or cancelling its answer.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use waypost_api::{Command, Reply, Take};

use crate::lease::Taker;
use crate::outbox::Entry;
use crate::request::{Asker, Call, asks_for_messages};
use crate::{Client, Delivery, Error, Received, Result};

/// A queued call's id, and the flag that cancels the call.
type Ticket = (u64, Arc<AtomicBool>);

/// `Command::Take`, or one of the commands that extend it.
pub(crate) type TakeCommand = fn(Take) -> Command;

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
            _ => self.client.tell(Command::Cancel { request: id }),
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
        let waits = asks_for_messages(&command);
        let (caller, answer) = oneshot::channel();
        let ticket = self.queue_call(command, Asker::Caller(caller));
        Pending { client: self.clone(), cancellable: ticket.filter(|_| waits), answer }
    }

    /// Leases up to `take.max` messages. Their leases are renewed for as long as they are held.
    pub async fn take(&self, take: Take) -> Result<Vec<Received>> {
        self.take_with(Command::Take, take).await
    }

    /// Like [`Self::take`], but large bodies stay at the node, for [`Self::read_body`].
    pub async fn take_streaming(&self, take: Take) -> Result<Vec<Received>> {
        self.take_with(Command::TakeStreaming, take).await
    }

    /// Like [`Self::take_streaming`], for a program that no message can crash. If this client dies
    /// or stalls from now on, the messages that it holds return as they were, with no attempt charged.
    pub async fn take_blameless(&self, take: Take) -> Result<Vec<Received>> {
        self.take_with(Command::TakeBlameless, take).await
    }

    async fn take_with(&self, command: TakeCommand, take: Take) -> Result<Vec<Received>> {
        let mut messages = self.queue_take(command, take, Arc::default()).await?;
        messages.iter_mut().for_each(Received::hand_out);
        Ok(messages)
    }

    /// A take whose messages are released if they are dropped before they are handed out.
    pub(crate) fn queue_take(
        &self,
        command: TakeCommand,
        take: Take,
        returned: Arc<AtomicBool>,
    ) -> Pending<Vec<Received>> {
        let taker = Taker { client: self.clone(), lease: take.lease, returned };
        let (caller, answer) = oneshot::channel();
        let on_answer = move |result: Result<Vec<Delivery>>| match result {
            Ok(deliveries) => {
                let (held, messages) = taker.hold(deliveries);
                // If the caller has gone, dropping the messages releases them.
                drop(caller.send(Ok(messages)));
                Some(held)
            }
            Err(error) => {
                drop(caller.send(Err(error)));
                None
            }
        };
        let cancellable = self.queue_call(command(take), Asker::Taker(Box::new(on_answer)));
        Pending { client: self.clone(), cancellable, answer }
    }

    /// Queues a command whose answer nobody needs, and which is not worth reconnecting for.
    pub(crate) fn tell(&self, command: Command) {
        self.queue_call(command, Asker::Nobody);
    }

    /// `None` if the client is closed.
    fn queue_call(&self, command: Command, asker: Asker) -> Option<Ticket> {
        let call = Call::new(&self.shared.calls_made, command, asker);
        self.with_outbox(|outbox| {
            if outbox.closed {
                return None;
            }
            let ticket = (call.id, call.cancelled_flag());
            outbox.push(Entry::Call(call));
            Some(ticket)
        })
    }
}
