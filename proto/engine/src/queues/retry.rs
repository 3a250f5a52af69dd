//! Failed attempts, and the way into and out of `;retry`.

use waypost_api::{Class, EventKind, History, OnError, Problem, QueuePath, Subqueue};
use waypost_storage::backlog::{BacklogId, Entry, Extra};
use waypost_storage::record::Change;
use waypost_storage::state::{Sender, State};
use waypost_storage::{Purpose, Step};

use super::consumption::ConsumptionTable;
use super::retry_policy::{self, Decision, Failures};
use crate::cx::Cx;
use crate::messages::{self, ENTRY_CHANGE_BYTES, LoadedMessage};

/// The queue or subqueue that `backlog` is.
pub(super) fn path_of(backlog: BacklogId, state: &State) -> &QueuePath {
    state.backlogs[&backlog].path().expect("only a queue's messages are consumed")
}

/// Counts a failed attempt, and does what the retry policy says.
pub(super) fn fail(
    mut message: LoadedMessage,
    error: &str,
    consumption: &ConsumptionTable,
    cx: &mut Cx,
) {
    let path = path_of(message.backlog, cx.state());
    let extra = message.entry.extra();
    let earlier = Failures { cycle_attempts: extra.cycle_attempts, cycles: extra.cycles };
    match retry_policy::decide(&cx.state().queues[&path.name].settings, path, earlier) {
        Decision::RetryNow => {
            count_failure(&mut message, error, cx);
            messages::amend(message, cx);
        }
        Decision::RetryAfterDelay => {
            let retry = path.sibling(Subqueue::retry());
            count_failure(&mut message, error, cx);
            message.entry.extra_mut().cycles += 1;
            move_within(message, retry, consumption, cx);
        }
        Decision::GiveUp(how) => give_up(message, error, how, cx),
    }
}

/// Counts a failed attempt as the message's last.
pub(super) fn give_up(mut message: LoadedMessage, error: &str, how: OnError, cx: &mut Cx) {
    count_failure(&mut message, error, cx);
    let path = path_of(message.backlog, cx.state()).clone();
    match how {
        OnError::Move => {
            cx.env.totals.poisoned += 1;
            messages::move_to(message, path.sibling(Subqueue::poison()), |_| {}, cx);
        }
        OnError::Reject => {
            let why = format!("{}{path} on {}: {error}", History::REJECTED_FROM, cx.state().name());
            if message.entry.from != Sender::LOCAL {
                // The dead letter leaves without the error, so only this line keeps it.
                let sender = cx.state().sender_name(message.entry.from);
                tracing::warn!(
                    error,
                    "rejected a message from {path}, and returned it to {sender}"
                );
            }
            messages::dead_letter(message, Class::ReceiveRejected, &why, cx);
        }
        OnError::Fault => {
            tracing::error!("{}", Problem::QueueFaulted { queue: path });
            message.entry.extra_mut().faulted = true;
            messages::amend(message, cx);
        }
        OnError::Drop => {
            tracing::warn!(
                error,
                "dropped a message from {path} after its last attempt, as the queue's policy says"
            );
            messages::discard(message, Class::ReceiveRejected, cx);
        }
    }
}

fn count_failure(message: &mut LoadedMessage, error: &str, cx: &mut Cx) {
    let extra = message.entry.extra_mut();
    extra.attempts = extra.attempts.saturating_add(1);
    extra.cycle_attempts = extra.cycle_attempts.saturating_add(1);
    extra.trying = false;
    // Histories can outgrow their messages, so a full disk keeps only the count.
    if cx.storage.disk_has_room(message.weight() + error.len() as u64, Purpose::Rearrange) {
        message.note(cx.env.now.wall, EventKind::Failed, error);
    }
    cx.env.totals.failed += 1;
}

/// Moves a message to a queue or subqueue here.
///
/// In `;retry` the message waits for the queue's retry delay. If it comes from that same queue, it
/// remembers its position there, and keeps ordered takes away from its group until it is back.
pub(super) fn move_within(
    message: LoadedMessage,
    to: QueuePath,
    consumption: &ConsumptionTable,
    cx: &mut Cx,
) {
    let state = cx.state();
    let mut due = None;
    let mut original_position = None;
    let mut may_requeue = false;
    if to.subqueue == Some(Subqueue::retry()) {
        due = Some(cx.storage.clock() + state.queues[&to.name].settings.retry_delay);
        if state.backlog_of(&to.name.clone().into()) == Some(message.backlog) {
            original_position = Some(message.entry.position);
            may_requeue = !consumption.is_in_order(message.backlog, state);
        }
    }
    let is_dead_letter = to.name.is_system();
    let set_timers = |extra: &mut Extra| {
        extra.due = due;
        extra.original_position = original_position;
        extra.may_requeue = may_requeue;
        if is_dead_letter {
            extra.expires = None;
        }
    };
    messages::move_to(message, to, set_timers, cx);
}

/// Moves an entry from `;retry` or `;delayed` into its queue. A retried message returns to its old
/// position if anybody asks for order. Otherwise it goes to the end, as a delayed message does.
pub(super) fn end_retry_or_delay(
    backlog: BacklogId,
    entry: Entry,
    consumption: &ConsumptionTable,
    cx: &mut Cx,
) -> Step<()> {
    let subqueue = &cx.state().backlogs[&backlog];
    let Some(name) = subqueue.path().map(|path| path.name.clone()) else { return Ok(()) };
    let is_retry = subqueue.is_subqueue(&Subqueue::retry());
    // A message that cannot return to its queue could not be drained.
    cx.storage.reserve_space_with_backpressure(ENTRY_CHANGE_BYTES, Purpose::Drain)?;
    let queue = messages::open_queue(name.into(), cx);
    let keeps_position = !entry.extra().may_requeue || consumption.is_in_order(queue, cx.state());
    let old_position = entry.extra().original_position.filter(|_| keeps_position);
    if let Some(position) = old_position {
        // Loads the page that the entry returns to, before anything is changed.
        cx.storage.entry(queue, position)?;
    }
    // The history stays as it is, so it need not be read.
    let message = LoadedMessage::without_details(backlog, entry);
    let mut entry = messages::take_out(message, cx);
    entry.extra_mut().moves += u32::from(is_retry);
    if let Some(position) = old_position {
        cx.storage.record(Change::Put { backlog: queue, entry: Entry { position, ..entry } });
    } else {
        messages::append_entry(queue, entry.position.priority(), entry, cx);
    }
    Ok(())
}
