//! Journals give way: their oldest copies are removed when messages need the room.

use crate::backlog::BacklogId;
use crate::record::Change;
use waypost_api::Subqueue;

use super::Purpose;
use super::{Storage, Task};
use crate::{Position, Stall, Step};
use waypost_api::Period;

const PAGES_PER_TURN: usize = 16;

impl<T> Storage<T> {
    /// The bytes of journal copies that take the node over `max_store_size`.
    pub(super) fn journal_excess(&self) -> u64 {
        let (derived, limit) = (&self.state.derived, self.config.max_store_bytes);
        let over = limit.map_or(0, |limit| derived.message_bytes.saturating_sub(limit));
        over.min(derived.journal_bytes)
    }

    pub(super) fn evict_journal_excess(&mut self) -> Step<()> {
        let excess = self.journal_excess();
        if excess > 0 {
            // A little more than is needed, or every commit would be followed by an eviction.
            let ahead = self.config.max_store_bytes.unwrap_or(0) / 256;
            if self.evict_journal_copies(excess + ahead)? > 0 {
                self.schedule.next_turn(Task::Reclaim);
            }
        }
        Ok(())
    }

    /// Removes up to about `bytes` of the oldest copies, as far as one turn goes. Returns how many
    /// bytes went, which is 0 only if none can.
    pub(super) fn evict_journal_copies(&mut self, bytes: u64) -> Step<u64> {
        let journal = Some(Subqueue::journal());
        let mut journals: Vec<_> = (self.state.queues.values())
            .filter_map(|queue| queue.backlogs.get(&journal))
            .filter_map(|id| Some((self.state.backlogs[id].oldest()?, *id)))
            .collect();
        journals.sort_unstable();
        let (mut evicted, mut pages) = (0, 0);
        for (_, journal) in journals {
            if evicted >= bytes || pages == PAGES_PER_TURN {
                break;
            }
            match self.evict_from_first_page(journal, bytes - evicted) {
                Ok(0) => {}
                Ok(more) => (evicted, pages) = (evicted + more, pages + 1),
                Err(Stall::Refused(error)) => self.report_if_damage(&error),
                Err(Stall::Wait) if evicted == 0 => return Err(Stall::Wait),
                Err(Stall::Wait) => break,
            }
        }
        if evicted > 0 {
            self.note_journals_gave_way();
        }
        Ok(evicted)
    }

    fn evict_from_first_page(&mut self, journal: BacklogId, bytes: u64) -> Step<u64> {
        let Some(key) = self.load_from(journal, Position::MIN)? else { return Ok(0) };
        self.reserve_space(0, Purpose::Reclaim)?;
        let (mut evicted, mut last) = (0, None);
        for entry in self.state.backlogs[&journal].pages[&key].entries() {
            if entry.leased || evicted >= bytes {
                break;
            }
            (evicted, last) = (evicted + u64::from(entry.message.len), Some(entry.position));
        }
        if let Some(last) = last {
            self.record(Change::Remove { backlog: journal, first: key, last });
        }
        Ok(evicted)
    }

    pub fn note_journals_gave_way(&mut self) {
        const WARN_EVERY_MS: Period = Period(3_600_000);
        if self.now.steady >= self.reclaim.warn_of_eviction_from {
            self.reclaim.warn_of_eviction_from = self.now.steady + WARN_EVERY_MS;
            tracing::warn!(
                "the disk or max_store_size is full, so the journals are giving up copies"
            );
        }
    }
}
