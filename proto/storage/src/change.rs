//! The changes that the log records.

use waypost_api::{
    Address, Committed, Error, Host, Incident, MachineName, QueueName, QueueSettings, SessionId,
    TokenHash, TokenView,
};

use crate::backlog::{Entry, Place};
use crate::body::BodyId;
use crate::ids::{BacklogId, Epoch, InflowId, LookupKey, Origin, Sender};
use crate::io::Span;
use crate::units::{ClockShift, Position, TimerTime};
use crate::values::{
    CopyStep, DelayStart, FleetChange, InflowKey, LinkTerms, LogTime, LookupRecord, Mark,
    OrderChange, OrderedGrant, PartialBody, PeerRecord, Progress, Reporting,
};

/// One change of durable state. `format::Record` is its stored form.
#[derive(Clone, Debug)]
pub enum Change {
    /// Bytes follow, which other changes point to.
    Data {
        /// How many.
        len: u32,
    },
    /// The whole state, in a frame of its own with the pages and look-up records that it points to.
    Checkpoint {
        /// Where the state lies.
        state: Span,
        /// How it is encoded.
        layout: CheckpointLayout,
    },
    /// The time of the changes that follow.
    Time(LogTime),
    /// A run of the node begins.
    Started {
        /// The machine's name from now on.
        name: MachineName,
        /// The run's epoch.
        epoch: Epoch,
    },
    /// New messages go to the end of a backlog.
    Add {
        /// The backlog.
        backlog: BacklogId,
        /// The position of the first message. The others follow without gaps.
        first: Position,
        /// Their envelopes, one after another, in the same frame.
        messages: Span,
        /// The machine that sent them.
        from: Sender,
        /// This node's timer clock less the sender's.
        shift: ClockShift,
        /// On a lane, the position at which their transaction begins.
        unit: Option<Position>,
        /// The origin of the first message, if they have any. The others follow without gaps.
        origin: Option<Origin>,
    },
    /// Adds an entry, or replaces the one at its position. A move is a `Remove` and a `Put`.
    Put {
        /// The backlog.
        backlog: BacklogId,
        /// The entry, with its position.
        entry: Entry,
    },
    /// Removes the entries in a range of positions.
    Remove {
        /// The backlog.
        backlog: BacklogId,
        /// The first position to remove.
        first: Position,
        /// The last position to remove.
        last: Position,
    },
    /// Makes an empty backlog.
    BacklogOpened {
        /// Its number, which must be new.
        backlog: BacklogId,
        /// Its queue or lane.
        place: Place,
    },
    /// Replaces what is known about an outgoing lane.
    Progress {
        /// The lane.
        lane: BacklogId,
        /// Its progress.
        progress: Progress,
    },
    /// Gives the next sender number to a machine.
    SenderMet(MachineName),
    /// Messages from another machine's lane are stored up to a mark.
    Mark {
        /// The sending machine.
        from: Sender,
        /// The sender's number for the lane.
        lane: u32,
        /// Replaces the mark of the same epoch.
        mark: Mark,
    },
    /// The mark of an old epoch is a look-up record from now on.
    MarkSpilled {
        /// The sending machine.
        from: Sender,
        /// The sender's number for the lane.
        lane: u32,
        /// The mark's epoch.
        epoch: Epoch,
    },
    /// Keeps the answer to a numbered commit, for a client that repeats the commit.
    Answered {
        /// The client's session.
        session: SessionId,
        /// The commit's number.
        number: u64,
        /// The client has seen the answers below this number.
        confirmed_below: u64,
        /// An `InOrder` send was refused.
        halts: bool,
        /// The answer.
        answer: Result<Committed, Error>,
    },
    /// Forgets a session.
    SessionClosed(SessionId),
    /// Forgets the unused sessions.
    SessionsExpired {
        /// The sessions last used before this time are forgotten.
        before: TimerTime,
        /// The new era.
        era: u32,
    },
    /// Stores a look-up record, in place of any with the same key.
    LookupRecord {
        /// The key.
        key: LookupKey,
        /// The record.
        record: LookupRecord,
    },
    /// A block of look-up records was copied forward.
    LookupBlockMoved {
        /// Where it was.
        from: Span,
        /// Where it is now.
        to: Span,
    },
    /// Creates a queue, or changes its settings.
    QueueSet {
        /// The queue.
        name: QueueName,
        /// All of its settings.
        settings: QueueSettings,
    },
    /// Deletes a queue whose backlogs are empty.
    QueueDeleted(QueueName),
    /// Describes the messages of a queue.
    Contract {
        /// The queue.
        queue: QueueName,
        /// The description.
        contract: String,
    },
    /// Replaces what is known about another machine.
    Peer {
        /// The machine.
        name: MachineName,
        /// `None` forgets the machine, its aliases and its terms.
        record: Option<PeerRecord>,
    },
    /// Sets or removes an alias.
    Alias {
        /// The other name or address.
        alias: Host,
        /// The machine that it stands for, or `None` to remove the alias.
        name: Option<MachineName>,
    },
    /// Pauses or resumes sending.
    Paused {
        /// The destination.
        host: Host,
        /// One queue there, or `None` for all.
        queue: Option<QueueName>,
        /// False resumes.
        paused: bool,
    },
    /// Sets a group of machines.
    Group {
        /// The group.
        name: MachineName,
        /// Its members. An empty list removes the group.
        members: Vec<MachineName>,
    },
    /// Adds or revokes an access token.
    Token {
        /// The token's hash.
        hash: TokenHash,
        /// Its name and rights, or `None` to revoke it.
        token: Option<TokenView>,
    },
    /// Keeps an incident for the operator.
    Incident(Incident),
    /// Forgets all incidents.
    IncidentsDismissed,
    /// Where the timers of the latest delayed message from a sender's lane were taken to start.
    DelayStart {
        /// The sending machine.
        from: Sender,
        /// The sender's number for the lane.
        lane: u32,
        /// The start on both clocks.
        start: DelayStart,
    },
    /// A program here has asked for receipts to an administration queue on another machine.
    ReceiptRoute {
        /// The machine that will return the receipts.
        host: Host,
        /// Where this node is to send them on to.
        admin_queue: Address,
    },
    /// An ordered take was given leases.
    OrderedGrant {
        /// The first lease. The others follow without gaps.
        first: u64,
        /// The leases' queue and groups.
        grant: OrderedGrant,
    },
    /// Consecutive leases of one ordered grant have ended.
    OrderedLeasesEnded {
        /// The first of them.
        from: u64,
        /// How many at most.
        count: u32,
    },
    /// Replaces what is known about a body file that another machine is sending.
    PartialBody {
        /// The file.
        id: BodyId,
        /// `None` gives the file up.
        partial: Option<PartialBody>,
    },
    /// Replaces the terms of the link to another machine.
    Terms {
        /// The machine.
        name: MachineName,
        /// The terms of both ends.
        terms: LinkTerms,
    },
    /// Something becomes of the messages that a lane has delivered, in a range of positions.
    Copies {
        /// The lane, which must have a backlog for its copies.
        lane: BacklogId,
        /// What becomes of them.
        step: CopyStep,
        /// The first position.
        first: Position,
        /// The last position.
        last: Position,
    },
    /// Replaces what is known about the reports of a lane's receiver.
    Reporting {
        /// The lane, which must have a backlog for its copies.
        lane: BacklogId,
        /// What is known now.
        receiver: Reporting,
    },
    /// A batch follows whose entries have origins.
    Arrival {
        /// The number of their inflow.
        inflow: InflowId,
        /// Where they come from.
        key: InflowKey,
        /// The last position of the batch before, by which a repair notices that one is lost.
        previous: Option<Position>,
        /// The last position of this batch.
        through: Position,
    },
    /// A sender has heard of the gaps of an inflow, and has put its copies back on the lane.
    GapsFilled(InflowKey),
    /// A sender will send nothing again that lies below a position on its lane.
    Confirmed {
        /// The lane, and the epoch in which the position lies.
        key: InflowKey,
        /// The position.
        below: Position,
    },
    /// The store has been put back to an earlier state. All that it holds is possibly doubled.
    Restored {
        /// Names the store from now on.
        life: Epoch,
    },
    /// Idempotency keys that were used until now may be missing.
    KeysLost,
    /// Changes what is known about the fleet.
    Fleet(FleetChange),
    /// Changes the orders that this node has given or taken.
    Orders(OrderChange),
}

/// How a checkpoint's state is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointLayout {
    /// One fixed structure, which is only read.
    Format1,
    /// A series of sections.
    Sections,
}
