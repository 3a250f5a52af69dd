//! Orders: management commands that a hub has carried out on other machines.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::{MachineName, Period, Timestamp};

/// How long an order waits for a machine that is off, unless it is given another time.
pub const USUAL_ORDER_LIFETIME: Period = Period::seconds(7 * 86_400);

/// A command about orders. Each variant names its reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OrderCommand {
    /// Has machines carry out a command that changes something, each as soon as it has a link.
    /// [`FleetReply::Orders`](crate::FleetReply::Orders), with the new order, once that is on disk.
    Give {
        /// A group stands for those that are its members now.
        target: FleetTarget,
        /// What they are to do.
        instruction: Instruction,
        /// A machine that has not begun within this time never does.
        expires_in: Period,
    },
    /// [`FleetReply::Orders`](crate::FleetReply::Orders), the latest first.
    List {
        /// Only this order.
        id: Option<OrderId>,
        /// Only the orders for this machine, and of each only its part.
        machine: Option<MachineName>,
    },
    /// Takes an order back from the machines that have not begun it.
    /// [`FleetReply::Orders`](crate::FleetReply::Orders), with that order.
    Cancel(OrderId),
    /// Has a linked machine answer a command that only looks. Nothing is stored.
    /// [`FleetReply::Findings`](crate::FleetReply::Findings)
    Ask {
        /// The machine to ask.
        machine: MachineName,
        /// The question.
        instruction: Instruction,
    },
}

/// One machine, or the members of a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FleetTarget {
    /// The machine of this name.
    Machine(MachineName),
    /// The members of the group of this name.
    Group(MachineName),
}

impl Display for FleetTarget {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine(name) => name.fmt(f),
            Self::Group(name) => write!(f, "the group {name}"),
        }
    }
}

/// The number of an order on the hub that has given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct OrderId(pub u64);

impl Display for OrderId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A [`Command`](crate::Command) for another machine, as JSON.
///
/// That machine may run another version, and JSON names every variant and field. So a command that
/// it does not know is refused with a cause, and is never taken for another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction(pub String);

/// Another machine's [`Reply`](crate::Reply) to a question, as JSON for the same reason as an [`Instruction`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings(pub String);

/// An order, and what each machine has answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct OrderView {
    /// Its number.
    pub id: OrderId,
    /// What is to be done, for a person.
    pub action: String,
    /// The group that it was given to, if any.
    pub group: Option<MachineName>,
    /// Who gave it, as the log names them.
    pub by: String,
    /// When it was given.
    pub given_at: Timestamp,
    /// When it runs out for the machines that have not begun it.
    pub expires_at: Timestamp,
    /// The machines that it is for, by name.
    pub machines: Vec<OrderProgress>,
}

/// How far one machine is with an order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct OrderProgress {
    /// The machine.
    pub name: MachineName,
    /// How far it is.
    pub state: OrderState,
    /// Whether it has a link now, and a version of Waypost that knows orders.
    pub reachable: bool,
    /// When its answer came.
    pub answered_at: Option<Timestamp>,
    /// The number with which the command answers, such as how many messages it took.
    pub count: Option<u64>,
    /// Why it has failed, or why its outcome is unknown.
    pub error: Option<String>,
}

/// How far one machine is with an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum OrderState {
    /// The machine has refused it, or has stopped part of the way.
    Failed,
    /// The machine has begun it, and cannot tell how it ended. It is not carried out again.
    Unknown,
    /// It has run out before the machine began it.
    Expired,
    /// It has not left the hub.
    Waiting,
    /// It has left the hub, and the answer has not come.
    Sent,
    /// It was taken back before the machine began it.
    Cancelled,
    /// The machine has carried it out.
    Done,
}

impl OrderState {
    /// Whether the machine has yet to answer.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Sent)
    }
}
