//! Removing the copies that a receiver reports as finished, and confirming that.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use waypost_api::ErrorCode;
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::Change;
use waypost_storage::state::{CopyStep, State};
use waypost_storage::{Epoch, Position, Stall, Step};

use super::stretches::{first_page_in, within_epoch};
use crate::cx::{Cx, Event};
use crate::directory;
use crate::io::LinkId;
use crate::wire::kept::SenderNote;
use crate::wire::link::Frame;

/// Further ranges are dropped, and their copies stay until the next round's full report.
const WAITING_RANGES: usize = 65_536;

/// One lane's reported ranges whose copies are still to be removed, which may take index pages
/// from the disk.
#[derive(Default)]
pub(in crate::senders) struct FinishedRanges {
    waiting: VecDeque<(Epoch, RangeInclusive<Position>)>,
    /// The link of the latest report, until that report has been confirmed.
    reported_on: Option<LinkId>,
    /// The position that was last confirmed.
    confirmed: Position,
}

impl FinishedRanges {
    pub(in crate::senders) fn add(
        &mut self,
        link: LinkId,
        epoch: Epoch,
        ranges: &[(Position, Position)],
    ) {
        let room = WAITING_RANGES - self.waiting.len();
        self.waiting.extend(ranges.iter().take(room).map(|(first, last)| (epoch, *first..=*last)));
        self.reported_on = Some(link);
    }

    /// Removes the copies, and confirms that after a lazy fsync. Safe to repeat after a wait. Call it
    /// only once the lane's acked messages have become copies.
    pub(in crate::senders) fn remove_copies(&mut self, lane: BacklogId, cx: &mut Cx) -> Step<()> {
        if self.reported_on.is_none() {
            return Ok(());
        }
        cx.with_lazy_sync(|cx| {
            while let Some((epoch, range)) = self.waiting.front() {
                if let Some(range) = within_epoch(range, *epoch, &cx.state().progress[&lane]) {
                    finish(lane, range, cx)?;
                }
                self.waiting.pop_front();
            }
            self.confirm(lane, cx);
            Ok(())
        })
    }

    fn confirm(&mut self, lane: BacklogId, cx: &mut Cx) {
        let link = self.reported_on.take().expect("a report has come");
        let below = first_unfinished(lane, cx.state());
        let epoch = cx.state().progress[&lane].ranges().find(|(_, range)| below < range.end);
        if let Some((epoch, _)) = epoch.filter(|_| below != self.confirmed) {
            self.confirmed = below;
            let frame = Frame::SenderNote(SenderNote::Confirmed { lane: lane.0, epoch, below });
            cx.storage.after_sync(Event::Frame { link, frame });
        }
    }
}

/// Drops all that the lane has kept, if this node has another name than when it delivered them.
/// Otherwise the receiver would get them all a second time. Safe to repeat after a wait.
pub(in crate::senders) fn drop_if_renamed(lane: BacklogId, cx: &mut Cx) -> Step<()> {
    if cx.state().keeping.get(&lane).is_some_and(|keeping| keeping.receiver.is_renamed) {
        forget_unfinished(lane, cx)?;
    }
    Ok(())
}

/// Takes all that the lane has delivered for finished. Safe to repeat after a wait.
pub(crate) fn forget_unfinished(lane: BacklogId, cx: &mut Cx) -> Step<()> {
    if cx.state().has_unfinished(lane) {
        finish(lane, Position::MIN..=Position::MAX, cx)?;
    }
    Ok(())
}

fn finish(lane: BacklogId, mut range: RangeInclusive<Position>, cx: &mut Cx) -> Step<()> {
    let keeping = &cx.state().keeping[&lane];
    let copies = keeping.copies;
    if keeping.unprotected.count_in(&range) > 0 {
        let (first, last) = range.clone().into_inner();
        cx.storage.record(Change::Copies { lane, step: CopyStep::Finish, first, last });
    }
    loop {
        let done_through = match first_page_in(copies, &range, cx) {
            Ok(None) => return Ok(()),
            Ok(Some(page)) => {
                let (first, last) = (page.first, page.last);
                cx.storage.record(Change::Remove { backlog: copies, first, last });
                last
            }
            // A damaged page stays until a repair, and must not keep the copies behind it.
            Err(Stall::Refused(error)) if error.code == ErrorCode::Damaged => {
                cx.storage.report_if_damage(&error);
                let mut pages = cx.state().backlogs[&copies].pages_from(*range.start());
                pages.next().map_or(*range.end(), |(_, page)| page.last)
            }
            Err(stall) => return Err(stall),
        };
        range = done_through.saturating_add(1)..=*range.end();
    }
}

/// No message of the lane below this position is waiting, kept or unprotected.
fn first_unfinished(lane: BacklogId, state: &State) -> Position {
    let keeping = &state.keeping[&lane];
    let lane_end = state.backlogs[&lane].next_position(directory::lane_key(lane, state).priority);
    let unprotected = keeping.unprotected.within(Position::MIN..=lane_end).next();
    let firsts = [lane, keeping.copies].map(|id| state.backlogs[&id].first_position());
    firsts
        .into_iter()
        .flatten()
        .chain(unprotected.map(|run| *run.start()))
        .fold(lane_end, Position::min)
}
