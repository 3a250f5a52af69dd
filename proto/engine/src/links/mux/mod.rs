//! Sharing a link's one ordered stream between lanes and remote calls.
//!
//! Each lane is a channel, and all calls share one more. A channel sends parcels: a batch, a request
//! or a response. A parcel travels in parts, and the channels alternate part by part, so a large
//! message holds up no other queue.

mod clocks;
mod credit;
mod inbox;
mod outbox;
mod pacer;
mod tally;
mod tunnel_data;
mod window;

pub(super) use credit::LinkCredit;
pub(super) use inbox::AckDue;
use inbox::Inbox;
pub(crate) use inbox::{Part, ReceivedParcel};
use outbox::Outbox;
pub(super) use window::RoundTrips;

use crate::io::Capabilities;

/// One link's multiplexer. Its two directions are independent.
pub(super) struct Mux {
    pub(super) outbox: Outbox,
    pub(super) inbox: Inbox,
}

impl Mux {
    pub(super) fn new(capabilities: Capabilities) -> Self {
        Self { outbox: Outbox::new(capabilities), inbox: Inbox::default() }
    }
}
