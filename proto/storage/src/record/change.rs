//! The changes that the log records.

use waypost_api::{
    Address, Committed, Error, Host, Incident, MachineName, QueueName, QueueSettings, SessionId,
    TokenHash, TokenView,
};

use crate::Epoch;
use crate::backlog::{BacklogId, Entry, Place};
use crate::io::Span;
use crate::state::{
    DelayStart, LogTime, LookupKey, LookupRecord, Mark, OrderedGrant, PeerRecord, Progress, Sender,
};
use crate::{ClockShift, Position, TimerTime};

/// One change of durable state. `format::Record` is its stored form.
#[derive(Clone, Debug)]
pub enum Change {
    /// `len` bytes follow, which other changes point to.
    Data {
        len: u32,
    },
    /// The whole state, in a frame of its own with the pages and facts that it points to.
    Checkpoint {
        state: Span,
        layout: CheckpointLayout,
    },
    /// The time of the changes that follow.
    Time(LogTime),
    Started {
        name: MachineName,
        epoch: Epoch,
    },
    /// The envelopes in `messages` go to the end of a backlog, from position `first` on.
    Add {
        backlog: BacklogId,
        first: Position,
        messages: Span,
        from: Sender,
        /// This node's timer clock less the sender's.
        shift: ClockShift,
        /// Where the transaction that they belong to begins on this lane.
        unit: Option<Position>,
    },
    /// Adds an entry, or replaces the one at its position. A move is a `Remove` and a `Put`.
    Put {
        backlog: BacklogId,
        entry: Entry,
    },
    /// Every entry from position `first` to `last`.
    Remove {
        backlog: BacklogId,
        first: Position,
        last: Position,
    },
    BacklogOpened {
        backlog: BacklogId,
        place: Place,
    },
    Progress {
        lane: BacklogId,
        progress: Progress,
    },
    /// Gives the next sender number to a machine.
    SenderMet(MachineName),
    Mark {
        from: Sender,
        lane: u32,
        mark: Mark,
    },
    /// The mark of this epoch is among the facts from now on.
    MarkSpilled {
        from: Sender,
        lane: u32,
        epoch: Epoch,
    },
    Answered {
        session: SessionId,
        number: u64,
        confirmed_below: u64,
        /// An `InOrder` send was refused.
        halts: bool,
        answer: Result<Committed, Error>,
    },
    SessionClosed(SessionId),
    /// Forgets the sessions last used before this reading of the timer clock.
    SessionsExpired {
        before: TimerTime,
        era: u32,
    },
    LookupRecord {
        key: LookupKey,
        record: LookupRecord,
    },
    /// A block of facts was copied forward.
    FactsMoved {
        from: Span,
        to: Span,
    },
    QueueSet {
        name: QueueName,
        settings: QueueSettings,
    },
    /// Its backlogs are empty by now.
    QueueDeleted(QueueName),
    Contract {
        queue: QueueName,
        contract: String,
    },
    Peer {
        name: MachineName,
        record: Option<PeerRecord>,
    },
    Alias {
        alias: Host,
        name: Option<MachineName>,
    },
    Paused {
        host: Host,
        queue: Option<QueueName>,
        paused: bool,
    },
    Group {
        name: MachineName,
        members: Vec<MachineName>,
    },
    Token {
        hash: TokenHash,
        token: Option<TokenView>,
    },
    Incident(Incident),
    IncidentsDismissed,
    /// Where the timers of the latest delayed message from a sender's lane were taken to start.
    DelayStart {
        from: Sender,
        lane: u32,
        start: DelayStart,
    },
    /// A program here has asked `host` for receipts to an administration queue on another machine.
    ReceiptRoute {
        host: Host,
        admin_queue: Address,
    },
    /// An ordered take was given the leases from `first` on.
    OrderedGrant {
        first: u64,
        grant: OrderedGrant,
    },
    /// Up to `count` leases of one ordered grant have ended, from lease `from` on.
    OrderedLeasesEnded {
        from: u64,
        count: u32,
    },
}

/// How a checkpoint's state is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointLayout {
    Format1,
    Sections,
}
