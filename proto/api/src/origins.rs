//! How long a received message can come again.
//!
//! A consumer that removes repeats must remember each message that it has processed, but only while
//! some machine can deliver it again. So it notes the message's [`Feed`] and position there, and
//! forgets the message once [`FinalBelow`](crate::Command::FinalBelow) has passed that position.

use serde::{Deserialize, Serialize};

use crate::{MachineName, Priority};

/// A series of messages with rising positions, from which a message can be delivered again. It has a
/// meaning only on the node that named it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Feed {
    /// An outgoing queue of another machine, which keeps copies.
    Lane {
        /// The other machine.
        sender: MachineName,
        /// Its number for the outgoing queue.
        lane: u32,
        /// The run of that machine in which the messages were sent.
        epoch: u64,
    },
    /// A queue here, for the messages of which no other machine keeps a copy.
    Queue {
        /// The queue's backlog.
        backlog: u32,
        /// The priority of the messages.
        priority: Priority,
    },
}

/// Where some neighbouring messages of a list came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origins {
    /// The feed of all of them.
    pub feed: Feed,
    /// How many messages they are.
    pub count: u32,
    /// The highest of their positions in the feed.
    pub highest: u64,
}
