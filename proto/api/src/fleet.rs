//! The fleet: the machines that a hub has invited or that report to it, as the hub sees them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Findings, FleetTarget, Instruction, MachineName, OrderCommand, OrderView, Period, Timestamp,
};

/// A machine may be without a link for this long, unless an operator has set another time.
pub const USUALLY_EXPECTED_WITHIN: Period = Period::seconds(3600);

/// A command about the fleet. Each variant names its reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FleetCommand {
    /// [`FleetReply::Machines`]
    List,
    /// Says for how long machines may be without a link. [`Reply::Done`](crate::Reply::Done)
    Expect {
        /// A machine's own time counts before those of its groups, of which the longest counts.
        target: FleetTarget,
        /// `None` takes the setting back.
        within: Option<Period>,
    },
    /// Gives, lists or cancels orders.
    Orders(OrderCommand),
    /// What a hub makes of [`OrderCommand::Ask`] for the machine that it asks. [`FleetReply::Findings`]
    Inspect {
        /// Who has asked at the hub, for the log.
        by: String,
        /// The question.
        instruction: Instruction,
    },
}

/// The answer to a [`FleetCommand`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FleetReply {
    /// Every machine of the fleet, the worst first.
    Machines(Vec<MachineView>),
    /// Orders, and what their machines have answered.
    Orders(Vec<OrderView>),
    /// Another machine's answer to a question.
    Findings(Findings),
}

/// What a member tells its hub about itself. It holds no text that a user or a program has written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Its version of Waypost.
    pub version: String,
    /// Messages in private queues and their subqueues, without journals.
    pub queued: u64,
    /// Messages that wait to be forwarded.
    pub outgoing: u64,
    /// When the oldest of those was sent.
    pub oldest_outgoing_at: Option<Timestamp>,
    /// Messages in `;poison` subqueues.
    pub poison: u64,
    /// Messages in the system's dead-letter queue.
    pub dead_letters: u64,
    /// The size of all stored messages.
    pub message_bytes: u64,
    /// The free space on the volume of its folder, if the system tells.
    pub free_disk_bytes: Option<u64>,
    /// How many problems it has of each kind. Its incidents count as the kind `incident`.
    pub problems: BTreeMap<String, u64>,
    /// Whether it takes orders from the hub that gets this report.
    pub managed: bool,
}

/// A machine of the fleet. Its counts are those of its latest report, and missing until the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct MachineView {
    /// The machine's name.
    pub name: MachineName,
    /// How it is doing, in a word.
    pub state: MachineState,
    /// The kinds of its problems: those that it has reported, and `overdue` or `never_seen`.
    pub problems: Vec<String>,
    /// Whether it has a link to this node now.
    pub linked: bool,
    /// When it last had one.
    pub last_seen: Option<Timestamp>,
    /// For how long it may be without one.
    pub expected_within: Period,
    /// This node's groups of which it is a member.
    pub groups: Vec<MachineName>,
    /// Messages that wait for it on this node.
    pub waiting: u64,
    /// When its latest report came. A machine reports only when it links and when something changes.
    pub reported_at: Option<Timestamp>,
    /// Its version of Waypost.
    pub version: Option<String>,
    /// Messages in its private queues and their subqueues, without journals.
    pub queued: Option<u64>,
    /// Messages that wait on it to be forwarded.
    pub outgoing: Option<u64>,
    /// When the oldest of those was sent, by this node's clock.
    pub oldest_outgoing_at: Option<Timestamp>,
    /// Messages in its `;poison` subqueues.
    pub poison: Option<u64>,
    /// Messages in its dead-letter queue.
    pub dead_letters: Option<u64>,
    /// The size of all its stored messages.
    pub message_bytes: Option<u64>,
    /// The free space on the volume of its folder.
    pub free_disk_bytes: Option<u64>,
    /// Bytes that this node has sent to it over the network since this node started.
    pub sent_bytes: u64,
    /// Bytes that this node has received from it in that time.
    pub received_bytes: u64,
    /// Whether it takes orders from this node.
    pub managed: Option<bool>,
}

/// How a machine of the fleet is doing, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum MachineState {
    /// Its latest report has a problem.
    Faulty,
    /// It has been without a link for longer than expected.
    Overdue,
    /// It has no link, which is still within the expected time.
    Off,
    /// It has never had a link, and was invited less than the expected time ago.
    Invited,
    /// It is linked, and has reported no problem.
    Ok,
}
