//! Deciding which delivered messages a lane keeps.

use std::ops::{Range, RangeInclusive};

use waypost_storage::backlog::{BacklogId, Place};
use waypost_storage::record::Change;
use waypost_storage::state::{CopyStep, Reporting, State};
use waypost_storage::{DIRTY_ENTRY_BYTES, Epoch, Position, Purpose, Stall, Step};

use crate::cx::Cx;
use crate::messages;

/// Gives the lane a backlog for its copies, unless it has one. Its receiver has the store `life`.
pub(in crate::senders) fn begin_keeping(lane: BacklogId, life: Epoch, cx: &mut Cx) {
    if !cx.state().keeping.contains_key(&lane) {
        messages::create_backlog(Place::Kept(lane), cx);
        note_receiver(lane, Some(life), cx);
    }
}

/// Records the `life` of the receiver's store, or with `None` that the receiver does not report.
pub(in crate::senders) fn note_receiver(lane: BacklogId, life: Option<Epoch>, cx: &mut Cx) {
    let Some(known) = cx.state().keeping.get(&lane).map(|keeping| keeping.receiver) else { return };
    if known.life == life && !known.is_renamed {
        return;
    }
    let acked = cx.state().progress[&lane].acked.map(|(_, position)| position);
    let unreported_through = known.unreported_through.max(acked.filter(|_| known.life.is_none()));
    let receiver = Reporting { life, unreported_through, is_renamed: false };
    cx.storage.record(Change::Reporting { lane, receiver });
}

/// The change by which `count` delivered messages leave the lane, with its pages loaded. `fits`
/// says whether each of them is within `keep_size`.
pub(in crate::senders) fn leave_lane(
    lane: BacklogId,
    positions: RangeInclusive<Position>,
    count: u64,
    fits: bool,
    cx: &mut Cx,
) -> Step<Change> {
    let (first, last) = positions.into_inner();
    if cx.state().keeping.get(&lane).is_none_or(|keeping| keeping.receiver.life.is_none()) {
        return Ok(Change::Remove { backlog: lane, first, last });
    }
    // Neither a full disk nor a damaged page of copies may hold the lane up.
    let keep = Change::Copies { lane, step: CopyStep::Keep, first, last };
    if fits
        && cx.storage.disk_has_room(count * DIRTY_ENTRY_BYTES, Purpose::Exchange)
        && Stall::split_refusal(cx.storage.load_for(&keep))?.is_ok()
    {
        return Ok(keep);
    }
    Ok(Change::Copies { lane, step: CopyStep::Forgo, first, last })
}

/// Whether the epoch with these positions may have unfinished messages, which only its mark can
/// show to be lost.
pub(in crate::senders) fn needs_epoch(
    lane: BacklogId,
    range: &Range<Position>,
    state: &State,
) -> bool {
    let Some(keeping) = state.keeping.get(&lane) else { return false };
    let range = range.start..=range.end.saturating_sub(1);
    keeping.unprotected.count_in(&range) > 0
        || state.backlogs[&keeping.copies].pages_in(range).next().is_some()
}
