//! The one error type of every interface: a stable code, and a line with cause and remedy.

use serde::{Deserialize, Serialize};

/// Why something was refused. Programs match on the code, never on the text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What a program matches on.
    pub code: ErrorCode,
    /// One line for a person, with the cause and the remedy.
    pub message: String,
}

impl Error {
    /// `message` should name the cause and the remedy.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// An error with the code [`ErrorCode::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Invalid, message)
    }
}

/// Codes travel by their place in this list: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum ErrorCode {
    /// A setting or argument is out of range or contradicts another.
    Invalid,
    /// An address or a name cannot be read.
    BadAddress,
    /// The queue does not exist.
    QueueNotFound,
    /// A queue of that name exists already.
    QueueExists,
    /// A queue is at its quota, or the backlog for a machine is at its limit.
    QueueFull,
    /// A message, or a whole commit, is over its limit.
    TooLarge,
    /// The disk is full, or the node is at its own limit.
    DiskFull,
    /// An idempotency key came again with another message, or an invited name has a key already.
    KeyConflict,
    /// The lease ran out, or its message was removed.
    LeaseLost,
    /// No such message, peer, group, token or contract.
    NotFound,
    /// The caller lacks a right.
    Forbidden,
    /// The caller's token is missing, unknown or revoked.
    Unauthorized,
    /// The command needs another machine, which cannot be reached.
    Unreachable,
    /// An earlier send was refused, and this one must not overtake it.
    EarlierRefused,
    /// The node no longer knows whether the repeated commit was stored.
    SessionExpired,
    /// Stored data failed its checksum.
    Damaged,
    /// The node cannot use its store just now.
    StoreFailed,
    /// The other side does not speak this protocol or version.
    Protocol,
    /// The node has as many clients or requests as it takes.
    Busy,
    /// A message failed every attempt, and the queue's policy is to stop.
    QueueFaulted,
}
