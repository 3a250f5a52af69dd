//! What the two ends of a lane store about the messages that are not finished.

use serde::{Deserialize, Serialize};

use super::convert::Frozen;
use crate::ids::{BacklogId, Epoch, Sender};
use crate::units::Position;
use crate::values::Run;
use crate::{frozen, values};

/// For each run: how far it begins behind the last position of the run before, how many positions
/// follow its first, and how many of its positions are no members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runs(Vec<(u64, u64, u64)>);

impl Frozen for Runs {
    type Live = values::Runs;

    fn freeze(live: &values::Runs) -> Self {
        let mut previous = Position::MIN;
        let steps = live.0.iter().map(|&Run { first, last, count }| {
            let distance = first - std::mem::replace(&mut previous, last);
            (distance, last - first, last - first - (count - 1))
        });
        Self(steps.collect())
    }

    fn thaw(self) -> values::Runs {
        let mut last = Position::MIN;
        let runs = self.0.into_iter().map(|(distance, following, absent)| {
            let first = last.saturating_add(distance);
            last = first.saturating_add(following);
            Run { first, last, count: (last - first).saturating_sub(absent).saturating_add(1) }
        });
        values::Runs(runs.collect())
    }
}

frozen! {
    struct InflowKey for values::InflowKey { from: Sender, lane: u32, epoch: Epoch }
}

frozen! {
    struct Inflow for values::Inflow { key: InflowKey, through: Position, held: Runs, gaps: Runs }
    defaults { unreported }
}

frozen! {
    struct Keeping for values::Keeping {
        copies: BacklogId,
        receiver: Reporting,
        unprotected: Runs,
        unprotected_total: u64,
        resent_total: u64,
        lost_total: u64,
    }
}

frozen! {
    struct Reporting for values::Reporting {
        life: Option<Epoch>,
        unreported_through: Option<Position>,
        is_renamed: bool,
    }
}

frozen! {
    enum CopyStep for values::CopyStep { Keep, Forgo, Evict, Recall, Refill, Finish, Lose }
}
