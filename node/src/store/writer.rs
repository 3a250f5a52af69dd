//! Group commit: all the frames that have gathered share one write and one sync.
//!
//! Invariant: no frame is reported as synced until a sync that began after its write has succeeded. A failed
//! write or sync ends the writer: the kernel may have dropped the pages, and a retry proves
//! nothing.

use std::sync::Arc;

use waypost_storage::LogOffset;
use waypost_storage::io::{FRAME_PAYLOAD_BYTES, LogJob, StoreEvent};

use super::anchor::Anchor;
use super::frame::{Header, marker};
use super::{DiskFile, Segments, StoreError};

/// Frames are buffered up to this size; a larger payload is written from where it lies.
const BUFFER_BYTES: usize = 256 << 10;

/// Appends frames to the log, fsyncs them, and moves the anchor.
pub struct Writer {
    output: Output,
    anchor: Anchor,
    /// The log's last bytes, not yet written.
    buffer: Vec<u8>,
    end: u64,
    synced: u64,
    /// The last frame's checksum.
    previous: u32,
}

impl Writer {
    /// For a log that is on disk up to `end`.
    pub(super) fn new(segments: Arc<Segments>, anchor: Anchor, end: u64, previous: u32) -> Self {
        let output = Output::new(segments);
        Self { output, anchor, buffer: Vec::new(), end, synced: end, previous }
    }

    /// Does the jobs as one batch. The writer comes back only if it may go on.
    pub fn run(
        mut self,
        jobs: impl IntoIterator<Item = LogJob>,
        report: &mut dyn FnMut(StoreEvent),
    ) -> Result<Self, StoreError> {
        let (mut wants_report, mut wants_sync, mut checkpoints) = (false, false, Vec::new());
        for job in jobs {
            match job {
                LogJob::Write { at, payload, sync } => {
                    self.append(at.0, &payload)?;
                    wants_sync |= sync;
                }
                LogJob::Anchor { checkpoint } => checkpoints.push(checkpoint),
                LogJob::ReportWritten => wants_report = true,
            }
        }
        self.write_buffer()?;
        if wants_report {
            report(StoreEvent::Written { through: LogOffset(self.end) });
        }
        if wants_sync || !checkpoints.is_empty() {
            self.output.sync()?;
            self.synced = self.end;
            report(StoreEvent::Synced { through: LogOffset(self.end) });
        }
        for checkpoint in checkpoints {
            self.anchor.advance(checkpoint.0)?;
            report(StoreEvent::Anchored);
        }
        Ok(self)
    }

    fn append(&mut self, at: u64, payload: &[u8]) -> Result<(), StoreError> {
        assert_eq!(at, self.end, "a frame follows the one before");
        assert!(payload.len() as u64 <= FRAME_PAYLOAD_BYTES, "recovery would refuse this frame");
        let segments = &self.output.segments;
        let marker = marker(self.anchor.newest.salt, at / segments.segment_bytes);
        let header = Header::seal(marker, at, self.synced, self.previous, payload);
        segments.claim(header.end(at))?;
        self.previous = header.checksum;
        self.put(&header.encode())?;
        self.put(payload)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        if self.buffer.len() + bytes.len() > BUFFER_BYTES {
            self.write_buffer()?;
        }
        if bytes.len() > BUFFER_BYTES {
            self.output.write(bytes, self.end)?;
        } else {
            self.buffer.extend_from_slice(bytes);
        }
        self.end += bytes.len() as u64;
        Ok(())
    }

    fn write_buffer(&mut self) -> Result<(), StoreError> {
        self.output.write(&self.buffer, self.end - self.buffer.len() as u64)?;
        self.buffer.clear();
        Ok(())
    }
}

/// Writes to rising offsets of the log, with at most one file unsynced.
pub(super) struct Output {
    segments: Arc<Segments>,
    /// Kept open until it is synced, because a file opened later may not be told of a failure.
    unsynced: Option<(u64, Arc<dyn DiskFile>)>,
}

impl Output {
    pub(super) fn new(segments: Arc<Segments>) -> Self {
        Self { segments, unsynced: None }
    }

    pub(super) fn write(&mut self, bytes: &[u8], at: u64) -> Result<(), StoreError> {
        for (segment, offset, part) in self.segments.pieces(at, bytes.len()) {
            let file = match self.unsynced.take_if(|(number, _)| *number == segment) {
                Some((_, file)) => file,
                None => self.sync().and_then(|()| self.segments.file(segment))?,
            };
            file.write_at(&bytes[part], offset).map_err(self.segments.failed("write", segment))?;
            self.unsynced = Some((segment, file));
        }
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<(), StoreError> {
        let Some((segment, file)) = self.unsynced.take() else { return Ok(()) };
        file.sync().map_err(self.segments.failed("sync", segment))
    }
}
