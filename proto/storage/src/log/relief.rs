//! Making room on a full disk.
//!
//! A write that does not fit waits for one round of relief, and is refused only if that round
//! gains nothing. A round empties segments that background reclaiming would leave alone, including
//! the one in which the log ends, and then evicts the oldest journal copies.

use super::Purpose;
use super::{Storage, Task};
use crate::{LogOffset, Stall, Step};

/// How often a round measures segments without finding one that is worth emptying.
const MEASUREMENTS: u32 = 8;

/// How much copying the room is worth.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effort {
    /// For new messages: segments that are at least half garbage.
    Moderate,
    /// For work that drains the node: segments that are at least an eighth garbage.
    Utmost,
}

#[derive(Default)]
pub(super) struct Relief {
    round: Option<Round>,
    /// The last round gained nothing with this effort, when the log's last change was here.
    fruitless: Option<(Effort, LogOffset)>,
}

#[derive(Clone, Copy)]
struct Round {
    effort: Effort,
    headroom_before: i64,
    stage: Stage,
    /// False once the journals have had no more to give.
    may_evict: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Evacuate {
        measurements_left: u32,
    },
    /// An evacuation has just ended.
    Copied,
    /// Until this many checkpoints are anchored and their segments are recycled.
    Release {
        anchored: u64,
    },
    Evict {
        bytes_left: u64,
    },
}

impl Stage {
    const FIRST: Self = Self::Evacuate { measurements_left: MEASUREMENTS };
}

/// What follows one step of a round.
enum Next {
    Stage(Stage),
    /// Other work has been scheduled, which runs the round again.
    Later,
    End,
}

impl Relief {
    pub(super) fn is_running(&self) -> bool {
        self.round.is_some()
    }

    pub(super) fn note_copied(&mut self) {
        if let Some(Round { stage: stage @ Stage::Evacuate { .. }, .. }) = &mut self.round {
            *stage = Stage::Copied;
        }
    }
}

impl<T> Storage<T> {
    /// Returns whether a round is under way, for which a write that does not fit should wait.
    pub(super) fn relieve(&mut self, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Forward | Purpose::Grow => self.begin_round(Effort::Moderate),
            Purpose::Rearrange | Purpose::Exchange | Purpose::Drain => {
                self.begin_round(Effort::Utmost)
            }
            Purpose::Reclaim => false,
        }
    }

    /// Acks and the like are recorded without asking for room, so nobody would ask for a round.
    pub(super) fn relieve_if_low(&mut self) {
        if !self.disk_has_room(0, Purpose::Exchange) {
            self.begin_round(Effort::Moderate);
        }
    }

    fn begin_round(&mut self, effort: Effort) -> bool {
        if self.reclaim.relief.is_running() {
            return true;
        }
        let was_tried =
            |(tried, at): (Effort, LogOffset)| tried >= effort && at == self.last_change();
        if self.space.cannot_recycle() || self.reclaim.relief.fruitless.is_some_and(was_tried) {
            return false;
        }
        let headroom_before = self.headroom();
        self.reclaim.relief.round =
            Some(Round { effort, headroom_before, stage: Stage::FIRST, may_evict: true });
        self.schedule.now(Task::Reclaim);
        true
    }

    /// The free space beyond what the next checkpoint is expected to take.
    fn headroom(&self) -> i64 {
        self.free_bytes().cast_signed() - self.reserve().next_checkpoint.cast_signed()
    }

    fn has_gained(&self, round: &Round) -> bool {
        self.headroom() > round.headroom_before + (self.reserve().segment / 16).cast_signed()
    }

    pub(super) fn advance_relief(&mut self) -> Step<()> {
        while let Some(mut round) = self.reclaim.relief.round {
            match self.relief_step(&mut round)? {
                Next::Stage(stage) => self.reclaim.relief.round = Some(Round { stage, ..round }),
                Next::Later => {
                    self.reclaim.relief.round = Some(round);
                    break;
                }
                Next::End => {
                    let gained = self.has_gained(&round);
                    let (free, reserve) = (self.free_bytes(), self.reserve());
                    tracing::debug!(gained, free, ?reserve, "a round of making room has ended");
                    let fruitless = (!gained).then(|| (round.effort, self.last_change()));
                    self.reclaim.relief = Relief { round: None, fruitless };
                    self.resume();
                }
            }
        }
        Ok(())
    }

    /// Changes `round` only if it does not stall.
    fn relief_step(&mut self, round: &mut Round) -> Step<Next> {
        if !self.space.is_short() || self.space.cannot_recycle() {
            return Ok(Next::End);
        }
        Ok(match round.stage {
            Stage::Evacuate { .. } if self.reclaim.evacuation.is_some() => Next::Later,
            Stage::Evacuate { measurements_left } => {
                if measurements_left > 0 && self.evacuate_for_relief(round.effort) {
                    Next::Stage(Stage::Evacuate { measurements_left: measurements_left - 1 })
                } else {
                    let has_garbage = match round.effort {
                        Effort::Moderate => self.has_garbage(),
                        Effort::Utmost => self.has_garbage_beyond(self.reserve().segment / 8),
                    };
                    Next::Stage(self.release_stage(has_garbage))
                }
            }
            Stage::Copied => Next::Stage(self.release_stage(true)),
            Stage::Release { anchored } => {
                self.await_release(anchored)?;
                let can_evict = round.may_evict && self.state.derived.journal_bytes > 0;
                if can_evict && !self.has_gained(round) {
                    Next::Stage(Stage::Evict { bytes_left: self.reserve().unit() })
                } else {
                    Next::End
                }
            }
            Stage::Evict { bytes_left } => {
                let evicted = self.evict_journal_copies(bytes_left)?;
                round.may_evict = evicted > 0;
                round.stage = match bytes_left.saturating_sub(evicted) {
                    bytes_left if bytes_left > 0 && evicted > 0 => Stage::Evict { bytes_left },
                    _ => Stage::FIRST,
                };
                self.schedule.next_turn(Task::Reclaim);
                Next::Later
            }
        })
    }

    fn evacuate_for_relief(&mut self, effort: Effort) -> bool {
        let (reserve, usage) = (self.reserve(), &self.state.usage);
        let gain_each = match effort {
            Effort::Moderate => reserve.segment / 2,
            Effort::Utmost => reserve.segment / 8,
        };
        let last = self.tail.head() / reserve.segment;
        // An earlier segment with nothing live needs no evacuation to be freed.
        let earlier = self.space.segments.range(..last).copied().filter(|segment| {
            (1..=reserve.segment - gain_each).contains(&usage.live_bytes(*segment))
        });
        let segments = earlier.chain([last]).collect();
        // The round's own two checkpoints are garbage too, which must not be worth another round.
        let gain_in_all = 2 * reserve.bare_checkpoint + reserve.segment / 8;
        let terms = self.evacuation_terms(gain_each, gain_in_all);
        self.begin_evacuation(segments, terms, 0)
    }

    /// A segment is freed by the second checkpoint that begins after its last data has gone. A single
    /// checkpoint also gains room if many entries are dirty, since it is far smaller than its estimate.
    fn release_stage(&self, has_garbage: bool) -> Stage {
        let reserve = self.reserve();
        let is_overestimated =
            reserve.next_checkpoint > 3 * reserve.bare_checkpoint + reserve.segment / 8;
        let needed = if has_garbage { 2 } else { u64::from(is_overestimated) };
        let begun = self.checkpoints.anchored + u64::from(self.checkpoints.is_writing());
        Stage::Release { anchored: if needed > 0 { begun + needed } else { 0 } }
    }

    fn await_release(&mut self, anchored: u64) -> Step<()> {
        if self.checkpoints.anchored < anchored {
            if self.checkpoints.is_writing() {
                return Err(Stall::Wait);
            }
            if self.checkpoint_fits() {
                self.checkpoints.wanted = true;
                return Err(Stall::Wait);
            }
        }
        if self.checkpoints.is_writing()
            || self.checkpoints.holds_free_segments()
            || self.space.has_jobs()
        {
            return Err(Stall::Wait);
        }
        Ok(())
    }
}
