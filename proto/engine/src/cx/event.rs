//! The news that one part has for another.

use waypost_api::{Error, MachineName, Period, QueueName, Reply};
use waypost_storage::backlog::BacklogId;

use super::client::Asker;
use super::task::Task;
use crate::io::LinkId;
use crate::wire::link::Frame;

/// Parts never call each other. A part emits an event, and the engine hands it to the part that it
/// concerns. Events are routed in order, and all of them before the next task or input.
///
/// An event can also be given to the storage, which hands it back after the next fsync.
#[derive(Debug)]
pub(crate) enum Event {
    /// A request has its answer.
    Reply { asker: Asker, result: Result<Reply, Error> },
    /// A frame is to be sent. It is dropped if the link has closed.
    Frame { link: LinkId, frame: Frame },
    /// A task is due.
    Run(Task),

    /// `link` has passed its handshake, and is now the one link to `peer`.
    LinkUp { peer: MachineName, link: LinkId },
    /// The link's round trip has been measured.
    RoundTrip { link: LinkId, round_trip: Period },
    /// The link that [`Event::LinkUp`] announced has closed.
    LinkDown { peer: MachineName, link: LinkId },

    /// An outgoing lane has messages, waiting or unfinished, for a peer to which there is no link.
    LinkNeeded { peer: MachineName, lane: BacklogId },
    /// An outgoing lane may have a batch to send.
    LaneReady { link: LinkId, lane: BacklogId },
    /// An outgoing lane has closed, so the rest of a partly sent batch must be dropped.
    LaneClosed { link: LinkId, lane: BacklogId },
    /// A peer's lane has closed, so a partly received batch must be dropped.
    PeerLaneClosed { link: LinkId, lane: u32 },

    /// A queue has been created, changed or deleted, so waiting senders may get another answer.
    QueueChanged(QueueName),
}
