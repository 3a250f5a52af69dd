//! Kept copies give way: the oldest are evicted beyond `keep_size`, and when messages need the room.

use std::collections::BTreeSet;

use crate::change::Change;
use crate::ids::BacklogId;
use crate::parts::bodies::Bodies;
use crate::parts::env::{Chore, Env};
use crate::parts::log::Log;
use crate::parts::reserve::Purpose;
use crate::parts::space::Space;
use crate::schedule::{Stall, Step};
use crate::state::State;
use crate::units::Position;
use crate::values::CopyStep;

const PAGES_PER_TURN: usize = 16;

/// The bytes of copies that take the node over `keep_size` or `max_store_size`.
pub(super) fn excess(bodies: &Bodies, state: &State, env: &Env) -> u64 {
    state.derived.kept_bytes.saturating_sub(limit(bodies, state, env))
}

fn limit(bodies: &Bodies, state: &State, env: &Env) -> u64 {
    let Some(store_limit) = env.config.max_store_bytes else { return env.config.keep_bytes };
    let taken = state.derived.message_bytes + bodies.writes.counted_bytes();
    env.config.keep_bytes.min(store_limit.saturating_sub(taken))
}

/// Evicts the [`excess`].
pub(super) fn evict_excess(
    bodies: &Bodies,
    space: &mut Space,
    log: &mut Log,
    env: &mut Env,
) -> Step<()> {
    let excess = excess(bodies, log.state(), env);
    // A little more than is needed, or every ack would be followed by an eviction.
    if excess > 0 && evict(excess + limit(bodies, log.state(), env) / 256, space, log, env)? > 0 {
        env.schedule.next_turn(Chore::Reclaim);
    }
    Ok(())
}

/// Evicts up to about `bytes` of the oldest copies, as far as one turn goes. Returns the bytes
/// evicted, which is 0 only if no copy can go. It never refuses.
pub(super) fn evict(bytes: u64, space: &mut Space, log: &mut Log, env: &mut Env) -> Step<u64> {
    let oldest_of = |lane: BacklogId, state: &State| Some((state.copies_of(lane)?.oldest()?, lane));
    let lanes = log.state().keeping.keys();
    let mut oldest_first: BTreeSet<_> =
        lanes.filter_map(|lane| oldest_of(*lane, log.state())).collect();
    let (mut evicted, mut pages) = (0, 0);
    while evicted < bytes
        && pages < PAGES_PER_TURN
        && let Some((_, lane)) = oldest_first.pop_first()
    {
        match evict_from_first_page(lane, bytes - evicted, space, log, env) {
            Ok(more) => {
                evicted += more;
                pages += 1;
                oldest_first.extend(oldest_of(lane, log.state()));
            }
            Err(Stall::Refused(error)) => log.report_if_damage(&error),
            Err(Stall::Wait) if evicted == 0 => return Err(Stall::Wait),
            Err(Stall::Wait) => break,
        }
    }
    Ok(evicted)
}

fn evict_from_first_page(
    lane: BacklogId,
    bytes: u64,
    space: &mut Space,
    log: &mut Log,
    env: &mut Env,
) -> Step<u64> {
    let copies = log.state().keeping[&lane].copies;
    let first = log.load_from(copies, Position::MIN)?.expect("the lane has an oldest copy");
    space.try_reserve(0, Purpose::Reclaim, log, env)?;
    let (mut evicted, mut last) = (0, first);
    for entry in log.state().backlogs[&copies].pages[&first].entries() {
        if evicted >= bytes {
            break;
        }
        evicted += entry.size();
        last = entry.position;
    }
    log.record(Change::Copies { lane, step: CopyStep::Evict, first, last });
    Ok(evicted)
}
