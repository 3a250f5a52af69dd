//! The end of the log, with the frame that is being filled.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::io::{FRAME_HEADER_BYTES, Span};
use crate::record::{Change, CheckpointLayout, Payload, blob};
use crate::state::State;
use crate::{LogOffset, SteadyTime};

/// Above this, writers wait for the disk.
const UNSYNCED_BYTES: u64 = 32 << 20;
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// The log's end.
pub(crate) struct Tail<T> {
    /// Where the open frame's header goes.
    pub(crate) at: LogOffset,
    pub(crate) buffer: Vec<u8>,
    pub(crate) latest_data: Span,
    /// This much of the open frame can wait a moment for more.
    pub(crate) unhurried_bytes: usize,
    /// When that moment ends.
    pub(crate) hurry_at: Option<SteadyTime>,
    /// Somebody waits for the open frame's sync.
    pub(crate) urgent: bool,
    pub(crate) sync_asked: LogOffset,
    pub(crate) synced: LogOffset,
    /// The end of the last frame with content.
    pub(crate) written: LogOffset,
    /// The last frame states that this much was synced.
    pub(crate) proven: LogOffset,
    pub(crate) written_at: SteadyTime,
    pub(crate) waiting: VecDeque<(LogOffset, T)>,
}

impl<T> Tail<T> {
    pub(crate) fn new(end: LogOffset) -> Self {
        Self {
            at: end,
            sync_asked: end,
            synced: end,
            buffer: Vec::new(),
            latest_data: Span::default(),
            unhurried_bytes: 0,
            hurry_at: None,
            urgent: false,
            written: LogOffset::MIN,
            proven: LogOffset::MIN,
            written_at: SteadyTime::MIN,
            waiting: VecDeque::new(),
        }
    }

    /// The log position of the open frame's first byte of payload.
    pub(crate) fn base(&self) -> LogOffset {
        self.at + FRAME_HEADER_BYTES
    }

    /// The end of all that has been appended.
    pub(crate) fn head(&self) -> LogOffset {
        if self.buffer.is_empty() { self.at } else { self.base() + self.buffer.len() as u64 }
    }

    pub(crate) fn open(&self) -> Payload<'_> {
        Payload { at: self.base(), bytes: &self.buffer }
    }

    pub(crate) fn is_backed_up(&self) -> bool {
        self.head() - self.synced > UNSYNCED_BYTES
    }

    /// Whether damage to the last change could be told from a torn write.
    pub(crate) fn is_proven(&self) -> bool {
        self.proven >= self.written && self.synced == self.head()
    }

    /// Appends what `fill` adds to the buffer as data. It is also told the buffer's log position.
    pub(crate) fn data(&mut self, fill: impl FnOnce(&mut Vec<u8>, LogOffset)) -> Span {
        Change::Data { len: 0 }.put(&mut self.buffer);
        let (start, base) = (self.buffer.len(), self.base());
        fill(&mut self.buffer, base);
        let len = (self.buffer.len() - start) as u32;
        self.buffer[start - 4..start].copy_from_slice(&len.to_le_bytes());
        self.latest_data = Span { at: base + start as u64, len };
        self.latest_data
    }

    /// Buffers come in a few sizes. If each were cut to fit, what lives long would settle between
    /// them, and a growing backlog would leave the heap full of holes that nothing fits.
    pub(crate) fn take_buffer(&mut self) -> Bytes {
        let size = self.buffer.len().next_power_of_two();
        if 2 * size < self.buffer.capacity() && self.buffer.capacity() <= KEPT_BUFFER_BYTES {
            let mut copy = Vec::with_capacity(size);
            copy.append(&mut self.buffer);
            return copy.into();
        }
        let next = Vec::with_capacity(size.clamp(256, KEPT_BUFFER_BYTES));
        std::mem::replace(&mut self.buffer, next).into()
    }

    pub(crate) fn blob(&mut self, value: &impl blob::Blob) -> Span {
        self.data(|buffer, base| blob::put(buffer, base + buffer.len() as u64, value))
    }

    pub(crate) fn checkpoint(&mut self, of: &mut State, nonce: u64) {
        let mut state = Span::default();
        self.data(|buffer, base| state = of.checkpoint(buffer, base, nonce));
        Change::Checkpoint { state, layout: CheckpointLayout::Sections }.put(&mut self.buffer);
    }
}
