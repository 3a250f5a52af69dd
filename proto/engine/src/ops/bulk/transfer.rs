//! What an operator's [`Action`] does to one message.

use waypost_api::{Action, Address, Class, Error, EventKind, Host, QueueName, QueuePath, Subqueue};
use waypost_storage::backlog::{BacklogId, Entry, Place};
use waypost_storage::{Position, Purpose, Stall, Step};

use super::resend::Resender;
use crate::cx::Cx;
use crate::directory::{self, Target};
use crate::messages::{self, LoadedMessage, Timing};
use crate::queues::Queues;
use crate::senders::Senders;

/// One action, and what it remembers from message to message.
pub(super) struct Transfer {
    action: Action,
    /// If set, messages that were not sent to this machine are left alone.
    sent_to: Option<Host>,
    resender: Resender,
    last_redirected: Option<RedirectedTransaction>,
}

/// Keeps the messages of a transaction together when they are redirected one by one.
#[derive(Clone, Copy)]
struct RedirectedTransaction {
    old_lane: BacklogId,
    old_start: Position,
    new_lane: BacklogId,
    new_start: Position,
}

impl Transfer {
    pub(super) fn new(action: Action, sent_to: Option<Host>) -> Self {
        Self { action, sent_to, resender: Resender::default(), last_redirected: None }
    }

    pub(super) fn action(&self) -> &Action {
        &self.action
    }

    /// Whether every message that the job visits is discarded.
    pub(super) fn discards_all(&self) -> bool {
        self.action == Action::Discard && self.sent_to.is_none()
    }

    pub(super) fn applies_to(&self, backlog: BacklogId, entry: &Entry, cx: &mut Cx) -> Step<bool> {
        let Some(wanted) = &self.sent_to else { return Ok(true) };
        let destination = messages::load(backlog, entry.clone(), cx)?.history.destination;
        Ok(destination.is_some_and(|address| directory::lane_host(&address.host, cx) == *wanted))
    }

    /// Applies the action to a message that is neither leased nor in flight. After a wait or a
    /// refusal, the message is still where it was.
    pub(super) fn apply(
        &mut self,
        backlog: BacklogId,
        entry: Entry,
        queues: &Queues,
        senders: &mut Senders,
        cx: &mut Cx,
    ) -> Step<()> {
        let place = cx.state().backlogs[&backlog].place.clone();
        let purged = match place {
            Place::Lane(_) => Class::Purged,
            Place::Queue(_) | Place::Kept(_) => Class::QueuePurged,
        };
        match (self.action.clone(), place) {
            (Action::Discard, _) => discard(backlog, entry, purged, senders, cx),
            (Action::DeadLetter, Place::Lane(_)) => {
                let message = messages::load_to_move(backlog, entry, cx)?;
                senders.give_up(message, purged, "it was purged from the outgoing queue", cx);
                Ok(())
            }
            (Action::DeadLetter, Place::Queue(path)) => {
                let message = messages::load_to_move(backlog, entry, cx)?;
                let why = format!("it was purged from {path} on {}", cx.state().name());
                messages::dead_letter(message, purged, &why, cx);
                Ok(())
            }
            (Action::Resend, Place::Queue(_)) if entry.extra().due.is_some() => {
                queues.end_retry_or_delay(backlog, entry, cx)
            }
            (Action::Resend, Place::Queue(path)) => {
                self.resend(messages::load_to_move(backlog, entry, cx)?, &path, cx)
            }
            (Action::Move(to), _) => {
                self.move_to(messages::load_to_move(backlog, entry, cx)?, &to, queues, senders, cx)
            }
            (Action::Redirect(host), Place::Lane(key)) => {
                let message = messages::load_to_move(backlog, entry, cx)?;
                self.redirect(message, &host, &key.queue, senders, cx)
            }
            (Action::Resend, Place::Lane(_))
            | (Action::Redirect(_), Place::Queue(_))
            | (_, Place::Kept(_)) => {
                unreachable!("a job begins only with an action that suits its source")
            }
        }
    }

    /// Sends a dead letter or a copy in the source journal to where it was bound, and returns a
    /// message in a subqueue to its queue.
    fn resend(&mut self, mut message: LoadedMessage, from: &QueuePath, cx: &mut Cx) -> Step<()> {
        let text = format!("resent from {from} on {}", cx.state().name());
        message.note(cx.env.now.wall, EventKind::Resent, &text);
        let is_journal_copy = from.subqueue == Some(Subqueue::journal());
        message.history.possibly_doubled |= message.history.outcome_unknown || is_journal_copy;
        let goes_to_destination = message.entry.extra().dead || from.name.is_system();
        match &message.history.destination {
            Some(destination) if goes_to_destination => {
                let target = directory::target(destination, cx)?;
                self.resender.send_again(message, &target, cx)
            }
            _ if from.subqueue.is_none() || from.name.is_system() => {
                let text = format!(
                    "a message in {from} is neither a dead letter nor in a subqueue, so it has nowhere to return to; move it"
                );
                Err(Error::invalid(text).into())
            }
            _ => {
                messages::move_to(message, from.name.clone().into(), |extra| extra.cycles = 0, cx);
                Ok(())
            }
        }
    }

    fn move_to(
        &mut self,
        mut message: LoadedMessage,
        to: &Address,
        queues: &Queues,
        senders: &Senders,
        cx: &mut Cx,
    ) -> Step<()> {
        message.note(cx.env.now.wall, EventKind::Moved, &format!("moved to {to}"));
        message.history.possibly_doubled |= may_have_arrived(&message, senders, cx);
        let from_queue = cx.state().backlogs[&message.backlog].path().map(|path| &path.name);
        let leaves_lane_for_queue = from_queue.is_none() && to.queue.subqueue.is_none();
        if leaves_lane_for_queue || !directory::is_here(&to.host, cx) {
            let target = directory::target(to, cx)?;
            return self.resender.send_again(message, &target, cx);
        }
        let path = directory::local_path(to, cx)?;
        // A queue and its subqueues share one quota.
        if from_queue != Some(&path.name) {
            messages::admit_move(&path.name, message.entry.size(), cx)?;
        }
        queues.move_within(message, path, cx);
        Ok(())
    }

    /// Readdresses an outgoing message to the same queue on `host`.
    fn redirect(
        &mut self,
        mut message: LoadedMessage,
        host: &Host,
        queue: &QueueName,
        senders: &Senders,
        cx: &mut Cx,
    ) -> Step<()> {
        message.history.possibly_doubled |= may_have_arrived(&message, senders, cx);
        if message.history.possibly_doubled {
            let text = format!("redirected to {host} after it may have been transmitted");
            message.note(cx.env.now.wall, EventKind::Moved, &text);
        }
        let target = directory::route(host, queue, cx);
        // A dead letter on its way back is not sent anew: it stays dead, and gets no timers.
        if matches!(target, Target::Queue(_)) && !queue.is_system() {
            directory::queue(queue, cx)?;
            return self.resender.send_again(message, &target, cx);
        }
        let old_lane = message.backlog;
        let old_start = message.entry.unit();
        let priority = message.entry.position.priority();
        let mut entry = messages::take_out(message, cx);
        let new_lane = messages::open_target(&target, priority, Timing::Immediate, cx);
        let position = cx.state().backlogs[&new_lane].next_position(priority);
        // An alias that is set during the job can change the new lane.
        let same_transaction = self.last_redirected.filter(|last| {
            last.old_lane == old_lane && last.old_start == old_start && last.new_lane == new_lane
        });
        let new_start = same_transaction.map_or(position, |last| last.new_start);
        self.last_redirected =
            Some(RedirectedTransaction { old_lane, old_start, new_lane, new_start });
        // A dead letter that is redirected no longer returns to its sender.
        entry.origin = None;
        entry.unit_offset = (position - new_start) as u32;
        messages::append_entry(new_lane, priority, entry, cx);
        Ok(())
    }
}

/// Removes a message for good. This works even on a full disk.
pub(super) fn discard(
    backlog: BacklogId,
    entry: Entry,
    class: Class,
    senders: &Senders,
    cx: &mut Cx,
) -> Step<()> {
    let mut message = if entry.extra().watched {
        let message = messages::load(backlog, entry, cx)?;
        // If no space can be found for a receipt, the message goes without one.
        let space = cx.storage.reserve_space_with_backpressure(message.weight(), Purpose::Exchange);
        _ = Stall::split_refusal(space)?;
        message
    } else {
        LoadedMessage::without_details(backlog, entry)
    };
    cx.storage.reserve_space_with_backpressure(0, Purpose::Drain)?;
    message.history.outcome_unknown = may_have_arrived(&message, senders, cx);
    messages::discard(message, class, cx);
    Ok(())
}

/// Whether `message` is outgoing, and its receiver may have it.
fn may_have_arrived(message: &LoadedMessage, senders: &Senders, cx: &Cx) -> bool {
    cx.state().lane_key(message.backlog).is_some()
        && senders.may_have_arrived(message.backlog, message.entry.position, cx.state())
}
