//! Turning news about a backlog into wake-ups for the waiters that it concerns.

use std::ops::Range;

use waypost_api::QueueName;
use waypost_storage::Position;
use waypost_storage::backlog::{Backlog, BacklogId};

use super::wait_list::{ListId, WaitList};
use crate::cx::{Cx, Task};

/// Wakes those who take whichever message comes next, now that one may be free. Returns the
/// backlog's list of waiters, if it has any.
pub(super) fn for_any_message(
    waiters: &mut WaitList,
    backlog: BacklogId,
    cx: &mut Cx,
) -> Option<ListId> {
    let path = cx.storage.state().backlogs.get(&backlog).and_then(Backlog::path)?;
    let list = waiters.list_of(path)?;
    waiters.wake_for_any(list);
    cx.env.schedule.now(Task::Queue(path.clone()));
    Some(list)
}

/// Wakes all who may want one of the messages at `positions`.
pub(super) fn for_positions(
    waiters: &mut WaitList,
    backlog: BacklogId,
    positions: Range<Position>,
    cx: &mut Cx,
) {
    let Some(list) = for_any_message(waiters, backlog, cx) else { return };
    if !waiters.has_look_ups(list) {
        return;
    }
    let pages = cx.state().backlogs[&backlog].pages_from(positions.start);
    for (_, page) in pages.take_while(|(key, _)| *key < positions.end) {
        if !page.is_loaded() {
            // Without the entries there is no telling whom they concern.
            waiters.wake_all(list);
            return;
        }
        let entries = page.entries_from(positions.start);
        for entry in entries.take_while(|entry| entry.position < positions.end) {
            waiters.wake_for_entry(list, entry);
        }
    }
}

/// Wakes everybody who waits on a queue or on one of its subqueues.
pub(super) fn for_whole_queue(waiters: &mut WaitList, name: &QueueName, cx: &mut Cx) {
    for (path, list) in waiters.lists_of_queue(name) {
        waiters.wake_all(list);
        cx.env.schedule.now(Task::Queue(path));
    }
}
