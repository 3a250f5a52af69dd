//! The status, the queues and the outgoing queues, together with what holds them up.
//!
//! The layouts of [`StatusView`], [`QueueView`] and [`LaneView`] are released, so what is newer travels
//! beside them, in a tuple or in a reply of its own. In JSON, the two are one object.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{Host, KeptView, LaneView, OutageView, QueueName, QueueView, StatusView};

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

/// A queue, with its consumers that have paused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QueueReport {
    /// The queue's settings and counts.
    #[serde(flatten)]
    pub queue: QueueView,
    /// The consumers of the queue and its subqueues that wait for something that is down.
    pub outages: Vec<OutageView>,
}

impl QueueReport {
    /// Joins queues with the reply to [`ListOutages`](crate::Command::ListOutages).
    pub fn join(queues: Vec<QueueView>, outages: Vec<OutageView>) -> Vec<Self> {
        let mut by_queue = BTreeMap::<QueueName, Vec<OutageView>>::new();
        for outage in outages {
            if let Some(name) = outage.local_queue() {
                by_queue.entry(name.clone()).or_default().push(outage);
            }
        }
        let reports = queues.into_iter().map(|queue| {
            let outages = by_queue.remove(&queue.name).unwrap_or_default();
            Self { queue, outages }
        });
        reports.collect()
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
    /// How far the large message or transaction at the front has got, once it has set out.
    pub transfer: Option<TransferProgress>,
    /// What the other machine has stored and not finished with. Not set until that machine has
    /// shown that it reports this.
    pub copies: Option<KeptView>,
}

impl LaneReport {
    /// Joins the replies to [`OutgoingReport`](crate::Command::OutgoingReport) and
    /// [`ListKept`](crate::Command::ListKept).
    pub fn join(
        lanes: Vec<(LaneView, String, Option<TransferProgress>)>,
        kept: Vec<KeptView>,
    ) -> Vec<Self> {
        let mut kept: BTreeMap<_, _> =
            kept.into_iter().map(|view| ((view.to.clone(), view.priority), view)).collect();
        let reports = lanes.into_iter().map(|(lane, kind, transfer)| {
            let copies = kept.remove(&(lane.to.clone(), lane.priority));
            Self { lane, kind, transfer, copies }
        });
        reports.collect()
    }
}

/// How much of a large message or transaction has been sent to the other machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TransferProgress {
    /// The bytes that have left this machine. After a broken link, the last few are sent again.
    pub sent_bytes: u64,
    /// The bytes of the whole message or transaction.
    pub total_bytes: u64,
}

impl Display for TransferProgress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let percent = u128::from(self.sent_bytes) * 100 / u128::from(self.total_bytes.max(1));
        write!(f, "{percent}% of {}", ByteSize(self.total_bytes))
    }
}
