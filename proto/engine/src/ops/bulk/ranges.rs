//! The positions that a bulk job has still to visit.

use std::collections::VecDeque;
use std::ops::Range;

use waypost_storage::Position;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;

/// Ranges of positions, in the order in which they are visited. A range is fixed when it is added,
/// so messages that arrive later are left alone, and a job ends even on a busy queue.
#[derive(Default)]
pub(super) struct Ranges(VecDeque<(BacklogId, Range<Position>)>);

impl Ranges {
    pub(super) fn add_one(&mut self, backlog: BacklogId, position: Position) {
        self.0.push_back((backlog, position..position + 1));
    }

    /// Adds all that is in the backlog now.
    pub(super) fn add_all(&mut self, id: BacklogId, state: &State) {
        let backlog = &state.backlogs[&id];
        if backlog.count == 0 {
            return;
        }
        for (rank, end) in backlog.next.into_iter().enumerate() {
            // Numbers start at 1, and most backlogs have only ever used one priority.
            let start = Position::start_of_rank(rank);
            if end > start + 1 {
                self.0.push_back((id, start..end));
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is left of the range that is being visited.
    pub(super) fn current(&self) -> Option<(BacklogId, Range<Position>)> {
        self.0.front().cloned()
    }

    /// Notes that the current range has been visited up to and including `position`.
    pub(super) fn visited(&mut self, position: Position) {
        let (_, range) = self.0.front_mut().expect("a range is being visited");
        assert!(range.contains(&position), "a job visits only the messages that it selected");
        range.start = position + 1;
    }

    /// Goes on to the next range.
    pub(super) fn finish_current(&mut self) {
        self.0.pop_front();
    }
}
