//! What a log frame's payload holds: changes, one after another, and the data that they point to.
//! A frame takes effect whole or not at all.

pub(crate) mod blob;
pub mod envelope;
pub(crate) mod page;
mod payload;
pub(crate) mod short;

pub(crate) use payload::Payload;
pub use payload::damaged;

pub use crate::change::{Change, CheckpointLayout};
