//! What a sender shows of the messages that other machines have stored, and not finished with.
//!
//! A message is *finished* once its receiver has completed, deleted, purged or dropped it, moved it
//! to another queue, or returned it as a dead letter. Until then its sender keeps a copy, and sends
//! that again if the receiver loses the message.

use serde::{Deserialize, Serialize};

use crate::{Address, Priority, Timestamp};

/// The copies that one outgoing queue keeps. The totals count from the queue's first message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct KeptView {
    /// The queue that has stored the messages.
    pub to: Address,
    /// The priority of all these messages.
    pub priority: Priority,
    /// Unfinished messages of which this machine keeps a copy.
    pub kept: u64,
    /// What those copies count against `keep_size`.
    pub kept_bytes: u64,
    /// When the oldest of those messages was sent.
    pub oldest_kept_at: Option<Timestamp>,
    /// Unfinished messages without a copy, which would be lost with the receiver's disk.
    pub unprotected: u64,
    /// Messages whose copies were given up or not made, finished ones included.
    pub unprotected_total: u64,
    /// Messages that were sent again, because the receiver had lost them.
    pub resent_total: u64,
    /// Unprotected messages that the receiver has lost.
    pub lost_total: u64,
}

/// How far one copy of a message has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Whereabouts {
    /// It is in a queue or subqueue on this machine.
    Queued,
    /// It waits on this machine to be forwarded.
    Outgoing,
    /// Another machine has stored it and not finished with it, so this machine keeps a copy.
    Stored,
}

/// How the messages of a wait stand when it ends. Each counts once, under the first field that is
/// true of any of its copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FinishCounts {
    /// Not yet stored by the receiver.
    pub outgoing: u64,
    /// Stored in the queue, on this machine or another, and not finished.
    pub stored: u64,
    /// Dead letters on this machine.
    pub dead: u64,
    /// Stored, but with no copy here by which to follow them. Either the receiver is too old to
    /// report, or unprotected messages for the queue are unfinished or have been lost.
    pub unknown: u64,
    /// The receiver has finished with them.
    pub finished: u64,
}
