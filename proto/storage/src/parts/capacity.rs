//! How `max_store_size` and the end of a full disk are shared.
//!
//! Messages from other machines stop first, since they can wait where they are. That leaves room
//! for local programs, whose work drains the node. Among the queues, the one that holds most stops
//! first, so that a queue which nobody reads does not shut out the others.

use bytesize::ByteSize;
use waypost_api::{Error, ErrorCode, QueueName, QueuePath, limits};

use super::log::Log;
use super::reserve::Purpose;
use super::space::Space;
use crate::state::State;

/// What the next checkpoint's estimate grows by for each stored message, at most.
const INDEX_BYTES: u64 = 80;
/// With fewer bytes left than this, even a small `max_store_size` is reported as a problem.
const NEARLY_FULL_BYTES: u64 = 1024;

/// What forwarded messages ask of a queue's quota and of `max_store_size`.
#[derive(Clone, Copy)]
pub enum Claim {
    /// These bytes must fit beside the stored messages and the files that are being written.
    New(u64),
    /// A transfer that has its files must fit, with these bytes in all, beside the stored messages
    /// alone. If transfers waited for the room that each other's files hold, none might ever end.
    Begun(u64),
}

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

/// What counts against `max_store_size`. Journal copies do not, since they are evicted instead.
fn counted_bytes(state: &State) -> u64 {
    state.derived.message_bytes - state.derived.journal_bytes
}

/// What `limit` leaves for a local send.
pub(crate) fn store_left(limit: u64, state: &State) -> u64 {
    limit.saturating_sub(counted_bytes(state))
}

/// Whether `limit` is reported as a problem. A send is refused when it does not fit, which is before
/// the last byte is used, so the whole stretch that is closed to other machines counts.
pub(crate) fn is_nearly_full(limit: u64, state: &State) -> bool {
    store_left(limit, state) < Margin::of_store(limit).kept_from(0, 0).max(NEARLY_FULL_BYTES)
}

/// What `limit` leaves for the sends of a transaction that completes `freed` bytes of messages.
pub(crate) fn store_left_after(freed: u64, limit: u64, state: &State) -> u64 {
    let overdraft = if freed > 0 { Margin::of_store(limit).0 / 2 } else { 0 };
    store_left(limit.saturating_add(overdraft), state).saturating_add(freed)
}

pub(crate) fn store_full(limit: u64, state: &State) -> Error {
    let (name, limit) = (state.name(), ByteSize(limit));
    Error::new(
        ErrorCode::DiskFull,
        format!("{name} is at its limit of {limit} of messages; drain it, or raise max_store_size"),
    )
}

fn kept_from(queue: &QueueName, margin: Margin, state: &State) -> u64 {
    let held = state.queues.get(queue).map_or(0, |queue| state.queue_bytes(queue));
    margin.kept_from(held, counted_bytes(state))
}

/// Two nodes that are full of messages for each other would wait for ever. So a node that holds
/// mostly outgoing messages takes a little for each queue that its consumers have emptied.
pub(crate) fn is_in_standoff(queue: &QueueName, state: &State) -> bool {
    is_in_standoff_beside(0, queue, state)
}

/// Like [`is_in_standoff`], on a node that is also `writing` so many bytes of body files.
fn is_in_standoff_beside(writing: u64, queue: &QueueName, state: &State) -> bool {
    let path = if queue.is_system() { QueuePath::dead_letter() } else { queue.clone().into() };
    state.backlog_at(&path).is_none_or(|backlog| backlog.count == 0)
        && 2 * state.derived.outgoing_bytes.values().sum::<u64>() > counted_bytes(state) + writing
}

/// What `limit` leaves for forwarded messages to `queue`, of which the first has `first` bytes.
/// The body files that are being written take `writing` bytes of it.
pub(crate) fn store_left_to_forward(
    queue: &QueueName,
    first: u64,
    limit: u64,
    writing: u64,
    state: &State,
) -> u64 {
    let limit = limit.saturating_sub(writing);
    let margin = Margin::of_store(limit);
    // A message that is nearly as large as the limit could never leave the whole margin.
    let kept = kept_from(queue, margin, state).min(limit.saturating_sub(first) / 2);
    let left = store_left(limit, state).saturating_sub(kept);
    // A transfer that is on its way to the queue is the little that the queue takes.
    let has_ration = || writing > 0 && state.body_files.partial_bytes(queue) > 0;
    if left < first.max(1) && is_in_standoff_beside(writing, queue, state) && !has_ration() {
        return first.max(margin.ration());
    }
    left
}

/// The disk space that `bytes` of forwarded messages take with their index. Their number is not
/// known, but even tiny ones take no more than twice their size for the index.
pub(crate) fn bytes_with_index(bytes: u64, largest_body: u64) -> u64 {
    let index = bytes.saturating_sub(largest_body).saturating_mul(2);
    bytes.max(1).saturating_add(index.min(INDEX_BYTES * limits::COMMIT_MESSAGES as u64))
}

fn disk_margin(space: &Space, log: &Log) -> Margin {
    Margin(space.reserve(log).unit() / 2)
}

/// The disk space that forwarded messages to `queue` must leave, besides the reserve.
pub(crate) fn disk_kept_from(queue: &QueueName, space: &Space, log: &Log) -> u64 {
    kept_from(queue, disk_margin(space, log), log.state())
}

/// The bytes of forwarded messages to `queue` that a full disk still takes.
pub(crate) fn disk_left_to_forward(queue: &QueueName, space: &Space, log: &Log) -> Option<u64> {
    let before_margin = space.left_for(Purpose::Forward, log)?;
    let mut left = before_margin.saturating_sub(disk_kept_from(queue, space, log));
    if left == 0 && is_in_standoff(queue, log.state()) {
        left = space.left_for(Purpose::Exchange, log)?.min(disk_margin(space, log).ration());
    }
    // Two thirds are for the index, as in `bytes_with_index`.
    Some(left / 3)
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
