//! Finding the messages of other machines that damage has taken, so that their senders send them
//! again instead of hearing that they are finished.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::backlog::Entry;
use crate::change::Change;
use crate::ids::InflowId;
use crate::state::State;
use crate::tuning::Tuning;
use crate::units::Position;
use crate::values::Runs;

/// Compares the messages that each inflow should hold with those that are found.
#[derive(Default)]
pub(super) struct GapSearch {
    /// The positions of batches whose frames are lost.
    unseen: Vec<(InflowId, RangeInclusive<Position>)>,
    /// For each inflow, what is still missing and what has been found.
    tallies: BTreeMap<InflowId, (Runs, Runs)>,
}

impl GapSearch {
    /// Looks at a change after a gap in the log, before it is applied to `state`.
    pub(super) fn notice(&mut self, change: &Change, state: &State) {
        let &Change::Arrival { inflow, key, previous: Some(previous), .. } = change else { return };
        let marks = state.marks.get(&(key.from, key.lane)).into_iter().flat_map(|it| &it.latest);
        let known = marks.filter(|mark| mark.epoch == key.epoch).map(|mark| mark.position).max();
        let first = known.unwrap_or(Position::start_of_rank(previous.rank())).saturating_add(1);
        if first <= previous {
            self.unseen.push((inflow, first..=previous));
        }
    }

    /// Begins with what `state` says is held. Call it before any damaged entry is removed.
    pub(super) fn begin(&mut self, state: &State) {
        let inflows = state.inflows.all.iter();
        self.tallies = inflows.map(|(id, it)| (*id, (it.held.clone(), Runs::default()))).collect();
        for (id, range) in std::mem::take(&mut self.unseen) {
            if let Some((missing, _)) = self.tallies.get_mut(&id) {
                missing.insert(range);
            }
        }
    }

    /// Counts an entry that is intact.
    pub(super) fn find(&mut self, entry: &Entry) {
        let Some(origin) = entry.origin else { return };
        let Some((missing, found)) = self.tallies.get_mut(&origin.inflow) else { return };
        missing.remove(origin.position..=origin.position);
        found.insert(origin.position..=origin.position);
        [missing, found].into_iter().for_each(|runs| runs.limit_to(most_runs()));
    }

    /// Gives each inflow what was found, and the rest as gaps. Returns whether nothing is missing.
    pub(super) fn finish(&mut self, state: &mut State) -> bool {
        let is_complete = self.tallies.values().all(|(missing, _)| missing.is_empty());
        for (id, (missing, found)) in std::mem::take(&mut self.tallies) {
            state.replace_held(id, found, &missing);
        }
        is_complete
    }
}

fn most_runs() -> usize {
    Tuning::default().page_entries
}
