//! Reading all that is needed to decide a message's fate, before anything is changed.

use waypost_api::{Event, EventKind, History, Message, MessageId, Timestamp, limits};
use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::{DIRTY_ENTRY_BYTES, Purpose, Step};

use crate::cx::Cx;

/// The records that change or move one entry, and the entry's share of the next checkpoint.
pub(crate) const ENTRY_CHANGE_BYTES: u64 = 128 + 4 * DIRTY_ENTRY_BYTES;
/// A generous estimate of a move's records, without its history and its receipt.
const MOVE_BYTES: u64 = 512;

/// A copy of an entry, with everything from the disk that moving or removing it can need.
///
/// The entry's page is loaded. Changes to the copy take effect when it is passed to a function
/// such as `amend` or `move_to`.
pub(crate) struct LoadedMessage {
    pub(crate) backlog: BacklogId,
    pub(crate) entry: Entry,
    /// Written to the log again only if `entry` no longer points to a stored history.
    pub(crate) history: History,
    /// Present only if the entry is watched, which means that its sender asked for receipts or
    /// chose a dead-letter queue.
    pub(crate) message: Option<(MessageId, Message)>,
}

impl LoadedMessage {
    /// For a change that needs neither the history nor the message, so that nothing is read. The
    /// stored history stays as it is, provided that [`Self::note`] is not called.
    pub(crate) fn without_details(backlog: BacklogId, entry: Entry) -> Self {
        Self { backlog, entry, history: History::default(), message: None }
    }

    /// Adds an event to the history. Long texts are cut, and the oldest events are dropped.
    pub(crate) fn note(&mut self, at: Timestamp, kind: EventKind, text: &str) {
        let text = text[..text.floor_char_boundary(limits::ERROR_BYTES)].to_owned();
        let events = &mut self.history.events;
        events.push(Event { at, kind, text });
        events.drain(..events.len().saturating_sub(limits::HISTORY_EVENTS));
        // The stored history is now out of date.
        self.entry.extra_mut().history = None;
    }

    /// Roughly how many bytes moving the message adds to the log.
    pub(crate) fn weight(&self) -> u64 {
        let receipt = self.message.as_ref().map_or(0, |(_, message)| message.weight() as u64);
        let history = self.entry.extra().history.map_or(0, |span| u64::from(span.len));
        MOVE_BYTES + receipt + history
    }
}

/// Reads the history of `entry`, and its message too if the entry is watched.
pub(crate) fn load(backlog: BacklogId, entry: Entry, cx: &mut Cx) -> Step<LoadedMessage> {
    let mut reader = cx.storage.reader();
    // Both reads are requested before either is waited for, so that they share one disk round.
    let envelope = entry.extra().watched.then(|| reader.envelope(&entry));
    let history = reader.history(backlog, &entry);
    let message =
        envelope.transpose()?.map(|(envelope, bytes)| (envelope.id, envelope.into_message(&bytes)));
    let history = history?.map(|history| *history).unwrap_or_default();
    Ok(LoadedMessage { backlog, entry, history, message })
}

/// Like [`load`], and also reserves the disk space that moving the message takes.
pub(crate) fn load_to_move(backlog: BacklogId, entry: Entry, cx: &mut Cx) -> Step<LoadedMessage> {
    let message = load(backlog, entry, cx)?;
    cx.storage.reserve_space_with_backpressure(message.weight(), Purpose::Rearrange)?;
    Ok(message)
}

#[cfg(test)]
mod tests {
    use waypost_storage::io::Span;

    use super::*;

    #[test]
    fn a_note_outdates_the_stored_history_and_keeps_the_latest_events() {
        let mut message = LoadedMessage::without_details(BacklogId(1), Entry::default());
        message.entry.extra_mut().history = Some(Span::default());
        for second in 0..=limits::HISTORY_EVENTS as u64 {
            message.note(Timestamp(second), EventKind::Failed, &"€".repeat(limits::ERROR_BYTES));
        }
        let events = &message.history.events;
        assert_eq!(message.entry.extra().history, None);
        assert_eq!(events.len(), limits::HISTORY_EVENTS);
        assert_eq!(events[0].at, Timestamp(1));
        assert_eq!(events[0].text.chars().count(), limits::ERROR_BYTES / 3);
    }
}
