//! Commands and their replies.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Address, Commit, Committed, Delivery, Destination, GroupView, Host, LaneView, LeaseId,
    MachineName, MessageId, Outgoing, Peek, PeerView, Period, Pong, Priority, ProblemKinds,
    QueueName, QueueSettings, QueueView, Rights, SessionId, Setting, Sighting, Source, StatusView,
    Take, Timestamp, TokenHash, TokenView, Transport,
};

/// Who asks. The engine checks each command against it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A program that file permissions let in, or that holds the node. The text names it in logs
    /// and listings.
    Local(String),
    Token(TokenHash),
    /// Another member, over the link.
    Machine(MachineName),
}

/// Each variant names its reply. A change is answered once it is on disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// [`Reply::Committed`]
    Commit(Commit),
    /// [`Reply::Messages`]
    Take(Take),
    /// [`Reply::Messages`]
    Peek(Peek),
    /// Extends leases to `lease` from now. [`Reply::Lost`]
    Renew { leases: Vec<LeaseId>, lease: Period },
    /// Answers this connection's waiting take or peek with that request id, empty. [`Reply::Done`]
    Cancel { request: u64 },
    /// [`Reply::Session`]
    OpenSession,
    /// The client has every answer, and will repeat nothing. [`Reply::Done`]
    CloseSession(SessionId),
    /// Waits until all that now waits for `to` has left, for at most `wait`; with `or_blocked`,
    /// only until it is known why the rest cannot. [`Reply::Outgoing`], with the lanes that had
    /// not finished or that have given messages up.
    AwaitDelivery { to: Destination, wait: Period, or_blocked: bool },
    /// [`Reply::Count`]: 1 if it was created, 0 if it was there.
    CreateQueue { name: QueueName, settings: QueueSettings, if_missing: bool },
    /// Replaces all of its settings. [`Reply::Done`]
    SetQueue { name: QueueName, settings: QueueSettings },
    /// Deletes the queue with its subqueues and messages. [`Reply::Count`] of messages.
    DeleteQueue(QueueName),
    /// Ends the queue's leases, lifts a fault and makes its retries due. [`Reply::Count`]
    ReleaseQueue(QueueName),
    /// [`Reply::Queues`], with one
    ShowQueue(QueueName),
    /// [`Reply::Queues`], `system$` among them
    ListQueues,
    /// Purges, deletes, moves, resends or redirects messages. [`Reply::Count`]
    Transfer { source: Source, select: Select, action: Action },
    /// [`Reply::Trace`]
    Trace(MessageId),
    /// [`Reply::Outgoing`]
    ListOutgoing,
    /// [`Reply::Count`] of lanes. A pause also covers what is sent later.
    Steer { outgoing: Outgoing, steer: Steer },
    /// Where to dial a machine; with `None`, by its name. [`Reply::Done`]
    SetPeer { name: MachineName, address: Option<Host> },
    /// Makes `alias` another spelling of `name`, or with `None` forgets it. [`Reply::Done`]
    Alias { alias: Host, name: Option<MachineName> },
    /// [`Reply::Done`]
    BlockPeer { name: MachineName, blocked: bool },
    /// Forgets a machine's address and aliases. Refused while messages wait for it. [`Reply::Done`]
    RemovePeer(MachineName),
    /// [`Reply::Peers`]
    ListPeers,
    /// Replaces a group's members; without any, deletes it. [`Reply::Done`]
    SetGroup { name: MachineName, members: Vec<MachineName> },
    /// Adds and removes members in one step. [`Reply::Done`]
    ChangeGroup { name: MachineName, add: Vec<MachineName>, remove: Vec<MachineName> },
    /// [`Reply::Groups`]
    ListGroups,
    /// Publishes the JSON description of the service behind a queue. [`Reply::Done`]
    PublishContract { queue: QueueName, contract: String },
    /// From this machine or any member. [`Reply::Contract`]
    ReadContract(Address),
    /// [`Reply::Done`]
    CreateToken { name: String, hash: TokenHash, rights: Rights },
    /// [`Reply::Done`]
    RevokeToken(String),
    /// [`Reply::Tokens`]
    ListTokens,
    /// [`Reply::Tokens`], with the caller's own if it has one
    WhoAmI,
    /// [`Reply::Status`]
    Status,
    /// Clears those from this time or before, so that none goes unseen. [`Reply::Count`]
    DismissIncidents(Timestamp),
    /// Checked by the engine and carried out by the node around it.
    Node(NodeCommand),
    /// A live call to a machine, this one included. [`Reply::Pong`]
    Ping { host: Host, queue: Option<QueueName> },
    /// Sets these and keeps the others. [`Reply::Count`]: 1 if that made a difference, else 0.
    ChangeQueue { name: QueueName, changes: Vec<Setting> },
    /// [`Reply::Count`]: 1 if an address with this host means this machine, else 0.
    IsHere(Host),
    /// Like [`Self::AwaitDelivery`], for the messages of one priority. [`Reply::Outgoing`]
    AwaitDeliveryAt { to: Destination, priority: Priority, wait: Period, or_blocked: bool },
    /// [`Reply::Outgoing`], with the lanes that a transfer from this source would cover.
    ShowOutgoing(Outgoing),
    /// [`Reply::StatusReport`]
    StatusReport,
    /// [`Reply::OutgoingReport`]
    OutgoingReport,
}

/// Commands that need the node's keys or files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeCommand {
    /// [`Reply::Invitation`]
    Invite { name: MachineName, via: Option<Host>, replace: bool },
    /// [`Reply::Done`]
    Join { invitation: Bytes, cloned: bool },
    /// A new key for a member. The old one works until the new one is used. [`Reply::Invitation`]
    Renew { name: MachineName, via: Option<Host> },
    /// Revokes every key that a machine has been given. [`Reply::Done`]
    Revoke(MachineName),
    /// Takes in a list that the authority has signed. [`Reply::Count`] of new entries.
    TakeRevocations(Bytes),
    /// Connects once, beside any link, and hangs up. [`Reply::Probed`]
    Probe { peer: MachineName, address: Host, transport: Transport },
}

/// Which messages a transfer is for. Those that arrive while it runs are left alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Select {
    All,
    /// Refused whole if one is not there.
    Ids(Vec<MessageId>),
    /// The dead letters, or copies in the source journal, that were sent to this machine.
    SentTo(Host),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Removes them for good. Senders that asked for receipts are told.
    Discard,
    /// Makes them dead letters at their senders.
    DeadLetter,
    /// Returns dead letters to their destination, and messages in a subqueue to their queue.
    Resend,
    /// To a queue or subqueue here, or to a queue on another machine.
    Move(Address),
    /// Outgoing messages, to the same queue on another machine.
    Redirect(Host),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Steer {
    Pause,
    Resume,
    /// Dial now, without waiting for the next try.
    Retry,
    /// Lift the pause of a whole machine, and keep the pauses of its single queues.
    ResumeHost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Count(u64),
    Committed(Committed),
    Messages(Vec<Delivery>),
    /// The leases that could not be renewed.
    Lost(Vec<LeaseId>),
    Session(SessionId),
    Queues(Vec<QueueView>),
    Outgoing(Vec<LaneView>),
    /// Every place on this machine where the message lies; none once it has left or is settled.
    Trace(Vec<Sighting>),
    Peers(Vec<PeerView>),
    Groups(Vec<GroupView>),
    Contract(String),
    Tokens(Vec<TokenView>),
    Status(Box<StatusView>),
    /// The secret file's content.
    Invitation(Bytes),
    Pong(Pong),
    /// The address that answered.
    Probed(Result<String, DialFailure>),
    /// Converts to a [`StatusReport`].
    StatusReport(Box<(StatusView, ProblemKinds)>),
    /// Each converts to a [`LaneReport`].
    OutgoingReport(Vec<(LaneView, String)>),
}

/// For the log of who did what.
impl std::fmt::Display for NodeCommand {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Invite { name, .. } => write!(f, "invite {name}"),
            Self::Join { .. } => f.write_str("join a network"),
            Self::Renew { name, .. } => write!(f, "renew the key of {name}"),
            Self::Revoke(name) => write!(f, "revoke the keys of {name}"),
            Self::TakeRevocations(_) => f.write_str("take a list of revoked keys"),
            Self::Probe { peer, transport, .. } => write!(f, "probe {peer} over {transport}"),
        }
    }
}

/// Why a try to connect to a peer failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DialFailure {
    /// The name could not be looked up; the text says why.
    Unresolved(String),
    /// No answer, or the network refused; the text says which.
    NoAnswer(String),
    /// One side did not accept the other's certificate or protocol version.
    Untrusted(String),
    /// A member answered, but not the one that was meant.
    WrongName(MachineName),
}
