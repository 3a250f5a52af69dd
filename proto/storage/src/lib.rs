//! A node's durable state and its formats, free of I/O.
//!
//! [`Storage`] is the entry point for a running node, [`Recovery`] for a start, and [`repair`] for a
//! damaged store. `docs/store-format.md` describes the bytes. A module imports only from the levels
//! before its own:
//!
//! | level | modules | hold |
//! |---|---|---|
//! | 0 | `units`, `ids`, `body`, `tuning`, `audit`, `schedule`, `small_map` | numbers and small tools |
//! | 1 | [`io`] | the jobs for the store, and its answers |
//! | 2 | [`backlog`], `values`, `change` | the live values, and the changes to them |
//! | 3 | [`format`](mod@format) | their frozen twins, which define the bytes |
//! | 4 | [`record`] | the encoding of frames, envelopes and pages |
//! | 5 | [`state`], [`rows`] | the whole state, and the look-up rows made from it |
//! | 6 | `open_frame`, `recovery` | writing frames, and replaying them |
//! | 7 | `parts`, `storage`, [`repair`] | the decisions of a running node, and of a repair |

mod audit;
pub mod backlog;
mod body;
mod change;
pub mod format;
mod ids;
pub mod io;
mod open_frame;
mod parts;
pub mod record;
mod recovery;
pub mod repair;
pub mod rows;
mod schedule;
mod small_map;
pub mod state;
mod storage;
#[cfg(test)]
mod tests;
mod tuning;
mod units;
mod values;

pub use body::{BodyId, BodyRef, Content};
pub use ids::{Epoch, InflowId, Origin};
pub use parts::bodies::{PARTIAL_BODY_LIFETIME, WriteProgress};
pub use parts::capacity::Claim;
pub use parts::env::StorageConfig;
pub use parts::event::StorageEvent;
pub use parts::reader::Reader;
pub use parts::reserve::Purpose;
pub use parts::sync_policy::LazySync;
pub use recovery::{Recovered, Recovery};
pub use rows::Probe;
pub use schedule::{Schedule, Stall, Step};
pub use small_map::SmallMap;
pub use state::DIRTY_ENTRY_BYTES;
pub use storage::{BodyReader, Storage};
pub use tuning::Tuning;
pub use units::{ClockShift, LogOffset, Now, Position, SteadyTime, TimerTime};

/// A hash map for what is looked up with each message. Its order follows from its history and not
/// from the hashes, so a simulated run can be repeated.
pub type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
/// The set that goes with [`Map`].
pub type Set<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
/// A list that nearly always has one item, and then needs no allocation.
pub type Few<T> = smallvec::SmallVec<[T; 1]>;
