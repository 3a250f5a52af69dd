//! Journals: copies of what was sent or received, within a size and an age.

use waypost_api::{Address, History, Priority, QueueName, QueuePath, Subqueue, Timestamp};
use waypost_storage::backlog::{BacklogId, Entry, Extra};
use waypost_storage::record::Change;

use super::{Engine, Stall, Step, Task};
use crate::log::Purpose;
use crate::queue::ENTRY_CHANGE_BYTES;

const TRIMMED_PER_TURN: usize = 8192;

impl Engine {
    /// Copies the loaded entry at `position` into the source journal.
    pub(crate) fn journal_sent(&mut self, backlog: BacklogId, position: u64, destination: Address) {
        if let Some(entry) = self.state.backlogs[&backlog].entry(position).cloned() {
            let history =
                self.tail.blob(&History { destination: Some(destination), ..History::default() });
            self.journal(QueueName::system(), entry, Some(history));
        }
    }

    /// The copy shares the message's body. A journal is in the order of time, whatever the priority.
    pub(crate) fn journal(
        &mut self,
        queue: QueueName,
        mut entry: Entry,
        history: Option<waypost_storage::io::Span>,
    ) {
        // Journals give way, and must not use up the room for removals.
        if !self.disk_has_room(ENTRY_CHANGE_BYTES, Purpose::Exchange) {
            return self.note_journals_gave_way();
        }
        let extra = Extra {
            history,
            correlation: entry.extra().correlation,
            attempts: entry.extra().attempts,
            copied_at: self.time.clock_if_apart(),
            ..Extra::default()
        };
        entry.extra = (extra != Extra::default()).then(|| Box::new(extra));
        let journal =
            self.open_queue(QueuePath { name: queue, subqueue: Some(Subqueue::journal()) });
        self.append_entry(
            journal,
            Priority::default(),
            Entry { arrived: self.now.wall, unit_offset: 0, ..entry },
        );
        self.schedule.now(Task::Journal(journal));
    }

    pub(crate) fn trim_journals(&mut self) {
        for queue in self.state.queues.values() {
            if let Some(journal) = queue.backlogs.get(&Some(Subqueue::journal())) {
                self.schedule.now(Task::Journal(*journal));
            }
        }
    }

    /// Removes the oldest copies while the journal is over its size or age.
    pub(super) fn trim_journal(&mut self, id: BacklogId) -> Step<()> {
        for _ in 0..TRIMMED_PER_TURN.div_ceil(self.config.tuning.page_entries) {
            let Some(journal) = self.state.backlogs.get(&id) else { return Ok(()) };
            let Some(queue) = journal.path().and_then(|path| self.state.queues.get(&path.name))
            else {
                return Ok(());
            };
            let mut excess =
                journal.bytes.saturating_sub(queue.settings.journal_bytes.unwrap_or(u64::MAX));
            let age = queue.settings.journal_age.map_or(u64::MAX, |age| age.0);
            let now = self.now;
            let left =
                |arrived: Timestamp| arrived.0.saturating_add(age).saturating_sub(now.wall.0);
            let oldest_left = journal.oldest().map_or(u64::MAX, left);
            if excess == 0 && oldest_left > 0 {
                if journal.count > 0 && age != u64::MAX {
                    self.schedule.at(now.steady + oldest_left.min(60_000), Task::Journal(id));
                }
                return Ok(());
            }
            // The wall clock, which the page's summary goes by, may have stepped forward.
            let clock = self.time.clock();
            let is_too_old = |entry: &Entry| {
                entry.extra().copied_at.unwrap_or(entry.arrived.0).saturating_add(age) <= clock
            };
            let Ok(Some(key)) = Stall::sift(self.load_from(id, 0))? else { return Ok(()) };
            let doomed =
                self.state.backlogs[&id].pages[&key].entries().iter().take_while(|entry| {
                    let over = excess > 0;
                    excess = excess.saturating_sub(entry.message.len.into());
                    !entry.leased && (over || is_too_old(entry))
                });
            let Some(last) = doomed.last().map(|entry| entry.position) else {
                self.schedule.at(now.steady + 1000, Task::Journal(id));
                return Ok(());
            };
            self.record(Change::Remove { backlog: id, first: key, last });
        }
        self.schedule.next_turn(Task::Journal(id));
        Ok(())
    }
}
