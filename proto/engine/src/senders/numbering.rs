//! Listing the positions of a batch's messages, for a receiver that reports them as finished.

use waypost_storage::backlog::BacklogId;
use waypost_storage::{Position, Step};

use super::unit::Unit;
use crate::cx::Cx;
use crate::wire::kept::Stretch;

/// One pass over a batch's entries, which may take several turns.
///
/// Invariant: `stretches` covers the batch's messages below `next`.
pub(super) struct Numbering {
    lane: BacklogId,
    next: Position,
    stretches: Vec<Stretch>,
}

impl Numbering {
    /// `None` for the usual batch, whose positions follow from its mark.
    pub(super) fn if_needed(lane: BacklogId, units: &Unit) -> Option<Self> {
        let is_needed = units.any_has_reached || units.leaves_gaps(units.first);
        is_needed.then(|| Self { lane, next: units.first, stretches: Vec::new() })
    }

    /// Goes on through `last`. A wait keeps what has been listed.
    pub(super) fn list_through(&mut self, last: Position, cx: &mut Cx) -> Step<()> {
        while self.next <= last
            && let Some(key) = cx.storage.load_from(self.lane, self.next)?
        {
            let page = &cx.state().backlogs[&self.lane].pages[&key];
            for entry in page.entries_from(self.next).take_while(|entry| entry.position <= last) {
                let (first, has_reached) = (entry.position, entry.extra().has_reached);
                match self.stretches.last_mut() {
                    Some(it)
                        if it.first + u64::from(it.count) == first
                            && it.has_reached == has_reached =>
                    {
                        it.count += 1;
                    }
                    _ => self.stretches.push(Stretch { first, count: 1, has_reached }),
                }
            }
            self.next = page.last + 1;
        }
        Ok(())
    }

    /// The stretches through `last`, which is lower than was listed if damage has cut the batch short.
    pub(super) fn finish(mut self, last: Position) -> Vec<Stretch> {
        self.stretches.retain(|stretch| stretch.first <= last);
        if let Some(stretch) = self.stretches.last_mut() {
            stretch.count = (last - stretch.first + 1) as u32;
        }
        self.stretches
    }
}
