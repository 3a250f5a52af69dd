//! What every system offers to be measured: producers, a consumer, and the servers between them.

use bytes::Bytes;

use crate::server::Server;

/// Running servers, with a message already through them.
pub struct Route<P, C> {
    pub producers: Vec<P>,
    pub consumer: C,
    /// The sender's, the receiver's, and then any process that these need.
    pub servers: Vec<Server>,
}

pub trait Producer: 'static {
    type Confirmation: Future<Output = anyhow::Result<()>>;

    /// Hands the body to the client library.
    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation>;

    /// Called before a pause, so that nothing waits in a buffer of the benchmark's.
    async fn flush(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Called after the last confirmation.
    async fn finish(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub trait Consumer {
    /// Passes the next body to `check`, and then acknowledges it without waiting.
    async fn next(&mut self, check: impl FnOnce(&[u8]) -> anyhow::Result<()>)
    -> anyhow::Result<()>;

    /// Waits until the server has confirmed the acknowledgments.
    async fn finish(&mut self) -> anyhow::Result<()>;

    /// The messages that the receiving server still has to deliver.
    async fn left_over(&mut self) -> anyhow::Result<u64>;
}

/// A consumer whose server can be stopped and started.
pub trait Reconnect: Consumer + Sized {
    /// Drops the connection, and returns the way to make a new one.
    fn disconnect(self) -> impl AsyncFnOnce() -> anyhow::Result<Self>;
}
