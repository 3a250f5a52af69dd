//! How `max_store_size` and the end of a full disk are shared.
//!
//! Messages from other machines stop first, since they can wait where they are. That leaves room
//! for local programs, whose work drains the node. Among the queues, the one that holds most stops
//! first, so that a queue which nobody reads does not shut out the others.

use bytesize::ByteSize;
use waypost_api::{Error, ErrorCode, QueueName, QueuePath, limits};

use super::Purpose;
use super::Storage;
use crate::{Stall, Step};

/// What the next checkpoint's estimate grows by for each stored message, at most.
const INDEX_BYTES: u64 = 80;

/// The last stretch of a limit, in which forwarded messages are stopped queue by queue.
#[derive(Clone, Copy)]
struct Margin(u64);

impl Margin {
    fn of_store(limit: u64) -> Self {
        Self((limit / 8).min(128 << 20))
    }

    /// The room that must stay free after a message for a queue that holds `held` of the node's
    /// `total` bytes. A queue that holds little leaves a quarter, and no queue more than all of it.
    fn kept_from(self, held: u64, total: u64) -> u64 {
        let quarter = self.0 / 4;
        let by_share = u128::from(quarter) * u128::from(held) / u128::from(total.max(held).max(1));
        quarter + held.min(2 * quarter) + by_share as u64
    }

    /// What an empty queue takes at a time in a standoff.
    fn ration(self) -> u64 {
        self.0 / 4
    }
}

impl<T> Storage<T> {
    /// What counts against `max_store_size`. Journal copies do not, since they give way.
    fn counted_bytes(&self) -> u64 {
        self.state.derived.message_bytes.saturating_sub(self.state.derived.journal_bytes)
    }

    /// What `max_store_size` leaves for a local send.
    pub fn store_left(&self) -> Option<u64> {
        Some(self.config.max_store_bytes?.saturating_sub(self.counted_bytes()))
    }

    /// What `max_store_size` leaves for the sends of a transaction that completes `freed` bytes of
    /// messages. It may go a little over the limit, or a service whose replies are larger than its
    /// requests could never drain a full node.
    pub fn store_left_after(&self, freed: u64) -> Option<u64> {
        let limit = self.config.max_store_bytes?;
        let overdraft = if freed > 0 { Margin::of_store(limit).0 / 2 } else { 0 };
        Some(limit.saturating_add(overdraft).saturating_sub(self.counted_bytes()) + freed)
    }

    pub fn store_full(&self) -> Error {
        let (name, limit) = (self.state.name(), ByteSize(self.config.max_store_bytes.unwrap_or(0)));
        Error::new(
            ErrorCode::DiskFull,
            format!(
                "{name} is at its limit of {limit} of messages; drain it, or raise max_store_size"
            ),
        )
    }

    fn kept_from(&self, queue: &QueueName, margin: Margin) -> u64 {
        let held = self.state.queues.get(queue).map_or(0, |queue| self.state.queue_bytes(queue));
        margin.kept_from(held, self.counted_bytes())
    }

    /// Two nodes that are full of messages for each other would wait for ever. So a node that holds
    /// mostly outgoing messages takes a little for each queue that its consumers have emptied.
    fn is_in_standoff(&self, queue: &QueueName) -> bool {
        let path = if queue.is_system() { QueuePath::dead_letter() } else { queue.clone().into() };
        self.state.backlog_at(&path).is_none_or(|backlog| backlog.count == 0)
            && 2 * self.state.derived.outgoing_bytes.values().sum::<u64>() > self.counted_bytes()
    }

    /// What `max_store_size` leaves for messages to `queue`, of which the first has `first` bytes.
    fn store_left_to_forward(&self, queue: &QueueName, first: u64) -> Option<u64> {
        let (limit, left) = (self.config.max_store_bytes?, self.store_left()?);
        let margin = Margin::of_store(limit);
        // A message that is nearly as large as the limit could never leave the whole margin.
        let kept = self.kept_from(queue, margin).min(limit.saturating_sub(first) / 2);
        Some(match left.saturating_sub(kept) {
            left if left < first.max(1) && self.is_in_standoff(queue) => first.max(margin.ration()),
            left => left,
        })
    }

    fn disk_margin(&self) -> Margin {
        Margin(self.reserve().unit() / 2)
    }

    /// Whether the node has room for messages from another machine, or else why not.
    pub fn reserve_space_to_forward(
        &mut self,
        queue: &QueueName,
        bytes: u64,
        largest_body: u64,
    ) -> Step<()> {
        let index = 2 * bytes.saturating_sub(largest_body);
        let bytes = bytes.max(1);
        if self.store_left_to_forward(queue, bytes).is_some_and(|left| left < bytes) {
            return Err(self.store_full().into());
        }
        // The number of messages is not known. Tiny ones take twice their size for the index.
        let bytes = bytes + index.min(INDEX_BYTES * limits::COMMIT_MESSAGES as u64);
        let kept = self.kept_from(queue, self.disk_margin());
        let room = match Stall::split_refusal(self.reserve_space(bytes + kept, Purpose::Forward))? {
            Err(_) if self.is_in_standoff(queue) => {
                Stall::split_refusal(self.reserve_space(bytes, Purpose::Exchange))?
            }
            room => room,
        };
        let here = self.state.name();
        Ok(room.map_err(|full| Error::new(full.code, format!("on {here}, {full}")))?)
    }

    /// The bytes that another machine may send to `queue` without asking again, if anything but
    /// the lane's own credit limits them.
    pub fn left_to_forward(&self, queue: &QueueName) -> Option<u64> {
        let disk = self.disk_left(Purpose::Forward).map(|left| {
            let margin = self.disk_margin();
            match left.saturating_sub(self.kept_from(queue, margin)) {
                0 if self.is_in_standoff(queue) => {
                    self.disk_left(Purpose::Exchange).unwrap_or(0).min(margin.ration())
                }
                left => left,
            }
        });
        // Two thirds are for the index, as in `room_to_forward`.
        self.store_left_to_forward(queue, 0).into_iter().chain(disk.map(|left| left / 3)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_holds_more_is_stopped_earlier() {
        let kept =
            [0, 100, 5000, 60_000, 100_000].map(|held| Margin(8000).kept_from(held, 100_000));
        assert!(kept.is_sorted_by(|less, more| less < more), "{kept:?}");
        assert_eq!((kept[0], kept[4]), (2000, 8000));
    }
}
