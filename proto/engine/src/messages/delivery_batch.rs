//! Collecting the messages for the answer to one take or peek.

use waypost_api::{Delivery, limits};
use waypost_storage::{Stall, Step};

use crate::io::Memory;

/// What a delivery adds to an answer beyond its weight, roughly.
const DELIVERY_BYTES: usize = 64;

/// An answer that is being filled, up to a count of messages and a size.
pub(crate) struct DeliveryBatch {
    deliveries: Vec<Delivery>,
    max: usize,
    bytes: usize,
    /// While the node is short of memory, only small answers are given.
    memory: Memory,
}

impl DeliveryBatch {
    /// An empty answer for at most `max` messages.
    pub(crate) fn new(max: u32, memory: Memory) -> Self {
        let max = max.min(limits::BATCH_MESSAGES) as usize;
        Self { deliveries: Vec::new(), max, bytes: 0, memory }
    }

    /// Waits if the answer may not grow by a message of `bytes` just now. Call this before reading
    /// the message, since the read is what takes the memory.
    pub(crate) fn make_room(&self, bytes: u32) -> Step<()> {
        match self.memory {
            Memory::Short if self.bytes + bytes as usize >= limits::SMALL_BYTES => Err(Stall::Wait),
            _ => Ok(()),
        }
    }

    pub(crate) fn push(&mut self, delivery: Delivery) {
        self.bytes += DELIVERY_BYTES + delivery.weight();
        self.deliveries.push(delivery);
    }

    /// Counts `bytes` of a body that its delivery does not hold yet.
    pub(crate) fn count(&mut self, bytes: u64) {
        self.bytes += bytes.min(limits::BATCH_BYTES as u64) as usize;
    }

    pub(crate) fn len(&self) -> usize {
        self.deliveries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.deliveries.len() >= self.max || self.bytes >= limits::BATCH_BYTES
    }

    /// Makes the answer full, so that nothing more is added.
    pub(crate) fn close(&mut self) {
        self.max = 0;
    }

    /// Returns the messages, given how the `search` for them ended. Messages that were found before
    /// a wait or a failure are still worth handing out.
    pub(crate) fn finish(self, search: Step<()>) -> Step<Vec<Delivery>> {
        match search {
            Err(stall) if self.deliveries.is_empty() => Err(stall),
            _ => Ok(self.deliveries),
        }
    }
}
