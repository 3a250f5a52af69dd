//! Reading a transfer's files in chunks. Only the chunk in the making is held in memory.

use bytes::{Bytes, BytesMut};
use waypost_api::TransferProgress;
use waypost_storage::backlog::BacklogId;
use waypost_storage::io::{BodySpan, Span};
use waypost_storage::{BodyRef, Position, Step};

use crate::cx::Cx;

/// How much is read from the disk at a time, however short a slow link's chunks are.
const READ_BYTES: u32 = 256 << 10;

pub(super) enum OutgoingFile {
    Body(BodyRef),
    Staged(StagedEnvelopes),
}

impl OutgoingFile {
    fn len(&self) -> u64 {
        match self {
            Self::Body(body) => body.content.len,
            Self::Staged(staged) => staged.envelope_bytes + staged.histories.len() as u64,
        }
    }
}

/// A transfer's files as one run of bytes.
///
/// Invariant: `unsent` holds bytes of one file, from offset `sent` of the whole run on.
#[derive(Default)]
pub(super) struct OutgoingFiles {
    /// Each file with the offset at which it starts.
    files: Vec<(u64, OutgoingFile)>,
    total: u64,
    sent: u64,
    unsent: Bytes,
}

impl OutgoingFiles {
    pub(super) fn new(files: Vec<OutgoingFile>) -> Self {
        let mut all = Self::default();
        for file in files {
            let start = all.total;
            all.total += file.len();
            all.files.push((start, file));
        }
        all
    }

    /// Leaves out the bytes that the receiver holds already.
    pub(super) fn skip_to(&mut self, offset: u64) {
        assert_eq!(self.sent, 0, "a transfer skips only before its first chunk");
        self.sent = offset.min(self.total);
    }

    pub(super) fn is_sent(&self) -> bool {
        self.sent == self.total
    }

    pub(super) fn progress(&self) -> TransferProgress {
        TransferProgress { sent_bytes: self.sent, total_bytes: self.total }
    }

    /// Up to `most` of the next bytes, all of one file.
    pub(super) fn next_chunk(&mut self, most: u64, cx: &mut Cx) -> Step<Bytes> {
        if self.unsent.is_empty() {
            let index = self.files.partition_point(|(start, _)| *start <= self.sent) - 1;
            let (start, file) = &mut self.files[index];
            let offset = self.sent - *start;
            self.unsent = match file {
                OutgoingFile::Body(body) => {
                    let bytes =
                        cx.storage.read_body(BodySpan::within(*body, offset, READ_BYTES))?;
                    // A link that takes a whole read as one chunk will ask for the next at once.
                    let next = BodySpan::within(*body, offset + u64::from(READ_BYTES), READ_BYTES);
                    if most >= READ_BYTES.into() && next.len > 0 {
                        _ = cx.storage.prefetch_body(next);
                    }
                    bytes
                }
                OutgoingFile::Staged(staged) => staged.read(offset, cx)?,
            };
        }
        let chunk = self.unsent.split_to(self.unsent.len().min(most as usize));
        assert!(!chunk.is_empty(), "a read within a file gives bytes");
        self.sent += chunk.len() as u64;
        Ok(chunk)
    }
}

/// The staged file of a unit, which exists only at the receiver. Here its bytes are read from the log.
///
/// Invariant: the envelope of the first message at or after `position` starts at `offset` in the file.
pub(super) struct StagedEnvelopes {
    lane: BacklogId,
    position: Position,
    offset: u64,
    envelope_bytes: u64,
    /// The encoded histories, which end the file.
    histories: Bytes,
}

impl StagedEnvelopes {
    pub(super) fn new(
        lane: BacklogId,
        first: Position,
        envelope_bytes: u64,
        histories: Bytes,
    ) -> Self {
        Self { lane, position: first, offset: 0, envelope_bytes, histories }
    }

    /// Some bytes from `offset` on, which must not lie before an earlier call's end.
    fn read(&mut self, offset: u64, cx: &mut Cx) -> Step<Bytes> {
        if let Some(into_histories) = offset.checked_sub(self.envelope_bytes) {
            return Ok(self.histories.slice(into_histories as usize..));
        }
        let end = (offset + u64::from(READ_BYTES)).min(self.envelope_bytes);
        let spans = self.spans_in_page(offset, end, cx)?;
        // The bytes are not checked here: the receiver compares them with the survey's digest.
        let mut reader = cx.storage.reader();
        spans.iter().for_each(|span| reader.prefetch(*span));
        let mut read = BytesMut::new();
        for span in spans {
            match reader.bytes(span) {
                Ok(bytes) => read.extend_from_slice(&bytes),
                Err(stall) if read.is_empty() => return Err(stall),
                Err(_) => break,
            }
        }
        Ok(read.freeze())
    }

    /// Where the file's bytes from `offset` towards `end` lie in the log, as far as one index page says.
    fn spans_in_page(&mut self, offset: u64, end: u64, cx: &mut Cx) -> Step<Vec<Span>> {
        let mut spans = Vec::new();
        while spans.is_empty() {
            let key = cx.storage.load_from(self.lane, self.position)?;
            let key = key.expect("a unit is read only while it is whole");
            let page = &cx.state().backlogs[&self.lane].pages[&key];
            let mut start = self.offset;
            for entry in page.entries_from(self.position) {
                let after = start + u64::from(entry.message.len);
                if start >= end {
                    break;
                } else if after <= offset {
                    self.position = entry.position + 1;
                    self.offset = after;
                } else {
                    let from = start.max(offset);
                    let at = entry.message.at + (from - start);
                    spans.push(Span { at, len: (after.min(end) - from) as u32 });
                }
                start = after;
            }
        }
        Ok(spans)
    }
}
