//! Making room for a body file that a full disk has refused.
//!
//! Relief reuses the segments that it frees, but a file needs them deleted. And only the disk knows
//! whether a write fits. So the file's writer waits while this work goes in rounds:
//!
//! 1. It evicts the oldest kept or journal copies. The first round tries without that.
//! 2. It evacuates the segments that are mostly garbage.
//! 3. It waits until the dead segments and files are deleted, and the log's spare segments too.
//! 4. It repeats the refused writes.
//!
//! The file fails when no copy can help, and the last round has freed nothing.

use super::evacuation::Evacuator;
use super::journals::JournalEviction;
use super::relief::{self, CHECKPOINTS_TO_FREE, Effort};
use crate::body::BodyId;
use crate::parts::bodies::{Bodies, Refusal};
use crate::parts::checkpoints::Checkpoints;
use crate::parts::env::{Chore, Env};
use crate::parts::log::Log;
use crate::parts::space::Space;
use crate::schedule::{Stall, Step};

/// Makes room for one file at a time.
#[derive(Default)]
pub(super) struct BodyRoom(Option<Job>);

/// What the work acts on.
pub(super) struct Parts<'a> {
    pub(super) evacuator: &'a mut Evacuator,
    pub(super) journals: &'a mut JournalEviction,
    pub(super) checkpoints: &'a mut Checkpoints,
    pub(super) bodies: &'a mut Bodies,
    pub(super) space: &'a mut Space,
    pub(super) log: &'a mut Log,
    pub(super) env: &'a mut Env,
    /// A write to the log waits for space too, so no segment is spare.
    pub(super) is_relief_running: bool,
}

struct Job {
    file: BodyId,
    stage: Stage,
    /// What the latest round has evicted.
    evicted: u64,
    /// False once there have been no more copies to evict.
    may_evict: bool,
    /// The lowest [`Parts::footprint`] at the start of any round.
    least_footprint: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    Evict { bytes_left: u64 },
    Evacuate,
    RequestCheckpoints,
    Release { anchored_count: u64 },
    Repeat,
    AwaitAnswers,
}

impl Parts<'_> {
    fn bytes_in_copies(&self) -> u64 {
        let derived = &self.log.state().derived;
        derived.kept_bytes + derived.journal_bytes
    }

    /// A figure that falls whenever a segment or a copy goes.
    fn footprint(&self) -> u64 {
        self.space.segments().len() as u64 * self.log.segment_bytes() + self.bytes_in_copies()
    }
}

impl BodyRoom {
    /// Takes the work as far as it goes in this turn. It never refuses.
    pub(super) fn advance(&mut self, parts: &mut Parts) -> Step<()> {
        loop {
            self.0.take_if(|job| !parts.bodies.writes.is_held(job.file));
            if self.0.is_none() {
                self.0 = parts.bodies.writes.first_refused().map(|file| Job::new(file, parts));
            }
            parts.space.set_frugal(self.0.is_some());
            let Some(job) = &mut self.0 else { return Ok(()) };
            let was_evicting = matches!(job.stage, Stage::Evict { .. });
            job.stage = job.step(parts)?;
            if was_evicting {
                parts.env.schedule.next_turn(Chore::Reclaim);
                return Ok(());
            }
            // The end of an evacuation runs this work again.
            if matches!(job.stage, Stage::Evacuate | Stage::RequestCheckpoints)
                && parts.evacuator.is_running()
            {
                return Ok(());
            }
        }
    }
}

impl Job {
    fn new(file: BodyId, parts: &Parts) -> Self {
        let least_footprint = parts.footprint();
        Self { file, stage: Stage::Evacuate, evicted: 0, may_evict: true, least_footprint }
    }

    /// Returns the next stage.
    fn step(&mut self, parts: &mut Parts) -> Step<Stage> {
        let Parts { evacuator, journals, checkpoints, bodies, space, log, env, .. } = parts;
        Ok(match self.stage {
            Stage::Evict { bytes_left } => {
                let evicted = relief::evict_copies(bytes_left, journals, space, log, env)?;
                self.evicted += evicted;
                self.may_evict = evicted > 0;
                match bytes_left.saturating_sub(evicted) {
                    bytes_left if bytes_left > 0 && self.may_evict => Stage::Evict { bytes_left },
                    _ => Stage::Evacuate,
                }
            }
            Stage::Evacuate | Stage::RequestCheckpoints if evacuator.is_running() => self.stage,
            Stage::Evacuate => {
                let least_gain = Effort::Moderate.least_gain(log.segment_bytes());
                relief::evacuate(least_gain, evacuator, space, log, env);
                Stage::RequestCheckpoints
            }
            Stage::RequestCheckpoints if checkpoints.has_garbage(space, log) => {
                let anchored_count = relief::anchored_after(CHECKPOINTS_TO_FREE, checkpoints);
                Stage::Release { anchored_count }
            }
            Stage::RequestCheckpoints => Stage::Release { anchored_count: 0 },
            Stage::Release { anchored_count } => {
                relief::await_release(anchored_count, checkpoints, space, log)?;
                if !parts.is_relief_running {
                    space.trim(log, env);
                }
                Stage::Repeat
            }
            Stage::Repeat if space.has_jobs_in_flight() || bodies.has_files_to_delete() => {
                return Err(Stall::Wait);
            }
            Stage::Repeat => {
                bodies.writes.repeat(self.file, env);
                Stage::AwaitAnswers
            }
            Stage::AwaitAnswers => self.next_round(parts)?,
        })
    }

    /// Begins another round once the disk has refused the file again, or else fails the file.
    fn next_round(&mut self, parts: &mut Parts) -> Step<Stage> {
        let refusal = parts.bodies.writes.refusal(self.file).ok_or(Stall::Wait)?;
        let bytes_left = self.bytes_to_evict(refusal, parts);
        let has_freed = self.evicted > 0 || parts.footprint() < self.least_footprint;
        self.least_footprint = self.least_footprint.min(parts.footprint());
        self.evicted = 0;
        if bytes_left > 0 {
            return Ok(Stage::Evict { bytes_left });
        }
        if !has_freed {
            let cause = refusal.failure.cause.clone();
            parts.bodies.fail(self.file, &cause, parts.log, parts.env);
        }
        Ok(Stage::Evacuate)
    }

    fn bytes_to_evict(&self, refusal: &Refusal, parts: &Parts) -> u64 {
        let missing = refusal.failure.missing_bytes.unwrap_or(0);
        // Copies are not given up for a body that would not fit even then.
        if !self.may_evict || missing > parts.bytes_in_copies() {
            return 0;
        }
        // Space comes back in whole segments. And a disk may not tell how much is missing, so the
        // rounds grow.
        let grown = (2 * self.evicted).min(refusal.wanted_bytes() / 4);
        missing.max(parts.space.reserve(parts.log).unit()).max(grown)
    }
}
