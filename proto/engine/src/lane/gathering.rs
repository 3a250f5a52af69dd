//! A steady trickle goes in bursts, since each batch costs its receiver a sync. A message that
//! follows a pause or an acknowledgment goes at once.

use waypost_storage::backlog::BacklogId;

use crate::engine::{Engine, Task};

/// From one burst to the next.
const PAUSE_MS: u64 = 4;
/// When nothing has come for this long, the trickle has ended.
const SILENCE_MS: u64 = 2;
/// This much does not wait for more.
const ENOUGH_BYTES: u64 = 128 << 10;
/// A trickle that brings half of that within one pause keeps both nodes busy. Its pauses and
/// bursts are this many times as long.
const HEAVY_FACTOR: u64 = 3;

#[derive(Default)]
pub(super) struct Gathering {
    burst_began: u64,
    /// The position at which that burst ends.
    burst_end: u64,
    /// The trickle lasted until that burst, so more is likely to come.
    is_steady: bool,
    /// While messages wait: where they end, and since when.
    waiting: Option<(u64, u64)>,
}

impl Engine {
    /// Whether the lane's next batch should wait for more messages.
    pub(super) fn gathers(&mut self, lane: BacklogId, bytes_in_flight: u64) -> bool {
        let (now, backlog) = (self.now.steady, &self.state.backlogs[&lane]);
        let gathered = backlog.bytes.saturating_sub(bytes_in_flight);
        let end = backlog.visible[usize::from(self.key_of(lane).priority.rank())];
        let outbound = self.outbound(lane);
        let Gathering { burst_began, burst_end, is_steady, waiting } = outbound.gathering;
        if !(burst_end..end).contains(&outbound.next) {
            return false;
        }
        let grown_at = waiting.filter(|(before, _)| *before == end).map_or(now, |(_, at)| at);
        let is_heavy = waiting.is_some() && gathered >= ENOUGH_BYTES / 2;
        let factor = if is_heavy { HEAVY_FACTOR } else { 1 };
        let until = (burst_began + factor * PAUSE_MS).min(grown_at + SILENCE_MS);
        let is_little = gathered < factor * ENOUGH_BYTES;
        if is_little && now < until && (bytes_in_flight > 0 || is_steady || waiting.is_some()) {
            outbound.gathering.waiting = Some((end, grown_at));
            self.schedule.at(until, Task::Lane(lane));
            return true;
        }
        let is_steady = waiting.is_some() && now < grown_at + SILENCE_MS;
        outbound.gathering =
            Gathering { burst_began: now, burst_end: end, is_steady, waiting: None };
        false
    }
}
