//! A node's durable state and its formats, free of I/O.

pub mod backlog;
mod epoch;
pub mod format;
pub mod io;
mod log;
pub mod record;
pub mod repair;
pub mod rows;
mod schedule;
pub mod state;
mod tail;
mod tuning;
mod units;

pub use epoch::Epoch;
pub use log::{DIRTY_ENTRY_BYTES, LazySync, Purpose, Reader, Storage, StorageConfig, StorageEvent};
pub use rows::Probe;
pub use schedule::{Schedule, Stall, Step};
pub use state::{Recovered, Recovery};
pub use tuning::Tuning;
pub use units::{ClockShift, LogOffset, Now, Position, SteadyTime, TimerTime};

/// For what is looked up with each message. Its order follows from its history, not from hashes.
pub type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
pub type Set<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
/// A list that nearly always has one item, and then needs no memory of its own.
pub type Few<T> = smallvec::SmallVec<[T; 1]>;
