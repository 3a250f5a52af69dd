//! The changes that only a repair makes. They are not logged, since its checkpoint stores the result.

use super::State;
use crate::backlog::{Backlog, Place};
use crate::ids::{BacklogId, InflowId, PageId};
use crate::units::Position;
use crate::values::{BodyFiles, LookupBlock, Runs, Usage};

impl State {
    /// Forgets a page that cannot be read. The counts are wrong until they are replaced.
    pub(crate) fn drop_page(&mut self, (backlog, key): PageId) {
        let Some(backlog) = self.backlogs.get_mut(&backlog) else { return };
        if let (Some(page), Some(lane)) = (backlog.pages.remove(&key), backlog.kept_for()) {
            self.unprotect(lane, key..=page.last.max(key));
        }
    }

    /// Gives an inflow the messages that were `found`, and adds the `missing` ones to its gaps.
    pub(crate) fn replace_held(&mut self, id: InflowId, found: Runs, missing: &Runs) {
        let inflow = &mut self.inflows.all[&id];
        inflow.held = found;
        missing.within(Position::MIN..=Position::MAX).for_each(|gap| inflow.gaps.insert(gap));
        inflow.gaps.limit_to(self.derived.most_runs());
    }

    /// Drops the backlogs that belong to no queue, and the progress that belongs to no lane. After
    /// a gap in the log, a later change can name what an earlier one should have made or removed.
    pub(crate) fn drop_orphans(&mut self) {
        self.backlogs.retain(|id, backlog| match &backlog.place {
            Place::Lane(_) => true,
            Place::Kept(lane) => {
                self.progress.contains_key(lane)
                    && self.keeping.get(lane).is_some_and(|keeping| keeping.copies == *id)
            }
            Place::Queue(path) => {
                let queue = self.queues.get(&path.name);
                queue.is_some_and(|queue| queue.backlogs.get(&path.subqueue) == Some(id))
            }
        });
        let is_lane = |backlog: &Backlog| matches!(backlog.place, Place::Lane(_));
        self.progress.retain(|lane, _| self.backlogs.get(lane).is_some_and(is_lane));
        self.keeping.retain(|lane, keeping| {
            self.progress.contains_key(lane) && self.backlogs.contains_key(&keeping.copies)
        });
    }

    /// Gives a backlog the counts of `counted`. Returns whether it had them already.
    pub(crate) fn replace_counts(&mut self, backlog: BacklogId, counted: Backlog) -> bool {
        self.backlogs[&backlog].adopt_counts(counted)
    }

    pub(crate) fn replace_body_files(&mut self, files: BodyFiles) {
        self.body_files = files;
    }

    pub(crate) fn replace_usage(&mut self, usage: Usage) {
        self.usage = usage;
    }

    pub(crate) fn replace_lookup_blocks(&mut self, blocks: Vec<LookupBlock>) {
        self.lookup_records.blocks = blocks;
    }

    /// Makes every earlier state of the look-up tables count as foreign, so that they are rebuilt.
    pub(crate) fn forget_checkpoints(&mut self) {
        self.stamps.clear();
    }
}
