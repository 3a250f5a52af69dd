//! Emptying segments: their live data is copied to the end of the log, and each message keeps its
//! place in its backlog.
//!
//! The live bytes of a segment say too little about the work: a message may reach far beyond the
//! segment, and each entry needs a record of its own. So an evacuation goes through the index pages
//! twice. It first measures the cost of each segment, and then copies for those that are worth it.

use super::copying::{Copying, copy_lookup_blocks};
use super::damage::DamagedSegments;
use super::measuring::Measuring;
use super::victims::{Candidate, Cost, KnownCosts, Terms, Victims};
use crate::ids::PageId;
use crate::parts::env::{Chore, Env};
use crate::parts::log::Log;
use crate::parts::space::Space;
use crate::schedule::{Stall, Step};
use crate::state::State;
use crate::units::LogOffset;

const PAGES_PER_TURN: usize = 8;

/// What an evacuation must achieve, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    /// The least that emptying a segment must free beyond what it writes.
    pub(super) gain_each: u64,
    /// The least that all segments must gain together, which pays for the checkpoints.
    pub(super) gain_in_all: u64,
    /// The free space that must be left beyond the reserve's floor.
    pub(super) keep_free: u64,
}

/// How an evacuation has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Measuring showed that no segment is worth emptying.
    NotWorthIt,
    Copied,
    /// The disk is full or cannot be read. Some data may have been copied.
    Failed,
}

/// Runs one evacuation at a time, and remembers what earlier ones have found out.
#[derive(Default)]
pub(super) struct Evacuator {
    running: Option<Evacuation>,
    known_costs: KnownCosts,
    damaged: DamagedSegments,
}

struct Evacuation {
    terms: Terms,
    keep_free: u64,
    victims: Victims,
    /// The pages still to go through, last first.
    pages: Vec<PageId>,
    phase: Phase,
}

enum Phase {
    Measuring(Measuring),
    Copying(Copying),
}

/// The pages that lie in a victim or may point into one, last first.
fn pages_reaching(victims: &Victims, state: &State) -> Vec<PageId> {
    let pages = state.pages().filter(|(_, page)| {
        let (from, to) = page.reach;
        victims.between(from, to).next().is_some()
            || page.stored.is_some_and(|span| victims.must_move(span))
    });
    let mut pages: Vec<PageId> = pages.map(|(id, _)| id).collect();
    pages.reverse();
    pages
}

impl Evacuator {
    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Begins to evacuate the best of `segments`. Returns false if none of them looks worth it.
    pub(super) fn begin(
        &mut self,
        segments: Vec<u64>,
        goal: Goal,
        space: &Space,
        log: &Log,
        env: &mut Env,
    ) -> bool {
        assert!(!self.is_running(), "one evacuation runs at a time");
        let terms = Terms {
            segment_bytes: log.segment_bytes(),
            gain_each: goal.gain_each,
            gain_in_all: goal.gain_in_all,
            checkpoint_entries: env.config.tuning.checkpoint_entries as u64,
            page_entries: env.config.tuning.page_entries as u64,
            dirty_entries: log.state().derived.dirty_entries as u64,
            bare_checkpoint: space.reserve(log).bare_checkpoint,
        };
        self.known_costs.retain(space.segments());
        let chosen = self.choose(segments.into_iter(), terms, goal.keep_free, space, log);
        if chosen.is_empty() {
            return false;
        }
        let victims = Victims::new(&chosen, terms.segment_bytes);
        let pages = pages_reaching(&victims, log.state());
        let phase = Phase::Measuring(Measuring::default());
        self.running = Some(Evacuation { terms, keep_free: goal.keep_free, victims, pages, phase });
        env.schedule.next_turn(Chore::Reclaim);
        true
    }

    fn choose(
        &self,
        segments: impl Iterator<Item = u64>,
        terms: Terms,
        keep_free: u64,
        space: &Space,
        log: &Log,
    ) -> Vec<Candidate> {
        let readable = segments.filter(|segment| !self.damaged.contains(*segment));
        let candidates = readable.map(|segment| Candidate {
            segment,
            padding: LogOffset::start_of_segment(segment + 1, terms.segment_bytes)
                .beyond(log.head()),
            cost: self.known_costs.predict(segment, log.state().usage.live_bytes(segment)),
        });
        let reserve = space.reserve(log);
        let room = space.free_bytes(log).saturating_sub(reserve.floor() + keep_free);
        // The upper limit bounds the memory that measuring and copying take.
        terms.choose(candidates.collect(), room.min(3 * reserve.unit()))
    }

    /// Does one turn's share of the running evacuation. Returns its outcome if that ends it.
    pub(super) fn advance(
        &mut self,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<Option<Outcome>> {
        let Some(mut evacuation) = self.running.take() else { return Ok(None) };
        let outcome = match self.work(&mut evacuation, space, log, env) {
            Ok(Some(outcome)) => outcome,
            Err(Stall::Refused(_)) => Outcome::Failed,
            Ok(None) => {
                self.running = Some(evacuation);
                env.schedule.next_turn(Chore::Reclaim);
                return Ok(None);
            }
            Err(Stall::Wait) => {
                self.running = Some(evacuation);
                return Err(Stall::Wait);
            }
        };
        space.end_copying();
        Ok(Some(outcome))
    }

    fn work(
        &mut self,
        evacuation: &mut Evacuation,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<Option<Outcome>> {
        for _ in 0..PAGES_PER_TURN {
            if let Phase::Copying(copying) = &mut evacuation.phase
                && evacuation.pages.is_empty()
                && copying.begin_further_pass(&evacuation.victims, log)
            {
                evacuation.pages = pages_reaching(&evacuation.victims, log.state());
            }
            let Some(id) = evacuation.pages.last().copied() else {
                return self.end_phase(evacuation, space, log, env);
            };
            self.visit_page(id, evacuation, space, log, env)?;
            evacuation.pages.pop();
        }
        Ok(None)
    }

    fn visit_page(
        &mut self,
        id: PageId,
        evacuation: &mut Evacuation,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<()> {
        // The page's last entry may have been removed since the pages were listed.
        let Some(page) = log.state().page(id) else { return Ok(()) };
        let (stored, (from, to)) = (page.stored.unwrap_or_default(), page.reach);
        let victims = &evacuation.victims;
        let loaded = log.load(id);
        if self.damaged.unless_damaged(stored, loaded, log)?.is_none() {
            // Nobody knows where the page's entries point, so no victim in its reach can be freed.
            self.damaged.extend(victims.between(from, to));
            return Ok(());
        }
        match &mut evacuation.phase {
            Phase::Measuring(measuring) => {
                measuring.count_page(log.state().page(id).expect("it was just loaded"), victims);
                Ok(())
            }
            Phase::Copying(copying) => {
                copying.copy_page(id, victims, &mut self.damaged, space, log, env)
            }
        }
    }

    /// Called when a phase has gone through all pages.
    fn end_phase(
        &mut self,
        evacuation: &mut Evacuation,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<Option<Outcome>> {
        let victims = &evacuation.victims;
        let Phase::Measuring(measuring) = &mut evacuation.phase else {
            copy_lookup_blocks(victims, &mut self.damaged, space, log, env)?;
            return Ok(Some(Outcome::Copied));
        };
        for block in &log.state().lookup_records.blocks {
            measuring.count_copy(block.span, victims);
        }
        for segment in victims.iter() {
            let cost = measuring.cost_of(segment);
            // Data may have been added to the log's last segment since its pages were measured.
            let live = log.state().usage.live_bytes(segment);
            self.known_costs.insert(segment, live, Cost { bytes: cost.bytes.max(live), ..cost });
        }
        evacuation.terms.dirty_entries = log.state().derived.dirty_entries as u64;
        let chosen =
            self.choose(victims.iter(), evacuation.terms, evacuation.keep_free, space, log);
        if chosen.is_empty() {
            return Ok(Some(Outcome::NotWorthIt));
        }
        evacuation.begin_copying(&chosen, space, log);
        Ok(None)
    }
}

impl Evacuation {
    /// Goes on with the victims that are worth their measured cost.
    fn begin_copying(&mut self, chosen: &[Candidate], space: &mut Space, log: &mut Log) {
        let mut total = Cost::default();
        for candidate in chosen {
            total += candidate.cost;
            if candidate.padding > 0 {
                let padding = candidate.padding as usize;
                log.append_data(|buffer| buffer.resize(buffer.len() + padding, 0));
            }
        }
        self.victims = Victims::new(chosen, self.terms.segment_bytes);
        self.pages = pages_reaching(&self.victims, log.state());
        self.phase = Phase::Copying(Copying::new());
        let claim = self.terms.space_for(total);
        let (segments, free) = (chosen.len(), space.free_bytes(log));
        tracing::debug!(segments, ?total, claim, free, "an evacuation begins to copy");
        space.begin_copying(claim, log);
    }
}
