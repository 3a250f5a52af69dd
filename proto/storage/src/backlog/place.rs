//! What a backlog belongs to.

use waypost_api::{Address, Host, Priority, QueueName, QueuePath};

use crate::ids::BacklogId;

/// The queue or lane whose messages a backlog holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A queue or subqueue on this machine.
    Queue(QueuePath),
    /// The outgoing messages of one priority for one queue on another machine.
    Lane(LaneKey),
    /// Copies of the messages that this lane has delivered, and that are not finished.
    Kept(BacklogId),
}

/// Where a lane leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneKey {
    /// The other machine. It has a port only if it is an IP address.
    pub host: Host,
    /// The queue there, or `system$` on the lane that returns dead letters.
    pub queue: QueueName,
    /// The priority of all messages on the lane.
    pub priority: Priority,
}

impl LaneKey {
    /// The destination as users write it.
    pub fn address(&self) -> Address {
        let is_system = self.queue.is_system();
        let queue = if is_system { QueuePath::dead_letter() } else { self.queue.clone().into() };
        Address { host: self.host.clone(), queue }
    }
}
