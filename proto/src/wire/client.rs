//! The protocol between a program and its node, over a Unix socket or a named pipe.
//!
//! The client sends [`Hello`] and the node answers `Result<Welcome, Error>`. Then the client sends
//! [`Request`]s without waiting, and the node sends a [`Response`] to each, in any order.

use serde::{Deserialize, Serialize};

use crate::api::{Command, Reply, limits};
use crate::{Error, MachineName};

pub const VERSION: u32 = 1;
/// The longest [`Hello`].
pub const HELLO_BYTES: usize = 1024;
/// The longest frame after it.
pub const FRAME_BYTES: usize = limits::COMMIT_BYTES + (32 << 20);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// First in every version, so that a mismatch can be named.
    pub version: u32,
    /// Names the program in logs and listings.
    pub program: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub machine: MachineName,
    pub max_message_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    pub id: u64,
    pub result: Result<Reply, Error>,
}
