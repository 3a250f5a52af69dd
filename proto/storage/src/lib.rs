//! A node's durable state and its formats, free of I/O.

pub mod backlog;
mod epoch;
pub mod format;
pub mod io;
pub mod record;
pub mod repair;
pub mod rows;
pub mod state;
mod tail;
mod tuning;

pub use epoch::Epoch;
pub use state::{Recovered, Recovery};
pub use tail::Tail;
pub use tuning::Tuning;

/// For what is looked up with each message. Its order follows from its history, not from hashes.
pub type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
pub type Set<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
/// A list that nearly always has one item, and then needs no memory of its own.
pub type Few<T> = smallvec::SmallVec<[T; 1]>;
