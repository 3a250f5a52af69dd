//! Putting the copies of what a receiver has lost back on their lane, and reporting what has none.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use waypost_api::IncidentKind;
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::Change;
use waypost_storage::state::{CopyStep, Mark};
use waypost_storage::{Epoch, Position, Purpose, Step};

use super::stretches::{first_page_in, within_epoch};
use crate::cx::{Cx, Event};
use crate::directory;
use crate::io::LinkId;
use crate::messages::{self, ENTRY_CHANGE_BYTES};
use crate::wire::kept::{Loss, SenderNote};
use crate::wire::link::Frame;

/// The ranges that a repair at the receiver has lost, as it has told them in this round.
#[derive(Default)]
pub(in crate::senders) struct Gaps(BTreeMap<Epoch, Vec<(Position, Position)>>);

impl Gaps {
    pub(in crate::senders) fn set(&mut self, epoch: Epoch, ranges: Vec<(Position, Position)>) {
        self.0.insert(epoch, ranges);
    }
}

/// Puts the copies that lie beyond `marks` or in `gaps` back on the lane, and reports the unprotected
/// messages there as lost. Notes go on `link`, if the receiver takes any. Safe to repeat after a wait.
pub(in crate::senders) fn recall(
    lane: BacklogId,
    marks: &[Mark],
    gaps: &Gaps,
    link: Option<LinkId>,
    cx: &mut Cx,
) -> Step<()> {
    let mut notes = Vec::new();
    if cx.state().has_unfinished(lane) {
        let missing = missing_ranges(lane, marks, gaps, cx);
        for (range, step) in &missing {
            put_back(lane, range, *step, cx)?;
        }
        // Copies may have given way during the waits above, so the loss is known only now.
        let loss = record_loss(lane, missing.into_iter().map(|(range, _)| range), cx);
        notes.extend(loss.map(SenderNote::Lost));
    }
    notes.extend(gaps.0.keys().map(|epoch| SenderNote::GapsFilled { lane: lane.0, epoch: *epoch }));
    if let Some(link) = link {
        for note in notes {
            cx.storage.after_sync(Event::Frame { link, frame: Frame::SenderNote(note) });
        }
    }
    Ok(())
}

/// The ranges that the receiver lacks, in rising order, each with the way in which it is sent again.
/// A gap lies below its mark, so its positions cannot be used a second time.
fn missing_ranges(
    lane: BacklogId,
    marks: &[Mark],
    gaps: &Gaps,
    cx: &Cx,
) -> Vec<(RangeInclusive<Position>, CopyStep)> {
    let progress = &cx.state().progress[&lane];
    let mut missing = Vec::new();
    for (epoch, _) in &progress.epochs {
        let gaps = gaps.0.get(epoch).into_iter().flatten();
        let gaps = gaps.map(|(first, last)| (*first..=*last, CopyStep::Refill));
        let mark = marks.iter().find(|mark| mark.epoch == *epoch);
        let beyond = mark.map_or(Position::MIN, |mark| mark.position.saturating_add(1));
        for (range, step) in gaps.chain([(beyond..=Position::MAX, CopyStep::Recall)]) {
            missing.extend(within_epoch(&range, *epoch, progress).map(|range| (range, step)));
        }
    }
    missing
}

fn put_back(
    lane: BacklogId,
    range: &RangeInclusive<Position>,
    step: CopyStep,
    cx: &mut Cx,
) -> Step<()> {
    let copies = cx.state().keeping[&lane].copies;
    while let Some(page) = first_page_in(copies, range, cx)? {
        let change = Change::Copies { lane, step, first: page.first, last: page.last };
        cx.storage.load_for(&change)?;
        let bytes = page.count * ENTRY_CHANGE_BYTES;
        cx.storage.reserve_space_with_backpressure(bytes, Purpose::Exchange)?;
        cx.storage.record(change);
        if step == CopyStep::Recall {
            // The receiver may have finished with them, and lost that before it could tell.
            let below = page.last + 1;
            messages::change_progress(
                lane,
                |it| it.doubled_below = it.doubled_below.max(below),
                cx,
            );
        }
    }
    Ok(())
}

/// Records that the unprotected messages in `missing` are lost, and reports them if there are any.
fn record_loss(
    lane: BacklogId,
    missing: impl Iterator<Item = RangeInclusive<Position>>,
    cx: &mut Cx,
) -> Option<Loss> {
    let lost_before = cx.state().keeping[&lane].lost_total;
    let mut numbers: Option<(u64, u64)> = None;
    for range in missing {
        let lost: Vec<_> = cx.state().keeping[&lane].unprotected.within(range).collect();
        let Some((first, last)) = lost.first().zip(lost.last()) else { continue };
        let (first, last) = (*first.start(), *last.end());
        cx.storage.record(Change::Copies { lane, step: CopyStep::Lose, first, last });
        numbers = Some((numbers.map_or(first.number(), |(lowest, _)| lowest), last.number()));
    }
    let state = cx.state();
    let key = directory::lane_key(lane, state);
    let count = state.keeping[&lane].lost_total - lost_before;
    let loss = Loss { queue: key.queue.clone(), priority: key.priority, count, numbers: numbers? };
    let text = loss.describe(state.name().as_str(), &key.host.to_string());
    cx.storage.report_incident(IncidentKind::DataLost, text);
    Some(loss)
}
