//! Checking a store, and saving all that can be saved of a damaged one.
//!
//! In doubt a message is kept and marked as possibly doubled. It is dropped only if its own bytes
//! are bad.
//! The result is one new checkpoint, so nothing that is on disk gets overwritten.

mod bodies;
mod frames;
mod gaps;
mod pages;
mod verify;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use waypost_api::{
    Event, EventKind, History, Incident, IncidentKind, Priority, QueuePath, Timestamp,
};

use self::gaps::GapSearch;
use crate::audit::Audit;
use crate::backlog::{Entry, Place, Stage};
use crate::body::BodyRef;
use crate::change::Change;
use crate::ids::{BacklogId, Epoch, Sender};
use crate::io::Span;
use crate::open_frame::OpenFrame;
use crate::record::Payload;
use crate::record::envelope::Envelope;
use crate::state::State;
use crate::units::{ClockShift, LogOffset, TimerTime};
use crate::values::BodyFiles;

/// A node keeps only so many incidents.
const REPORTED_FINDINGS: usize = 20;

/// What is left of a log, as a repair reads it.
pub trait DamagedLog {
    /// The bytes of `span`, with zeros in place of what is missing or cannot be read.
    fn read(&mut self, span: Span) -> Bytes;
    /// Shows the offset and payload of each intact frame that begins below `end`, oldest first.
    fn frames_below(&mut self, end: LogOffset, visit: &mut dyn FnMut(LogOffset, &[u8]));
    /// Reads a whole body file. The error says, for a person, what is wrong with it.
    fn check_body_file(&mut self, file: BodyRef) -> Result<(), String>;
    /// An offset as a person would look for it: a file, and a byte in it.
    fn describe(&self, at: LogOffset) -> String;
}

/// What a check found, which is also what a repair makes of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Findings {
    /// The messages that are intact and in their places.
    pub messages: u64,
    /// The messages known to be damaged or gone. A damaged stretch of the log can hide more.
    pub lost: u64,
    /// The messages that are intact, but whose places are not known. They become dead letters.
    pub salvaged: u64,
    /// A line for each piece of damage, with its extent. Empty for a sound store.
    pub damage: Vec<String>,
}

/// Takes a log's frames and damaged stretches in order, from a checkpoint or the beginning.
pub struct Salvage {
    state: State,
    /// After a gap, changes that do not fit are expected. In a log without gaps they are damage.
    audit: Audit,
    findings: Findings,
    /// Intact messages that perhaps no entry points to, by their offsets.
    loose: BTreeMap<LogOffset, Entry>,
    bad_bytes: Vec<Range<LogOffset>>,
    /// Some of the log's changes are lost.
    has_gaps: bool,
    /// Messages that were settled may be back, though the log has no gap.
    has_revived: bool,
    bodies: BodyCheck,
    gap_search: GapSearch,
}

/// What is known about the files of the entries that were seen so far.
#[derive(Default)]
struct BodyCheck {
    /// Whether each file is intact. A file that many entries share is read once.
    verdicts: BTreeMap<BodyRef, bool>,
    /// The references of the entries that stay.
    counted: BodyFiles,
}

impl Salvage {
    /// Begins with an empty state.
    pub fn new(segment_bytes: u64) -> Self {
        Self {
            state: State::new(segment_bytes),
            audit: Audit::default(),
            findings: Findings::default(),
            loose: BTreeMap::new(),
            bad_bytes: Vec::new(),
            has_gaps: false,
            has_revived: false,
            bodies: BodyCheck::default(),
            gap_search: GapSearch::default(),
        }
    }

    /// What was found. It is complete after [`Salvage::verify`].
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// The stretches of the log that were found to be damaged.
    pub fn bad_bytes(&self) -> &[Range<LogOffset>] {
        &self.bad_bytes
    }

    /// Adds damage that the caller has found.
    pub fn note(&mut self, damage: String) {
        self.findings.damage.push(damage);
    }

    /// The payload of a checkpoint frame whose header goes at `at`. `remark` ends its report.
    pub fn into_checkpoint(
        mut self,
        at: LogOffset,
        now: Timestamp,
        random: u64,
        remark: &str,
    ) -> Bytes {
        let mut frame = OpenFrame::new(at);
        self.name_senders_through(Sender::LOCAL);
        self.make_dead_letters(&mut frame, now);
        if self.has_gaps {
            // The answers to some commits are lost, so no client may be told that one is new.
            self.apply(Change::SessionsExpired { before: TimerTime::MAX, era: random as u32 });
        }
        if self.has_gaps || self.has_revived {
            self.apply(Change::Restored { life: Epoch(random) });
        }
        let mut report = std::mem::take(&mut self.findings.damage);
        let unreported = report.len().saturating_sub(REPORTED_FINDINGS);
        report.truncate(REPORTED_FINDINGS);
        report.extend((unreported > 0).then(|| format!("and {unreported} more pieces of damage")));
        let Findings { lost, salvaged, .. } = self.findings;
        report.push(format!(
            "messages known to be lost: {lost}, made dead letters: {salvaged}; {remark}"
        ));
        for text in report {
            let text = format!("repaired: {text}");
            self.apply(Change::Incident(Incident { at: now, kind: IncidentKind::Damage, text }));
        }
        self.state.forget_checkpoints();
        frame.append_checkpoint(&mut self.state, random, &mut self.audit);
        Bytes::copy_from_slice(frame.payload().bytes)
    }

    fn make_dead_letters(&mut self, frame: &mut OpenFrame, now: Timestamp) {
        if self.loose.is_empty() {
            return;
        }
        let text = "a repair found it outside any queue; it may have been delivered already".into();
        let events = vec![Event { at: now, kind: EventKind::Died, text }];
        let history =
            frame.append_blob(&History { possibly_doubled: true, events, ..History::default() });
        let path = QueuePath::dead_letter();
        let backlog = self.state.backlog_of(&path).unwrap_or_else(|| {
            let backlog = BacklogId(self.state.next_backlog);
            self.apply(Change::BacklogOpened { backlog, place: Place::Queue(path) });
            backlog
        });
        // The backlog's last page need not be loaded, because an entry for the end starts a new one.
        for mut entry in std::mem::take(&mut self.loose).into_values() {
            entry.mark_dead();
            entry.extra_mut().history = Some(history);
            let position = self.state.backlogs[&backlog].next_position(Priority::default());
            self.apply(Change::Put { backlog, entry: Entry { position, arrived: now, ..entry } });
        }
    }

    /// Applies a change that points to no data. The pages that it touches must be loaded.
    fn apply(&mut self, change: Change) {
        let applied = self.state.apply(change, Payload::EMPTY, &mut self.audit);
        applied.expect("only a change that points to data can fail");
    }

    /// Keeps every intact message in `bytes`, wherever it begins.
    fn gather_loose(&mut self, Payload { at, bytes }: Payload<'_>) {
        let mut offset = 0;
        // No message begins with a zero, and a missing file is nothing else.
        while let Some(zeros) = bytes[offset..].iter().position(|byte| *byte != 0) {
            offset += zeros;
            let Some(envelope) = Envelope::open(&bytes[offset..]) else {
                offset += 1;
                continue;
            };
            let at = at + offset as u64;
            self.loose.insert(
                at,
                Entry::new(&envelope, at, Sender::LOCAL, Stage::Queued, ClockShift::NONE),
            );
            offset += envelope.len();
        }
    }

    fn gather_loose_between(&mut self, stretch: Range<LogOffset>, log: &mut dyn DamagedLog) {
        for span in pieces(stretch) {
            self.gather_loose(Payload { at: span.at, bytes: &log.read(span) });
        }
    }

    fn note_bad_bytes(&mut self, bad: Range<LogOffset>) {
        match self.bad_bytes.last_mut() {
            Some(last) if last.end == bad.start => last.end = bad.end,
            _ => self.bad_bytes.push(bad),
        }
    }

    fn name_of_lane(&self, lane: BacklogId) -> String {
        self.state.lane_key(lane).map_or("an outgoing queue".to_owned(), |key| {
            format!("the outgoing queue to {} on {}", key.queue, key.host)
        })
    }

    /// The lane whose copies `backlog` keeps. Damage to those loses no message.
    fn kept_for(&self, backlog: BacklogId) -> Option<BacklogId> {
        self.state.backlogs.get(&backlog)?.kept_for()
    }

    fn name_of(&self, backlog: BacklogId) -> String {
        match self.state.backlogs.get(&backlog).map(|backlog| &backlog.place) {
            Some(Place::Queue(path)) => format!("queue {path}"),
            Some(Place::Lane(_)) => self.name_of_lane(backlog),
            Some(Place::Kept(lane)) => {
                format!("the store of copies for {}", self.name_of_lane(*lane))
            }
            None => "a deleted queue".to_owned(),
        }
    }
}

/// Cuts a stretch into parts that fit in memory, and are each longer than any commit.
fn pieces(stretch: Range<LogOffset>) -> impl Iterator<Item = Span> {
    const PIECE_BYTES: u64 = 512 << 20;
    let end = stretch.end;
    let piece = move |at| Span { at, len: PIECE_BYTES.min(end - at) as u32 };
    (stretch.start.0..end.0).step_by(PIECE_BYTES as usize).map(LogOffset).map(piece)
}
