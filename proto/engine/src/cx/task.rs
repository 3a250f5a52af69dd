//! The work that the engine can schedule.

use waypost_api::{MachineName, QueuePath};
use waypost_storage::backlog::BacklogId;

use super::client::Asker;
use crate::io::{ClientId, LinkId};

/// A piece of work, to be run now or at a set time. A task carries no data: it looks at the current
/// state and does what that calls for, so running a task too often does no harm.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    /// Expire the messages whose time is up, and release those whose delay has ended.
    Timers,
    /// Take back the leases that have run out.
    Leases,
    /// Carry out a client's queued requests.
    Client(ClientId),
    /// Serve the takes and peeks that wait on a queue.
    Queue(QueuePath),
    /// Trim a journal to its size and age.
    Journal(BacklogId),
    /// Go on with the purge, move or resend that has this number.
    BulkJob(u64),
    /// Let an outgoing lane take its next step.
    Lane(BacklogId),
    /// Answer other machines' lanes that were told to wait.
    WaitingLanes,
    /// Answer the offer of a transfer on another machine's lane.
    Offer { link: LinkId, lane: u32 },
    /// Answer the clients that wait for their messages to be delivered.
    Watchers,
    /// Tell other machines which of their messages are finished.
    FinishReports,
    /// Go on with a client's wait until its messages are finished.
    FinishWait(Asker),
    /// Process the complete parcels that a link has received.
    Inbox(LinkId),
    /// Give the next busy links more flow-control credit.
    LinkCredit,
    /// Fill a link's send window.
    Transmit(LinkId),
    /// Open the lanes that wait for a slot on a link.
    Slots(LinkId),
    /// Ping a link, and close it if it has been silent too long.
    Liveness(LinkId),
    /// Tell the peers of the invitations that have been used lately.
    SpreadRevocations,
    /// Dial a peer, if a try is due.
    Dial(MachineName),
    /// Fail the calls to a peer that have waited too long for a link.
    Calls(MachineName),
    /// Look for stalled transfers, and report to the hubs.
    Health,
    /// Record that the linked members of the fleet are still there.
    RollCall,
    /// Carry out the orders that hubs have sent.
    Orders,
    /// Forget unused commit sessions.
    Sessions,
}
