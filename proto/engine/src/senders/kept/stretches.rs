//! Going through a range of a lane's copies, a page at a time.

use std::ops::RangeInclusive;

use waypost_storage::backlog::BacklogId;
use waypost_storage::state::Progress;
use waypost_storage::{Epoch, Position, Step};

use crate::cx::Cx;

/// The copies of one page that lie in a range.
pub(super) struct PageOfCopies {
    pub(super) first: Position,
    pub(super) last: Position,
    pub(super) count: u64,
}

/// Loads the first page of `copies` that has entries in `range`.
pub(super) fn first_page_in(
    copies: BacklogId,
    range: &RangeInclusive<Position>,
    cx: &mut Cx,
) -> Step<Option<PageOfCopies>> {
    if range.is_empty() || cx.state().backlogs[&copies].pages_in(range.clone()).next().is_none() {
        return Ok(None);
    }
    let Some(key) = cx.storage.load_from(copies, *range.start())? else { return Ok(None) };
    let entries = cx.state().backlogs[&copies].pages[&key].entries();
    let start = entries.partition_point(|entry| entry.position < *range.start());
    let end = entries.partition_point(|entry| entry.position <= *range.end());
    Ok((start < end).then(|| PageOfCopies {
        first: entries[start].position,
        last: entries[end - 1].position,
        count: (end - start) as u64,
    }))
}

/// The part of a receiver's `range` that this lane has numbered in `epoch`. After a restore or a
/// wipe of this node, the receiver knows other messages at the same positions.
pub(super) fn within_epoch(
    range: &RangeInclusive<Position>,
    epoch: Epoch,
    progress: &Progress,
) -> Option<RangeInclusive<Position>> {
    let (_, of_epoch) = progress.ranges().find(|(known, _)| *known == epoch)?;
    let last = of_epoch.end.saturating_sub(1).min(*range.end());
    Some(of_epoch.start.max(*range.start())..=last).filter(|part| !part.is_empty())
}
