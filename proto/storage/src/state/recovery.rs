//! Rebuilding the state from a checkpoint and the frames after it.

use std::collections::BTreeSet;

use bytes::Bytes;
use waypost_api::{Error, IncidentKind};

use super::{News, State, Usage};
use crate::LogOffset;
use crate::Tuning;
use crate::io::{FRAME_HEADER_BYTES, ReadFailure, Span};
use crate::record::Payload;

/// Takes the log's frames in order, from a checkpoint or from the log's beginning.
pub struct Recovery {
    pub state: State,
    /// The checkpoint at which the replay began: its frame's position, and what was live then.
    first_checkpoint: Option<(LogOffset, Usage)>,
}

/// What an engine starts from.
pub struct Recovered {
    pub state: State,
    pub end: LogOffset,
    pub segments: BTreeSet<u64>,
    pub incidents: Vec<(IncidentKind, String)>,
    pub wants_checkpoint: bool,
    /// The position of the checkpoint that the start rests on, and the segments that it does without.
    pub anchored: Option<(LogOffset, Vec<u64>)>,
}

impl Recovered {
    /// Whether no node has run on this store.
    pub fn is_new(&self) -> bool {
        self.state.starts == 0
    }

    /// Has the engine write a checkpoint as it starts, which brings an older store up to date.
    pub fn request_checkpoint(&mut self) {
        self.wants_checkpoint = true;
    }

    /// Has the engine record an incident as it starts.
    pub fn report(&mut self, kind: IncidentKind, text: String) {
        self.incidents.push((kind, text));
    }
}

impl Recovery {
    pub fn new(segment_bytes: u64) -> Self {
        let mut state = State { usage: Usage::new(segment_bytes), ..State::default() };
        state.derived.page_entries = Tuning::default().page_entries;
        Self { state, first_checkpoint: None }
    }

    /// Applies the frame whose header is at `at`. `read` fetches the index pages that it changes.
    pub fn replay(
        &mut self,
        at: LogOffset,
        payload: Bytes,
        read: &mut dyn FnMut(Span) -> Result<Bytes, ReadFailure>,
    ) -> Result<(), Error> {
        let payload = Payload { at: at + FRAME_HEADER_BYTES, bytes: &payload };
        let is_first_frame = self.state.starts == 0;
        for change in payload.changes() {
            let change = change?;
            for id in self.state.pages_for(&change) {
                let unloaded = self.state.page(id).filter(|page| !page.is_loaded());
                if let Some(span) = unloaded.and_then(|page| page.stored) {
                    self.state.load_page(id, span, &read(span).map_err(Error::from)?)?;
                }
            }
            self.state.apply(change, payload)?;
            self.state.evict_pages(Tuning::default().cached_pages, u64::MAX);
        }
        self.state.news = News::default();
        if is_first_frame && !self.state.stamps.is_empty() {
            self.first_checkpoint = Some((at, self.state.usage.clone()));
        }
        Ok(())
    }

    /// `end` is where the last whole frame ends, and all below it is synced. `segments` are those
    /// on disk.
    pub fn finish(self, end: LogOffset, segments: BTreeSet<u64>) -> Recovered {
        let anchored = self.first_checkpoint.map(|(at, usage)| {
            let earlier = segments.range(..at / usage.segment_bytes).copied();
            (at, earlier.filter(|segment| usage.live_bytes(*segment) == 0).collect())
        });
        Recovered {
            anchored,
            state: self.state,
            end,
            segments,
            incidents: Vec::new(),
            wants_checkpoint: false,
        }
    }
}
