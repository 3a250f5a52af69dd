//! The [`Engine`], which makes every decision of a node.
//!
//! Nothing here does I/O, reads a clock or starts a thread, so a node and the simulator run the
//! same code. `docs/architecture.md` follows one message through the modules.
//!
//! A module uses only those on lower levels, and the parts on level 3 never use each other.
//!
//! | level | modules | job |
//! |---|---|---|
//! | 5 | `engine` | owns the parts, and routes inputs, tasks and events to them |
//! | 4 | `ops` | work that needs several parts: commits, timers, bulk jobs, listings |
//! | 3 | `clients`, `queues`, `senders`, `receivers`, `links`, `fleet` | the parts, each with its own state |
//! | 2 | `messages` | admitting, storing, moving and finding messages |
//! | 1 | `directory`, `access` | where an address leads, and who may do what |
//! | 0 | `cx`, [`io`], [`wire`] | the storage and environment; inputs and outputs; link frames |

mod access;
mod clients;
mod cx;
mod directory;
mod engine;
mod fleet;
pub mod io;
mod links;
mod messages;
mod ops;
mod queues;
mod receivers;
mod senders;
pub mod wire;

pub use engine::Engine;
