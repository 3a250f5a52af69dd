//! The loop that runs a handler for each message of a queue.
//!
//! A fixed number of workers share the fetched messages. The worker that finds none left fetches
//! more, so nothing is taken while there is no one to handle it.

mod breaker;
mod handled;
mod options;
mod supply;
mod worker;

use std::panic;
use std::pin::pin;
use std::sync::Arc;

use tokio::task::JoinSet;

pub use self::handled::Handled;
pub use self::options::ConsumeOptions;
use self::supply::Supply;
use crate::{Address, Client, Delivery, Result};

impl Client {
    /// Runs `handler` for each message until `stop` ends; then lets running handlers finish,
    /// releases what was only fetched, and waits until the node has every verdict.
    ///
    /// It waits out a node that is down and a queue that has faulted, and says so through
    /// `tracing`. It fails if the queue is missing or forbidden. A panic fails its message, and
    /// [`Handled::unavailable`] pauses the consumer.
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
