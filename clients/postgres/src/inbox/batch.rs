//! The messages that the inbox holds.

use waypost_api::{Take, limits};
use waypost_client::{Address, Client, Period, Received, Verdict};

use crate::error::Result;

/// The messages of one take, in the queue's order. Those that are still here when it is dropped go
/// back to the queue, with no attempt charged.
pub(super) struct Batch(Vec<Received>);

impl Batch {
    /// Waits up to a second for messages. The take is ordered, so a second copy of the inbox gets
    /// none of a sender's messages while this one holds earlier ones.
    pub(super) async fn take(client: &Client, queue: &Address) -> Result<Self> {
        let take = Take {
            max: limits::BATCH_MESSAGES,
            wait: Period::seconds(1),
            lease: Period::seconds(30),
            ordered: true,
            ..Take::one(queue.clone())
        };
        Ok(Self(client.take_blameless(take).await?))
    }

    pub(super) fn messages(&self) -> &[Received] {
        &self.0
    }

    /// Settles the first `count` messages. A settle that gets lost only brings its message again.
    pub(super) fn settle_first(&mut self, count: usize, verdict: &Verdict) {
        for message in self.0.drain(..count) {
            message.settle(verdict.clone());
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.settle_first(self.0.len(), &Verdict::Release);
    }
}
