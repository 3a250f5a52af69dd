//! What the applied changes mean for work that waits.

use std::collections::BTreeSet;

use crate::ids::{BacklogId, InflowId};
use crate::units::Position;

/// [`StorageEvent`](crate::StorageEvent) explains the variants.
#[derive(Debug)]
pub(crate) enum StateEvent {
    Shrunk(BacklogId),
    Revised { backlog: BacklogId, position: Position },
    RetryEnded { retry: BacklogId, group: u32 },
    Finished(InflowId),
}

/// The events that have not been taken yet. A backlog that grows or shrinks often is listed once.
#[derive(Debug, Default)]
pub(crate) struct StateEvents {
    /// The backlogs with new entries at their end, which become visible with their fsync.
    pub(super) grown: BTreeSet<BacklogId>,
    pub(super) shrunk: BTreeSet<BacklogId>,
    /// The entries that were put among the earlier ones.
    pub(super) revised: Vec<(BacklogId, Position)>,
    /// The groups that have one entry fewer in a `;retry`.
    pub(super) retries_ended: Vec<(BacklogId, u32)>,
    /// The inflows of which entries have been removed.
    pub(super) finished: BTreeSet<InflowId>,
}

impl StateEvents {
    pub(super) fn poll(&mut self) -> Option<StateEvent> {
        if let Some(backlog) = self.shrunk.pop_first() {
            return Some(StateEvent::Shrunk(backlog));
        }
        if let Some((backlog, position)) = self.revised.pop() {
            return Some(StateEvent::Revised { backlog, position });
        }
        if let Some(inflow) = self.finished.pop_first() {
            return Some(StateEvent::Finished(inflow));
        }
        self.retries_ended.pop().map(|(retry, group)| StateEvent::RetryEnded { retry, group })
    }
}
