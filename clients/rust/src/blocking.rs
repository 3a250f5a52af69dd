//! A client for programs without tokio.
//!
//! ```no_run
//! use waypost_client::{Message, blocking, location};
//!
//! let client = blocking::Client::connect(location::default_data())?;
//! client.send(&"net.msmq://hq/private/orders".parse()?, Message::new("40 crates"))?;
//! let status = client.wait(client.asynchronous().status())?;
//! # Ok::<(), waypost_client::Error>(())
//! ```

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::contract::Carrier;
use crate::{Address, Destination, Error, Message, Options, Received, Result, Sent};

/// Each method waits for its result. Clones share the connection, and the thread that keeps it and
/// its leases alive. Using or dropping it in asynchronous code panics.
#[derive(Clone, Debug)]
pub struct Client(Arc<Running>);

#[derive(Debug)]
struct Running {
    client: crate::Client,
    runtime: Runtime,
}

impl Client {
    /// Connects to the node whose folder is `data`. Fails at once if none runs there.
    pub fn connect(data: impl AsRef<Path>) -> Result<Self> {
        Self::connect_with(data, Options::default())
    }

    /// Like [`Self::connect`], with other than the default options.
    pub fn connect_with(data: impl AsRef<Path>, options: Options) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime
            .map_err(|cause| Error::NotRunning(format!("cannot start a thread: {cause}")))?;
        let client = runtime.block_on(crate::Client::connect_with(data, options))?;
        Ok(Self(Arc::new(Running { client, runtime })))
    }

    /// Returns once the message is on the node's disk.
    pub fn send(&self, to: &Destination, message: Message) -> Result<Sent> {
        self.carry(to, Ok(message))
    }

    /// The first message, or `None` after `wait`. Settle it: `client.wait(message.complete())`.
    pub fn receive(&self, queue: &Address, wait: Duration) -> Result<Option<Received>> {
        self.wait(self.0.client.receive(queue, wait))
    }

    /// The client behind this one, whose every method can be given to [`Self::wait`].
    pub fn asynchronous(&self) -> &crate::Client {
        &self.0.client
    }

    /// Runs a future, such as a commit or a service host, to its end.
    pub fn wait<F: Future>(&self, future: F) -> F::Output {
        self.0.runtime.block_on(future)
    }
}

impl Carrier for Client {
    type Sending = Result<Sent>;

    fn carry(&self, to: &Destination, message: Result<Message>) -> Result<Sent> {
        self.wait(self.0.client.carry(to, message))
    }
}

impl Drop for Running {
    /// Settles that nobody waited for must still reach the node.
    fn drop(&mut self) {
        self.runtime.block_on(self.client.clone().close());
    }
}
