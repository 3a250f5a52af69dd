//! Giving space back. In the background, segments that only a few old messages keep alive are
//! evacuated. On a full disk, `relief` tries harder, and `body_room` does so for body files.

mod body_room;
mod copying;
mod damage;
mod evacuation;
mod journals;
mod kept;
mod measuring;
mod relief;
mod victims;

use std::collections::BTreeMap;

use body_room::{BodyRoom, Parts};
use evacuation::{Evacuator, Goal, Outcome};
use journals::{JournalEviction, journal_excess};
use relief::{Effort, Relief};
use waypost_api::Period;

use super::bodies::Bodies;
use super::checkpoints::Checkpoints;
use super::env::{Chore, Env};
use super::log::Log;
use super::reserve::Purpose;
use super::space::Space;
use crate::schedule::Step;
use crate::units::{LogOffset, SteadyTime};

/// How soon after a write the storage looks for garbage.
const UPKEEP_DELAY: Period = Period::seconds(2);
/// The same on a full disk.
const URGENT_UPKEEP_DELAY: Period = Period(100);
/// Expiring keys are checked this often at least, since the steady clock stops during a suspend.
const EXPIRY_CHECK_INTERVAL: Period = Period::seconds(3600);

/// Decides what to free, and when.
#[derive(Default)]
pub(crate) struct Reclaim {
    evacuator: Evacuator,
    relief: Relief,
    body_room: BodyRoom,
    journals: JournalEviction,
    /// The segments with little live data.
    sparse: BTreeMap<u64, SparseSegment>,
}

#[derive(Clone, Copy)]
struct SparseSegment {
    live_bytes: u64,
    unchanged_since: SteadyTime,
}

/// Schedules the work that a write to the log may call for.
pub(crate) fn expect_garbage(bodies: &Bodies, space: &Space, log: &Log, env: &mut Env) {
    let delay = if space.is_short() { URGENT_UPKEEP_DELAY } else { UPKEEP_DELAY };
    env.run_after(delay, Chore::Upkeep);
    evict_if_over_limits(bodies, log, env);
}

/// Schedules the eviction of the copies that take the node over `keep_size` or `max_store_size`.
pub(crate) fn evict_if_over_limits(bodies: &Bodies, log: &Log, env: &mut Env) {
    if kept::excess(bodies, log.state(), env) > 0 || journal_excess(log.state(), env) > 0 {
        env.schedule.now(Chore::Reclaim);
    }
}

impl Reclaim {
    /// Begins to free what can be freed, also on a node that has gone quiet.
    pub(crate) fn upkeep(
        &mut self,
        checkpoints: &mut Checkpoints,
        space: &mut Space,
        log: &Log,
        env: &mut Env,
    ) {
        if checkpoints.has_garbage(space, log) {
            checkpoints.request();
        }
        let clock = log.time().clock();
        match log.state().lookup_records.blocks.iter().map(|block| block.expires).min() {
            // A checkpoint drops the expired blocks.
            Some(expires) if expires <= clock => checkpoints.request(),
            Some(expires) => {
                env.run_after(expires.since(clock).min(EXPIRY_CHECK_INTERVAL), Chore::Upkeep);
            }
            None => {}
        }
        space.probe_full_disk(log, env);
        // Acks and the like are recorded without reserving space, so they never ask for relief.
        if !space.has_room(0, Purpose::Exchange, log) {
            self.relief.begin(Effort::Moderate, checkpoints, space, log, env);
        }
        self.choose_victims(space, log, env);
    }

    /// Begins to evacuate the segments of which under a tenth is live, and those of which under two
    /// fifths is live and which are not being drained anyway.
    pub(crate) fn choose_victims(&mut self, space: &Space, log: &Log, env: &mut Env) {
        if self.evacuator.is_running() || self.relief.is_running() || space.cannot_recycle() {
            return;
        }
        let (size, now) = (log.segment_bytes(), env.now.steady);
        let checkpoint_bytes = log.state().derived.checkpoint_bytes;
        // The last checkpoint's own bytes look dead, but copying beside them would free nothing.
        let first_recent = log.head().saturating_sub(3 * checkpoint_bytes).segment(size);
        let seen_before = std::mem::take(&mut self.sparse);
        let mut due = Vec::new();
        for &segment in space.segments().range(..first_recent) {
            let live_bytes = log.state().usage.live_bytes(segment);
            if live_bytes == 0 || live_bytes * 5 >= size * 2 {
                continue;
            }
            let sparse = match seen_before.get(&segment) {
                Some(before) if before.live_bytes == live_bytes => *before,
                _ => SparseSegment { live_bytes, unchanged_since: now },
            };
            self.sparse.insert(segment, sparse);
            let end = LogOffset::start_of_segment(segment + 1, size);
            let is_old = end + env.config.tuning.checkpoint_bytes <= log.head();
            if is_old && live_bytes * 10 < size || now >= sparse.unchanged_since + UPKEEP_DELAY {
                due.push(segment);
            } else {
                env.run_after(UPKEEP_DELAY, Chore::Upkeep);
            }
        }
        // It takes three checkpoints to free the victims, which must leave less behind than that.
        let gain_in_all = 4 * checkpoint_bytes;
        let goal = Goal { gain_each: size / 4, gain_in_all, keep_free: space.reserve(log).unit() };
        self.evacuator.begin(due, goal, space, log, env);
    }

    /// Tries to make room for a write that a full disk has refused. Returns whether a relief job is
    /// running, for which the write should wait.
    pub(crate) fn relieve(
        &mut self,
        purpose: Purpose,
        checkpoints: &Checkpoints,
        space: &Space,
        log: &Log,
        env: &mut Env,
    ) -> bool {
        let effort = match purpose {
            Purpose::Forward | Purpose::Grow => Effort::Moderate,
            Purpose::Rearrange | Purpose::Exchange | Purpose::Drain => Effort::Utmost,
            Purpose::Reclaim => return false,
        };
        self.relief.begin(effort, checkpoints, space, log, env)
    }

    /// Does one turn's share of the eviction, the evacuation and the making of room. It never refuses.
    pub(crate) fn advance(
        &mut self,
        checkpoints: &mut Checkpoints,
        bodies: &mut Bodies,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<()> {
        // One of these that waits for the store must not hold up the others.
        let evicted = kept::evict_excess(bodies, space, log, env);
        let evicted = evicted.and(self.journals.evict_excess(space, log, env));
        let evacuated = self.evacuator.advance(space, log, env);
        if let Ok(Some(outcome)) = evacuated {
            if outcome == Outcome::Copied {
                checkpoints.request();
            }
            if outcome != Outcome::NotWorthIt {
                self.relief.note_copied();
            }
            expect_garbage(bodies, space, log, env);
        }
        let Self { relief, body_room, evacuator, journals, .. } = self;
        let relieved = relief.advance(evacuator, journals, checkpoints, space, log, env);
        let is_relief_running = relief.is_running();
        let mut parts =
            Parts { evacuator, journals, checkpoints, bodies, space, log, env, is_relief_running };
        evicted.and(evacuated).and(relieved).and(body_room.advance(&mut parts))
    }

    pub(crate) fn note_journals_gave_way(&mut self, now: SteadyTime) {
        self.journals.warn(now);
    }
}
