//! Journals give way: their oldest copies are evicted when messages need the room.

use waypost_api::{Period, Subqueue};

use crate::change::Change;
use crate::ids::BacklogId;
use crate::parts::env::{Chore, Env};
use crate::parts::log::Log;
use crate::parts::reserve::Purpose;
use crate::parts::space::Space;
use crate::schedule::{Stall, Step};
use crate::state::State;
use crate::units::{Position, SteadyTime};

const PAGES_PER_TURN: usize = 16;
const WARNING_INTERVAL: Period = Period::seconds(3600);

/// The bytes of journal copies that take the node over `max_store_size`.
pub(super) fn journal_excess(state: &State, env: &Env) -> u64 {
    let Some(limit) = env.config.max_store_bytes else { return 0 };
    state.derived.message_bytes.saturating_sub(limit).min(state.derived.journal_bytes)
}

/// Evicts journal copies, and warns of that now and then.
#[derive(Default)]
pub(super) struct JournalEviction {
    next_warning: SteadyTime,
}

impl JournalEviction {
    /// Evicts the copies that take the node over `max_store_size`.
    pub(super) fn evict_excess(
        &mut self,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<()> {
        let excess = journal_excess(log.state(), env);
        if excess == 0 {
            return Ok(());
        }
        // A little more than is needed, or every commit would be followed by an eviction.
        let ahead = env.config.max_store_bytes.unwrap_or(0) / 256;
        if self.evict(excess + ahead, space, log, env)? > 0 {
            env.schedule.next_turn(Chore::Reclaim);
        }
        Ok(())
    }

    /// Evicts up to about `bytes` of the oldest copies, as far as one turn goes. Returns the bytes
    /// evicted, which is 0 only if no copy can go. It never refuses.
    pub(super) fn evict(
        &mut self,
        bytes: u64,
        space: &mut Space,
        log: &mut Log,
        env: &mut Env,
    ) -> Step<u64> {
        let mut evicted = 0;
        let mut pages = 0;
        for journal in journals_oldest_first(log.state()) {
            if evicted >= bytes || pages == PAGES_PER_TURN {
                break;
            }
            match evict_from_first_page(journal, bytes - evicted, space, log, env) {
                Ok(0) => {}
                Ok(more) => {
                    evicted += more;
                    pages += 1;
                }
                Err(Stall::Refused(error)) => log.report_if_damage(&error),
                Err(Stall::Wait) if evicted == 0 => return Err(Stall::Wait),
                Err(Stall::Wait) => break,
            }
        }
        if evicted > 0 {
            self.warn(env.now.steady);
        }
        Ok(evicted)
    }

    pub(super) fn warn(&mut self, now: SteadyTime) {
        if now >= self.next_warning {
            self.next_warning = now + WARNING_INTERVAL;
            tracing::warn!(
                "the disk or max_store_size is full, so the journals are giving up copies"
            );
        }
    }
}

/// The journals that hold copies, sorted by the age of their oldest.
fn journals_oldest_first(state: &State) -> impl Iterator<Item = BacklogId> + use<> {
    let subqueue = Some(Subqueue::journal());
    let ids = state.queues.values().filter_map(|queue| queue.backlogs.get(&subqueue));
    let mut journals: Vec<_> =
        ids.filter_map(|id| Some((state.backlogs[id].oldest()?, *id))).collect();
    journals.sort_unstable();
    journals.into_iter().map(|(_, id)| id)
}

fn evict_from_first_page(
    journal: BacklogId,
    bytes: u64,
    space: &mut Space,
    log: &mut Log,
    env: &mut Env,
) -> Step<u64> {
    let Some(key) = log.load_from(journal, Position::MIN)? else { return Ok(0) };
    space.try_reserve(0, Purpose::Reclaim, log, env)?;
    let mut evicted = 0;
    let mut last = None;
    for entry in log.state().backlogs[&journal].pages[&key].entries() {
        if entry.leased || evicted >= bytes {
            break;
        }
        evicted += entry.size();
        last = Some(entry.position);
    }
    if let Some(last) = last {
        log.record(Change::Remove { backlog: journal, first: key, last });
    }
    Ok(evicted)
}
