//! The frame at the end of the log, while it is being filled.

use bytes::Bytes;

use crate::audit::Audit;
use crate::change::{Change, CheckpointLayout};
use crate::io::{FRAME_HEADER_BYTES, Span};
use crate::record::blob::{self, Blob};
use crate::record::{Payload, short};
use crate::state::State;
use crate::units::LogOffset;

/// A larger buffer is not kept for the next frame.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// Lays out a frame's payload. The offset of each byte is known before the frame is written.
pub(crate) struct OpenFrame {
    /// Where the frame's header goes.
    start: LogOffset,
    buffer: Vec<u8>,
    /// The data that was appended last, which the short form of a change refers to.
    latest_data: Span,
}

impl OpenFrame {
    pub(crate) fn new(start: LogOffset) -> Self {
        Self { start, buffer: Vec::new(), latest_data: Span::default() }
    }

    pub(crate) fn start(&self) -> LogOffset {
        self.start
    }

    fn payload_start(&self) -> LogOffset {
        self.start + FRAME_HEADER_BYTES
    }

    /// The bytes of payload so far.
    pub(crate) fn len(&self) -> usize {
        self.buffer.len()
    }

    /// The end of all that has been appended. An empty frame takes no space yet.
    pub(crate) fn head(&self) -> LogOffset {
        if self.buffer.is_empty() { self.start } else { self.payload_start() + self.len() as u64 }
    }

    pub(crate) fn payload(&self) -> Payload<'_> {
        Payload { at: self.payload_start(), bytes: &self.buffer }
    }

    pub(crate) fn append_change(&mut self, change: &Change) {
        short::put(change, self.latest_data, self.payload_start(), &mut self.buffer);
    }

    /// Appends what `fill` adds to the buffer as data. `fill` is also given the offset of the
    /// buffer's first byte.
    pub(crate) fn append_data(&mut self, fill: impl FnOnce(&mut Vec<u8>, LogOffset)) -> Span {
        // The record ends in a length of fixed size, which is filled in afterwards.
        self.append_change(&Change::Data { len: 0 });
        let (data_start, payload_start) = (self.buffer.len(), self.payload_start());
        fill(&mut self.buffer, payload_start);
        let len = u32::try_from(self.buffer.len() - data_start).expect("data fits in a frame");
        self.buffer[data_start - 4..data_start].copy_from_slice(&len.to_le_bytes());
        self.latest_data = Span { at: payload_start + data_start as u64, len };
        self.latest_data
    }

    pub(crate) fn append_blob(&mut self, value: &impl Blob) -> Span {
        self.append_data(|buffer, start| blob::put(buffer, start + buffer.len() as u64, value))
    }

    pub(crate) fn append_checkpoint(&mut self, state: &mut State, nonce: u64, audit: &mut Audit) {
        let mut span = Span::default();
        self.append_data(|buffer, start| span = state.checkpoint(buffer, start, nonce, audit));
        self.append_change(&Change::Checkpoint { state: span, layout: CheckpointLayout::Sections });
    }

    /// Returns the offset of the frame's header and its payload, and opens the next frame.
    pub(crate) fn close(&mut self) -> (LogOffset, Bytes) {
        let start = self.start;
        let payload = self.take_buffer();
        self.start = self.payload_start() + payload.len() as u64;
        self.latest_data = Span::default();
        (start, payload)
    }

    /// Buffers come in powers of two. If each were cut to fit, long-lived allocations would settle
    /// between them, and a growing backlog would leave the heap full of holes that nothing fits.
    fn take_buffer(&mut self) -> Bytes {
        let size = self.buffer.len().next_power_of_two();
        if 2 * size < self.buffer.capacity() && self.buffer.capacity() <= KEPT_BUFFER_BYTES {
            let mut copy = Vec::with_capacity(size);
            copy.append(&mut self.buffer);
            return copy.into();
        }
        let next = Vec::with_capacity(size.clamp(256, KEPT_BUFFER_BYTES));
        std::mem::replace(&mut self.buffer, next).into()
    }
}
