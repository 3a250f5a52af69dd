//! Telling senders which of their messages are finished, so that they can drop their copies.
//!
//! The state knows which messages of each inflow are still here. A round begins with a report of
//! all that is finished. While the link lasts, further reports cover what has changed, whether the
//! lane is open or not. So a report that a broken link has swallowed needs no repeating.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use waypost_api::{IncidentKind, MachineName, Period};
use waypost_storage::record::Change;
use waypost_storage::state::{InflowKey, Mark, State};
use waypost_storage::{Epoch, InflowId, Map, Position};

use crate::cx::{Cx, Event, Task};
use crate::io::LinkId;
use crate::wire::kept::{ReceiverNote, SenderNote};
use crate::wire::link::Frame;

/// A report waits this long for more to be finished, and a millisecond longer for each link, since
/// it costs its sender an fsync and a hub a frame each way.
const SHORTEST_DELAY_MS: u64 = 200;
const LONGEST_DELAY: Period = Period(1000);
/// So many messages are reported at once, while the sender still has their entries in memory.
const ENOUGH_MESSAGES: u64 = 4096;

/// The links on which reports go, and the reports that are due.
#[derive(Default)]
pub(super) struct Reports {
    /// The peers that keep copies, and are linked.
    links: Map<MachineName, ReportedLink>,
    due: BTreeSet<InflowId>,
}

struct ReportedLink {
    id: LinkId,
    knows_life: bool,
}

/// A lane that is about to get its first `Opened` of a round.
#[derive(Clone, Copy)]
pub(super) struct Opening<'a> {
    pub(super) peer: &'a MachineName,
    pub(super) lane: u32,
    pub(super) round: u32,
    pub(super) marks: &'a [Mark],
}

impl Reports {
    /// Adds the link to a peer that keeps copies.
    pub(super) fn add_link(&mut self, peer: MachineName, id: LinkId) {
        self.links.insert(peer, ReportedLink { id, knows_life: false });
    }

    pub(super) fn remove_link(&mut self, peer: &MachineName) {
        self.links.swap_remove(peer);
    }

    /// Sends `opened`, with what its sender must know before it, and a full report behind it.
    pub(super) fn send_opened(&mut self, opening: Opening<'_>, opened: Frame, cx: &mut Cx) {
        let Opening { peer, lane, round, marks } = opening;
        let link = &mut self.links[peer];
        if !std::mem::replace(&mut link.knows_life, true) {
            send(link.id, ReceiverNote::Life(cx.state().lineage.life), cx);
        }
        let mut reports = Vec::new();
        for &Mark { epoch, position, .. } in marks {
            let all = Position::start_of_rank(position.rank()) + 1..=position;
            let inflow = key_of(peer, lane, epoch, cx.state());
            let Some(inflow) = inflow.and_then(|key| cx.state().inflows.find(key)) else {
                // An inflow ends only once all of it is finished, and the sender has confirmed that.
                reports.push((epoch, vec![all]));
                continue;
            };
            reports.push((epoch, inflow.finished()));
            let ranges = as_pairs(inflow.gaps.within(all));
            if !ranges.is_empty() {
                send(link.id, ReceiverNote::Gaps { lane, round, epoch, ranges }, cx);
            }
        }
        cx.storage.after_sync(Event::Frame { link: link.id, frame: opened });
        for (epoch, finished) in reports {
            send_finished(link.id, lane, epoch, finished, cx);
        }
    }

    /// Entries of the inflow have been removed, though perhaps only in order to be moved.
    pub(super) fn on_finished(&mut self, id: InflowId, cx: &mut Cx) {
        let count = cx.state().inflows.get(id).map_or(0, |inflow| inflow.unreported_count());
        if count >= ENOUGH_MESSAGES {
            self.report(id, cx);
        } else if count > 0 && self.due.insert(id) {
            let delay = Period(SHORTEST_DELAY_MS + self.links.len() as u64).min(LONGEST_DELAY);
            cx.env.schedule.at(cx.env.now.steady + delay, Task::FinishReports);
        }
    }

    /// Runs `Task::FinishReports`.
    pub(super) fn send_due(&mut self, cx: &mut Cx) {
        for id in std::mem::take(&mut self.due) {
            self.report(id, cx);
        }
    }

    fn report(&self, id: InflowId, cx: &mut Cx) {
        let finished = cx.storage.take_unreported(id);
        if let Some(InflowKey { from, lane, epoch }) = cx.state().inflows.get(id).map(|it| it.key)
            && let Some(link) = self.links.get(cx.state().sender_name(from))
        {
            cx.with_lazy_sync(|cx| send_finished(link.id, lane, epoch, finished, cx));
        }
    }
}

/// Acts on what `peer` says about one of its lanes.
pub(super) fn on_sender_note(peer: &MachineName, note: SenderNote, cx: &mut Cx) {
    match note {
        SenderNote::Confirmed { lane, epoch, below } => {
            if let Some(key) = key_of(peer, lane, epoch, cx.state()) {
                // A crash only brings back a lower position, which is true as well.
                cx.storage.record_in_memory(Change::Confirmed { key, below });
            }
        }
        SenderNote::GapsFilled { lane, epoch } => {
            let state = cx.state();
            let has_gaps =
                |key: &InflowKey| state.inflows.find(*key).is_some_and(|it| !it.gaps.is_empty());
            if let Some(key) = key_of(peer, lane, epoch, state).filter(has_gaps) {
                cx.storage.record(Change::GapsFilled(key));
            }
        }
        SenderNote::Lost(loss) => {
            let text = loss.describe(peer.as_str(), cx.state().name().as_str());
            cx.storage.report_incident(IncidentKind::DataLost, text);
        }
    }
}

/// `None` unless the lane has ever brought a message.
fn key_of(peer: &MachineName, lane: u32, epoch: Epoch, state: &State) -> Option<InflowKey> {
    let from = *state.derived.sender_numbers.get(peer)?;
    state.marks.contains_key(&(from, lane)).then_some(InflowKey { from, lane, epoch })
}

fn send_finished(
    link: LinkId,
    lane: u32,
    epoch: Epoch,
    finished: Vec<RangeInclusive<Position>>,
    cx: &mut Cx,
) {
    if !finished.is_empty() {
        send(link, ReceiverNote::Finished { lane, epoch, ranges: as_pairs(finished) }, cx);
    }
}

fn send(link: LinkId, note: ReceiverNote, cx: &mut Cx) {
    cx.storage.after_sync(Event::Frame { link, frame: Frame::ReceiverNote(note) });
}

fn as_pairs(
    ranges: impl IntoIterator<Item = RangeInclusive<Position>>,
) -> Vec<(Position, Position)> {
    ranges.into_iter().map(RangeInclusive::into_inner).collect()
}
