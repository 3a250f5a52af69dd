//! Takes messages from a queue in batches, before the program asks for each one.
//!
//! A batch is about as many messages as the program handles in [`BATCH_TIME`]. So a fast program
//! gets large batches, and a slow one leaves the rest of the queue to other consumers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use waypost_api::{Command, Take, limits};

use crate::pending::TakeCommand;
use crate::{Address, Client, Filter, Pending, Period, Received};

const BATCH_TIME: Duration = Duration::from_millis(50);
/// A batch is at most this many times as large as the one before.
const FASTEST_GROWTH: u32 = 4;

/// How a receiver or a consumer takes messages.
#[derive(Clone, Debug)]
pub struct ReceiveOptions {
    /// The most messages that are fetched ahead. A slow program gets fewer.
    pub prefetch: u32,
    /// How long the node waits for a program that has stopped renewing its leases.
    pub lease: Period,
    /// Only messages that match are taken.
    pub filter: Filter,
    /// Hold each group's messages alone, so that competing consumers keep their order.
    pub ordered: bool,
    /// Leave large bodies at the node. Every body must then be read with [`Client::read_body`].
    pub streaming: bool,
}

impl Default for ReceiveOptions {
    fn default() -> Self {
        Self {
            prefetch: 4096,
            lease: limits::DEFAULT_LEASE,
            filter: Filter::Any,
            ordered: false,
            streaming: false,
        }
    }
}

/// The source of batches for both a `Receiver` and a consumer, which decide only when to take one.
#[derive(Debug)]
pub(crate) struct Prefetcher {
    client: Client,
    /// The request for a batch, except for its `max` and `wait`.
    template: Take,
    command: TakeCommand,
    batch_size: AtomicU32,
    largest_batch: u32,
    /// Set when the program puts a message back into its queue.
    returned: Arc<AtomicBool>,
}

impl Prefetcher {
    /// The caller holds up to `batches_held` batches at once, which share `options.prefetch`.
    pub(crate) fn new(
        client: Client,
        queue: Address,
        options: &ReceiveOptions,
        batches_held: u32,
    ) -> Self {
        let template = Take {
            lease: options.lease,
            ordered: options.ordered,
            filter: options.filter.clone(),
            ..Take::one(queue)
        };
        Self {
            client,
            template,
            command: if options.streaming { Command::TakeStreaming } else { Command::Take },
            batch_size: AtomicU32::new(1),
            largest_batch: (options.prefetch / batches_held).clamp(1, limits::BATCH_MESSAGES),
            returned: Arc::default(),
        }
    }

    /// Asks for the next batch. Messages that are dropped before they are handed out are released.
    pub(crate) fn take_batch(&self, wait: Period) -> Pending<Vec<Received>> {
        let take = Take { max: self.batch_size(), wait, ..self.template.clone() };
        self.client.queue_take(self.command, take, self.returned.clone())
    }

    pub(crate) fn batch_size(&self) -> u32 {
        self.batch_size.load(Ordering::Relaxed)
    }

    /// Sizes the next batch, given that the program needed `elapsed` for `count` messages.
    pub(crate) fn record_speed(&self, count: usize, elapsed: Duration) {
        let fitting = count as f64 * BATCH_TIME.div_duration_f64(elapsed);
        let largest = self.largest_batch.min(self.batch_size() * FASTEST_GROWTH);
        self.batch_size.store((fitting as u32).clamp(1, largest), Ordering::Relaxed);
    }

    /// Starts again from one message, so that repeated failures do not take and release whole batches.
    pub(crate) fn reset_batch_size(&self) {
        self.batch_size.store(1, Ordering::Relaxed);
    }

    /// Whether the program has failed or released a message since the last call.
    pub(crate) fn take_returned(&self) -> bool {
        // This runs for each message, and the plain load spares it an atomic write.
        self.returned.load(Ordering::Relaxed) && self.returned.swap(false, Ordering::Relaxed)
    }
}
