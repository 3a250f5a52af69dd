//! The settings of one consumer.

use std::num::NonZeroU16;
use std::time::Duration;

use crate::ReceiveOptions;

/// How [`Client::consume`](crate::Client::consume) runs its handlers.
#[derive(Clone, Debug)]
pub struct ConsumeOptions {
    /// Handlers that run at once. With one, messages are handled in the queue's order.
    pub concurrency: NonZeroU16,
    /// With `ordered`, or on an ordered queue, a group's messages are handled one after another
    /// and groups side by side; `prefetch` then counts for each handler.
    pub receive: ReceiveOptions,
    /// Stop once the queue has had nothing to deliver for this long. A pause for an outage does not
    /// count, since messages wait.
    pub until_idle: Option<Duration>,
}

impl Default for ConsumeOptions {
    fn default() -> Self {
        Self { concurrency: NonZeroU16::MIN, receive: ReceiveOptions::default(), until_idle: None }
    }
}
