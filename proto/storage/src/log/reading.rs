//! Reading messages, histories and index pages through the cache.

use crate::backlog::{BacklogId, Entry, PageId};
use crate::io::Span;
use crate::record::envelope::{Envelope, Parser};
use crate::record::{Payload, blob, damaged};
use crate::state::State;
use bytes::Bytes;
use waypost_api::{Delivery, History};

use super::Cache;
use super::Storage;
use super::cache::Stretch;
use crate::{LogOffset, Position, Stall, Step};

const READ_AHEAD_PAGES: usize = 8;

/// Reads the log while the state is being walked.
pub struct Reader<'a> {
    pub state: &'a State,
    open: Payload<'a>,
    synced: LogOffset,
    cache: &'a mut Cache,
    /// The next message mostly lies where the last one did.
    recent: Option<Stretch>,
    parser: Parser,
}

impl<'a> Reader<'a> {
    fn new(state: &'a State, open: Payload<'a>, synced: LogOffset, cache: &'a mut Cache) -> Self {
        Self { state, open, synced, cache, recent: None, parser: Parser::default() }
    }

    pub fn bytes(&mut self, span: Span) -> Step<Bytes> {
        Ok(self.fetch(span)?.0)
    }

    fn fetch(&mut self, span: Span) -> Step<(Bytes, bool)> {
        if let Some(bytes) = self.open.get(span) {
            return Ok((Bytes::copy_from_slice(bytes), false));
        }
        loop {
            match self.recent.as_ref().and_then(|stretch| stretch.cut(span)) {
                Some(found) => return Ok(found),
                None => self.recent = Some(self.cache.get(span)?),
            }
        }
    }

    pub fn envelope(&mut self, entry: &Entry) -> Step<(Envelope, Bytes)> {
        let (bytes, from_disk) = self.fetch(entry.message)?;
        // What is still in memory was sealed or checked when it came.
        let opened = if from_disk { self.parser.open(&bytes) } else { self.parser.parse(&bytes) };
        match opened.filter(|found| found.id.tag() == entry.id_digest && found.len() == bytes.len())
        {
            Some(envelope) => Ok((envelope, bytes)),
            None => {
                Err(damaged(&format!("a message of {} bytes", entry.body_len), entry.message.at)
                    .into())
            }
        }
    }

    /// The envelope's bytes, for passing on. Those that are still in memory are not even parsed.
    pub fn sealed(&mut self, entry: &Entry) -> Step<Bytes> {
        match self.fetch(entry.message)? {
            (bytes, false) => Ok(bytes),
            (_, true) => Ok(self.envelope(entry)?.1),
        }
    }

    pub fn history(&mut self, entry: &Entry) -> Step<Option<Box<History>>> {
        let Some(span) = entry.extra().history else { return Ok(None) };
        Ok(Some(Box::new(blob::open("a message's history", span.at, &self.bytes(span)?)?)))
    }

    /// The message as a peek shows it.
    pub fn delivery(&mut self, backlog: BacklogId, entry: &Entry) -> Step<Delivery> {
        // Both are asked for before either is missed.
        let (opened, history) = (self.envelope(entry), self.history(entry));
        let (envelope, bytes) = opened?;
        self.cache.messages_read += u64::from(history.is_ok());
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
            size: entry.body_len.into(),
            backlog: backlog.0,
            position: entry.position.0,
            history: history?,
            time_left: None,
            message: envelope.into_message(&bytes),
        })
    }

    pub fn prefetch(&mut self, span: Span) {
        if span.end() <= self.synced {
            self.cache.prefetch(span);
        }
    }
}

impl<T> Storage<T> {
    pub fn reader(&mut self) -> Reader<'_> {
        Reader::new(&self.state, self.tail.open(), self.tail.synced, &mut self.cache)
    }

    /// Makes sure that a page's entries are in memory for the rest of this turn.
    pub fn load(&mut self, id: PageId) -> Step<()> {
        let Some(page) = self.state.page(id) else { return Ok(()) };
        if let (false, Some(span)) = (page.is_loaded(), page.stored) {
            let bytes = self.reader().bytes(span)?;
            self.state.load_page(id, span, &bytes)?;
        }
        if let Some(page) = self.state.page_mut(id) {
            page.cache.touched = self.cache.round;
        }
        Ok(())
    }

    /// The entry at `position`, with its page loaded.
    pub fn entry(&mut self, id: BacklogId, position: Position) -> Step<Option<Entry>> {
        let Some(key) = self.state.backlogs.get(&id).and_then(|backlog| backlog.page_of(position))
        else {
            return Ok(None);
        };
        self.load((id, key))?;
        Ok(self.state.backlogs[&id].entry(position).cloned())
    }

    /// Loads the first page that has an entry at `position` or later, and returns its key.
    pub fn load_from(&mut self, id: BacklogId, mut position: Position) -> Step<Option<Position>> {
        while let Some(key) =
            self.state.backlogs.get(&id).and_then(|backlog| backlog.page_from(position))
        {
            if let Err(stall) = self.load((id, key)) {
                self.read_ahead(id, position, 0);
                return Err(stall);
            }
            let page = &self.state.backlogs[&id].pages[&key];
            if page.entries_from(position).next().is_some() {
                return Ok(Some(key));
            }
            position = page.last + 1;
        }
        Ok(None)
    }

    /// The first entry at `position` or later.
    pub fn entry_from(&mut self, id: BacklogId, position: Position) -> Step<Option<Entry>> {
        let Some(key) = self.load_from(id, position)? else { return Ok(None) };
        Ok(self.state.backlogs[&id].pages[&key].entries_from(position).next().cloned())
    }

    /// Asks for the next few pages from `position` on, and for up to `bytes` of their messages.
    pub fn read_ahead(&mut self, id: BacklogId, position: Position, bytes: usize) {
        let Some(backlog) = self.state.backlogs.get(&id) else { return };
        let keys: Vec<Position> =
            backlog.pages_from(position).map(|(key, _)| key).take(READ_AHEAD_PAGES).collect();
        let mut left = bytes.min(self.config.tuning.cached_bytes / 8);
        for key in keys {
            if matches!(self.load((id, key)), Err(Stall::Wait)) {
                left = 0;
            }
            let mut reader = self.reader();
            let page = &reader.state.backlogs[&id].pages[&key];
            if !page.is_loaded() {
                continue;
            }
            let entries = page.entries_from(position);
            for span in entries.filter(|entry| !entry.leased).flat_map(Entry::spans) {
                let Some(rest) = left.checked_sub(span.len as usize) else { break };
                left = rest;
                reader.prefetch(span);
            }
        }
    }
}
