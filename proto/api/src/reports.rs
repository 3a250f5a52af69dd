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
    pub text: String,
    /// The other machine that it is about.
    pub host: Option<Host>,
    pub queue: Option<QueueName>,
    /// How many messages it concerns.
    pub messages: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ProblemKinds {
    /// The problems that `problems` lists, in the same order.
    pub problem_details: Vec<ProblemView>,
    /// How many problems there are of each kind, those too that the lists leave out.
    pub problem_counts: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct StatusReport {
    #[serde(flatten)]
    pub status: StatusView,
    #[serde(flatten)]
    pub kinds: ProblemKinds,
}

impl From<Box<(StatusView, ProblemKinds)>> for StatusReport {
    fn from(pair: Box<(StatusView, ProblemKinds)>) -> Self {
        let (status, kinds) = *pair;
        Self { status, kinds }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LaneReport {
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
