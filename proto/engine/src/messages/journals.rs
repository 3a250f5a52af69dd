//! Journals: copies of what was sent or received, kept within a size and an age.

use waypost_api::{Address, History, Period, Priority, QueueName, QueuePath, Subqueue};
use waypost_storage::backlog::{BacklogId, Entry, Extra};
use waypost_storage::io::Span;
use waypost_storage::record::Change;
use waypost_storage::{Position, Purpose, Stall, Step, TimerTime};

use super::backlogs::open_queue;
use super::enqueue::append_entry;
use super::loaded::ENTRY_CHANGE_BYTES;
use crate::cx::{Cx, Task};

const TRIMMED_PER_TURN: usize = 8192;
/// A journal with an age limit is checked at least this often, since the wall clock may step.
const LONGEST_WAIT: Period = Period(60_000);
/// The wait before the next try, when the oldest copy is leased or turns out not to be due.
const RETRY_AFTER: Period = Period(1000);

/// Copies the entry at `position`, whose page must be loaded, into the source journal.
pub(crate) fn journal_sent(
    backlog: BacklogId,
    position: Position,
    destination: Address,
    cx: &mut Cx,
) {
    let entry = cx.state().backlogs[&backlog].entry(position);
    let entry = entry.expect("a message is journaled before it is removed").clone();
    let history = History { destination: Some(destination), ..History::default() };
    let history = cx.storage.append_history(&history);
    journal(QueueName::system(), entry, Some(history), cx);
}

/// Adds a copy of `entry` to the journal of `queue`. The copy shares the message's body. A journal
/// is in the order of time, whatever the priority.
pub(crate) fn journal(queue: QueueName, entry: Entry, history: Option<Span>, cx: &mut Cx) {
    // On a nearly full disk the copy is left out, so that it cannot use up the space for removals.
    if !cx.storage.disk_has_room(ENTRY_CHANGE_BYTES, Purpose::Exchange) {
        return cx.storage.note_journals_gave_way();
    }
    let extra = Extra {
        history,
        correlation: entry.extra().correlation,
        attempts: entry.extra().attempts,
        copied_at: cx.storage.time().clock_if_apart(),
        file: entry.file().copied(),
        ..Extra::default()
    };
    let extra = (extra != Extra::default()).then(|| Box::new(extra));
    let copy = Entry { arrived: cx.env.now.wall, unit_offset: 0, origin: None, extra, ..entry };
    let journal = open_queue(QueuePath { name: queue, subqueue: Some(Subqueue::journal()) }, cx);
    append_entry(journal, Priority::default(), copy, cx);
    cx.env.schedule.now(Task::Journal(journal));
}

/// Schedules every journal to be trimmed.
pub(crate) fn trim_journals(cx: &mut Cx) {
    for queue in cx.storage.state().queues.values() {
        if let Some(journal) = queue.backlogs.get(&Some(Subqueue::journal())) {
            cx.env.schedule.now(Task::Journal(*journal));
        }
    }
}

/// Removes the oldest copies while a journal is over its size or age, and schedules the next check.
pub(crate) fn trim_journal(id: BacklogId, cx: &mut Cx) -> Step<()> {
    let now = cx.env.now;
    for _ in 0..TRIMMED_PER_TURN.div_ceil(cx.env.config.tuning.page_entries) {
        // The queue may have been deleted since the task was scheduled.
        let state = cx.state();
        let Some(journal) = state.backlogs.get(&id) else { return Ok(()) };
        let Some(queue) = journal.path().and_then(|path| state.queues.get(&path.name)) else {
            return Ok(());
        };
        let max_age = queue.settings.journal_age;
        let max_bytes = queue.settings.journal_bytes.unwrap_or(u64::MAX);
        let excess_bytes = journal.bytes.saturating_sub(max_bytes);
        if excess_bytes == 0 {
            let Some((oldest, max_age)) = journal.oldest().zip(max_age) else { return Ok(()) };
            let time_left = Period(oldest.0.saturating_add(max_age.0).saturating_sub(now.wall.0));
            if time_left > Period(0) {
                cx.env.schedule.at(now.steady + time_left.min(LONGEST_WAIT), Task::Journal(id));
                return Ok(());
            }
        }
        let loaded = Stall::split_refusal(cx.storage.load_from(id, Position::MIN))?;
        let Ok(Some(first)) = loaded else { return Ok(()) };
        let entries = cx.state().backlogs[&id].pages[&first].entries();
        let Some(last) = last_to_trim(entries, excess_bytes, max_age, cx.storage.clock()) else {
            cx.env.schedule.at(now.steady + RETRY_AFTER, Task::Journal(id));
            return Ok(());
        };
        cx.storage.record(Change::Remove { backlog: id, first, last });
    }
    cx.env.schedule.next_turn(Task::Journal(id));
    Ok(())
}

/// The position of the last of the leading `copies` that must go. A leased copy stops the trim.
///
/// Age is measured on the timer clock here. A page's summary goes by the wall clock, which may have
/// stepped forward, so the summary only says when to look.
fn last_to_trim<'a>(
    copies: impl IntoIterator<Item = &'a Entry>,
    mut excess_bytes: u64,
    max_age: Option<Period>,
    clock: TimerTime,
) -> Option<Position> {
    let mut last = None;
    for copy in copies {
        let copied_at = copy.extra().copied_at.unwrap_or(TimerTime(copy.arrived.0));
        let is_too_old = max_age.is_some_and(|age| copied_at + age <= clock);
        if copy.leased || excess_bytes == 0 && !is_too_old {
            break;
        }
        excess_bytes = excess_bytes.saturating_sub(copy.size());
        last = Some(copy.position);
    }
    last
}

#[cfg(test)]
mod tests {
    use waypost_api::Timestamp;

    use super::*;

    /// Three copies of 10 bytes, made at 100, 200 and 300 ms.
    fn copies() -> [Entry; 3] {
        [1, 2, 3].map(|number| Entry {
            position: Position(number),
            message: Span { len: 10, ..Span::default() },
            arrived: Timestamp(100 * number),
            ..Entry::default()
        })
    }

    #[test]
    fn copies_go_until_the_journal_is_within_its_size_and_age() {
        let clock = TimerTime(350);
        assert_eq!(last_to_trim(&copies(), 0, None, clock), None);
        assert_eq!(last_to_trim(&copies(), 11, None, clock), Some(Position(2)));
        assert_eq!(last_to_trim(&copies(), 0, Some(Period(250)), clock), Some(Position(1)));
    }

    #[test]
    fn a_leased_copy_stops_the_trim() {
        let mut copies = copies();
        copies[1].leased = true;
        assert_eq!(last_to_trim(&copies, 30, None, TimerTime(350)), Some(Position(1)));
    }

    #[test]
    fn age_goes_by_the_timer_clock_after_a_step_of_the_wall_clock() {
        let mut copies = copies();
        copies[0].extra_mut().copied_at = Some(TimerTime(340));
        assert_eq!(last_to_trim(&copies, 0, Some(Period(50)), TimerTime(350)), None);
    }
}
