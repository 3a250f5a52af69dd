//! What becomes of a stored message: moves and dead letters.
//!
//! A move writes no body, only the entry and its history. Dead letters ask for no receipts and have
//! no timers, so they cannot loop.

use waypost_api::{Event, EventKind, History, limits};
use waypost_storage::backlog::{BacklogId, Entry, Extra, Place, priority_of};

use super::{Engine, Step};
use crate::log::Purpose;
pub(crate) use crate::peer::Target;
use waypost_api::{Address, Class, Message, MessageId, Priority, QueueName, QueuePath, Timestamp};
use waypost_storage::record::Change;
use waypost_storage::state::Sender;

/// An entry with all that its fate needs from the disk. Its page is loaded.
pub(crate) struct Subject {
    pub(crate) backlog: BacklogId,
    pub(crate) entry: Entry,
    pub(crate) history: History,
    /// Only if the entry is watched.
    pub(crate) message: Option<(MessageId, Message)>,
}

impl Subject {
    pub(crate) fn note(&mut self, at: Timestamp, kind: EventKind, text: &str) {
        let text = text[..text.floor_char_boundary(limits::ERROR_BYTES)].to_owned();
        let events = &mut self.history.events;
        events.push(Event { at, kind, text });
        events.drain(..events.len().saturating_sub(limits::HISTORY_EVENTS));
        self.rewrite_history();
    }

    fn rewrite_history(&mut self) {
        self.entry.extra_mut().history = None;
    }

    /// What moving it adds to the log, roughly.
    pub(crate) fn weight(&self) -> u64 {
        let receipt = self.message.as_ref().map_or(0, |(_, message)| message.weight() as u64);
        512 + receipt + self.entry.extra().history.map_or(0, |span| span.len.into())
    }
}

impl Engine {
    pub(crate) fn subject(&mut self, backlog: BacklogId, entry: Entry) -> Step<Subject> {
        let mut reader = self.reader();
        let (message, history) =
            (entry.extra().watched.then(|| reader.envelope(&entry)), reader.history(&entry));
        let message = message
            .transpose()?
            .map(|(envelope, bytes)| (envelope.id, envelope.into_message(&bytes)));
        Ok(Subject {
            backlog,
            history: history?.map(|history| *history).unwrap_or_default(),
            entry,
            message,
        })
    }

    /// Like `subject`, once there is room to move it.
    pub(crate) fn movable(&mut self, backlog: BacklogId, entry: Entry) -> Step<Subject> {
        let subject = self.subject(backlog, entry)?;
        self.room_in_turn(subject.weight(), Purpose::Rearrange)?;
        Ok(subject)
    }

    pub(crate) fn open_backlog(&mut self, place: Place) -> BacklogId {
        let known = match &place {
            Place::Queue(path) => self.state.backlog_of(path),
            Place::Lane(key) => {
                let mut lanes = self.state.lanes_beside(key).iter();
                lanes.rfind(|(priority, _)| *priority == key.priority).map(|(_, lane)| *lane)
            }
        };
        known.unwrap_or_else(|| {
            let backlog = BacklogId(self.state.next_backlog);
            self.record(Change::BacklogOpened { backlog, place });
            backlog
        })
    }

    pub(crate) fn open_queue(&mut self, path: QueuePath) -> BacklogId {
        self.open_backlog(Place::Queue(path))
    }

    /// Stores the changes to `subject` where it is.
    pub(crate) fn amend(&mut self, subject: Subject) {
        let (backlog, entry) =
            (subject.backlog, self.with_history(subject.entry, &subject.history));
        self.record(Change::Put { backlog, entry });
    }

    pub(crate) fn with_history(&mut self, mut entry: Entry, history: &History) -> Entry {
        if entry.extra().history.is_none() && *history != History::default() {
            entry.extra_mut().history = Some(self.tail.blob(history));
        }
        entry
    }

    pub(crate) fn remove(&mut self, backlog: BacklogId, position: u64) {
        self.record(Change::Remove { backlog, first: position, last: position });
    }

    /// Puts `entry` at the end of a backlog, and returns its position.
    pub(crate) fn append_entry(
        &mut self,
        backlog: BacklogId,
        priority: Priority,
        entry: Entry,
    ) -> u64 {
        let position = self.state.backlogs[&backlog].next_position(priority);
        self.record(Change::Put { backlog, entry: Entry { position, ..entry } });
        position
    }

    /// Takes `subject` out of its backlog, ready to be put elsewhere.
    pub(crate) fn lift(&mut self, subject: Subject) -> Entry {
        let mut entry = self.with_history(subject.entry, &subject.history);
        self.remove(subject.backlog, entry.position);
        entry.unit_offset = 0;
        if let Some(extra) = &mut entry.extra {
            **extra = Extra {
                due: None,
                home: None,
                may_requeue: false,
                strikes: 0,
                trying: false,
                faulted: false,
                ..Extra::clone(extra)
            };
        }
        entry
    }

    /// Moves `subject` to the end of a queue or subqueue here. `change` has the last word.
    pub(crate) fn move_to(
        &mut self,
        subject: Subject,
        to: QueuePath,
        change: impl FnOnce(&mut Extra),
    ) {
        let mut entry = self.lift(subject);
        entry.extra_mut().moves += 1;
        change(entry.extra_mut());
        let backlog = self.open_queue(to);
        self.append_entry(backlog, priority_of(entry.position), entry);
    }

    /// Removes `subject` for good.
    pub(crate) fn discard(&mut self, subject: Subject, class: Class) {
        self.remove(subject.backlog, subject.entry.position);
        self.totals.discarded += 1;
        self.report_fate(&subject, class);
    }

    /// Makes `subject` a dead letter at its sender.
    pub(crate) fn dead_letter(&mut self, mut subject: Subject, class: Class, why: &str) {
        let place = self.state.backlogs[&subject.backlog].place.clone();
        if place == Place::Queue(QueuePath::dead_letter()) {
            return self.discard(subject, class);
        }
        let was_dead = subject.entry.extra().dead;
        if !was_dead {
            subject.history.reason = Some(class);
            match &place {
                Place::Lane(key) => subject.history.destination = Some(key.address()),
                // A copy in the source journal names its destination, which has had the message.
                Place::Queue(path) if path.name.is_system() => {
                    subject.history.possibly_doubled = true
                }
                Place::Queue(path) => {
                    let host = self.state.name().clone().into();
                    subject.history.destination =
                        Some(Address { host, queue: path.name.clone().into() });
                }
            }
            self.totals.dead_lettered += 1;
        }
        subject.note(self.now.wall, EventKind::Died, why);
        self.report_fate(&subject, class);
        let chosen = subject
            .message
            .as_ref()
            .and_then(|(_, message)| message.properties().dead_letter_queue.clone());
        let returns =
            !was_dead && subject.entry.from != Sender::LOCAL && matches!(place, Place::Queue(_));
        let mut entry = self.lift(subject);
        let priority = priority_of(entry.position);
        let backlog = if returns {
            let host = self.state.sender_name(entry.from).clone().into();
            self.open_target(
                &Target::Lane { host, queue: QueueName::system(), port: None },
                priority,
                false,
            )
        } else {
            self.dead_letter_queue(chosen, entry.message.len.into())
        };
        entry.mark_dead();
        self.append_entry(backlog, priority, entry);
    }

    /// The queue that a sender chose, or the system's if that one is gone or full.
    pub(crate) fn dead_letter_queue(&mut self, chosen: Option<QueueName>, bytes: u64) -> BacklogId {
        let takes_it = |name: &QueueName| {
            !name.is_system()
                && self.queue(name).is_ok()
                && self.quota_left(name).is_none_or(|left| left >= bytes)
        };
        let path = chosen.filter(takes_it).map_or_else(QueuePath::dead_letter, QueuePath::from);
        self.open_queue(path)
    }
}
