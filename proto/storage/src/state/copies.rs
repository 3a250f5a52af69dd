//! Applying the changes that move a lane's delivered messages to and from its kept copies.

use std::ops::RangeInclusive;

use super::State;
use super::growth::RUN_BYTES;
use crate::audit::{Audit, Inconsistency};
use crate::backlog::{Entry, Extra};
use crate::ids::BacklogId;
use crate::units::Position;
use crate::values::CopyStep;

impl State {
    /// The backlogs whose pages in the step's range must be loaded.
    pub(super) fn backlogs_for(&self, lane: BacklogId, step: CopyStep) -> Vec<BacklogId> {
        let Some(copies) = self.keeping.get(&lane).map(|keeping| keeping.copies) else {
            return Vec::new();
        };
        match step {
            CopyStep::Keep | CopyStep::Recall => vec![lane, copies],
            CopyStep::Forgo => vec![lane],
            CopyStep::Evict | CopyStep::Refill => vec![copies],
            CopyStep::Finish | CopyStep::Lose => Vec::new(),
        }
    }

    /// Applies a `Change::Copies`.
    pub(super) fn step_copies(
        &mut self,
        lane: BacklogId,
        step: CopyStep,
        range: RangeInclusive<Position>,
        audit: &mut Audit,
    ) {
        let (Some(keeping), Some(backlog)) = (self.keeping.get(&lane), self.backlogs.get(&lane))
        else {
            return audit.note(Inconsistency::UnknownBacklog(lane));
        };
        let (copies, runs_before) = (keeping.copies, keeping.unprotected.0.len());
        let lane_end = backlog.next[range.start().rank()];
        match step {
            CopyStep::Keep => {
                let entries = self.take(lane, range, audit);
                self.put(copies, entries.into_iter().map(into_copy), audit);
            }
            CopyStep::Forgo | CopyStep::Evict => {
                let from = if step == CopyStep::Forgo { lane } else { copies };
                let entries = self.take(from, range, audit);
                for run in entries.chunk_by(|one, next| one.position + 1 == next.position) {
                    self.unprotect(lane, run[0].position..=run[run.len() - 1].position);
                }
            }
            CopyStep::Recall => {
                let entries = self.take(copies, range, audit);
                self.keeping[&lane].resent_total += entries.len() as u64;
                self.put(lane, entries, audit);
            }
            CopyStep::Refill => {
                let entries = self.take(copies, range, audit);
                self.keeping[&lane].resent_total += entries.len() as u64;
                let renumbered =
                    entries.into_iter().zip(lane_end.onwards()).map(|(mut copy, at)| {
                        copy.extra_mut().doubled = true;
                        Entry { position: at, unit_offset: 0, ..copy }
                    });
                self.put(lane, renumbered, audit);
            }
            CopyStep::Finish => self.keeping[&lane].unprotected.clear(range),
            CopyStep::Lose => {
                let keeping = &mut self.keeping[&lane];
                keeping.lost_total += keeping.unprotected.count_in(&range);
                keeping.unprotected.clear(range);
            }
        }
        let unprotected = &mut self.keeping[&lane].unprotected;
        // The end of an epoch may lie beyond its mark, where a member would count as lost.
        let epochs = self.progress.get(&lane).map_or(&[][..], |progress| &progress.epochs);
        unprotected.limit_by_filling(self.derived.most_runs(), |before, behind| {
            epochs.iter().all(|(_, first)| *first <= before || behind < *first)
        });
        self.derived.growth += RUN_BYTES * (unprotected.0.len() as i64 - runs_before as i64);
    }

    /// Notes that the messages at `range`, which a lane has delivered, have no copies.
    pub(super) fn unprotect(&mut self, lane: BacklogId, range: RangeInclusive<Position>) {
        let Some(keeping) = self.keeping.get_mut(&lane) else { return };
        keeping.unprotected_total += *range.end() - *range.start() + 1;
        keeping.unprotected.insert(range);
    }

    /// Removes the entries at `range`, and returns them.
    fn take(
        &mut self,
        id: BacklogId,
        range: RangeInclusive<Position>,
        audit: &mut Audit,
    ) -> Vec<Entry> {
        let pages = self.backlogs.get(&id).into_iter().flat_map(|it| it.pages_from(*range.start()));
        let pages: Vec<_> = pages.take_while(|(key, _)| key <= range.end()).collect();
        let were_dirty = pages.iter().all(|(_, page)| page.cache.dirty);
        let mut taken = Vec::with_capacity(pages.iter().map(|(_, it)| it.count as usize).sum());
        self.remove(id, range, audit, |entry| taken.push(entry.clone()));
        if were_dirty {
            // Otherwise each message would count twice towards the next checkpoint.
            self.derived.dirty_entries = self.derived.dirty_entries.saturating_sub(taken.len());
        }
        taken
    }
}

/// A copy has no timer, and is not journalled again. If it is sent again, the receiver reads its
/// timers from the envelope.
fn into_copy(mut entry: Entry) -> Entry {
    if let Some(extra) = &mut entry.extra {
        extra.has_reached |= extra.expires.take().is_some();
        extra.journal = false;
        if **extra == Extra::default() {
            entry.extra = None;
        }
    }
    entry
}
