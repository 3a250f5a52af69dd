//! Reading messages and histories through the cache.

use bytes::Bytes;
use waypost_api::{Delivery, History};

use super::cache::{Cache, Source, Stretch};
use crate::backlog::Entry;
use crate::ids::BacklogId;
use crate::io::Span;
use crate::record::envelope::{Envelope, Parser};
use crate::record::{Payload, blob, damaged};
use crate::schedule::Step;
use crate::state::State;
use crate::units::LogOffset;

/// Reads the log while the caller walks the state. What is not in memory is requested from the
/// store, and the call returns [`Stall::Wait`](crate::Stall::Wait).
pub struct Reader<'a> {
    /// The state, which stays readable while the reader is borrowed.
    pub state: &'a State,
    open_frame: Payload<'a>,
    synced: LogOffset,
    cache: &'a mut Cache,
    /// The stretch that held the last message, and probably holds the next one.
    recent: Option<Stretch>,
    parser: Parser,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        state: &'a State,
        open_frame: Payload<'a>,
        synced: LogOffset,
        cache: &'a mut Cache,
    ) -> Self {
        Self { state, open_frame, synced, cache, recent: None, parser: Parser::default() }
    }

    /// The bytes of `span`, unchecked.
    pub fn bytes(&mut self, span: Span) -> Step<Bytes> {
        let (bytes, _) = self.fetch(span)?;
        Ok(bytes)
    }

    fn fetch(&mut self, span: Span) -> Step<(Bytes, Source)> {
        if let Some(bytes) = self.open_frame.get(span) {
            return Ok((Bytes::copy_from_slice(bytes), Source::Memory));
        }
        loop {
            match self.recent.as_ref().and_then(|stretch| stretch.cut(span)) {
                Some(found) => return Ok(found),
                None => self.recent = Some(self.cache.get(span)?),
            }
        }
    }

    /// The entry's envelope and its bytes. A damaged envelope is a refusal.
    pub fn envelope(&mut self, entry: &Entry) -> Step<(Envelope, Bytes)> {
        let (bytes, source) = self.fetch(entry.message)?;
        let opened = match source {
            Source::Disk => self.parser.open(&bytes),
            // These bytes were sealed or checked when they arrived, so the checksum is skipped.
            Source::Memory => self.parser.parse(&bytes),
        };
        match opened.filter(|found| found.belongs_to(entry)) {
            Some(envelope) => Ok((envelope, bytes)),
            None => {
                let what = format!("a message of {} bytes", entry.body_size());
                Err(damaged(&what, entry.message.at).into())
            }
        }
    }

    /// The envelope's bytes, for forwarding. They are checked only if they come from the disk.
    pub fn sealed(&mut self, entry: &Entry) -> Step<Bytes> {
        match self.fetch(entry.message)? {
            (bytes, Source::Memory) => Ok(bytes),
            (_, Source::Disk) => self.envelope(entry).map(|(_, bytes)| bytes),
        }
    }

    /// The history of an entry of `backlog`, if it has one or is flagged as possibly doubled.
    pub fn history(&mut self, backlog: BacklogId, entry: &Entry) -> Step<Option<Box<History>>> {
        let mut history = self.stored_history(entry)?;
        if self.state.is_flagged(backlog, entry) {
            history.get_or_insert_default().possibly_doubled = true;
        }
        Ok(history)
    }

    /// The history that the entry points to, if any.
    pub(crate) fn stored_history(&mut self, entry: &Entry) -> Step<Option<Box<History>>> {
        let Some(span) = entry.extra().history else { return Ok(None) };
        Ok(Some(Box::new(blob::open("a message's history", span.at, &self.bytes(span)?)?)))
    }

    /// The message as a peek shows it, but without a body that lies in a file.
    pub fn delivery(&mut self, backlog: BacklogId, entry: &Entry) -> Step<Delivery> {
        // Both are requested before either stalls, so that one batch of reads brings them.
        let opened = self.envelope(entry);
        let history = self.history(backlog, entry);
        let (envelope, bytes) = opened?;
        let history = history?;
        self.cache.count_message_read();
        let extra = entry.extra();
        Ok(Delivery {
            id: envelope.id,
            from: self.state.sender_name(entry.from).clone(),
            sent_at: envelope.sent_at,
            arrived_at: entry.arrived,
            attempts: extra.attempts,
            moves: extra.moves,
            lease: None,
            alone: false,
            size: entry.body_size(),
            backlog: backlog.0,
            position: entry.position.0,
            history,
            time_left: None,
            message: envelope.into_message(&bytes),
        })
    }

    /// Requests `span` for later use, unless it is in memory.
    pub fn prefetch(&mut self, span: Span) {
        if span.end() <= self.synced {
            self.cache.prefetch(span);
        }
    }
}
