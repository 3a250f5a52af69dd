//! Outages: a program says that it has paused, because something that it needs is down.
//!
//! The node only shows an outage. The program itself releases its messages, and decides when to try
//! again.

use serde::{Deserialize, Serialize};

use crate::{Address, Period, QueueName, Timestamp};

/// What a program tells the node about an outage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutageReport {
    /// The program's own number for the outage. A report replaces an earlier one with this number.
    pub id: u64,
    /// The queue that the program has stopped reading, if it reads one.
    pub queue: Option<Address>,
    /// What is down. The node keeps the first [`OUTAGE_BYTES`](crate::limits::OUTAGE_BYTES).
    pub reason: String,
    /// Without this, the outage ends with the connection that reported it.
    pub detached: Option<DetachedOutage>,
}

/// What stands in for the connection of a program that keeps none, as over HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DetachedOutage {
    /// The program's name.
    pub program: String,
    /// The outage ends after this long unless it is reported again. At most
    /// [`LONGEST_OUTAGE_LEASE`](crate::limits::LONGEST_OUTAGE_LEASE).
    pub lease: Period,
}

/// A program that has paused, because something that it needs is down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct OutageView {
    /// The program's name, as it gave it.
    pub program: String,
    /// The queue that it has stopped reading, if it reads one.
    pub queue: Option<Address>,
    /// The program's own words. Only those who may receive from the queue are shown them.
    pub reason: Option<String>,
    /// When this run of the node first heard of it.
    pub since: Timestamp,
}

impl OutageView {
    /// The queue on this machine that the program reads, itself or one of its subqueues.
    pub fn local_queue(&self) -> Option<&QueueName> {
        self.queue.as_ref().filter(|queue| queue.host.is_local()).map(|queue| &queue.queue.name)
    }
}
