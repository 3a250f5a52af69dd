//! What a store knows about having been put back from a copy.

use waypost_api::Period;

use crate::Map;
use crate::ids::{BacklogId, Epoch};
use crate::units::{Position, TimerTime};

/// The marks that a restore or a repair leaves, by which messages that may be doubled are flagged.
#[derive(Debug, Default)]
pub struct Lineage {
    /// Names the store from its creation, restore or repair until the next of those. A sender that
    /// sees another one knows that messages without an ack may have been stored and forgotten.
    pub life: Epoch,
    /// When idempotency keys were last lost.
    pub(crate) keys_lost_at: Option<TimerTime>,
    /// Where each backlog ended when it was put back, for each rank.
    pub(crate) revived: Map<BacklogId, [Position; Position::RANKS]>,
}

impl Lineage {
    /// Whether the message at `position` was put back, and so may have been settled before.
    pub fn is_revived(&self, backlog: BacklogId, position: Position) -> bool {
        self.revived.get(&backlog).is_some_and(|ends| position < ends[position.rank()])
    }

    /// Whether a key that is not known may have been used all the same, within the last `window`.
    pub fn may_lack_keys(&self, window: Period, clock: TimerTime) -> bool {
        self.keys_lost_at.is_some_and(|lost_at| clock < lost_at + window)
    }
}
