//! The engine's side of the log: it lays out frames, asks for reads and space, and decides when
//! to write a checkpoint and what to give back.

mod append;
mod cache;
mod checkpoints;
mod lookups;
mod reading;
mod reclaim;
mod rows;
mod space;

pub(crate) use append::{AfterSync, Tail};
pub(crate) use cache::Cache;
pub(crate) use checkpoints::Checkpoints;
pub(crate) use lookups::Lookups;
pub(crate) use reading::Reader;
pub(crate) use reclaim::Reclaim;
pub(crate) use rows::Probe;
pub(crate) use space::{Purpose, Space};
