//! Adding envelopes that are already in the log to the end of a backlog.
//!
//! Local sends, forwarded batches, receipts, returned dead letters and resends all end here. No
//! function here checks a limit: admission comes first.

use waypost_api::{EventKind, History, Priority};
use waypost_storage::backlog::{BacklogId, Entry, Stage};
use waypost_storage::io::Span;
use waypost_storage::record::Change;
use waypost_storage::record::envelope::Envelope;
use waypost_storage::state::Sender;
use waypost_storage::{ClockShift, Origin, Position};

use crate::cx::Cx;

/// One envelope, and where it lies in the log.
#[derive(Clone, Copy)]
pub(crate) struct StoredEnvelope<'a> {
    pub(crate) envelope: &'a Envelope,
    pub(crate) span: Span,
    /// The machine that the message counts as coming from.
    pub(crate) from: Sender,
    /// Turns the timers in the envelope into readings of this node's timer clock.
    pub(crate) shift: ClockShift,
    /// Set if the sender keeps a copy until it hears that the message is finished.
    pub(crate) origin: Option<Origin>,
}

impl<'a> StoredEnvelope<'a> {
    /// A message that counts as this machine's own.
    pub(crate) fn local(envelope: &'a Envelope, span: Span) -> Self {
        Self { envelope, span, from: Sender::LOCAL, shift: ClockShift::NONE, origin: None }
    }

    pub(crate) fn priority(self) -> Priority {
        self.envelope.properties().priority
    }

    fn to_entry(self, stage: Stage, cx: &Cx) -> Entry {
        let entry = Entry::new(self.envelope, self.span.at, self.from, stage, self.shift);
        Entry { arrived: cx.env.now.wall, origin: self.origin, ..entry }
    }
}

/// Envelopes of one priority and without histories, which lie side by side in the open frame.
#[derive(Clone, Copy)]
pub(super) struct EnvelopeRange {
    pub(super) span: Span,
    pub(super) priority: Priority,
    pub(super) from: Sender,
    pub(super) shift: ClockShift,
    /// On a lane: the position at which the transaction of these messages begins.
    pub(super) transaction_start: Option<Position>,
    /// The origin of the first message. The others follow without gaps.
    pub(super) origin: Option<Origin>,
}

/// Adds many messages with one small record, and returns the position of the first. This is the
/// path that nearly all messages take.
pub(super) fn enqueue_range(backlog: BacklogId, range: EnvelopeRange, cx: &mut Cx) -> Position {
    let EnvelopeRange { span, priority, from, shift, transaction_start, origin } = range;
    let first = cx.state().backlogs[&backlog].next_position(priority);
    let unit = transaction_start;
    cx.storage.record(Change::Add { backlog, first, messages: span, from, shift, unit, origin });
    first
}

/// Adds one message with its history, and returns its position.
pub(crate) fn enqueue(
    backlog: BacklogId,
    stored: StoredEnvelope<'_>,
    history: &History,
    cx: &mut Cx,
) -> Position {
    let entry = stored.to_entry(cx.state().backlogs[&backlog].stage(), cx);
    let entry = with_history(entry, history, cx);
    append_entry(backlog, stored.priority(), entry, cx)
}

/// Adds one message as a dead letter, which has no timers and causes no receipts.
pub(super) fn enqueue_dead(
    backlog: BacklogId,
    stored: StoredEnvelope<'_>,
    history: &History,
    cx: &mut Cx,
) {
    let mut entry = stored.to_entry(Stage::Queued, cx);
    entry.mark_dead();
    // The count of attempts does not travel between nodes, but the history does.
    let failures = history.events.iter().filter(|event| event.kind == EventKind::Failed);
    entry.extra_mut().attempts = failures.count() as u32;
    let entry = with_history(entry, history, cx);
    append_entry(backlog, stored.priority(), entry, cx);
}

/// Puts an existing entry at the end of a backlog, and returns its new position.
pub(crate) fn append_entry(
    backlog: BacklogId,
    priority: Priority,
    entry: Entry,
    cx: &mut Cx,
) -> Position {
    let position = cx.state().backlogs[&backlog].next_position(priority);
    cx.storage.record(Change::Put { backlog, entry: Entry { position, ..entry } });
    position
}

/// Writes `history` to the log and points `entry` to it, unless the history is empty or the entry
/// already points to one.
pub(super) fn with_history(mut entry: Entry, history: &History, cx: &mut Cx) -> Entry {
    if entry.extra().history.is_none() && *history != History::default() {
        entry.extra_mut().history = Some(cx.storage.append_history(history));
    }
    entry
}
