//! The parts of which [`Storage`](crate::Storage) is composed. Each owns its state, and each of its
//! functions takes the other parts that it may touch.
//!
//! | level | part | job |
//! |---|---|---|
//! | 0 | `env` | settings, the time, the schedule, and the jobs for the store |
//! | 1 | `log` | records changes and applies them; reads through `cache` |
//! | 2 | `group_commit` | writes frames, fsyncs, and releases what waited for that |
//! | 2 | `space` | allocates disk space, and keeps the `reserve` |
//! | 2 | `bodies` | writes, reads and deletes body files |
//! | 3 | `checkpoints`, `capacity` | when to write a checkpoint; how a limit is shared |
//! | 4 | `reclaim` | frees segments that are mostly garbage |
//! | 4 | `lookups` | finds keys and ids through the look-up tables |

pub(crate) mod bodies;
mod cache;
pub(crate) mod capacity;
pub(crate) mod checkpoints;
pub(crate) mod env;
pub(crate) mod event;
pub(crate) mod group_commit;
pub(crate) mod log;
pub(crate) mod lookups;
pub(crate) mod reader;
pub(crate) mod reclaim;
pub(crate) mod reserve;
pub(crate) mod space;
pub(crate) mod sync_policy;
