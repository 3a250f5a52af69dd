//! The status and the outgoing queues, together with the kinds of their problems.
//!
//! The layouts of [`StatusView`] and [`LaneView`] are released, so a reply carries the kinds beside
//! them, as a pair. In JSON, the two halves of a pair are one object.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Host, QueueName};
use crate::{LaneView, StatusView};

/// One entry of a status's `problems`, for a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ProblemView {
    /// A stable word, such as `disk_full` or `no_answer`. Later releases may add more.
    pub kind: String,
    /// The cause and the remedy, for a person.
    pub text: String,
    /// The other machine that it is about.
    pub host: Option<Host>,
    /// The queue that it is about.
    pub queue: Option<QueueName>,
    /// How many messages it concerns.
    pub messages: Option<u64>,
}

/// A status's problems as data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ProblemKinds {
    /// The problems that `problems` lists, in the same order.
    pub problem_details: Vec<ProblemView>,
    /// How many problems there are of each kind, those too that the lists leave out.
    pub problem_counts: BTreeMap<String, u64>,
}

/// A node's status, with the kinds of its problems.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StatusReport {
    /// The counts, the peers and the problems as sentences.
    #[serde(flatten)]
    pub status: StatusView,
    /// The same problems as data.
    #[serde(flatten)]
    pub kinds: ProblemKinds,
}

impl From<Box<(StatusView, ProblemKinds)>> for StatusReport {
    fn from(pair: Box<(StatusView, ProblemKinds)>) -> Self {
        let (status, kinds) = *pair;
        Self { status, kinds }
    }
}

/// An outgoing queue, with the kind of reason for which it waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LaneReport {
    /// The outgoing queue's counts and state.
    #[serde(flatten)]
    pub lane: LaneView,
    /// A stable word for `reason`, finer than `state`. Later releases may add more.
    pub kind: String,
}

impl From<(LaneView, String)> for LaneReport {
    fn from((lane, kind): (LaneView, String)) -> Self {
        Self { lane, kind }
    }
}
