//! What programs, interfaces and nodes agree on: names, addresses, messages, commands, replies and
//! errors, and how these are framed on a socket.

mod address;
mod api;
mod error;
mod ids;
mod message;
mod names;
#[cfg(feature = "openapi")]
mod openapi;
pub mod text;
mod time;
pub mod wire;

pub use address::{Address, Destination, Host, QueuePath};
pub use api::*;
pub use error::{Error, ErrorCode};
pub use ids::{Cursor, LeaseId, MessageId, SessionId};
pub use message::{Class, Message, Priority, Properties, Receipts};
pub use names::{MachineName, QueueName, Subqueue};
pub use time::{Period, Timestamp};

/// The UDP and TCP port on which nodes listen for each other.
pub const PEER_PORT: u16 = 18010;
