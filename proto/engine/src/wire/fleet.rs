//! What a member and its hub say to each other about the fleet.

use serde::{Deserialize, Serialize};
use waypost_api::{Health, Period, Timestamp};
use waypost_storage::state::OrderOutcome;

use super::frozen::{self as format, As};

/// A frame for the engine's part `Fleet`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FleetFrame {
    /// The sender's own health. It names no machine, so none can report about another. Needs the
    /// capability `Reports`.
    Report {
        /// The sender's wall clock, from which the hub works out ages.
        now: Timestamp,
        #[serde(with = "As::<Box<format::Health>>")]
        health: Box<Health>,
    },
    /// The hub has an order for the receiver, which answers with `Fetch`. This frame and all later
    /// ones need the capability `Orders`.
    OrderWaits,
    /// Asks for the oldest order that the hub has no answer to. If none is left, nothing comes.
    Fetch,
    Order(Order),
    /// What became of the order with this token. It is on the sender's disk.
    Answer {
        token: u64,
        #[serde(with = "As::<format::OrderOutcome>")]
        outcome: OrderOutcome,
    },
}

/// The hub's answer to a `Fetch`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Order {
    /// Tells this order from every other, so that it is carried out only once.
    pub(crate) token: u64,
    /// Who gave it at the hub, for the log.
    pub(crate) by: String,
    /// How long ago it was given. The hub reads this after the `Fetch` has come, so the receiver
    /// knows a moment at which the order had not been given, however long either frame took.
    pub(crate) age: Period,
    /// The command as JSON, or `None` if the order is withdrawn and the hub only asks whether it ran.
    pub(crate) instruction: Option<String>,
}
