//! Checking the receiver's marks against what the sender knows, at the start of each round.
//!
//! Crashes and lost acks only ever lead to the first row. The others mean that a store was restored
//! from a copy, cloned or wiped, and are reported as incidents.
//!
//! | the mark is | meaning | what happens |
//! |---|---|---|
//! | the acked one, or at a message that may have been sent | at most an ack was lost | the messages up to it have arrived |
//! | past the end of an earlier epoch, or at an unsent message | this node was rolled back | the messages up to it have arrived |
//! | past the end of the running epoch, or at another message | this node forked | all are renumbered, and flagged as possibly doubled |
//! | behind what was acked, or missing | the receiver lost data | the remaining messages are sent, behind the copies that [`kept`](super::kept) puts back |
//!
//! [`classify`] decides between the first three rows for each epoch's mark. The last row concerns
//! the whole lane and can hold besides the first two, so [`find_loss`] decides it separately.

use std::ops::Range;

use waypost_api::IncidentKind;
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::Change;
use waypost_storage::state::{CopyStep, Mark, MaybeSent, Progress, Reporting, State};
use waypost_storage::{Epoch, Position, Step};

use super::acked::Acked;
use crate::cx::Cx;
use crate::{directory, messages};

/// What one epoch's mark says about the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MarkIs {
    /// The sender has sent, or may have sent, everything up to the mark.
    Expected,
    /// The receiver has messages that the sender does not remember sending. Those that the sender
    /// holds at these positions are the same messages, so they need not be sent.
    SenderRolledBack,
    /// Two copies of one run have given the same positions to different messages, so the mark says
    /// nothing about the messages held here.
    SenderForked,
}

/// What the sender knows about the epoch of a mark.
struct Known<'a> {
    progress: &'a Progress,
    /// The epoch's positions. The latest epoch's range has no end.
    epoch_range: &'a Range<Position>,
    /// The position that the lane's next message will get.
    lane_end: Position,
    /// The id digest of the epoch's message at the mark's position, if the lane still holds one.
    held_digest: Option<u32>,
}

fn classify(mark: Mark, known: &Known<'_>) -> MarkIs {
    let Known { progress, epoch_range, lane_end, held_digest } = *known;
    let is_acked = progress.acked == Some((mark.epoch, mark.position));
    let is_past_end = mark.position >= epoch_range.end.min(lane_end);
    // An epoch stays known for as long as it has unfinished messages, and is checked in each round.
    let is_outdated = progress
        .acked
        .is_some_and(|(epoch, position)| epoch != mark.epoch && position >= epoch_range.end);
    let may_be_sent =
        progress.maybe_sent.contains(mark.position) || mark.position < progress.doubled_below;
    let is_at_unsent = held_digest.is_some() && !may_be_sent;
    let is_ahead = !is_acked && (is_past_end && !is_outdated || is_at_unsent);
    let has_forked = match held_digest {
        // An equal digest is no fork even if this run never sent the message: a clone may have.
        Some(digest) => digest != mark.id_digest,
        // The running epoch is still handing out positions, and would hand out the mark's again.
        None => is_ahead && progress.running && epoch_range.end == Position::MAX,
    };
    if has_forked {
        MarkIs::SenderForked
    } else if is_ahead {
        MarkIs::SenderRolledBack
    } else {
        MarkIs::Expected
    }
}

/// Messages that the receiver acked and no longer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Loss {
    /// The sequence number from which messages may be lost.
    first_number: u64,
    last_acked: Position,
}

impl Loss {
    /// The part that was delivered while the receiver did not report. For the rest there are copies,
    /// or it is known exactly what is lost.
    fn beyond_keeping(self, receiver: Reporting, marks: &[Mark]) -> Option<Self> {
        if receiver.life.is_none() {
            return Some(self);
        }
        let last_acked = self.last_acked.min(receiver.unreported_through?);
        let first_number = marks.iter().map(|mark| mark.position.number() + 1).max().unwrap_or(1);
        (first_number <= last_acked.number()).then_some(Self { first_number, last_acked })
    }
}

fn find_loss(marks: &[Mark], progress: &Progress) -> Option<Loss> {
    let (epoch, last_acked) = progress.acked?;
    match mark_of(epoch, marks) {
        Some(mark) if mark.position >= last_acked => None,
        Some(mark) => Some(Loss { first_number: mark.position.number() + 1, last_acked }),
        None => Some(Loss { first_number: 1, last_acked }),
    }
}

fn mark_of(epoch: Epoch, marks: &[Mark]) -> Option<Mark> {
    marks.iter().find(|mark| mark.epoch == epoch).copied()
}

/// How [`reconcile`] has left a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reconciled {
    /// The lane holds only messages that the receiver does not have.
    InStep,
    /// The lane has a new epoch, and must be opened again.
    Renumbered,
}

/// Removes the messages that `marks` show to have arrived. `life` is that of the receiver's store,
/// if it reports. Safe to repeat after a wait.
pub(super) fn reconcile(
    lane: BacklogId,
    marks: &[Mark],
    life: Option<Epoch>,
    acked: &mut Acked,
    cx: &mut Cx,
) -> Step<Reconciled> {
    let progress = cx.state().progress[&lane].clone();
    let priority = directory::lane_key(lane, cx.state()).priority;
    let lane_end = cx.state().backlogs[&lane].next_position(priority);

    let mut arrived = Vec::new();
    for (epoch, range) in progress.ranges() {
        let Some(mark) = mark_of(epoch, marks) else { continue };
        let mut held_digest = None;
        if range.contains(&mark.position) {
            held_digest = cx.storage.entry(lane, mark.position)?.map(|entry| entry.id_digest);
        }
        let known = Known { progress: &progress, epoch_range: &range, lane_end, held_digest };
        match classify(mark, &known) {
            MarkIs::Expected => {}
            MarkIs::SenderRolledBack => report_rollback(lane, mark, cx),
            MarkIs::SenderForked => {
                report_fork(lane, cx);
                renumber(lane, lane_end, cx);
                return Ok(Reconciled::Renumbered);
            }
        }
        // A mark never covers a later epoch's messages, however far ahead it is.
        let last_of_epoch = range.end.min(lane_end) - 1;
        arrived.push((mark, range.start..=mark.position.min(last_of_epoch)));
    }

    let loss = find_loss(marks, &progress);
    let known = cx.state().keeping.get(&lane).map(|keeping| keeping.receiver).unwrap_or_default();
    if loss.is_some() || known.life.is_some_and(|known| Some(known) != life) {
        let maybe_sent_below = match progress.maybe_sent {
            MaybeSent::Below(position) => position,
            MaybeSent::All => lane_end,
        };
        if let Some(loss) = loss.and_then(|loss| loss.beyond_keeping(known, marks)) {
            report_loss(lane, loss, maybe_sent_below, cx);
        }
        // The receiver may have handed the unacked messages to a consumer before it lost them.
        let flag_unacked = |progress: &mut Progress| {
            progress.acked = progress.acked.filter(|_| loss.is_none());
            progress.doubled_below = progress.doubled_below.max(maybe_sent_below);
        };
        messages::change_progress(lane, flag_unacked, cx);
    }

    acked.replace(arrived.iter().map(|(_, positions)| positions.clone()));
    acked.remove_messages(cx)?;
    if let Some((mark, positions)) = arrived.last() {
        acked.record_mark(*mark, *positions.start(), cx);
    }
    Ok(Reconciled::InStep)
}

/// Puts all of the lane's messages into a new epoch, for which the receiver has no mark. They are
/// all sent, and flagged, since the other copy of this node may have delivered some of them.
fn renumber(lane: BacklogId, lane_end: Position, cx: &mut Cx) {
    // The time keeps the epochs of two copies apart even if their random generators are in step.
    let epoch = Epoch(cx.env.rng.u64(..) ^ cx.env.now.wall.0);
    let start_over = |progress: &mut Progress| {
        *progress = Progress {
            epochs: [(epoch, Position::MIN)].into(),
            running: true,
            acked: None,
            maybe_sent: MaybeSent::NONE,
            doubled_below: lane_end,
            port: progress.port,
        };
    };
    messages::change_progress(lane, start_over, cx);
    // No report can cover the new epoch's unprotected messages. Its copies are sent again.
    if cx.state().has_unfinished(lane) {
        let (first, last) = (Position::MIN, lane_end);
        cx.storage.record(Change::Copies { lane, step: CopyStep::Finish, first, last });
    }
}

fn route(lane: BacklogId, state: &State) -> String {
    let key = directory::lane_key(lane, state);
    format!("queue {} on {}", key.queue, key.host)
}

fn report_fork(lane: BacklogId, cx: &mut Cx) {
    let text = format!(
        "{here} went on from a snapshot and numbered messages for {route} twice; \
         those that wait are sent again, flagged as possibly doubled",
        here = cx.state().name(),
        route = route(lane, cx.state()),
    );
    cx.storage.report_incident(IncidentKind::Fork, text);
}

fn report_rollback(lane: BacklogId, mark: Mark, cx: &mut Cx) {
    let text = format!(
        "{route} already has messages up to number {number} that {here} does not remember sending, \
         so {here}'s store was put back from a copy or cloned; they are not sent twice",
        route = route(lane, cx.state()),
        number = mark.position.number(),
        here = cx.state().name(),
    );
    cx.storage.report_incident(IncidentKind::Rollback, text);
}

fn report_loss(lane: BacklogId, loss: Loss, maybe_sent_below: Position, cx: &mut Cx) {
    let mut unacked = String::new();
    if maybe_sent_below.beyond(loss.last_acked) > 1 {
        let last = (maybe_sent_below - 1).number();
        unacked = format!("; it may also have had those up to {last}, which are sent again");
    }
    let text = format!(
        "{route} has lost messages that it acknowledged, between numbers {first} and {last}: its \
         store was wiped or put back from a copy{unacked}. Those sent with a journal can be resent \
         one by one with `waypost resend \"system$;journal\" --id ID`. With `--sent-to {host}` in \
         place of `--id`, it resends every copy for any queue on {host}, also those that were not \
         lost or have been processed",
        route = route(lane, cx.state()),
        first = loss.first_number,
        last = loss.last_acked.number(),
        host = directory::lane_key(lane, cx.state()).host,
    );
    cx.storage.report_incident(IncidentKind::DataLost, text);
}

#[cfg(test)]
mod tests {
    use super::*;

    const EARLIER: Epoch = Epoch(1);
    const RUNNING: Epoch = Epoch(2);
    const DIGEST: u32 = 7;

    /// The earlier epoch has positions 1 to 9, and the running one 10 to 19. The receiver has acked
    /// up to 3, and messages below 15 may have been sent.
    fn progress() -> Progress {
        Progress {
            epochs: vec![(EARLIER, Position(1)), (RUNNING, Position(10))].into(),
            running: true,
            acked: Some((EARLIER, Position(3))),
            maybe_sent: MaybeSent::Below(Position(15)),
            ..Progress::default()
        }
    }

    fn mark(epoch: Epoch, position: u64) -> Mark {
        Mark { epoch, position: Position(position), id_digest: DIGEST }
    }

    fn classified(progress: &Progress, mark: Mark, held_digest: Option<u32>) -> MarkIs {
        let (_, range) =
            progress.ranges().find(|(epoch, _)| *epoch == mark.epoch).expect("a known epoch");
        classify(
            mark,
            &Known { progress, epoch_range: &range, lane_end: Position(20), held_digest },
        )
    }

    #[test]
    fn the_acked_mark_and_one_after_a_lost_ack_are_expected() {
        assert_eq!(classified(&progress(), mark(EARLIER, 3), None), MarkIs::Expected);
        assert_eq!(classified(&progress(), mark(RUNNING, 14), Some(DIGEST)), MarkIs::Expected);
    }

    #[test]
    fn a_mark_past_an_earlier_epoch_or_at_an_unsent_message_shows_a_rollback() {
        assert_eq!(classified(&progress(), mark(EARLIER, 10), None), MarkIs::SenderRolledBack);
        let at_unsent = classified(&progress(), mark(RUNNING, 15), Some(DIGEST));
        assert_eq!(at_unsent, MarkIs::SenderRolledBack);
        let restarted = Progress { running: false, ..progress() };
        assert_eq!(classified(&restarted, mark(RUNNING, 20), None), MarkIs::SenderRolledBack);
    }

    #[test]
    fn a_rollback_is_reported_only_until_its_mark_is_recorded() {
        let progress = Progress { acked: Some((EARLIER, Position(12))), ..progress() };
        assert_eq!(classified(&progress, mark(EARLIER, 12), None), MarkIs::Expected);
    }

    #[test]
    fn a_mark_past_the_running_epoch_or_at_another_message_shows_a_fork() {
        assert_eq!(classified(&progress(), mark(RUNNING, 20), None), MarkIs::SenderForked);
        let at_another = classified(&progress(), mark(RUNNING, 12), Some(DIGEST + 1));
        assert_eq!(at_another, MarkIs::SenderForked);
    }

    #[test]
    fn a_mark_that_is_missing_or_behind_the_ack_shows_a_loss() {
        let from = |first_number| Some(Loss { first_number, last_acked: Position(3) });
        assert_eq!(find_loss(&[mark(EARLIER, 2)], &progress()), from(3));
        assert_eq!(find_loss(&[mark(RUNNING, 12)], &progress()), from(1));
        assert_eq!(find_loss(&[mark(EARLIER, 3)], &progress()), None);
        assert_eq!(find_loss(&[], &Progress::default()), None);
    }
}
