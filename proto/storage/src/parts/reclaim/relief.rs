//! Making room on a full disk.
//!
//! A write that does not fit waits for one relief job, and is refused only if that job gains
//! nothing. A job goes through these stages:
//!
//! 1. It evacuates segments that background reclaiming would leave alone, including the one in
//!    which the log ends.
//! 2. It waits for the checkpoints that free those segments, and for the store to recycle them.
//! 3. If that has gained too little, it evicts the oldest kept or journal copies and starts over.

use waypost_api::Period;

use super::evacuation::{Evacuator, Goal};
use super::journals::JournalEviction;
use super::kept;
use crate::parts::checkpoints::Checkpoints;
use crate::parts::env::{Chore, Env};
use crate::parts::log::Log;
use crate::parts::space::Space;
use crate::schedule::{Stall, Step};
use crate::units::{LogOffset, SteadyTime};

/// How often a job measures segments without finding one that is worth emptying.
const MEASUREMENTS: u32 = 8;
/// How long, and how often, a job asks for the space of body files that are being deleted.
const ASKING_TIME: Period = Period::seconds(1);
const ASKING_INTERVAL: Period = Period(20);

/// How much copying the room is worth.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effort {
    /// For new messages: segments that are at least half garbage.
    Moderate,
    /// For work that drains the node: segments that are at least an eighth garbage.
    Utmost,
}

impl Effort {
    pub(super) fn least_gain(self, segment_bytes: u64) -> u64 {
        match self {
            Self::Moderate => segment_bytes / 2,
            Self::Utmost => segment_bytes / 8,
        }
    }
}

#[derive(Default)]
pub(super) enum Relief {
    #[default]
    Idle,
    Running(Job),
    /// The last job gained nothing. Another one is pointless until the log changes, unless it may
    /// try harder.
    Fruitless {
        effort: Effort,
        last_change: LogOffset,
    },
}

pub(super) struct Job {
    effort: Effort,
    headroom_before: i64,
    stage: Stage,
    /// False once there have been no more copies to evict.
    may_evict: bool,
    /// How many body files there were before the latest eviction.
    body_files: usize,
}

#[derive(Clone, Copy)]
enum Stage {
    Evacuate {
        measurements_left: u32,
    },
    /// An evacuation has just ended.
    Copied,
    /// Waits until this many checkpoints are anchored, and their segments are recycled.
    Release {
        anchored_count: u64,
    },
    Evict {
        bytes_left: u64,
    },
    /// Evicted copies had body files. The store does not say when it has deleted them, so the disk is
    /// asked for space again and again, for a while.
    AskDisk {
        next_try: SteadyTime,
        until: SteadyTime,
    },
}

impl Stage {
    const FIRST: Self = Self::Evacuate { measurements_left: MEASUREMENTS };
}

/// What follows one step of a job.
enum Next {
    Step,
    /// Other work has been scheduled, which runs the job again.
    Later,
    End,
}

/// The free space beyond what the next checkpoint is expected to take.
fn headroom(space: &Space, log: &Log) -> i64 {
    space.free_bytes(log).cast_signed() - space.reserve(log).next_checkpoint.cast_signed()
}

impl Relief {
    pub(super) fn is_running(&self) -> bool {
        matches!(self, Self::Running(_))
    }

    /// Begins a job if that can help. Returns whether one is running.
    pub(super) fn begin(
        &mut self,
        effort: Effort,
        checkpoints: &Checkpoints,
        space: &Space,
        log: &Log,
        env: &mut Env,
    ) -> bool {
        let was_tried = match *self {
            Self::Running(_) => return true,
            Self::Idle => false,
            Self::Fruitless { effort: tried, last_change } => {
                tried >= effort && last_change == checkpoints.last_change(log)
            }
        };
        if was_tried || space.cannot_recycle() {
            return false;
        }
        let headroom_before = headroom(space, log);
        let (stage, body_files) = (Stage::FIRST, 0);
        *self = Self::Running(Job { effort, headroom_before, stage, may_evict: true, body_files });
        env.schedule.now(Chore::Reclaim);
        true
    }

    /// An evacuation has ended after it may have copied something.
    pub(super) fn note_copied(&mut self) {
        if let Self::Running(Job { stage: stage @ Stage::Evacuate { .. }, .. }) = self {
            *stage = Stage::Copied;
        }
    }

    /// Takes the running job as far as it goes in this turn.
    pub(super) fn advance(
        &mut self,
        evacuator: &mut Evacuator,
        journals: &mut JournalEviction,
        checkpoints: &mut Checkpoints,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<()> {
        let Self::Running(job) = self else { return Ok(()) };
        loop {
            match job.step(evacuator, journals, checkpoints, space, log, env)? {
                Next::Step => {}
                Next::Later => return Ok(()),
                Next::End => break,
            }
        }
        let gained = job.has_gained(space, log);
        let (free, reserve) = (space.free_bytes(log), space.reserve(log));
        tracing::debug!(gained, free, ?reserve, "a relief job has ended");
        *self = if gained {
            Self::Idle
        } else {
            Self::Fruitless { effort: job.effort, last_change: checkpoints.last_change(log) }
        };
        env.unstall();
        Ok(())
    }
}

impl Job {
    fn has_gained(&self, space: &Space, log: &Log) -> bool {
        headroom(space, log) > self.headroom_before + (log.segment_bytes() / 16).cast_signed()
    }

    fn step(
        &mut self,
        evacuator: &mut Evacuator,
        journals: &mut JournalEviction,
        checkpoints: &mut Checkpoints,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<Next> {
        if !space.is_short() || space.cannot_recycle() {
            return Ok(Next::End);
        }
        let least_gain = self.effort.least_gain(log.segment_bytes());
        let now = env.now.steady;
        self.stage = match self.stage {
            Stage::Evacuate { .. } if evacuator.is_running() => return Ok(Next::Later),
            Stage::Evacuate { measurements_left } => {
                if measurements_left > 0 && evacuate(least_gain, evacuator, space, log, env) {
                    Stage::Evacuate { measurements_left: measurements_left - 1 }
                } else if checkpoints.has_garbage_beyond(least_gain, space, log) {
                    release_after(CHECKPOINTS_TO_FREE, checkpoints)
                } else if is_checkpoint_overestimated(space, log) {
                    release_after(1, checkpoints)
                } else {
                    Stage::Release { anchored_count: 0 }
                }
            }
            Stage::Copied => release_after(CHECKPOINTS_TO_FREE, checkpoints),
            Stage::Release { anchored_count } => {
                await_release(anchored_count, checkpoints, space, log)?;
                let derived = &log.state().derived;
                let can_evict = self.may_evict && derived.kept_bytes + derived.journal_bytes > 0;
                if !can_evict || self.has_gained(space, log) {
                    return Ok(Next::End);
                }
                self.body_files = log.state().body_files.len();
                Stage::Evict { bytes_left: space.reserve(log).unit() }
            }
            Stage::AskDisk { .. } if space.has_jobs_in_flight() => return Err(Stall::Wait),
            Stage::AskDisk { until, .. } if now >= until => Stage::FIRST,
            Stage::AskDisk { next_try, .. } if now < next_try => {
                env.schedule.at(next_try, Chore::Reclaim);
                return Ok(Next::Later);
            }
            Stage::AskDisk { until, .. } => {
                space.ask_again(log, env);
                Stage::AskDisk { next_try: now + ASKING_INTERVAL, until }
            }
            Stage::Evict { bytes_left } => {
                let evicted = evict_copies(bytes_left, journals, space, log, env)?;
                self.may_evict = evicted > 0;
                self.stage = if self.may_evict && evicted < bytes_left {
                    Stage::Evict { bytes_left: bytes_left - evicted }
                } else if log.state().body_files.len() < self.body_files {
                    Stage::AskDisk { next_try: now + ASKING_INTERVAL, until: now + ASKING_TIME }
                } else {
                    Stage::FIRST
                };
                env.schedule.next_turn(Chore::Reclaim);
                return Ok(Next::Later);
            }
        };
        Ok(Next::Step)
    }
}

/// Begins an evacuation of segments that gain `gain_each`. Returns false if there are none.
pub(super) fn evacuate(
    gain_each: u64,
    evacuator: &mut Evacuator,
    space: &Space,
    log: &Log,
    env: &mut Env,
) -> bool {
    let (reserve, last) = (space.reserve(log), log.head_segment());
    // An earlier segment with nothing live needs no evacuation to be freed.
    let earlier = space.segments().range(..last).copied().filter(|segment| {
        (1..=reserve.segment - gain_each).contains(&log.state().usage.live_bytes(*segment))
    });
    // The job's own two checkpoints are garbage too, which must not be worth another job.
    let gain_in_all = 2 * reserve.bare_checkpoint + reserve.segment / 8;
    let goal = Goal { gain_each, gain_in_all, keep_free: 0 };
    evacuator.begin(earlier.chain([last]).collect(), goal, space, log, env)
}

/// A segment is freed by the second checkpoint that begins after its last data has gone.
pub(super) const CHECKPOINTS_TO_FREE: u64 = 2;

/// Whether a checkpoint gains room by itself. With many dirty entries, the space that is kept back
/// for it is far more than it really takes.
fn is_checkpoint_overestimated(space: &Space, log: &Log) -> bool {
    let reserve = space.reserve(log);
    reserve.next_checkpoint > 3 * reserve.bare_checkpoint + reserve.segment / 8
}

/// The stage that waits for `count` checkpoints that have not begun yet.
fn release_after(count: u64, checkpoints: &Checkpoints) -> Stage {
    Stage::Release { anchored_count: anchored_after(count, checkpoints) }
}

/// How many checkpoints are anchored after `count` that have not begun yet.
pub(super) fn anchored_after(count: u64, checkpoints: &Checkpoints) -> u64 {
    checkpoints.anchored_count() + u64::from(checkpoints.is_in_flight()) + count
}

/// Evicts up to about `bytes` of copies, and returns 0 only if none can go. Kept copies go first,
/// since nobody has asked for them.
pub(super) fn evict_copies(
    bytes: u64,
    journals: &mut JournalEviction,
    space: &mut Space,
    log: &mut Log,
    env: &mut Env,
) -> Step<u64> {
    match kept::evict(bytes, space, log, env)? {
        0 => journals.evict(bytes, space, log, env),
        evicted => Ok(evicted),
    }
}

pub(super) fn await_release(
    anchored_count: u64,
    checkpoints: &mut Checkpoints,
    space: &Space,
    log: &Log,
) -> Step<()> {
    if checkpoints.is_in_flight() {
        return Err(Stall::Wait);
    }
    if checkpoints.anchored_count() < anchored_count && space.checkpoint_fits(log) {
        checkpoints.request();
        return Err(Stall::Wait);
    }
    if checkpoints.holds_free_segments() || space.has_jobs_in_flight() {
        return Err(Stall::Wait);
    }
    Ok(())
}
