//! What a node shows of itself. As JSON, these are the listings' `--json`.

use serde::{Deserialize, Serialize};

use crate::{Address, Host, MachineName, MessageId, Priority, QueueName, Subqueue, Timestamp};
use crate::{Delivery, QueueSettings, Rights};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueueView {
    pub name: QueueName,
    pub settings: QueueSettings,
    /// In the queue itself: `ready + leased + held`.
    pub messages: u64,
    pub ready: u64,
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
    pub oldest_at: Option<Timestamp>,
    /// Those that hold messages.
    pub subqueues: Vec<SubqueueView>,
    /// Takes that wait for a message.
    pub waiting_consumers: u32,
    /// What the queue waits for. Only `ShowQueue` fills it in.
    pub blockers: Vec<Blocker>,
    pub has_contract: bool,
    /// Since the node started.
    pub arrived_total: u64,
    /// Since the node started.
    pub settled_total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SubqueueView {
    pub name: Subqueue,
    pub messages: u64,
    pub bytes: u64,
    pub oldest_at: Option<Timestamp>,
}

/// A message that others wait behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Blocker {
    pub id: MessageId,
    pub kind: BlockerKind,
    /// Its latest failure. Only those who may receive from the queue see it.
    pub error: Option<String>,
    /// Who holds its lease.
    pub consumer: Option<String>,
    /// When its lease or its rest ends.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum BlockerKind {
    Fault,
    Leased,
    Retrying,
}

/// One outgoing queue: a destination at one priority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LaneView {
    pub to: Address,
    pub priority: Priority,
    pub messages: u64,
    pub bytes: u64,
    pub oldest_at: Option<Timestamp>,
    pub state: LaneState,
    /// The cause and the remedy, in one line.
    pub reason: String,
    /// When this state began.
    pub since: Option<Timestamp>,
    pub next_try: Option<Timestamp>,
    /// The last acknowledgment.
    pub last_progress: Option<Timestamp>,
    /// Since the node started.
    pub delivered_total: u64,
    /// When a message last expired, was purged or redirected, or proved too large, since the node started.
    pub last_given_up: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum LaneState {
    /// Nothing waits.
    Idle,
    Sending,
    /// The first try to reach the machine has not ended yet.
    Connecting,
    Unreachable,
    /// The machine answered, but one side does not accept the other.
    Untrusted,
    /// The address names no member; it needs an alias.
    UnknownHost,
    Blocked,
    Paused,
    QueueMissing,
    QueueFull,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PeerView {
    pub name: MachineName,
    /// As set by an operator or an invitation, or else where it was last seen, here or by a hub.
    pub address: Option<Host>,
    pub aliases: Vec<Host>,
    pub blocked: bool,
    /// `None` while there is no connection.
    pub transport: Option<Transport>,
    /// The far end of the connection, or its relay.
    pub remote: Option<String>,
    pub round_trip_ms: Option<u64>,
    /// When it came up or went down.
    pub since: Option<Timestamp>,
    /// Why there is no connection.
    pub problem: Option<String>,
    pub next_try: Option<Timestamp>,
    /// Messages that wait for it.
    pub waiting: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Transport {
    Quic,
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
    pub name: MachineName,
    pub version: String,
    pub now: Timestamp,
    /// Why the queue that was named would not take a message from the caller.
    pub obstacle: Option<(LaneState, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GroupView {
    pub name: MachineName,
    pub members: Vec<MachineName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TokenView {
    pub name: String,
    pub rights: Rights,
    pub created_at: Timestamp,
}

/// A message found by `Trace`. Its body is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// The queue that holds it or, if it is outgoing, that it is bound for.
    pub place: Address,
    pub outgoing: bool,
    /// Why it is there, in one line.
    pub why: String,
    pub message: Delivery,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StatusView {
    pub name: MachineName,
    /// Other spellings of this machine.
    pub aliases: Vec<Host>,
    pub version: String,
    pub started_at: Timestamp,
    pub now: Timestamp,
    pub queues: u64,
    /// In private queues and their subqueues, without journals.
    pub queued: u64,
    pub outgoing: u64,
    pub dead_letters: u64,
    /// Of all stored messages.
    pub message_bytes: u64,
    /// Of the log's files.
    pub disk_bytes: u64,
    pub clients: u64,
    pub peers: Vec<PeerView>,
    /// What holds messages up now, or needs a person. Empty on a healthy node.
    pub problems: Vec<String>,
    /// What has happened and should be known. They stay until they are dismissed.
    pub incidents: Vec<Incident>,
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Incident {
    pub at: Timestamp,
    pub kind: IncidentKind,
    pub text: String,
}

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
    pub settled: u64,
    pub failed: u64,
    pub poisoned: u64,
    pub dead_lettered: u64,
    /// Purged, deleted, or dropped by a queue's policy.
    pub discarded: u64,
}
