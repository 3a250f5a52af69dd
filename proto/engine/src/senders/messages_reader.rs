//! Going through a lane's stored messages in the form in which they are forwarded.

use bytes::Bytes;
use waypost_api::History;
use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::{Position, Step};

use super::receipt_routes::ReceiptRoutes;
use crate::cx::Cx;

/// A pass over consecutive messages, which may take several turns.
///
/// Invariant: `count` messages have been visited, and they are all that lie below `next_to_read`.
pub(super) struct MessagesReader {
    lane: BacklogId,
    next_to_read: Position,
    count: u32,
    histories: Vec<(u32, History)>,
}

impl MessagesReader {
    pub(super) fn new(lane: BacklogId, first: Position) -> Self {
        Self { lane, next_to_read: first, count: 0, histories: Vec::new() }
    }

    pub(super) fn lane(&self) -> BacklogId {
        self.lane
    }

    pub(super) fn next_to_read(&self) -> Position {
        self.next_to_read
    }

    pub(super) fn has_read_any(&self) -> bool {
        self.count > 0
    }

    /// Shows `visit` each message through `last`, with its sealed envelope. A message on which
    /// `visit` stalls is shown again by the next call. A refusal means that it is damaged.
    pub(super) fn read_through(
        &mut self,
        last: Position,
        routes: &mut ReceiptRoutes,
        cx: &mut Cx,
        mut visit: impl FnMut(&Entry, Bytes) -> Step<()>,
    ) -> Step<()> {
        let lane = self.lane;
        let doubled_below = cx.state().progress[&lane].doubled_below;
        while self.next_to_read <= last {
            let Some(key) = cx.storage.load_from(lane, self.next_to_read)? else { break };
            routes.record((lane, key), self.next_to_read..=last, cx)?;
            let mut reader = cx.storage.reader();
            for entry in reader.state.backlogs[&lane].pages[&key].entries_from(self.next_to_read) {
                if entry.position > last {
                    return Ok(());
                }
                // Both are requested before either can stall, so that one wait brings both.
                let envelope = reader.sealed(entry);
                let history = reader.history(lane, entry);
                let envelope = envelope?;
                let mut history = history?;
                visit(entry, envelope)?;
                if entry.position < doubled_below {
                    history.get_or_insert_default().possibly_doubled = true;
                }
                if let Some(mut history) = history {
                    history.withhold_handler_errors();
                    self.histories.push((self.count, *history));
                }
                self.count += 1;
                self.next_to_read = entry.position + 1;
            }
        }
        Ok(())
    }

    /// Requests the messages from the first unread one on, so that they are not read one by one.
    pub(super) fn read_ahead(&self, cx: &mut Cx) {
        cx.storage.read_ahead(self.lane, self.next_to_read, usize::MAX);
    }

    /// Takes the histories of the visited messages, each with the index of its message.
    pub(super) fn take_histories(&mut self) -> Vec<(u32, History)> {
        std::mem::take(&mut self.histories)
    }
}
