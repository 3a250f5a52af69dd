//! The handle that programs hold, and what it shares with its driver.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::answer::Waiter;
use crate::connection::Connection;
use crate::driver::Driver;
use crate::outbox::Outbox;
use crate::shared::Shared;
use crate::{Destination, MachineName, Message, Options, PendingSend, Result, Sent, lock};

/// [`Client::ready`] waits while more than this is unconfirmed.
const READY_BYTES: usize = 8 << 20;

/// A connection to the node on this machine. Clones share it.
///
/// Requests reach the node in the order made, without waiting for each other's answers. When the
/// connection is lost or the node restarts, the client connects again and repeats its unanswered
/// sends, which the node stores once.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    /// Closes the connection when the last clone goes.
    _open: Arc<DropGuard>,
}

impl Client {
    /// Connects to the node whose folder is `data`. Fails at once if none runs there.
    pub async fn connect(data: impl AsRef<Path>) -> Result<Self> {
        Self::connect_with(data, Options::default()).await
    }

    /// Like [`Self::connect`], with other than the default options.
    pub async fn connect_with(data: impl AsRef<Path>, options: Options) -> Result<Self> {
        let data = data.as_ref().to_owned();
        let connection = Connection::open(&data, &options, None).await?;
        let shared = Arc::new(Shared {
            outbox: Mutex::new(Outbox::new(connection.welcome.clone(), &options)),
            data,
            options,
            work: Notify::new(),
            room: Notify::new(),
            generation: AtomicU64::new(0),
            calls_made: AtomicU64::new(0),
            outages: Mutex::default(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        tokio::spawn(Driver::new(shared.clone()).run(connection));
        Ok(Self { _open: Arc::new(shared.closing.clone().drop_guard()), shared })
    }

    /// The node's name.
    pub fn machine(&self) -> MachineName {
        lock(&self.shared.outbox).welcome.machine.clone()
    }

    /// The largest body that the node takes.
    pub fn max_message_bytes(&self) -> u64 {
        lock(&self.shared.outbox).welcome.max_message_bytes
    }

    /// Queues the message now, behind all earlier sends. The result says whether it was stored.
    ///
    /// A program that sends faster than it awaits the results should await [`Self::ready`] between
    /// sends: with 512 MiB unconfirmed, more is refused as `Busy`.
    pub fn send(&self, to: &Destination, message: Message) -> PendingSend {
        self.with_outbox(|outbox| outbox.send(to, message))
    }

    /// Like [`Self::send`] for each message, with no other task's send between them.
    pub fn send_batch(
        &self,
        to: &Destination,
        messages: Vec<Message>,
    ) -> impl Future<Output = Vec<Result<Sent>>> + Send + use<> {
        let sends: Vec<PendingSend> = self.with_outbox(|outbox| {
            messages.into_iter().map(|message| outbox.send(to, message)).collect()
        });
        async move {
            let mut results = Vec::with_capacity(sends.len());
            for send in sends {
                results.push(send.await);
            }
            results
        }
    }

    /// Waits until less than 8 MiB is unconfirmed.
    pub async fn ready(&self) {
        let is_ready = || lock(&self.shared.outbox).unanswered_bytes < READY_BYTES;
        while !is_ready() {
            let room = self.shared.room.notified();
            if !is_ready() {
                room.await;
            }
        }
    }

    /// Waits until every send and settle made so far has its result.
    pub async fn flush(&self) {
        let last = lock(&self.shared.outbox).last_answer.upgrade();
        if let Some(answer) = last {
            // The result belongs to those who made the commit.
            let _ = Waiter::new(answer).wait().await;
        }
    }

    /// Finishes the sends and settles made so far, and closes the connection for all clones.
    ///
    /// Close or drop receivers first, or the node takes their messages for those of a consumer
    /// that died.
    pub async fn close(self) {
        lock(&self.shared.outbox).closing = true;
        self.shared.closing.cancel();
        self.shared.closed.cancelled().await;
    }

    pub(crate) fn generation(&self) -> u64 {
        self.shared.generation.load(Ordering::Acquire)
    }

    /// Changes the outbox, and wakes the driver if there is something new for it.
    pub(crate) fn with_outbox<T>(&self, change: impl FnOnce(&mut Outbox) -> T) -> T {
        let mut outbox = lock(&self.shared.outbox);
        let result = change(&mut outbox);
        let grown = mem::take(&mut outbox.grown);
        drop(outbox);
        if grown {
            self.shared.work.notify_one();
        }
        result
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("data", &self.shared.data).finish_non_exhaustive()
    }
}
