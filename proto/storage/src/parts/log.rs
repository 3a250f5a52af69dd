//! The log, and the state that it describes.
//!
//! A change is appended to the open frame and takes effect in memory at once. All changes of one
//! turn share a frame.

use bytes::Bytes;
use waypost_api::{Error, ErrorCode, Incident, IncidentKind, Period, Timestamp};

use super::cache::Cache;
use super::reader::Reader;
use crate::audit::Audit;
use crate::backlog::Entry;
use crate::change::Change;
use crate::ids::{BacklogId, PageId};
use crate::io::{ReadFailure, Span};
use crate::open_frame::OpenFrame;
use crate::record::blob::Blob;
use crate::schedule::{Stall, Step};
use crate::state::State;
use crate::tuning::Tuning;
use crate::units::{LogOffset, Position, SteadyTime};
use crate::values::LogTime;

/// With more unsynced bytes than this, writers wait for the disk.
const UNSYNCED_BYTES: u64 = 32 << 20;
const READ_AHEAD_PAGES: usize = 8;

/// Keeps the state and the log in step.
///
/// Invariants: replaying the log up to `head()` gives `state`, apart from what was recorded only in
/// memory. Neither `synced` nor `content_end` lies beyond the start of the open frame.
pub(crate) struct Log {
    state: State,
    /// The current time. `state.time` is the last time that was recorded.
    time: LogTime,
    frame: OpenFrame,
    cache: Cache,
    synced: LogOffset,
    /// The end of the last frame with a payload that this run has written.
    content_end: LogOffset,
}

impl Log {
    /// Continues a recovered log, which is on disk up to `end`.
    pub(crate) fn new(mut state: State, end: LogOffset, wall: Timestamp, tuning: &Tuning) -> Self {
        state.prepare_to_run(tuning.page_entries);
        Self {
            time: state.time.resumed(wall),
            frame: OpenFrame::new(end),
            cache: Cache::new(tuning.cached_bytes, state.usage.segment_bytes),
            synced: end,
            content_end: LogOffset::MIN,
            state,
        }
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// For the state's named methods that change what is not logged, such as leases.
    pub(crate) fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    pub(crate) fn time(&self) -> LogTime {
        self.time
    }

    pub(crate) fn advance_time(&mut self, elapsed: Period, wall: Timestamp) {
        self.time = self.time.advanced(elapsed, wall);
    }

    pub(crate) fn segment_bytes(&self) -> u64 {
        self.state.usage.segment_bytes
    }

    pub(crate) fn frame(&self) -> &OpenFrame {
        &self.frame
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.cache
    }

    /// The end of all that has been appended.
    pub(crate) fn head(&self) -> LogOffset {
        self.frame.head()
    }

    /// The segment in which the log ends.
    pub(crate) fn head_segment(&self) -> u64 {
        self.head().segment(self.segment_bytes())
    }

    pub(crate) fn synced(&self) -> LogOffset {
        self.synced
    }

    pub(crate) fn content_end(&self) -> LogOffset {
        self.content_end
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.head() - self.synced > UNSYNCED_BYTES
    }

    /// Logs `change` and applies it. The pages that it touches must be loaded.
    pub(crate) fn record(&mut self, change: Change) {
        if !matches!(change, Change::Time(_)) {
            self.record_time();
        }
        self.append(change);
    }

    /// Logs the current time, unless the log has it already.
    pub(crate) fn record_time(&mut self) {
        if self.state.time != self.time {
            self.append(Change::Time(self.time));
        }
    }

    fn append(&mut self, change: Change) {
        self.frame.append_change(&change);
        self.apply(change);
    }

    /// Applies `change` without logging it. A change that does not fit the state is a bug, and the
    /// panic stops the node before the open frame is written or anything in it is confirmed.
    pub(crate) fn apply(&mut self, change: Change) {
        let mut audit = Audit::default();
        let applied = self.state.apply(change, self.frame.payload(), &mut audit);
        applied.expect("the engine checks the data that it records");
        audit.assert_clean();
    }

    pub(crate) fn append_data(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Span {
        self.frame.append_data(|buffer, _| fill(buffer))
    }

    pub(crate) fn append_blob(&mut self, value: &impl Blob) -> Span {
        self.frame.append_blob(value)
    }

    /// Fills the open frame, which must be empty, with a checkpoint.
    pub(crate) fn append_checkpoint(&mut self, nonce: u64) {
        assert_eq!(self.frame.len(), 0, "a checkpoint has a frame of its own");
        let mut audit = Audit::default();
        self.frame.append_checkpoint(&mut self.state, nonce, &mut audit);
        audit.assert_clean();
    }

    /// Logs an incident and keeps it, unless one with the same text is kept already.
    pub(crate) fn report_incident(&mut self, kind: IncidentKind, text: String) {
        if self.state.incidents.iter().all(|incident| incident.text != text) {
            tracing::error!(?kind, "{text}");
            self.record(Change::Incident(Incident { at: self.time.wall, kind, text }));
        }
    }

    pub(crate) fn report_if_damage(&mut self, error: &Error) {
        if error.code == ErrorCode::Damaged {
            self.report_incident(IncidentKind::Damage, error.message.clone());
        }
    }

    /// Closes the open frame, and returns the offset of its header and its payload.
    pub(crate) fn close_frame(&mut self) -> (LogOffset, Bytes) {
        let payload_at = self.frame.payload().at;
        let (at, payload) = self.frame.close();
        if !payload.is_empty() {
            self.content_end = self.frame.head();
            self.cache.keep_written(payload_at, payload.clone());
        }
        (at, payload)
    }

    pub(crate) fn on_synced(&mut self, through: LogOffset) {
        assert!(through <= self.frame.start(), "only frames that were written can be synced");
        self.synced = self.synced.max(through);
    }

    pub(crate) fn reader(&mut self) -> Reader<'_> {
        Reader::new(&self.state, self.frame.payload(), self.synced, &mut self.cache)
    }

    /// Has a page's entries in memory for the rest of this turn, if the page exists.
    pub(crate) fn load(&mut self, id: PageId) -> Step<()> {
        if let Some(span) = self.state.span_to_load(id) {
            let bytes = self.reader().bytes(span)?;
            self.state.load_page(id, span, &bytes)?;
        }
        self.state.touch_page(id, self.cache.current_batch());
        Ok(())
    }

    /// Loads the first page that has an entry at `position` or later, and returns its key.
    pub(crate) fn load_from(
        &mut self,
        id: BacklogId,
        mut position: Position,
    ) -> Step<Option<Position>> {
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

    /// Asks for the next few pages from `position` on, and for up to `bytes` of their messages.
    pub(crate) fn read_ahead(&mut self, id: BacklogId, position: Position, bytes: usize) {
        let Some(backlog) = self.state.backlogs.get(&id) else { return };
        let keys: Vec<Position> =
            backlog.pages_from(position).map(|(key, _)| key).take(READ_AHEAD_PAGES).collect();
        let mut bytes_left = bytes.min(self.cache.budget() / 8);
        for key in keys {
            match self.load((id, key)) {
                Ok(()) => {}
                // The messages of later pages would be read before those of this one.
                Err(Stall::Wait) => {
                    bytes_left = 0;
                    continue;
                }
                // The work that really needs the page reports the failure.
                Err(Stall::Refused(_)) => continue,
            }
            let mut reader = self.reader();
            let entries = reader.state.backlogs[&id].pages[&key].entries_from(position);
            for span in entries.filter(|entry| !entry.leased).flat_map(Entry::spans) {
                let Some(rest) = bytes_left.checked_sub(span.len as usize) else { break };
                bytes_left = rest;
                reader.prefetch(span);
            }
        }
    }

    /// The spans that this turn has missed, for one read job.
    pub(crate) fn start_reads(&mut self) -> Option<Vec<Span>> {
        self.cache.start_batch()
    }

    pub(crate) fn on_read(
        &mut self,
        results: Vec<(Span, Result<Bytes, ReadFailure>)>,
        now: SteadyTime,
    ) {
        self.cache.end_batch(results, now);
    }

    /// Shrinks the cached bytes and the loaded pages to their budgets.
    pub(crate) fn evict(&mut self, cached_pages: usize, now: SteadyTime) {
        self.cache.evict(self.synced, now);
        self.state.evict_pages(cached_pages, self.cache.protected_batch());
    }

    pub(crate) fn check_invariants(&self) {
        assert!(self.synced <= self.frame.start(), "the open frame is not synced");
        assert!(self.content_end <= self.frame.start(), "the open frame is not written");
        self.cache.check_invariants();
        self.state.check_invariants();
    }
}
