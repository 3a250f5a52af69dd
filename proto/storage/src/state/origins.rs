//! Keeping the inflows in step with the entries that are added and removed.

use std::ops::RangeInclusive;

use super::derived::Derived;
use super::growth::RUN_BYTES;
use crate::ids::{InflowId, Origin};
use crate::units::Position;
use crate::values::{Inflow, Inflows};

/// The origins of neighbouring entries, so that a batch changes its inflow in one step.
#[derive(Default)]
pub(super) struct OriginRuns(smallvec::SmallVec<[(InflowId, Position, Position); 2]>);

impl OriginRuns {
    pub(super) fn push(&mut self, origin: Option<Origin>) {
        let Some(Origin { inflow, position }) = origin else { return };
        match self.0.last_mut() {
            Some((id, _, last)) if *id == inflow && last.saturating_add(1) == position => {
                *last = position;
            }
            _ => self.0.push((inflow, position, position)),
        }
    }

    /// Notes that the entries were added.
    pub(super) fn hold(self, inflows: &mut Inflows, derived: &mut Derived) {
        self.change(inflows, derived, |_, inflow, range| inflow.hold(range));
    }

    /// Notes that the entries were removed, and shows `changed` their inflows.
    pub(super) fn release(
        self,
        inflows: &mut Inflows,
        derived: &mut Derived,
        mut changed: impl FnMut(InflowId),
    ) {
        self.change(inflows, derived, |id, inflow, range| {
            inflow.release(range);
            changed(id);
        });
    }

    fn change(
        self,
        inflows: &mut Inflows,
        derived: &mut Derived,
        mut change: impl FnMut(InflowId, &mut Inflow, RangeInclusive<Position>),
    ) {
        for (id, first, last) in self.0 {
            // After a repair, an entry may have outlived the record of its inflow.
            let Some(inflow) = inflows.all.get_mut(&id) else { continue };
            let runs_before = inflow.held.0.len() as i64;
            change(id, inflow, first..=last);
            inflow.held.limit_to(derived.most_runs());
            derived.growth += RUN_BYTES * (inflow.held.0.len() as i64 - runs_before);
        }
    }
}
