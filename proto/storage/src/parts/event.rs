//! What the storage tells the engine.

use crate::ids::{BacklogId, InflowId};
use crate::units::Position;

/// Something that has happened in the storage, and that other work may be waiting for.
#[derive(Debug, PartialEq, Eq)]
pub enum StorageEvent<T> {
    /// The fsync or the write for which this token waited is done.
    Released(T),
    /// New entries are on disk, so they may be delivered or forwarded.
    Visible {
        /// The backlog that has grown.
        backlog: BacklogId,
        /// For each rank, the first position that has become visible.
        from: [Position; Position::RANKS],
        /// For each rank, the first position that is still not visible.
        below: [Position; Position::RANKS],
    },
    /// Entries were removed from this backlog.
    Shrunk(BacklogId),
    /// An entry was changed, or put back at an earlier position.
    Revised {
        /// The backlog that holds the entry.
        backlog: BacklogId,
        /// The entry's position.
        position: Position,
    },
    /// An entry that held back its ordering group has left a `;retry` subqueue.
    RetryEnded {
        /// The `;retry` subqueue.
        retry: BacklogId,
        /// The entry's group.
        group: u32,
    },
    /// The store has allocated or released segments, so a refused write may fit now.
    SpaceChanged,
    /// The wall clock has stepped, and the record of that step is on disk.
    ClockStepped,
    /// Work that returned [`Stall::Wait`](crate::Stall::Wait) may go on.
    Unstalled,
    /// Messages of this inflow may have been finished. That is not on disk yet.
    Finished(InflowId),
}
