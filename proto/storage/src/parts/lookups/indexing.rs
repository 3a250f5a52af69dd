//! Keeping the look-up tables up to date, lazily.
//!
//! The tables are made from what checkpoints store. Most pages of a steady flow are gone by the next
//! checkpoint, so indexing them would be wasted work. [`Coverage`] is the one rule for what an index
//! job takes in.

use std::sync::Arc;

use waypost_api::{Error, ErrorCode, Period};

use crate::io::{IndexJob, RowSource, Stamp};
use crate::state::State;
use crate::units::{LogOffset, SteadyTime, TimerTime};

/// After this many failures in a row, the tables are reported as a problem. After as many failed
/// searches of the log, look-ups are refused instead of kept waiting.
pub(super) const PATIENCE: u32 = 3;
/// A look-up reads up to this many stored pages itself, rather than wait for the tables.
pub(super) const PAGES_READ_UNINDEXED: usize = 16;

/// What is known about the tables on disk.
enum Tables {
    /// The tables hold no rows.
    Empty { reached: LogOffset },
    /// The tables hold the rows of the checkpoint at `reached`.
    Sound { reached: LogOffset },
    /// An earlier run has left the tables, and they must be checked before they are used.
    Unchecked,
    /// The tables must be built again.
    Failed { cause: String, times: u32, retry_at: SteadyTime },
}

/// Whether an index job is called for. A later variant is more pressing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    None,
    /// A checkpoint is on disk that the tables lack.
    NewCheckpoint,
    /// A look-up waits, because it would have to read too many pages that the tables lack.
    WaitingLookup,
}

/// What the next index job takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Coverage {
    /// The tables are empty, and nearly all older pages are in memory. No job is needed.
    Nothing,
    /// All checkpoints but the newest, whose pages may well be gone before anybody looks for them.
    Older,
    All,
}

/// An index job in flight.
struct Running {
    target: Stamp,
    has_sources: bool,
    /// The job itself, if it checks or rebuilds the tables. The log is searched meanwhile.
    rebuild: Option<Arc<IndexJob>>,
}

/// What the end of an index job means for look-ups.
pub(super) struct Finished {
    /// The offset of the checkpoint that the job was to reach.
    pub(super) reached: LogOffset,
    /// The log may have been searched in place of the tables.
    pub(super) had_stand_in: bool,
}

/// Invariant: at most one index job is in flight.
pub(super) struct Indexing {
    tables: Tables,
    demand: Demand,
    running: Option<Running>,
}

/// All stretches of the log from which rows are made.
pub(super) fn sources(state: &State) -> impl Iterator<Item = RowSource> {
    let blocks = state.lookup_records.blocks.iter();
    let blocks = blocks.map(|block| RowSource { span: block.span, since: block.since, page: None });
    let pages = state.pages().filter_map(|(id, page)| {
        Some(RowSource { span: page.stored?, since: page.since, page: Some(id) })
    });
    blocks.chain(pages)
}

impl Indexing {
    pub(super) fn new(state: &State) -> Self {
        if sources(state).next().is_some() {
            Self { tables: Tables::Unchecked, demand: Demand::NewCheckpoint, running: None }
        } else {
            let tables = Tables::Empty { reached: LogOffset::MIN };
            Self { tables, demand: Demand::None, running: None }
        }
    }

    pub(super) fn are_tables_empty(&self) -> bool {
        matches!(self.tables, Tables::Empty { .. })
    }

    pub(super) fn are_tables_sound(&self) -> bool {
        matches!(self.tables, Tables::Sound { .. })
    }

    pub(super) fn have_tables_failed(&self) -> bool {
        matches!(self.tables, Tables::Failed { .. })
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// The job in flight, if it checks or rebuilds the tables.
    pub(super) fn rebuild(&self) -> Option<Arc<IndexJob>> {
        self.running.as_ref()?.rebuild.clone()
    }

    pub(super) fn problem(&self) -> Option<Error> {
        let Tables::Failed { cause, times: PATIENCE.., .. } = &self.tables else { return None };
        let text = format!("the look-up tables for keys and ids cannot be built: {cause}");
        Some(Error::new(ErrorCode::StoreFailed, text))
    }

    pub(super) fn is_backing_off(&self, now: SteadyTime) -> bool {
        matches!(self.tables, Tables::Failed { retry_at, .. } if now < retry_at)
    }

    /// Whether the tables can be used, but lack the newest checkpoint.
    pub(super) fn can_catch_up(&self, state: &State) -> bool {
        match self.tables {
            Tables::Empty { reached } | Tables::Sound { reached } => {
                state.stamps.last().is_none_or(|newest| newest.position != reached)
            }
            Tables::Unchecked | Tables::Failed { .. } => false,
        }
    }

    pub(super) fn note_checkpoint(&mut self) {
        self.demand = self.demand.max(Demand::NewCheckpoint);
    }

    pub(super) fn note_waiting_lookup(&mut self) {
        self.demand = Demand::WaitingLookup;
    }

    pub(super) fn is_due(&self) -> bool {
        self.demand != Demand::None
    }

    fn coverage(&self, state: &State) -> Coverage {
        // Tables in doubt are rebuilt whole, tables must never go back behind what they hold, and
        // keys leave memory only through the tables.
        if self.demand == Demand::WaitingLookup
            || !self.can_catch_up(state)
            || !state.lookup_records.blocks.is_empty()
        {
            return Coverage::All;
        }
        let [.., older, _] = state.stamps[..] else { return Coverage::Nothing };
        let mut on_disk =
            state.pages().filter(|(_, page)| page.since < older.position && !page.is_loaded());
        if self.are_tables_empty() && on_disk.nth(PAGES_READ_UNINDEXED).is_none() {
            return Coverage::Nothing;
        }
        Coverage::Older
    }

    /// Meets the demand. Returns the job for the store, unless none is needed.
    pub(super) fn start(&mut self, state: &State, clock: TimerTime) -> Option<Arc<IndexJob>> {
        assert!(!self.is_running(), "one index job runs at a time");
        let coverage = self.coverage(state);
        self.demand = Demand::None;
        let lineage = match coverage {
            Coverage::Nothing => return None,
            Coverage::Older => &state.stamps[..state.stamps.len() - 1],
            Coverage::All => &state.stamps[..],
        };
        let target = *lineage.last()?;
        let job = Arc::new(IndexJob {
            lineage: lineage.to_vec(),
            sources: sources(state).filter(|source| source.since < target.position).collect(),
            live_pages: state.pages().map(|(id, _)| id).collect(),
            clock,
        });
        let is_rebuild = matches!(self.tables, Tables::Unchecked | Tables::Failed { .. });
        let rebuild = is_rebuild.then(|| job.clone());
        self.running = Some(Running { target, has_sources: !job.sources.is_empty(), rebuild });
        Some(job)
    }

    /// Ends the job in flight. After a failure, the caller goes on with [`Indexing::fail`].
    pub(super) fn finish(&mut self, result: &Result<(), String>) -> Finished {
        let running = self.running.take().expect("an index job was in flight");
        let reached = running.target.position;
        let had_stand_in = running.rebuild.is_some() || self.have_tables_failed();
        match result {
            Ok(()) if running.has_sources => self.tables = Tables::Sound { reached },
            Ok(()) => self.tables = Tables::Empty { reached },
            Err(_) => {}
        }
        Finished { reached, had_stand_in }
    }

    /// Notes a failure of the tables, and returns when they are to be rebuilt.
    pub(super) fn fail(&mut self, cause: String, now: SteadyTime) -> SteadyTime {
        let earlier = match self.tables {
            Tables::Failed { times, .. } => times,
            _ => 0,
        };
        if earlier < PATIENCE {
            tracing::warn!("the look-up tables failed, and will be rebuilt from the log: {cause}");
        }
        let retry_at = now + Period::seconds(earlier.min(10).into());
        self.tables = Tables::Failed { cause, times: earlier.saturating_add(1), retry_at };
        self.note_checkpoint();
        retry_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_with_checkpoints_at(offsets: &[u64]) -> State {
        let stamp = |offset: &u64| Stamp { position: LogOffset(*offset), nonce: 0 };
        State { stamps: offsets.iter().map(stamp).collect(), ..State::default() }
    }

    #[test]
    fn the_newest_checkpoint_is_left_out_unless_it_is_needed() {
        let state = state_with_checkpoints_at(&[100, 200]);
        let sound_at = |offset| Tables::Sound { reached: LogOffset(offset) };
        let empty = || Tables::Empty { reached: LogOffset::MIN };
        for (tables, demand, expected) in [
            (empty(), Demand::NewCheckpoint, Coverage::Nothing),
            (empty(), Demand::WaitingLookup, Coverage::All),
            (sound_at(50), Demand::NewCheckpoint, Coverage::Older),
            (sound_at(200), Demand::NewCheckpoint, Coverage::All),
            (Tables::Unchecked, Demand::NewCheckpoint, Coverage::All),
        ] {
            assert_eq!(Indexing { tables, demand, running: None }.coverage(&state), expected);
        }
    }

    #[test]
    fn failures_back_off_and_become_a_problem_until_a_job_succeeds() {
        let state = state_with_checkpoints_at(&[100]);
        let mut indexing = Indexing::new(&state);
        for retry_at in [0, 1000, 2000] {
            assert!(indexing.problem().is_none());
            assert_eq!(indexing.fail("full".into(), SteadyTime(0)), SteadyTime(retry_at));
        }
        assert!(indexing.problem().is_some() && indexing.is_due());
        assert!(indexing.start(&state, TimerTime(0)).is_some());
        assert!(indexing.finish(&Ok(())).had_stand_in);
        assert!(indexing.problem().is_none());
    }
}
