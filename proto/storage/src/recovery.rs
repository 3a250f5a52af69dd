//! Rebuilding the state from a checkpoint and the frames after it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use waypost_api::{Error, IncidentKind};

use crate::audit::Audit;
use crate::body::BodyId;
use crate::io::{FRAME_HEADER_BYTES, ReadFailure, Span};
use crate::record::Payload;
use crate::state::State;
use crate::tuning::Tuning;
use crate::units::LogOffset;
use crate::values::{BodyFiles, Usage};

/// Takes the log's frames in order, from a checkpoint or from the log's beginning. No content of a
/// frame makes it panic.
pub struct Recovery {
    state: State,
    audit: Audit,
    /// The checkpoint at which the replay began: its frame's offset, and what was live then.
    first_checkpoint: Option<(LogOffset, Usage)>,
}

/// What a [`Storage`](crate::Storage) starts from.
pub struct Recovered {
    pub(crate) state: State,
    pub(crate) end: LogOffset,
    pub(crate) segments: BTreeSet<u64>,
    pub(crate) incidents: Vec<(IncidentKind, String)>,
    pub(crate) wants_checkpoint: bool,
    pub(crate) anchored: Option<AnchoredCheckpoint>,
    /// The body files on disk, each with its size.
    pub(crate) body_files: BTreeMap<BodyId, u64>,
    /// The log contradicts itself, so its counts of references cannot be trusted.
    pub(crate) is_inconsistent: bool,
    pub(crate) is_restored: bool,
}

/// The checkpoint that a start rests on.
#[derive(Default)]
pub(crate) struct AnchoredCheckpoint {
    /// The offset of its frame.
    pub(crate) start: LogOffset,
    /// The segments that it does without.
    pub(crate) unneeded: Vec<u64>,
}

impl Recovered {
    /// Whether no node has run on this store.
    pub fn is_new(&self) -> bool {
        self.state.starts == 0
    }

    /// Has the node write a checkpoint as it starts, which brings an older store up to date.
    pub fn request_checkpoint(&mut self) {
        self.wants_checkpoint = true;
    }

    /// Tells the node which body files are on disk, and their sizes.
    pub fn found_body_files(&mut self, sizes: BTreeMap<BodyId, u64>) {
        self.body_files = sizes;
    }

    /// The body files that the log needs.
    pub fn body_files(&self) -> &BodyFiles {
        &self.state.body_files
    }

    /// The body files that nothing needs. While the log is in doubt, they are left for a repair.
    pub(crate) fn orphans(&self) -> Vec<BodyId> {
        let files = &self.state.body_files;
        let is_orphan = |id: &BodyId| !files.is_referenced(*id) && !files.partial.contains_key(id);
        self.body_files
            .keys()
            .copied()
            .filter(|id| !self.is_inconsistent && is_orphan(id))
            .collect()
    }

    /// Tells the node that its store was put back from a copy, or lost and made anew. The node then
    /// flags all that may be doubled.
    pub fn note_restored(&mut self) {
        self.is_restored = true;
    }

    /// Has the node record an incident as it starts.
    pub fn report(&mut self, kind: IncidentKind, text: String) {
        self.incidents.push((kind, text));
    }
}

impl Recovery {
    /// Begins with an empty state.
    pub fn new(segment_bytes: u64) -> Self {
        Self { state: State::new(segment_bytes), audit: Audit::default(), first_checkpoint: None }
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
                if let Some(span) = self.state.span_to_load(id) {
                    self.state.load_page(id, span, &read(span)?)?;
                }
            }
            self.state.apply(change, payload, &mut self.audit)?;
            self.state.evict_pages(Tuning::default().cached_pages, None);
        }
        self.state.discard_events();
        if is_first_frame && !self.state.stamps.is_empty() {
            self.first_checkpoint = Some((at, self.state.usage.clone()));
        }
        Ok(())
    }

    /// `end` is where the last whole frame ends, and all below it is synced. `segments` are those
    /// on disk.
    ///
    /// Intact frames that contradict each other do not keep the node from starting, since all their
    /// messages can still be read. They are reported as an incident.
    pub fn finish(self, end: LogOffset, segments: BTreeSet<u64>) -> Recovered {
        let anchored = self.first_checkpoint.map(|(start, usage)| {
            let earlier = segments.range(..start.segment(usage.segment_bytes)).copied();
            let is_unneeded = |segment: &u64| {
                usage.live_bytes(*segment) == 0 && self.state.usage.live_bytes(*segment) == 0
            };
            AnchoredCheckpoint { start, unneeded: earlier.filter(is_unneeded).collect() }
        });
        let incident = self.audit.first().map(|found| {
            let remedy = "stop the node and run `waypost check --repair`";
            (IncidentKind::Damage, format!("the log contradicts itself ({found}); {remedy}"))
        });
        let incidents = incident.into_iter().collect();
        Recovered {
            state: self.state,
            end,
            segments,
            incidents,
            wants_checkpoint: false,
            anchored,
            body_files: BTreeMap::new(),
            is_inconsistent: self.audit.first().is_some(),
            is_restored: false,
        }
    }
}
