//! Changing, moving and removing a stored message, and making a dead letter of it.
//!
//! A move writes no body, only the entry and its history. Its removal and its insertion are in one
//! frame of the log, so a crash keeps both or neither. Dead letters ask for no receipts and have no
//! timers, so they cannot loop.

use waypost_api::{Address, Class, EventKind, History, QueueName, QueuePath};
use waypost_storage::Position;
use waypost_storage::backlog::{BacklogId, Entry, Extra, Place};
use waypost_storage::record::Change;
use waypost_storage::state::{Sender, State};

use super::backlogs::{Timing, dead_letter_queue, open_queue, open_target};
use super::enqueue::{append_entry, with_history};
use super::loaded::LoadedMessage;
use super::receipts::report_fate;
use crate::cx::Cx;
use crate::directory::Target;

/// What is known about an outgoing message that is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The receiver certainly does not have the message.
    NotDelivered,
    /// The message may have been transmitted, and the receiver has not said whether it stored it.
    Unknown,
}

/// Stores the changes that were made to `message`, and leaves it where it is.
pub(crate) fn amend(message: LoadedMessage, cx: &mut Cx) {
    let entry = with_history(message.entry, &message.history, cx);
    cx.storage.record(Change::Put { backlog: message.backlog, entry });
}

/// Flags one entry, whose page must be loaded, as possibly doubled.
pub(crate) fn flag_as_doubled(backlog: BacklogId, position: Position, cx: &mut Cx) {
    let entry = cx.state().backlogs[&backlog].entry(position);
    let mut entry = entry.expect("only a message that is there is flagged").clone();
    entry.extra_mut().doubled = true;
    cx.storage.record(Change::Put { backlog, entry });
}

/// Removes one entry, whose page must be loaded. Nobody is told.
pub(crate) fn remove(backlog: BacklogId, position: Position, cx: &mut Cx) {
    cx.storage.record(Change::Remove { backlog, first: position, last: position });
}

/// Removes `message` from its backlog, and returns its entry without the state that belonged to
/// that backlog. The caller must put the entry into another backlog before it returns or waits.
#[must_use = "the message is lost unless its entry is put into another backlog"]
pub(crate) fn take_out(message: LoadedMessage, cx: &mut Cx) -> Entry {
    let mut entry = with_history(message.entry, &message.history, cx);
    if cx.state().is_flagged(message.backlog, &entry) {
        entry.extra_mut().doubled = true;
    }
    remove(message.backlog, entry.position, cx);
    entry.unit_offset = 0;
    if let Some(extra) = &mut entry.extra {
        extra.due = None;
        extra.original_position = None;
        extra.may_requeue = false;
        extra.cycle_attempts = 0;
        extra.trying = false;
        extra.faulted = false;
    }
    entry
}

/// Moves `message` to the end of a queue or subqueue here. `change` is applied last, just before
/// the entry is stored.
pub(crate) fn move_to(
    message: LoadedMessage,
    to: QueuePath,
    change: impl FnOnce(&mut Extra),
    cx: &mut Cx,
) {
    let from = cx.state().backlogs[&message.backlog].path();
    let stays_in_queue = from.is_some_and(|from| from.name == to.name);
    let mut entry = take_out(message, cx);
    entry.origin = entry.origin.filter(|_| stays_in_queue);
    let extra = entry.extra_mut();
    extra.moves = extra.moves.saturating_add(1);
    change(extra);
    let backlog = open_queue(to, cx);
    append_entry(backlog, entry.position.priority(), entry, cx);
}

/// Removes `message` for good, and sends the receipt that its sender asked for.
pub(crate) fn discard(message: LoadedMessage, class: Class, cx: &mut Cx) {
    remove(message.backlog, message.entry.position, cx);
    cx.env.totals.discarded += 1;
    report_fate(&message, class, cx);
}

/// Makes a dead letter of an outgoing message that is not in flight.
pub(crate) fn give_up_outgoing(
    mut message: LoadedMessage,
    outcome: Outcome,
    class: Class,
    why: &str,
    cx: &mut Cx,
) {
    match outcome {
        Outcome::NotDelivered => dead_letter(message, class, why, cx),
        Outcome::Unknown => {
            // The history of a returning dead letter describes its first journey, not this one.
            message.history.outcome_unknown |= !message.entry.extra().dead;
            let why = format!("{why} (outcome unknown: it may have arrived)");
            dead_letter(message, class, &why, cx);
        }
    }
}

/// Makes `message` a dead letter at its sender: here, or by returning it to the machine that it
/// came from. A message that is already in the system's dead-letter queue is discarded.
pub(crate) fn dead_letter(mut message: LoadedMessage, class: Class, why: &str, cx: &mut Cx) {
    let place = cx.state().backlogs[&message.backlog].place.clone();
    if place == Place::Queue(QueuePath::dead_letter()) {
        return discard(message, class, cx);
    }
    let was_dead = message.entry.extra().dead;
    if !was_dead {
        message.history.reason = Some(class);
        note_destination(&mut message.history, &place, cx.state());
        cx.env.totals.dead_lettered += 1;
    }
    message.note(cx.env.now.wall, EventKind::Died, why);
    report_fate(&message, class, cx);

    let returns_to_sender =
        !was_dead && message.entry.from != Sender::LOCAL && matches!(place, Place::Queue(_));
    let properties = message.message.as_ref().map(|(_, message)| message.properties());
    let chosen_queue = properties.and_then(|properties| properties.dead_letter_queue.clone());
    let mut entry = take_out(message, cx);
    let priority = entry.position.priority();
    let backlog = if returns_to_sender {
        let host = cx.state().sender_name(entry.from).clone().into();
        let way_back = Target::Lane { host, queue: QueueName::system(), port: None };
        open_target(&way_back, priority, Timing::Immediate, cx)
    } else {
        dead_letter_queue(chosen_queue, entry.size(), cx)
    };
    entry.mark_dead();
    // A returning dead letter is finished only once its sender has stored it.
    entry.origin = entry.origin.filter(|_| returns_to_sender);
    append_entry(backlog, priority, entry, cx);
}

/// Records where a message that dies in `place` was bound for, which is where a resend takes it.
fn note_destination(history: &mut History, place: &Place, state: &State) {
    match place {
        Place::Lane(key) => history.destination = Some(key.address()),
        Place::Kept(_) => unreachable!("a kept copy never becomes a dead letter"),
        // A copy in the source journal already names its destination, which has had the message.
        Place::Queue(path) if path.name.is_system() => history.possibly_doubled = true,
        Place::Queue(path) => {
            let host = state.name().clone().into();
            history.destination = Some(Address { host, queue: path.name.clone().into() });
        }
    }
}
