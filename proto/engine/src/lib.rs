//! The [`Engine`], which makes every decision of a node.
//!
//! Nothing here does I/O, reads a clock or starts a thread, so a node and the simulator run the
//! same code.

mod engine;
mod format;
pub mod io;
mod lane;
mod log;
mod peer;
mod queue;
pub mod wire;

pub use engine::Engine;
