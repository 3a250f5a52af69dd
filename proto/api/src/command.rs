//! Commands and their replies.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Address, BodyRange, Commit, Committed, Delivery, Destination, GroupView, Host, LaneView,
    LeaseId, LinkView, MachineName, MessageId, Outgoing, Peek, PeerView, Period, Pong, Priority,
    ProblemKinds, QueueName, QueueSettings, QueueView, Rights, SessionId, Setting, Sighting,
    Source, StatusView, Take, Term, Timestamp, TokenHash, TokenView, Transport, UploadCommit,
    UploadId,
};

/// Who asks. The engine checks each command against it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A program that file permissions let in, or that holds the node. The text names it in logs
    /// and listings.
    Local(String),
    /// The holder of the token with this hash, who has that token's rights.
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
    Renew {
        /// The leases to extend.
        leases: Vec<LeaseId>,
        /// How long they last from now.
        lease: Period,
    },
    /// Answers this connection's waiting take or peek with that request id, empty. [`Reply::Done`]
    Cancel {
        /// The id of the request to end.
        request: u64,
    },
    /// [`Reply::Session`]
    OpenSession,
    /// The client has every answer, and will repeat nothing. [`Reply::Done`]
    CloseSession(SessionId),
    /// Waits until all that now waits for `to` has left, for at most `wait`; with `or_blocked`,
    /// only until it is known why the rest cannot. [`Reply::Outgoing`], with the lanes that had
    /// not finished or that have given messages up.
    AwaitDelivery {
        /// The destination whose outgoing messages are waited for.
        to: Destination,
        /// The longest time to wait.
        wait: Period,
        /// Answer as soon as it is known why the rest cannot leave.
        or_blocked: bool,
    },
    /// [`Reply::Count`]: 1 if it was created, 0 if it was there.
    CreateQueue {
        /// The queue.
        name: QueueName,
        /// The settings that a new queue starts with.
        settings: QueueSettings,
        /// Succeed without a change if the queue exists, instead of refusing.
        if_missing: bool,
    },
    /// Replaces all of its settings. [`Reply::Done`]
    SetQueue {
        /// The queue.
        name: QueueName,
        /// Its new settings.
        settings: QueueSettings,
    },
    /// Deletes the queue with its subqueues and messages. [`Reply::Count`] of messages.
    DeleteQueue(QueueName),
    /// Ends the queue's leases, lifts a fault and makes its retries due. [`Reply::Count`]
    ReleaseQueue(QueueName),
    /// [`Reply::Queues`], with one
    ShowQueue(QueueName),
    /// [`Reply::Queues`], `system$` among them
    ListQueues,
    /// Purges, deletes, moves, resends or redirects messages. [`Reply::Count`]
    Transfer {
        /// The queue or outgoing queues that hold the messages.
        source: Source,
        /// Which of those messages.
        select: Select,
        /// What is done with them.
        action: Action,
    },
    /// [`Reply::Trace`]
    Trace(MessageId),
    /// [`Reply::Outgoing`]
    ListOutgoing,
    /// [`Reply::Count`] of lanes. A pause also covers what is sent later.
    Steer {
        /// The outgoing queues to act on.
        outgoing: Outgoing,
        /// What to do with them.
        steer: Steer,
    },
    /// Where to dial a machine; with `None`, by its name. [`Reply::Done`]
    SetPeer {
        /// The other machine.
        name: MachineName,
        /// Its host and port.
        address: Option<Host>,
    },
    /// Makes `alias` another spelling of `name`, or with `None` forgets it. [`Reply::Done`]
    Alias {
        /// The spelling that addresses use.
        alias: Host,
        /// The member that it stands for.
        name: Option<MachineName>,
    },
    /// [`Reply::Done`]
    BlockPeer {
        /// The other machine.
        name: MachineName,
        /// Whether links with it are refused from now on.
        blocked: bool,
    },
    /// Forgets a machine's address and aliases. Refused while messages wait for it. [`Reply::Done`]
    RemovePeer(MachineName),
    /// [`Reply::Peers`]
    ListPeers,
    /// Replaces a group's members; without any, deletes it. [`Reply::Done`]
    SetGroup {
        /// The group.
        name: MachineName,
        /// All of its members from now on.
        members: Vec<MachineName>,
    },
    /// Adds and removes members in one step. [`Reply::Done`]
    ChangeGroup {
        /// The group.
        name: MachineName,
        /// Machines that become members.
        add: Vec<MachineName>,
        /// Machines that stop being members.
        remove: Vec<MachineName>,
    },
    /// [`Reply::Groups`]
    ListGroups,
    /// Publishes the JSON description of the service behind a queue. [`Reply::Done`]
    PublishContract {
        /// The local queue that the service listens on.
        queue: QueueName,
        /// A [`Contract`](crate::contract::Contract) as JSON.
        contract: String,
    },
    /// From this machine or any member. [`Reply::Contract`]
    ReadContract(Address),
    /// [`Reply::Done`]
    CreateToken {
        /// Names the token in logs and listings.
        name: String,
        /// The hash of its secret, which the caller has drawn.
        hash: TokenHash,
        /// What its holder may do.
        rights: Rights,
    },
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
    Ping {
        /// The machine to call.
        host: Host,
        /// Also ask whether this queue there would take a message from this machine.
        queue: Option<QueueName>,
    },
    /// Sets these and keeps the others. [`Reply::Count`]: 1 if that made a difference, else 0.
    ChangeQueue {
        /// The queue.
        name: QueueName,
        /// Applied in order.
        changes: Vec<Setting>,
    },
    /// [`Reply::Count`]: 1 if an address with this host means this machine, else 0.
    IsHere(Host),
    /// Like [`Self::AwaitDelivery`], for the messages of one priority. [`Reply::Outgoing`]
    AwaitDeliveryAt {
        /// The destination whose outgoing messages are waited for.
        to: Destination,
        /// Only messages of this priority are waited for.
        priority: Priority,
        /// The longest time to wait.
        wait: Period,
        /// Answer as soon as it is known why the rest cannot leave.
        or_blocked: bool,
    },
    /// [`Reply::Outgoing`], with the lanes that a transfer from this source would cover.
    ShowOutgoing(Outgoing),
    /// [`Reply::StatusReport`]
    StatusReport,
    /// [`Reply::OutgoingReport`]
    OutgoingReport,
    /// Begins a body that is sent in pieces. It lasts until a commit uses it, it is dropped, or
    /// its connection ends. [`Reply::Upload`]
    BeginUpload {
        /// Where the message will go. The caller needs the right to send there.
        to: Destination,
        /// The body's size if it is known, so that a body which cannot fit is refused at once.
        size: Option<u64>,
    },
    /// Adds a piece to an upload, and is answered as soon as the disk keeps up. Pieces may be sent
    /// without waiting. A refusal ends the upload. [`Reply::Done`]
    AppendUpload {
        /// The upload.
        upload: UploadId,
        /// At most [`BODY_PIECE_BYTES`](crate::limits::BODY_PIECE_BYTES).
        bytes: Bytes,
    },
    /// Makes an upload ready for a commit, and is answered once it is on disk. A refusal ends the
    /// upload. [`Reply::Count`] of its bytes.
    FinishUpload(UploadId),
    /// Gives up an upload, if it still exists. [`Reply::Done`]
    DropUpload(UploadId),
    /// [`Reply::Committed`]
    CommitUploads(UploadCommit),
    /// Like [`Self::Take`], but a body that lies in a file on this machine is left out, to be read
    /// with [`Self::ReadBody`]. See [`Delivery::is_partial`]. [`Reply::Messages`]
    TakeStreaming(Take),
    /// Like [`Self::Peek`], with bodies left out as by [`Self::TakeStreaming`]. [`Reply::Messages`]
    PeekStreaming(Peek),
    /// [`Reply::Body`]
    ReadBody(BodyRange),
    /// Sets these terms for the link to a machine, and keeps the others. [`Reply::Done`]
    ChangeTerms {
        /// The other machine.
        name: MachineName,
        /// Applied in order.
        changes: Vec<Term>,
    },
    /// [`Reply::PeerReport`]
    PeerReport,
    /// [`Reply::Kept`]
    ListKept,
    /// Like [`Self::Trace`], and also finds the copies of messages that another machine has stored.
    /// [`Reply::Located`]
    Locate(MessageId),
    /// Waits until the receivers have finished with these messages, for at most `wait`. An id that
    /// this machine never sent to `to` counts as finished. [`Reply::Finished`]
    AwaitFinished {
        /// Where the messages were sent.
        to: Destination,
        /// At most [`AWAITED_MESSAGES`](crate::limits::AWAITED_MESSAGES).
        ids: Vec<MessageId>,
        /// The longest time to wait.
        wait: Period,
    },
    /// A command about the machines for which this node is the hub.
    Fleet(crate::FleetCommand),
    /// Shows in the status that the caller has paused, and why. [`Reply::Done`]
    ReportOutage(crate::OutageReport),
    /// Withdraws the caller's report, if there is one. [`Reply::Done`]
    EndOutage {
        /// The report's number.
        id: u64,
        /// Whether the report was detached from its connection.
        detached: bool,
    },
    /// [`Reply::Outages`]
    ListOutages,
    /// Like [`Self::TakeStreaming`], from a program that no message can crash. From now on, a lease
    /// of this connection that ends without a verdict charges nothing. [`Reply::Messages`]
    TakeBlameless(Take),
    /// Where the messages of these leases came from. Refused if any is lost. [`Reply::Origins`]
    Origins(Vec<LeaseId>),
    /// For each feed, the position below which no message is delivered again. [`Reply::Positions`]
    FinalBelow(Vec<crate::Feed>),
}

/// Commands that need the node's keys or files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeCommand {
    /// [`Reply::Invitation`]
    Invite {
        /// The name of the new member.
        name: MachineName,
        /// Where the member will call this node. By default, where this node listens.
        via: Option<Host>,
        /// Invite a name that already has a key, and revoke that key.
        replace: bool,
    },
    /// [`Reply::Done`]
    Join {
        /// The content of the invitation's file.
        invitation: Bytes,
        /// Take the new identity although peers know this node, because its folder is a copy.
        cloned: bool,
    },
    /// A new key for a member. The old one works until the new one is used. [`Reply::Invitation`]
    Renew {
        /// The member.
        name: MachineName,
        /// Where the member will call this node. By default, where this node listens.
        via: Option<Host>,
    },
    /// Revokes every key that a machine has been given. [`Reply::Done`]
    Revoke(MachineName),
    /// Takes in a list that the authority has signed. [`Reply::Count`] of new entries.
    TakeRevocations(Bytes),
    /// Connects once, beside any link, and hangs up. [`Reply::Probed`]
    Probe {
        /// The member that must answer.
        peer: MachineName,
        /// Where to call it.
        address: Host,
        /// The one transport to try.
        transport: Transport,
    },
    /// Reads the settings file again. A bad file is refused, and changes nothing. [`Reply::Reloaded`]
    Reload,
}

/// Which messages a transfer is for. Those that arrive while it runs are left alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Select {
    /// Every message that is there when the transfer begins.
    All,
    /// Refused whole if one is not there.
    Ids(Vec<MessageId>),
    /// The dead letters, or copies in the source journal, that were sent to this machine.
    SentTo(Host),
}

/// What a transfer does with its messages.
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

/// What an operator can do with outgoing queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Steer {
    /// Stop forwarding. Sends are still accepted, and wait.
    Pause,
    /// Go on forwarding after a pause.
    Resume,
    /// Dial now, without waiting for the next try.
    Retry,
    /// Lift the pause of a whole machine, and keep the pauses of its single queues.
    ResumeHost,
    /// Delete the kept copies, and take all that the machine has stored for finished. This is for a
    /// machine that is gone for good. Waiting messages stay.
    Forget,
}

/// The answer to a [`Command`] that was carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// There is nothing more to say.
    Done,
    /// A number, whose meaning the command gives.
    Count(u64),
    /// What became of each send and settle of a commit.
    Committed(Committed),
    /// The messages of a take or a peek. Empty if the wait ran out.
    Messages(Vec<Delivery>),
    /// The leases that could not be renewed.
    Lost(Vec<LeaseId>),
    /// A new session, in which commits can be numbered.
    Session(SessionId),
    /// Local queues, with their settings and counts.
    Queues(Vec<QueueView>),
    /// Outgoing queues, with why their messages wait.
    Outgoing(Vec<LaneView>),
    /// Every place on this machine where the message lies; none once it has left or is settled.
    Trace(Vec<Sighting>),
    /// The machines that the node knows.
    Peers(Vec<PeerView>),
    /// The groups of machines, with their members.
    Groups(Vec<GroupView>),
    /// A published [`Contract`](crate::contract::Contract), as JSON.
    Contract(String),
    /// Tokens with their rights, but without their secrets.
    Tokens(Vec<TokenView>),
    /// The node's health and counts.
    Status(Box<StatusView>),
    /// The secret file's content.
    Invitation(Bytes),
    /// The answer of the machine that was pinged.
    Pong(Pong),
    /// The address that answered.
    Probed(Result<String, DialFailure>),
    /// Converts to a [`StatusReport`].
    StatusReport(Box<(StatusView, ProblemKinds)>),
    /// See [`LaneReport::join`].
    OutgoingReport(Vec<(LaneView, String, Option<crate::TransferProgress>)>),
    /// A new upload.
    Upload(UploadId),
    /// A range of a body, whose checksums the node has verified.
    Body(Bytes),
    /// Each converts to a [`PeerReport`](crate::PeerReport).
    PeerReport(Vec<(PeerView, LinkView)>),
    /// The settings are in force, except for these keys, which need a restart.
    Reloaded(Vec<String>),
    /// The outgoing queues whose receivers report what they have finished with.
    Kept(Vec<crate::KeptView>),
    /// Every place on this machine where the message or a copy of it lies.
    Located(Vec<(Sighting, crate::Whereabouts)>),
    /// How the awaited messages stand.
    Finished(crate::FinishCounts),
    /// The answer to a command about the fleet.
    Fleet(crate::FleetReply),
    /// The programs that have paused, because something that they need is down.
    Outages(Vec<crate::OutageView>),
    /// The origins of leased messages, in the order asked for.
    Origins(Vec<crate::Origins>),
    /// A position for each feed, in the order asked for.
    Positions(Vec<u64>),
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
            Self::Reload => f.write_str("reload the settings"),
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
