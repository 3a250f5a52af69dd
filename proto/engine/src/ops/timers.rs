//! Messages' timers: expiry, delayed delivery, and the end of a retry delay.
//!
//! Each page of the index knows its earliest timer, which is called its wake. So a million timers
//! cost one alarm for each page, and nothing at a start.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{Class, ErrorCode, Period};
use waypost_storage::backlog::{BacklogId, Entry, PageId, Place};
use waypost_storage::state::State;
use waypost_storage::{Stall, Step, TimerTime};

use super::outgoing;
use crate::cx::{Cx, Task};
use crate::links::Links;
use crate::messages;
use crate::queues::Queues;
use crate::senders::Senders;

const PAGES_PER_TURN: usize = 16;
/// A due message that is leased or in flight is looked at again after this.
const RECHECK_AFTER: Period = Period(500);
/// After a failure, a page's timers are tried again after this.
const POSTPONE_BY: Period = Period(2000);
/// Timers are checked at least this often, since the steady clock stops while the machine sleeps.
const LONGEST_ALARM: Period = Period(1000);

/// Fires the timers of stored messages.
pub(crate) struct Timers {
    /// The backlogs whose timers have met a full or failing disk, each with the time of its next
    /// try. No page of such a backlog fires before then, or its messages would overtake those of
    /// the page that failed.
    postponed: BTreeMap<BacklogId, TimerTime>,
}

impl Timers {
    /// A checkpoint stores the next try of a postponed page, but not that its backlog waits for it.
    /// So at a start every page that may have been postponed is made due at once.
    pub(crate) fn start(cx: &mut Cx) -> Self {
        let clock = cx.storage.clock();
        let wakes = cx.state().derived.wakes.iter();
        let soon = wakes.take_while(|(wake, _)| *wake <= clock + POSTPONE_BY);
        let pages: Vec<PageId> =
            soon.filter(|(wake, _)| *wake > clock).map(|(_, page)| *page).collect();
        for page in pages {
            cx.storage.set_wake(page, Some(clock));
        }
        Self { postponed: BTreeMap::new() }
    }

    /// Fires one turn's share of the timers that have run out.
    pub(crate) fn fire(
        &mut self,
        queues: &Queues,
        senders: &mut Senders,
        links: &Links,
        cx: &mut Cx,
    ) -> Step<()> {
        let clock = cx.storage.clock();
        let pages = due_pages(clock, cx.state());
        for page in &pages {
            // This only requests the missing pages together. `fire_page` deals with the result.
            _ = cx.storage.load(*page);
        }
        self.postponed.retain(|_, until| *until > clock);
        for page @ (backlog, _) in pages {
            if let Some(until) = self.postponed.get(&backlog) {
                cx.storage.set_wake(page, Some(*until));
                continue;
            }
            if let Err(error) = Stall::split_refusal(fire_page(page, queues, senders, links, cx))? {
                cx.storage.report_if_damage(&error);
                cx.storage.set_wake(page, Some(clock + POSTPONE_BY));
                // Damage does not pass, so the later pages of the backlog do not wait for it.
                if error.code != ErrorCode::Damaged {
                    self.postponed.insert(backlog, clock + POSTPONE_BY);
                }
            }
        }
        Ok(())
    }
}

/// Schedules [`Task::Timers`] for the earliest timer. Call this at the end of each turn.
pub(crate) fn set_alarm(cx: &mut Cx) {
    let Some((wake, _)) = cx.state().derived.wakes.first() else { return };
    // A stalled task runs again when the disk answers. An alarm would only make it spin.
    if !cx.env.schedule.is_stalled(&Task::Timers) {
        let wait = wake.since(cx.storage.clock()).min(LONGEST_ALARM);
        cx.env.schedule.at(cx.env.now.steady + wait, Task::Timers);
    }
}

/// One turn's share of the pages with timers that have run out.
///
/// A backlog's pages come in their order in the backlog, and not by their earliest timer, so that
/// messages with the same delay keep their order.
fn due_pages(clock: TimerTime, state: &State) -> Vec<PageId> {
    let due = state.derived.wakes.iter().take_while(|(wake, _)| *wake <= clock);
    let mut pages: Vec<PageId> = due.map(|(_, page)| *page).take(PAGES_PER_TURN + 1).collect();
    if pages.len() <= PAGES_PER_TURN {
        pages.sort_unstable();
        return pages;
    }
    // More are due than one turn takes, so those found need not be the first of their backlogs.
    let backlogs: BTreeSet<BacklogId> = pages.iter().map(|(backlog, _)| *backlog).collect();
    let share = PAGES_PER_TURN.div_ceil(backlogs.len());
    let first_due = |id: BacklogId| {
        let pages = state.backlogs[&id].pages.iter();
        let due = pages.filter(move |(_, page)| page.wake.is_some_and(|wake| wake <= clock));
        due.map(move |(key, _)| (id, *key)).take(share)
    };
    backlogs.into_iter().flat_map(first_due).collect()
}

/// Fires the timers that have run out in one page, and gives the page its next wake.
fn fire_page(
    page @ (backlog, _): PageId,
    queues: &Queues,
    senders: &mut Senders,
    links: &Links,
    cx: &mut Cx,
) -> Step<()> {
    cx.storage.load(page)?;
    let clock = cx.storage.clock();
    let is_lane = cx.state().lane_key(backlog).is_some();
    let is_due = |entry: &&Entry| entry.wake().is_some_and(|wake| wake <= clock);
    let due: Vec<Entry> = entries_of(page, cx.state()).filter(is_due).cloned().collect();
    for (index, entry) in due.iter().enumerate() {
        // The consumer or the receiver is about to say what became of this message.
        if entry.leased
            || is_lane && outgoing::is_in_flight(backlog, entry.position, senders, links, cx)
        {
            continue;
        }
        let fired = if entry.has_expired(clock) {
            expire(backlog, entry.clone(), senders, links, cx)
        } else {
            queues.end_retry_or_delay(backlog, entry.clone(), cx)
        };
        if let Err(stall) = fired {
            // The rest will need their histories too, and their messages if they are watched.
            let needed = due[index..].iter().flat_map(|entry| {
                let message = entry.extra().watched.then_some(entry.message);
                message.into_iter().chain(entry.extra().history)
            });
            cx.storage.prefetch(needed);
            return Err(stall);
        }
    }
    let wakes = entries_of(page, cx.state()).filter_map(Entry::wake);
    let next = wakes.map(|wake| if wake <= clock { clock + RECHECK_AFTER } else { wake }).min();
    cx.storage.set_wake(page, next);
    Ok(())
}

/// The entries of a page that was loaded in this turn. The page is gone once it is empty.
fn entries_of(page: PageId, state: &State) -> impl Iterator<Item = &Entry> {
    state.page(page).into_iter().flat_map(|page| page.entries())
}

fn expire(
    backlog: BacklogId,
    entry: Entry,
    senders: &mut Senders,
    links: &Links,
    cx: &mut Cx,
) -> Step<()> {
    let message = messages::load_to_move(backlog, entry, cx)?;
    match &cx.state().backlogs[&backlog].place {
        Place::Lane(_) => {
            let reason = outgoing::wait_reason(backlog, senders, links, cx);
            let why = format!("its time ran out before it reached the queue: {reason}");
            senders.give_up(message, Class::ReachQueueTimeout, &why, cx);
        }
        Place::Queue(path) => {
            let here = cx.state().name();
            let why = format!("its time ran out in {path} on {here} before it was received");
            messages::dead_letter(message, Class::ReceiveTimeout, &why, cx);
        }
        Place::Kept(_) => unreachable!("a kept copy has no timers"),
    }
    Ok(())
}
