//! Giving space back in the background: segments that only a few old messages keep alive are
//! emptied.

use std::collections::{BTreeMap, BTreeSet};

use super::evacuation::{Copying, Evacuation, Headway};
use super::relief::Relief;
use super::victims::{KnownCosts, Terms};
use super::{Storage, Task};
use crate::{Stall, SteadyTime, Step};
use waypost_api::Period;

const UPKEEP_MS: Period = Period(2000);

#[derive(Default)]
pub(crate) struct Reclaim {
    pub(super) evacuation: Option<Evacuation>,
    /// Set while the evacuation copies.
    pub(super) copying: Option<Copying>,
    pub(super) relief: Relief,
    pub(super) known_costs: KnownCosts,
    /// Segments with something unreadable in them, which only a repair frees.
    pub(super) damaged: BTreeSet<u64>,
    /// The steady reading before which no further eviction of journal copies is logged.
    pub(super) warn_of_eviction_from: SteadyTime,
    /// Segments with little live data: their live bytes, and since when those have not changed.
    thin: BTreeMap<u64, (u64, SteadyTime)>,
}

impl<T> Storage<T> {
    /// Called after each write to the log.
    pub(super) fn expect_garbage(&mut self) {
        let delay = if self.space.is_short() { Period(UPKEEP_MS.0 / 20) } else { UPKEEP_MS };
        self.schedule.at(self.now.steady + delay, Task::Upkeep);
        if self.journal_excess() > 0 {
            self.schedule.now(Task::Reclaim);
        }
    }

    /// Frees what can be freed, also on a node that has gone quiet.
    pub(crate) fn upkeep(&mut self) {
        let clock = self.time.clock();
        let next_expiry = self.state.facts.blocks.iter().map(|block| block.expires).min();
        self.checkpoints.wanted |=
            self.has_garbage() || next_expiry.is_some_and(|expires| expires <= clock);
        if let Some(expires) = next_expiry.filter(|expires| *expires > clock) {
            self.schedule
                .at(self.now.steady + expires.since(clock).min(Period(3_600_000)), Task::Upkeep);
        }
        self.probe_full_disk();
        self.relieve_if_low();
        self.choose_victims();
    }

    /// A segment is emptied when under a tenth of it is live, or under two fifths and it is not
    /// being drained anyway.
    pub(super) fn choose_victims(&mut self) {
        let is_busy = self.reclaim.evacuation.is_some() || self.reclaim.relief.is_running();
        if is_busy || self.space.cannot_recycle() {
            return;
        }
        let (usage, now) = (&self.state.usage, self.now.steady);
        let (size, checkpoint) = (usage.segment_bytes, self.state.derived.checkpoint_bytes);
        let before = std::mem::take(&mut self.reclaim.thin);
        let mut due = Vec::new();
        // The last checkpoint's own bytes look dead, but copying beside them would free nothing.
        let sealed = self.tail.head().0.saturating_sub(3 * checkpoint) / size;
        for &segment in self.space.segments.range(..sealed) {
            let live = usage.live_bytes(segment);
            if live == 0 || live * 5 >= size * 2 {
                continue;
            }
            let since = before
                .get(&segment)
                .filter(|(old, _)| *old == live)
                .map_or(now, |(_, since)| *since);
            self.reclaim.thin.insert(segment, (live, since));
            let is_old =
                (segment + 1) * size + self.config.tuning.checkpoint_bytes <= self.tail.head().0;
            if is_old && live * 10 < size || now >= since + UPKEEP_MS {
                due.push(segment);
            } else {
                self.schedule.at(now + UPKEEP_MS, Task::Upkeep);
            }
        }
        // It takes three checkpoints to free them, which must leave less behind than they free.
        let terms = self.evacuation_terms(size / 4, 4 * checkpoint);
        self.begin_evacuation(due, terms, self.reserve().unit());
    }

    pub(super) fn evacuation_terms(&self, gain_each: u64, gain_in_all: u64) -> Terms {
        let reserve = self.reserve();
        Terms {
            segment_bytes: reserve.segment,
            gain_each,
            gain_in_all,
            checkpoint_entries: self.config.tuning.checkpoint_entries.max(1) as u64,
            bare_checkpoint: reserve.bare_checkpoint,
        }
    }

    /// Returns whether any of `segments` looks worth emptying.
    pub(super) fn begin_evacuation(
        &mut self,
        segments: Vec<u64>,
        terms: Terms,
        keep_free: u64,
    ) -> bool {
        debug_assert!(self.reclaim.evacuation.is_none(), "one evacuation runs at a time");
        self.reclaim.evacuation = self.plan_evacuation(segments.into_iter(), terms, keep_free);
        if self.reclaim.evacuation.is_some() {
            self.schedule.next_turn(Task::Reclaim);
        }
        self.reclaim.evacuation.is_some()
    }

    pub(crate) fn reclaim(&mut self) -> Step<()> {
        // One of them that waits for the store must not hold up the others.
        let evicted = self.evict_journal_excess();
        let evacuated = self.advance_evacuation();
        let relieved = self.advance_relief();
        evicted.and(evacuated).and(relieved)
    }

    fn advance_evacuation(&mut self) -> Step<()> {
        let Some(mut evacuation) = self.reclaim.evacuation.take() else { return Ok(()) };
        match self.evacuate(&mut evacuation) {
            Err(Stall::Wait) => {
                self.reclaim.evacuation = Some(evacuation);
                return Err(Stall::Wait);
            }
            Ok(Headway::Unfinished) => {
                self.reclaim.evacuation = Some(evacuation);
                self.schedule.next_turn(Task::Reclaim);
            }
            Ok(Headway::NotWorthIt) => self.expect_garbage(),
            ended @ (Ok(Headway::Copied) | Err(Stall::Refused(_))) => {
                self.reclaim.copying = None;
                self.checkpoints.wanted |= ended.is_ok();
                self.reclaim.relief.note_copied();
                self.expect_garbage();
            }
        }
        Ok(())
    }
}
