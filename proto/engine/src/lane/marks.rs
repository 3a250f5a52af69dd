//! Holding the receiver's marks against what the sender knows.
//!
//! | the mark is | meaning | what happens |
//! |---|---|---|
//! | at a message that may have been sent | an acknowledgment was lost | those up to it have arrived |
//! | ahead, in an earlier epoch or at an unsent message | this node was put back from a copy, or cloned | those up to it have arrived; reported |
//! | past the end of the running epoch, or at another message | this node forked | all are renumbered and flagged; reported |
//! | behind what was acknowledged | the receiver lost data | the rest go on; reported |

use waypost_api::IncidentKind;
use waypost_storage::Epoch;
use waypost_storage::backlog::{BacklogId, number_of};
use waypost_storage::state::{Mark, Progress};

use crate::engine::{Engine, Step};

impl Engine {
    /// Removes what the marks show to have arrived. Returns false if the lane was renumbered, and
    /// must be opened again.
    pub(super) fn reconcile(&mut self, lane: BacklogId, marks: &[Mark]) -> Step<bool> {
        let progress = self.state.progress[&lane].clone();
        let key = self.key_of(lane).clone();
        let end = self.state.backlogs[&lane].next_position(key.priority);
        let (here, route) =
            (self.state.name().clone(), format!("queue {} on {}", key.queue, key.host));
        let mark_of = |epoch: Epoch| marks.iter().find(|mark| mark.epoch == epoch).copied();

        let mut arrived = Vec::new();
        for (epoch, range) in progress.ranges() {
            let Some(mark) = mark_of(epoch) else { continue };
            let held = if range.contains(&mark.position) {
                self.entry(lane, mark.position)?
            } else {
                None
            };
            let is_known = progress.acked == Some((epoch, mark.position));
            let never_sent =
                held.as_ref().is_some_and(|entry| entry.position >= progress.exposed_below);
            let is_ahead = !is_known && (mark.position >= range.end.min(end) || never_sent);
            let is_running = progress.running && range.end == u64::MAX;
            // A clone may have delivered the very message that this run has not sent yet.
            if held.map_or(is_ahead && is_running, |entry| entry.tag != mark.tag) {
                let text = format!(
                    "{here} went on from a snapshot and numbered messages for {route} twice; \
                     those that wait are sent again, flagged as possibly doubled"
                );
                self.report(IncidentKind::Fork, text);
                self.renumber(lane, end);
                return Ok(false);
            }
            if is_ahead {
                let text = format!(
                    "{route} already has messages up to number {} that {here} does not remember sending, so {here}'s \
                     store was put back from a copy or cloned; they are not sent twice",
                    number_of(mark.position)
                );
                self.report(IncidentKind::Rollback, text);
            }
            arrived.push((mark, range.start..=mark.position.min(range.end.min(end) - 1)));
        }

        if let Some((epoch, acked)) = progress
            .acked
            .filter(|(epoch, acked)| mark_of(*epoch).is_none_or(|mark| mark.position < *acked))
        {
            let from = mark_of(epoch).map_or(1, |mark| number_of(mark.position) + 1);
            let doubt = match progress.exposed_below.checked_sub(acked + 2) {
                Some(_) => format!(
                    "; it may also have had those up to {}, which are sent again",
                    number_of(progress.exposed_below) - 1
                ),
                None => String::new(),
            };
            let text = format!(
                "{route} has lost messages that it acknowledged, between numbers {from} and {}: its store was wiped or put \
                 back from a copy{doubt}. Those sent with a journal can be resent one by one with \
                 `waypost resend \"system$;journal\" --id ID`. With `--sent-to {host}` in place of `--id`, it resends \
                 every copy for any queue on {host}, also those that were not lost or have been processed",
                number_of(acked),
                host = key.host
            );
            self.report(IncidentKind::DataLost, text);
            self.change_progress(lane, |progress| {
                (progress.acked, progress.doubled_below) =
                    (None, progress.doubled_below.max(progress.exposed_below));
            });
        }

        self.outbound(lane).stored = arrived.iter().map(|(_, range)| range.clone()).collect();
        self.forget_stored(lane)?;
        if let Some((mark, range)) = arrived.pop() {
            self.acknowledge(lane, mark, *range.start());
        }
        Ok(true)
    }

    /// Gives all that the lane holds a new epoch.
    fn renumber(&mut self, lane: BacklogId, end: u64) {
        let epochs = [(Epoch(self.rng.u64(..) ^ self.now.wall.0), 0)].into();
        self.change_progress(lane, |progress| {
            *progress = Progress {
                epochs,
                running: true,
                acked: None,
                exposed_below: 0,
                doubled_below: end,
                port: progress.port,
            };
        });
    }
}
