//! Finds the frames in a log that may be torn or damaged, in bounded memory. It changes nothing.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes};
use memchr::memmem;
use waypost_storage::io::{FRAME_HEADER_BYTES, FRAME_PAYLOAD_BYTES};

use super::frame::{HEADER_BYTES, Header, marker};
use super::{Segments, StoreError};

/// How much is read at a time.
const WINDOW_BYTES: u64 = 256 << 10;
/// A longer payload gets its memory only after its checksum has held.
const TRUSTED_BYTES: u64 = 4 << 20;

pub(super) struct Frame {
    pub(super) at: u64,
    pub(super) header: Header,
    pub(super) payload: Bytes,
}

impl Frame {
    pub(super) fn end(&self) -> u64 {
        self.header.end(self.at)
    }
}

/// What lies where a frame could begin.
pub(super) enum Found {
    Frame(Frame),
    /// Zeros, what a recycled file held before, or the end of the last file.
    Nothing,
    /// It begins like a frame, but its length or checksum is wrong.
    Broken,
    /// This segment is cut short, or gone from among the others. No crash does that.
    Missing(u64),
}

pub(super) struct Scanner<'a> {
    segments: &'a Segments,
    present: &'a BTreeSet<u64>,
    salt: u32,
    window: Vec<u8>,
    window_at: u64,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(segments: &'a Segments, present: &'a BTreeSet<u64>, salt: u32) -> Self {
        Self { segments, present, salt, window: Vec::new(), window_at: 0 }
    }

    /// With `previous`, only a frame that follows the one with that checksum counts.
    pub(super) fn frame_at(&mut self, at: u64, previous: Option<u32>) -> Result<Found, StoreError> {
        let header = match self.header_at(at)? {
            Ok(header) => header,
            Err(segment) => return self.absent(segment, Found::Nothing),
        };
        if header.marker != marker(self.salt, at / self.segments.segment_bytes) {
            return Ok(Found::Nothing);
        }
        let (start, length) = (at + FRAME_HEADER_BYTES, u64::from(header.payload_bytes));
        if length > FRAME_PAYLOAD_BYTES || previous.is_some_and(|sum| sum != header.previous) {
            return Ok(Found::Broken);
        }
        if length > TRUSTED_BYTES {
            let mut hasher = header.hasher(at);
            if let Err(segment) = self.visit(start, length, |bytes| hasher.update(bytes))? {
                return self.absent(segment, Found::Broken);
            }
            if hasher.finalize() != header.checksum {
                return Ok(Found::Broken);
            }
        }
        let mut payload = Vec::with_capacity(length as usize);
        if let Err(segment) = self.visit(start, length, |bytes| payload.extend_from_slice(bytes))? {
            return self.absent(segment, Found::Broken);
        }
        if header.checksum_of(at, &payload) != header.checksum {
            return Ok(Found::Broken);
        }
        Ok(Found::Frame(Frame { at, header, payload: payload.into() }))
    }

    /// The first intact frame at or after `from`, whatever lies between.
    pub(super) fn next_frame(&mut self, from: u64) -> Result<Option<Frame>, StoreError> {
        let size = self.segments.segment_bytes;
        for &segment in self.present.range(from / size..) {
            let marker = marker(self.salt, segment).to_le_bytes();
            let finder = memmem::Finder::new(&marker);
            let mut at = from.max(segment * size);
            while at < (segment + 1) * size {
                let window = self.window_from(at)?;
                if window.is_empty() {
                    break;
                }
                // A marker may begin in the window's last three bytes, so each of those is tried.
                at += finder.find(window).unwrap_or(window.len().saturating_sub(3)) as u64;
                if let Found::Frame(frame) = self.frame_at(at, None)? {
                    return Ok(Some(frame));
                }
                at += 1;
            }
        }
        Ok(None)
    }

    /// Whether a later frame states that the byte at `at` had been synced.
    pub(super) fn is_known_synced(&mut self, at: u64) -> Result<bool, StoreError> {
        let mut from = at + 1;
        while let Some(frame) = self.next_frame(from)? {
            if frame.header.synced_below(frame.at) > at {
                return Ok(true);
            }
            from = frame.end();
        }
        Ok(false)
    }

    /// What it means that a frame runs into a segment that does not have its bytes.
    fn absent(&self, segment: u64, at_the_end: Found) -> Result<Found, StoreError> {
        let is_last = self.present.last().is_none_or(|last| *last <= segment);
        let never_used = is_last && self.segments.size(segment)? == 0;
        Ok(if never_used { at_the_end } else { Found::Missing(segment) })
    }

    /// Whatever lies at `at`, read as a header; or the segment that lacks those bytes.
    pub(super) fn header_at(&mut self, at: u64) -> Result<Result<Header, u64>, StoreError> {
        let mut bytes = [0; HEADER_BYTES];
        let mut unfilled = &mut bytes[..];
        let filled = self.visit(at, FRAME_HEADER_BYTES, |piece| unfilled.put_slice(piece))?;
        Ok(filled.map(|()| Header::decode(&bytes)))
    }

    /// Shows a stretch of the log piece by piece, or names the segment that lacks the next piece.
    fn visit(
        &mut self,
        mut at: u64,
        length: u64,
        mut take: impl FnMut(&[u8]),
    ) -> Result<Result<(), u64>, StoreError> {
        let end = at + length;
        while at < end {
            let window = self.window_from(at)?;
            let count = (end - at).min(window.len() as u64);
            if count == 0 {
                return Ok(Err(at / self.segments.segment_bytes));
            }
            take(&window[..count as usize]);
            at += count;
        }
        Ok(Ok(()))
    }

    /// Some bytes from `at`, all in one segment; none if its file does not reach there.
    fn window_from(&mut self, at: u64) -> Result<&[u8], StoreError> {
        if !(self.window_at..self.window_at + self.window.len() as u64).contains(&at) {
            let size = self.segments.segment_bytes;
            let left = self.segments.size(at / size)?.min(size).saturating_sub(at % size);
            self.window_at = at;
            let length = left.min(WINDOW_BYTES) as usize;
            if length > self.window.len() {
                self.window = vec![0; length];
            }
            self.window.truncate(length);
            self.segments.read_into(&mut self.window, at)?;
        }
        Ok(&self.window[(at - self.window_at) as usize..])
    }
}
