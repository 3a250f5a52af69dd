//! The engine's side of the log: it lays out frames, asks for reads and space, and decides when
//! to write a checkpoint and what to give back.

mod append;
mod cache;
mod capacity;
mod checkpoints;
mod evacuation;
mod eviction;
mod lookups;
mod reading;
mod reclaim;
mod relief;
mod reserve;
mod space;
mod victims;

pub(crate) use append::{AfterSync, Tail};
pub(crate) use cache::Cache;
pub(crate) use checkpoints::Checkpoints;
pub(crate) use lookups::Lookups;
pub(crate) use reading::Reader;
pub(crate) use reclaim::Reclaim;
pub(crate) use reserve::Purpose;
pub(crate) use space::Space;
pub(crate) use victims::DIRTY_ENTRY_BYTES;
