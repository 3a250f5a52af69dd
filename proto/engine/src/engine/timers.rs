//! Expiry, delayed delivery and the end of a retry's rest.
//!
//! Each page of the index knows its earliest timer, so a million timers cost one alarm for each
//! page, and nothing at a start.

use std::collections::BTreeSet;

use waypost_api::{Class, ErrorCode, Subqueue};
use waypost_storage::backlog::{BacklogId, Entry, PageId, Place, priority_of};
use waypost_storage::record::Change;

use super::{Engine, Stall, Step, Task};

const PAGES_PER_TURN: usize = 16;
/// A message that is leased or in flight is looked at again after this.
const AGAIN_MS: u64 = 500;
/// After a failure, a page's timers are tried again after this.
const POSTPONED_MS: u64 = 2000;

impl Engine {
    pub(super) fn set_timer_alarm(&mut self) {
        if let Some((wake, _)) =
            self.state.derived.wakes.first().filter(|_| !self.schedule.is_stalled(&Task::Timers))
        {
            // At least each second, since the steady clock stands still while the machine sleeps.
            let at = self.now.steady + wake.saturating_sub(self.time.clock()).min(1000);
            self.schedule.at(at, Task::Timers);
        }
    }

    pub(super) fn fire_timers(&mut self) -> Step<()> {
        let clock = self.time.clock();
        let pages = self.due_pages(clock);
        // Asks for all that are missing in one round.
        pages.iter().for_each(|page| drop(self.load(*page)));
        self.postponed_timers.retain(|_, until| *until > clock);
        for page in pages {
            if let Some(until) = self.postponed_timers.get(&page.0) {
                self.state.set_wake(page, Some(*until));
            } else if let Err(error) = Stall::sift(self.fire_page(page, clock))? {
                self.note_failure(&error);
                self.state.set_wake(page, Some(clock + POSTPONED_MS));
                // The backlog's later pages wait too, or their messages would overtake these. Only
                // damage, which does not pass, is stepped over.
                if error.code != ErrorCode::Damaged {
                    self.postponed_timers.insert(page.0, clock + POSTPONED_MS);
                }
            }
        }
        Ok(())
    }

    /// A checkpoint stores a postponed page's next try, and not that its backlog waits for it. So a
    /// start looks at once at every page that may be such a one.
    pub(super) fn resume_postponed_timers(&mut self) {
        let clock = self.time.clock();
        let soon =
            self.state.derived.wakes.iter().take_while(|(wake, _)| *wake <= clock + POSTPONED_MS);
        let pages: Vec<PageId> =
            soon.filter(|(wake, _)| *wake > clock).map(|(_, page)| *page).collect();
        pages.into_iter().for_each(|page| self.state.set_wake(page, Some(clock)));
    }

    /// A turn's share of the pages with timers that have run out. A backlog's pages come in their
    /// order there and not by their earliest timer, so that messages with one delay keep their order.
    fn due_pages(&self, clock: u64) -> Vec<PageId> {
        let due = self.state.derived.wakes.iter().take_while(|(wake, _)| *wake <= clock);
        let mut pages: Vec<PageId> = due.map(|(_, page)| *page).take(PAGES_PER_TURN + 1).collect();
        if pages.len() <= PAGES_PER_TURN {
            pages.sort_unstable();
            return pages;
        }
        let backlogs: BTreeSet<BacklogId> = pages.iter().map(|(backlog, _)| *backlog).collect();
        let share = PAGES_PER_TURN.div_ceil(backlogs.len());
        let first_due = |id: BacklogId| {
            let pages = self.state.backlogs[&id].pages.iter();
            let due = pages.filter(move |(_, page)| page.wake.is_some_and(|wake| wake <= clock));
            due.map(move |(key, _)| (id, *key)).take(share)
        };
        backlogs.into_iter().flat_map(first_due).collect()
    }

    fn fire_page(&mut self, page: PageId, clock: u64) -> Step<()> {
        self.load(page)?;
        let entries = self.state.page(page).into_iter().flat_map(|page| page.entries());
        let due: Vec<Entry> = entries
            .filter(|entry| entry.wake().is_some_and(|wake| wake <= clock))
            .cloned()
            .collect();
        for (index, entry) in due.iter().enumerate() {
            if entry.leased || self.is_in_flight(page.0, entry.position) {
                continue;
            }
            let fired = if entry.has_expired(clock) {
                self.expire(page.0, entry.clone())
            } else {
                self.end_rest(page.0, entry.clone())
            };
            if let Err(stall) = fired {
                let needed = due[index..]
                    .iter()
                    .flat_map(|entry| entry.spans().skip(usize::from(!entry.extra().watched)));
                needed.for_each(|span| self.reader().prefetch(span));
                return Err(stall);
            }
        }
        let entries = self.state.page(page).into_iter().flat_map(|page| page.entries());
        let wakes = entries
            .filter_map(Entry::wake)
            .map(|wake| if wake <= clock { clock + AGAIN_MS } else { wake });
        self.state.set_wake(page, wakes.min());
        Ok(())
    }

    fn expire(&mut self, backlog: BacklogId, entry: Entry) -> Step<()> {
        let subject = self.movable(backlog, entry)?;
        match &self.state.backlogs[&backlog].place {
            Place::Lane(_) => {
                let why = format!(
                    "its time ran out before it reached the queue: {}",
                    self.wait_reason(backlog)
                );
                self.give_up(subject, Class::ReachQueueTimeout, &why);
            }
            Place::Queue(path) => {
                let why = format!(
                    "its time ran out in {path} on {} before it was received",
                    self.state.name()
                );
                self.dead_letter(subject, Class::ReceiveTimeout, &why);
            }
        }
        Ok(())
    }

    /// Moves an entry from `;retry` or `;delayed` into its queue: to its old place if order
    /// is asked for, and otherwise to the end.
    pub(super) fn end_rest(&mut self, backlog: BacklogId, entry: Entry) -> Step<()> {
        let resting = &self.state.backlogs[&backlog];
        let Some(queue) = resting.path().map(|path| path.name.clone()) else { return Ok(()) };
        let is_retry = resting.is_subqueue(&Subqueue::retry());
        // A message that cannot return to its queue could not be drained.
        self.room_in_turn(crate::queue::ENTRY_CHANGE_BYTES, crate::log::Purpose::Drain)?;
        let queue = self.open_queue(queue.into());
        let keeps_place = !entry.extra().may_requeue || self.is_consumed_in_order(queue);
        let home = entry.extra().home.filter(|_| keeps_place);
        if let Some(home) = home {
            self.entry(queue, home)?;
        }
        // Its history stays as it is, so it need not be read.
        let mut entry = self.lift(super::Subject {
            backlog,
            entry,
            history: Default::default(),
            message: None,
        });
        entry.extra_mut().moves += u32::from(is_retry);
        match home {
            Some(position) => {
                self.record(Change::Put { backlog: queue, entry: Entry { position, ..entry } })
            }
            None => drop(self.append_entry(queue, priority_of(entry.position), entry)),
        }
        Ok(())
    }
}
