//! Removing the messages that the receiver has stored. This is the only place where a message
//! leaves its lane as delivered. It may stay as a [`kept`] copy.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use waypost_api::Timestamp;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::{Mark, Progress};
use waypost_storage::{Epoch, Position, Step};

use super::kept;
use crate::cx::Cx;
use crate::{directory, messages};

/// One lane's positions that are on the receiver's disk, and whose messages are still to be removed
/// here. Removal can lag behind the ack, because an index page may have to be read first.
pub(super) struct Acked {
    lane: BacklogId,
    /// Oldest first.
    ranges: VecDeque<RangeInclusive<Position>>,
    delivered_total: u64,
    last_progress: Option<Timestamp>,
}

impl Acked {
    pub(super) fn new(lane: BacklogId) -> Self {
        Self { lane, ranges: VecDeque::new(), delivered_total: 0, last_progress: None }
    }

    /// Adds the positions of a batch that has been acked.
    pub(super) fn add(&mut self, positions: RangeInclusive<Position>) {
        self.ranges.push_back(positions);
    }

    /// Starts over from what a new round's marks cover, which replaces all earlier news.
    pub(super) fn replace(&mut self, ranges: impl Iterator<Item = RangeInclusive<Position>>) {
        self.ranges = ranges.collect();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub(super) fn contains(&self, position: Position) -> bool {
        self.ranges.iter().any(|range| range.contains(&position))
    }

    pub(super) fn delivered_total(&self) -> u64 {
        self.delivered_total
    }

    pub(super) fn last_progress(&self) -> Option<Timestamp> {
        self.last_progress
    }

    /// Records the receiver's mark, which covers the messages from `first` on. A later mark that is
    /// lower then shows that the receiver has lost data.
    ///
    /// Also forgets the earlier epochs that have no message left, on the lane or unfinished. Only an
    /// epoch's mark can say whether such a message has arrived, or is lost.
    pub(super) fn record_mark(&self, mark: Mark, first: Position, cx: &mut Cx) {
        let state = cx.state();
        let first_page = state.backlogs[&self.lane].pages.keys().next();
        let held_from = first_page.map_or(first, |key| first.min(*key));
        let earlier = state.progress[&self.lane]
            .ranges()
            .take_while(|(epoch, range)| *epoch != mark.epoch && range.end <= held_from);
        let finished: Vec<Epoch> = earlier
            .filter(|(_, range)| !kept::needs_epoch(self.lane, range, state))
            .map(|(epoch, _)| epoch)
            .collect();
        let update = |progress: &mut Progress| {
            progress.acked = Some((mark.epoch, mark.position));
            progress.epochs.retain(|(epoch, _)| !finished.contains(epoch));
        };
        messages::change_progress(self.lane, update, cx);
    }

    /// Removes the acked messages, an index page at a time. Safe to repeat after a wait.
    pub(super) fn remove_messages(&mut self, cx: &mut Cx) -> Step<()> {
        while let Some(range) = self.ranges.front().cloned() {
            let last_removed = self.remove_from_first_page(&range, cx)?;
            if last_removed.is_none_or(|last| last == *range.end()) {
                self.ranges.pop_front();
            }
        }
        Ok(())
    }

    /// Returns the last position that was removed, or `None` if no message is left in `range`.
    fn remove_from_first_page(
        &mut self,
        range: &RangeInclusive<Position>,
        cx: &mut Cx,
    ) -> Step<Option<Position>> {
        let lane = self.lane;
        // The range of a mark reaches back over all kept copies of its epoch. A change that began
        // there would need every page of those in memory, so it begins at the lane's own entry.
        let Some(entry) = cx.storage.entry_from(lane, *range.start())? else { return Ok(None) };
        let first = entry.position;
        let (_, page) = cx.state().backlogs[&lane].pages_from(first).next().expect("it was loaded");
        let entries = page.entries_from(first);
        let mut count = 0;
        let mut last = None;
        let mut to_journal = Vec::new();
        // A message that is larger than `keep_size` would push out all other copies, and then itself.
        let mut fits = None;
        for entry in entries.take_while(|entry| entry.position <= *range.end()) {
            let this_fits = entry.size() <= cx.env.config.keep_bytes;
            if *fits.get_or_insert(this_fits) != this_fits {
                break;
            }
            count += 1;
            last = Some(entry.position);
            if entry.extra().journal {
                to_journal.push(entry.position);
            }
        }
        let Some((last, fits)) = last.zip(fits) else { return Ok(None) };
        let leaving = kept::leave_lane(lane, first..=last, count, fits, cx)?;
        for position in to_journal {
            let destination = directory::lane_key(lane, cx.state()).address();
            messages::journal_sent(lane, position, destination, cx);
        }
        cx.storage.record(leaving);
        cx.env.totals.forwarded += count;
        self.delivered_total += count;
        self.last_progress = Some(cx.env.now.wall);
        Ok(Some(last))
    }
}
