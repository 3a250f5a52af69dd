//! Opens a log: replays it from its anchor, and tells a torn tail from damage.
//!
//! Invariant: all that is replayed is on disk before the writer exists. What a crashed process or a
//! failed sync left in the system's cache reads as well as what the disk holds.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use waypost_api::IncidentKind;
use waypost_storage::io::{FRAME_HEADER_BYTES, ReadFailure, Span};
use waypost_storage::{LogOffset, Recovered, Recovery};

use super::anchor::{ANCHOR, Anchor, Slot, VERSION};
use super::disk::list;
use super::scan::{Found, Frame, Scanner};
use super::segments::{SPARE, numbers};
use super::writer::Output;
use super::{Disk, Segments, StoreError, Writer, body_file};

/// What a store is given when it is made.
#[derive(Clone, Copy, Debug)]
pub struct NewStore {
    /// The size of each segment file.
    pub segment_bytes: u64,
    /// Random.
    pub salt: u32,
}

/// A log whose anchor has been read.
pub struct Log {
    pub(super) anchor: Anchor,
    pub(super) segments: Arc<Segments>,
    pub(super) present: BTreeSet<u64>,
}

/// A log that is ready for the next frame.
pub struct Reopened {
    /// Appends at `end`.
    pub writer: Writer,
    /// For reading the log, and for managing its space.
    pub segments: Arc<Segments>,
    /// The offset of the next frame.
    pub end: u64,
    /// The segments on disk.
    pub present: BTreeSet<u64>,
    /// Damage that cost nothing, but says something about the disk.
    pub passed_over: Option<String>,
    /// The store was of an earlier format until now.
    pub upgraded: bool,
}

/// Takes each frame's offset and payload, and may read earlier parts of the log.
pub type Replay<'a> = dyn FnMut(
        u64,
        Bytes,
        &mut dyn FnMut(Span) -> Result<Bytes, ReadFailure>,
    ) -> Result<(), waypost_api::Error>
    + 'a;

/// The way around a damaged checkpoint. It holds nothing that the frames before it do not.
#[derive(Clone, Copy)]
struct Detour {
    /// The checkpoint before.
    from: u64,
    /// The frame after.
    rejoin: u64,
}

/// The end of the unbroken chain of frames.
#[derive(Default)]
struct Tail {
    end: u64,
    last_checksum: Option<u32>,
    /// The frames that no later one shows to have been synced.
    maybe_unsynced: VecDeque<Frame>,
}

impl Log {
    /// Makes the store if the folder has none.
    pub fn open(disk: Arc<dyn Disk>, new: NewStore) -> Result<Self, StoreError> {
        let names = list(&*disk)?;
        if !names.iter().any(|name| name == ANCHOR) && numbers(&names).is_empty() {
            let NewStore { segment_bytes, salt } = new;
            Anchor::create(&*disk, Slot { version: VERSION, salt, segment_bytes, checkpoint: 0 })?;
        }
        Self::open_existing(disk)
    }

    pub(super) fn open_existing(disk: Arc<dyn Disk>) -> Result<Self, StoreError> {
        let anchor = Anchor::read(disk.clone()).map_err(|error| match error.is_missing() {
            true => StoreError::Damaged { path: disk.path(ANCHOR), cause: "it is gone".into() },
            false => error,
        })?;
        let present = numbers(&list(&*disk)?);
        let segments = Arc::new(Segments::new(disk, anchor.newest.segment_bytes));
        Ok(Self { anchor, segments, present })
    }

    /// Replays the log into the state that an engine starts from.
    pub fn recover(self) -> Result<(Reopened, Recovered), StoreError> {
        let mut recovery = Recovery::new(self.segments.segment_bytes);
        let log =
            self.replay(&mut |at, payload, read| recovery.replay(LogOffset(at), payload, read))?;
        let mut recovered = recovery.finish(LogOffset(log.end), log.present.clone());
        recovered.found_body_files(body_file::sizes(&*log.segments.disk)?);
        if let Some(damage) = &log.passed_over {
            recovered.report(IncidentKind::Damage, damage.clone());
        }
        if log.upgraded {
            tracing::info!("migrating the store to format {VERSION}");
            recovered.request_checkpoint();
        }
        Ok((log, recovered))
    }

    /// Hands over every frame from the anchored one on, and makes sure that they are on disk.
    pub fn replay(mut self, replay: &mut Replay<'_>) -> Result<Reopened, StoreError> {
        let detour = self.detour()?;
        let tail = self.read_frames(detour, replay)?;
        let passed_over = detour.map(|_| {
            let (path, offset) = self.segments.place(self.anchor.newest.checkpoint);
            format!(
                "the checkpoint at byte {offset} of {} is damaged; the node started from the one \
                 before and lost nothing; check the disk",
                path.display()
            )
        });
        if self.anchor.older.is_none() {
            let path = self.segments.disk.path(ANCHOR);
            tracing::warn!("one slot of {} is torn or damaged; using the other", path.display());
        }
        self.tidy(tail.end)?;
        let mut output = Output::new(self.segments.clone());
        for frame in &tail.maybe_unsynced {
            output.write(&frame.header.encode(), frame.at)?;
            output.write(&frame.payload, frame.at + FRAME_HEADER_BYTES)?;
        }
        output.sync()?;
        self.anchor.confirm()?;
        let upgraded = self.anchor.upgrade()?;
        let Self { anchor, segments, present } = self;
        let previous = tail.last_checksum.unwrap_or(0);
        let writer = Writer::new(segments.clone(), anchor, tail.end, previous);
        Ok(Reopened { writer, segments, end: tail.end, present, passed_over, upgraded })
    }

    pub(super) fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&self.segments, &self.present, self.anchor.newest.salt)
    }

    /// `Some` if the anchored checkpoint is damaged and nothing else around it is.
    fn detour(&self) -> Result<Option<Detour>, StoreError> {
        let (mut scanner, at) = (self.scanner(), self.anchor.newest.checkpoint);
        let older = self.anchor.older.map(|slot| slot.checkpoint).filter(|older| *older < at);
        let Some(from) = older else { return Ok(None) };
        if matches!(scanner.frame_at(at, None)?, Found::Frame(_)) {
            return Ok(None);
        }
        let (Ok(header), Some(next)) = (scanner.header_at(at)?, scanner.next_frame(at + 1)?) else {
            return Ok(None);
        };
        // Either shows that no other frame lay between the two.
        let follows = header.end(at) == next.at || header.checksum == next.header.previous;
        Ok(follows.then_some(Detour { from, rejoin: next.at }))
    }

    /// The part of recovery that changes nothing.
    fn read_frames(
        &self,
        detour: Option<Detour>,
        replay: &mut Replay<'_>,
    ) -> Result<Tail, StoreError> {
        let mut scanner = self.scanner();
        let checkpoint = self.anchor.newest.checkpoint;
        let mut tail =
            Tail { end: detour.map_or(checkpoint, |detour| detour.from), ..Tail::default() };
        let found = loop {
            if let Some(Detour { rejoin, .. }) = detour.filter(|_| tail.end == checkpoint) {
                tail = Tail { end: rejoin, ..Tail::default() };
            }
            let frame = match scanner.frame_at(tail.end, tail.last_checksum)? {
                Found::Frame(frame) => frame,
                other => break other,
            };
            self.hand_over(&frame, replay)?;
            let synced = frame.header.synced_below(frame.at);
            while tail.maybe_unsynced.pop_front_if(|earlier| earlier.end() <= synced).is_some() {}
            tail.end = frame.end();
            tail.last_checksum = Some(frame.header.checksum);
            tail.maybe_unsynced.push_back(frame);
        };
        let at = tail.end;
        let was_synced = self.anchor.newest.shows_synced(at) || scanner.is_known_synced(at)?;
        // The decision table of docs/store-format.md.
        match (found, was_synced) {
            (Found::Frame(_), _) => unreachable!("the loop goes on past every frame"),
            (Found::Nothing, false) => Ok(tail),
            (Found::Broken, false) => {
                let (path, offset) = self.segments.place(at);
                let path = path.display();
                tracing::warn!("dropped an unfinished write at byte {offset} of {path}");
                Ok(tail)
            }
            (Found::Nothing, true) => Err(self.damaged(at, "was on disk and is gone")),
            (Found::Broken, true) => Err(self.damaged(at, "fails its checksum")),
            (Found::Missing(segment), _) => Err(StoreError::Damaged {
                path: self.segments.path(segment),
                cause: "it is gone or cut short".to_owned(),
            }),
        }
    }

    fn hand_over(&self, frame: &Frame, to: &mut Replay<'_>) -> Result<(), StoreError> {
        let mut refused_by_system = None;
        let replayed = to(frame.at, frame.payload.clone(), &mut |span| {
            self.segments.read_bytes(span).map_err(|error| {
                let failure = ReadFailure::from(&error);
                if !error.is_missing() {
                    refused_by_system = Some(error);
                }
                failure
            })
        });
        match (refused_by_system, replayed) {
            (Some(error), _) => Err(error),
            (None, Err(error)) => Err(self.damaged(frame.at, &format!("cannot be used: {error}"))),
            (None, Ok(())) => Ok(()),
        }
    }

    /// Leaves an unbroken row of whole segments from the log's end on, with their names on disk.
    fn tidy(&mut self, end: u64) -> Result<(), StoreError> {
        let segments = &*self.segments;
        let (disk, size) = (&*segments.disk, segments.segment_bytes);
        let mut next = end.div_ceil(size);
        if !end.is_multiple_of(size) && segments.size(end / size)? < size {
            let allocated = segments.file(end / size)?.allocate(size);
            allocated.map_err(segments.failed("extend", end / size))?;
        }
        while segments.size(next)? >= size {
            next += 1;
        }
        segments.end_row_at(next);
        self.present.split_off(&next).into_iter().try_for_each(|stray| segments.remove(stray))?;
        for spare in list(disk)?.iter().filter(|name| name.ends_with(SPARE)) {
            // It only takes up space, and is overwritten when the next segment is made.
            let _ = disk.remove(spare);
        }
        disk.sync_names().map_err(StoreError::io("sync", || disk.path("")))
    }

    pub(super) fn damaged(&self, at: u64, what: &str) -> StoreError {
        let (path, offset) = self.segments.place(at);
        StoreError::Damaged { path, cause: format!("the frame at byte {offset} {what}") }
    }
}
