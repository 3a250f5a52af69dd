//! The loop that runs a handler for each message of a queue.
//!
//! A fixed number of workers share the fetched messages. The worker that finds none left fetches
//! more, so nothing is taken while there is no one to handle it.

mod supply;
mod worker;

use std::num::NonZeroU16;
use std::panic;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use self::supply::Supply;
use crate::{Address, Client, Delivery, Destination, Message, ReceiveOptions, Result, Verdict};

#[derive(Clone, Debug)]
pub struct ConsumeOptions {
    /// Handlers that run at once. With one, messages are handled in the queue's order.
    pub concurrency: NonZeroU16,
    /// With `ordered`, or on an ordered queue, a group's messages are handled one after another
    /// and groups side by side; `prefetch` then counts for each handler.
    pub receive: ReceiveOptions,
    /// Stop once the queue has had nothing to deliver for this long.
    pub until_idle: Option<Duration>,
}

impl Default for ConsumeOptions {
    fn default() -> Self {
        Self { concurrency: NonZeroU16::MIN, receive: ReceiveOptions::default(), until_idle: None }
    }
}

/// What a handler decides. The verdict and the sends are committed together or not at all.
#[derive(Clone, Debug)]
pub struct Handled {
    pub verdict: Verdict,
    pub sends: Vec<(Destination, Message)>,
}

impl Handled {
    pub fn complete() -> Self {
        Verdict::Complete.into()
    }

    pub fn fail(error: impl ToString) -> Self {
        Verdict::Fail { error: error.to_string() }.into()
    }

    #[must_use]
    pub fn and_send(mut self, to: Destination, message: Message) -> Self {
        self.sends.push((to, message));
        self
    }
}

impl From<Verdict> for Handled {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, sends: Vec::new() }
    }
}

impl Client {
    /// Runs `handler` for each message until `stop` ends; then lets running handlers finish,
    /// releases what was only fetched, and waits until the node has every verdict.
    ///
    /// It waits out a node that is down and a queue that has faulted, and says so through
    /// `tracing`. It fails if the queue is missing or forbidden. A panic fails its message.
    pub async fn consume<H, F>(
        &self,
        queue: Address,
        options: ConsumeOptions,
        handler: H,
        stop: impl Future<Output = ()>,
    ) -> Result<()>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Handled> + Send + 'static,
    {
        let concurrency = options.concurrency.get();
        let supply = Arc::new(Supply::new(self.clone(), queue, options));
        let handler = Arc::new(handler);
        let mut workers: JoinSet<Result<()>> =
            (0..concurrency).map(|_| worker::work(supply.clone(), handler.clone())).collect();
        let mut stop = pin!(stop);
        let mut result = Ok(());
        loop {
            tokio::select! {
                () = &mut stop, if !supply.is_stopping() => {}
                ended = workers.join_next() => match ended {
                    Some(Ok(ended)) => result = result.and(ended),
                    Some(Err(cause)) if cause.is_panic() => panic::resume_unwind(cause.into_panic()),
                    Some(Err(_)) => {}
                    None => break,
                },
            }
            supply.stop();
        }
        supply.finish().await;
        result
    }
}
