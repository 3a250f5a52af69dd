//! What a node shows of itself. As JSON, these are the listings' `--json`.

use serde::{Deserialize, Serialize};

use crate::{Address, Host, MachineName, MessageId, Priority, QueueName, Subqueue, Timestamp};
use crate::{Delivery, QueueSettings, Rights};

/// A local queue's settings and counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueueView {
    /// The queue's name.
    pub name: QueueName,
    /// The settings in force.
    pub settings: QueueSettings,
    /// In the queue itself: `ready + leased + held`.
    pub messages: u64,
    /// Messages that a consumer can take now.
    pub ready: u64,
    /// Messages that consumers hold.
    pub leased: u64,
    /// Stopped by a fault, or passed over by consumers because their group is busy.
    pub held: u64,
    /// A message that failed every attempt stops the queue, or one of its subqueues.
    pub faulted: bool,
    /// In `;retry`.
    pub retrying: u64,
    /// In `;delayed`.
    pub delayed: u64,
    /// In `;poison`.
    pub poison: u64,
    /// What counts against the quota.
    pub bytes: u64,
    /// When its oldest message arrived.
    pub oldest_at: Option<Timestamp>,
    /// Those that hold messages.
    pub subqueues: Vec<SubqueueView>,
    /// Takes that wait for a message.
    pub waiting_consumers: u32,
    /// What the queue waits for. Only `ShowQueue` fills it in.
    pub blockers: Vec<Blocker>,
    /// Whether a service has published its contract here.
    pub has_contract: bool,
    /// Since the node started.
    pub arrived_total: u64,
    /// Since the node started.
    pub settled_total: u64,
}

/// A subqueue's counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SubqueueView {
    /// The part of its address after `;`.
    pub name: Subqueue,
    /// How many messages it holds.
    pub messages: u64,
    /// The size of those messages.
    pub bytes: u64,
    /// When its oldest message arrived.
    pub oldest_at: Option<Timestamp>,
}

/// A message that others wait behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Blocker {
    /// The message's id.
    pub id: MessageId,
    /// Why it holds the others up.
    pub kind: BlockerKind,
    /// Its latest failure. Only those who may receive from the queue see it.
    pub error: Option<String>,
    /// Who holds its lease.
    pub consumer: Option<String>,
    /// When its lease or its rest ends.
    pub until: Option<Timestamp>,
}

/// Why a message holds others up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum BlockerKind {
    /// It failed every attempt, and the queue's policy is to stop.
    Fault,
    /// A consumer holds it, and later messages of its group wait.
    Leased,
    /// It rests in `;retry`, and later messages of its group wait.
    Retrying,
}

/// One outgoing queue: a destination at one priority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LaneView {
    /// The queue that the messages are bound for.
    pub to: Address,
    /// The priority of all its messages.
    pub priority: Priority,
    /// Messages that the other machine has not acknowledged yet.
    pub messages: u64,
    /// The size of those messages.
    pub bytes: u64,
    /// When the oldest of those messages was sent.
    pub oldest_at: Option<Timestamp>,
    /// Whether messages move and, if not, the kind of cause.
    pub state: LaneState,
    /// The cause and the remedy, in one line.
    pub reason: String,
    /// When this state began.
    pub since: Option<Timestamp>,
    /// When the machine is dialled next, while it cannot be reached.
    pub next_try: Option<Timestamp>,
    /// The last acknowledgment.
    pub last_progress: Option<Timestamp>,
    /// Since the node started.
    pub delivered_total: u64,
    /// When a message last expired, was purged or redirected, or proved too large, since the node started.
    pub last_given_up: Option<Timestamp>,
}

/// Whether an outgoing queue's messages move and, if not, the kind of cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum LaneState {
    /// Nothing waits.
    Idle,
    /// The link is up, and messages are on their way.
    Sending,
    /// The first try to reach the machine has not ended yet.
    Connecting,
    /// The machine's name cannot be looked up, or the machine does not answer.
    Unreachable,
    /// The machine answered, but one side does not accept the other.
    Untrusted,
    /// The address names no member; it needs an alias.
    UnknownHost,
    /// An operator has blocked the machine on this node.
    Blocked,
    /// An operator has paused forwarding.
    Paused,
    /// The other machine has no such queue.
    QueueMissing,
    /// The queue on the other machine is at its quota.
    QueueFull,
    /// The queue does not allow this machine to send.
    Forbidden,
    /// The other machine's disk is full.
    DiskFull,
    /// The next message cannot be read from this machine's disk.
    Damaged,
}

impl LaneState {
    /// Whether messages wait for something other than the transfer itself.
    pub fn is_blocked(self) -> bool {
        !matches!(self, Self::Idle | Self::Sending | Self::Connecting)
    }
}

/// Another machine, and the state of the link to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PeerView {
    /// The other machine.
    pub name: MachineName,
    /// As set by an operator or an invitation, or else where it was last seen, here or by a hub.
    pub address: Option<Host>,
    /// Other spellings that addresses may use for it.
    pub aliases: Vec<Host>,
    /// Whether an operator has shut it out of this node.
    pub blocked: bool,
    /// `None` while there is no connection.
    pub transport: Option<Transport>,
    /// The far end of the connection, or its relay.
    pub remote: Option<String>,
    /// The link's measured round trip.
    pub round_trip_ms: Option<u64>,
    /// When it came up or went down.
    pub since: Option<Timestamp>,
    /// Why there is no connection.
    pub problem: Option<String>,
    /// When the machine is dialled next, while it cannot be reached.
    pub next_try: Option<Timestamp>,
    /// Messages that wait for it.
    pub waiting: u64,
}

/// What carries a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Transport {
    /// QUIC over UDP, which is preferred.
    Quic,
    /// TLS over TCP, for networks that block UDP.
    Tcp,
    /// TLS from end to end, through a member that both sides can reach.
    Relay,
}

impl std::fmt::Display for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Quic => "QUIC",
            Self::Tcp => "TCP",
            Self::Relay => "a relay",
        })
    }
}

/// A node's answer to a ping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pong {
    /// The machine that answered.
    pub name: MachineName,
    /// Its version of Waypost.
    pub version: String,
    /// The time on its wall clock.
    pub now: Timestamp,
    /// Why the queue that was named would not take a message from the caller.
    pub obstacle: Option<(LaneState, String)>,
}

/// A named set of machines, to all of which one send can go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GroupView {
    /// The group's name.
    pub name: MachineName,
    /// The machines that get a copy.
    pub members: Vec<MachineName>,
}

/// An access token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TokenView {
    /// Names the token in logs and listings.
    pub name: String,
    /// What its holder may do.
    pub rights: Rights,
    /// When it was created.
    pub created_at: Timestamp,
}

/// A message found by `Trace`. Its body is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// The queue that holds it or, if it is outgoing, that it is bound for.
    pub place: Address,
    /// Whether it waits on this machine to be forwarded.
    pub outgoing: bool,
    /// Why it is there, in one line.
    pub why: String,
    /// Its properties and history.
    pub message: Delivery,
}

/// A node's health and counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StatusView {
    /// This machine's name.
    pub name: MachineName,
    /// Other spellings of this machine.
    pub aliases: Vec<Host>,
    /// Its version of Waypost.
    pub version: String,
    /// When the node last started.
    pub started_at: Timestamp,
    /// The time on its wall clock.
    pub now: Timestamp,
    /// How many queues it has.
    pub queues: u64,
    /// In private queues and their subqueues, without journals.
    pub queued: u64,
    /// Messages that wait to be forwarded.
    pub outgoing: u64,
    /// Messages in the system's dead-letter queue.
    pub dead_letters: u64,
    /// Of all stored messages.
    pub message_bytes: u64,
    /// Of the log with its body files.
    pub disk_bytes: u64,
    /// Programs that are connected now.
    pub clients: u64,
    /// The machines that it knows.
    pub peers: Vec<PeerView>,
    /// What holds messages up now, or needs a person. Empty on a healthy node.
    pub problems: Vec<String>,
    /// What has happened and should be known. They stay until they are dismissed.
    pub incidents: Vec<Incident>,
    /// Messages counted since the node started.
    pub totals: Totals,
}

/// Something that has happened to a node, and that an operator should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Incident {
    /// When it happened.
    pub at: Timestamp,
    /// What kind of thing happened.
    pub kind: IncidentKind,
    /// The cause and the remedy, for a person.
    pub text: String,
}

/// The kinds of incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum IncidentKind {
    /// Two live nodes have one identity.
    Clone,
    /// A node's store was wiped, put back from a copy, or cloned.
    Rollback,
    /// A node went on from a snapshot of its memory, and numbered messages twice.
    Fork,
    /// A receiver no longer has messages that it acknowledged.
    DataLost,
    /// Stored data failed its checksum, or a repair left something out.
    Damage,
    /// A write or sync failed, and the store was opened again.
    StoreFailure,
    /// The backlog for a machine had no room for receipts that it asked for.
    ReceiptsDropped,
}

/// Messages counted since the node started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Totals {
    /// Accepted from programs.
    pub sent: u64,
    /// Acknowledged by other machines.
    pub forwarded: u64,
    /// Stored for other machines.
    pub arrived: u64,
    /// Completed by consumers.
    pub settled: u64,
    /// Attempts that failed.
    pub failed: u64,
    /// Moved to `;poison`.
    pub poisoned: u64,
    /// Turned into dead letters.
    pub dead_lettered: u64,
    /// Purged, deleted, or dropped by a queue's policy.
    pub discarded: u64,
}
