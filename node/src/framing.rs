//! Cuts a stream into frames: a little-endian `u32` length, and that many bytes.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const LENGTH_BYTES: usize = 4;
/// A quiet connection holds a buffer of this size, and a busy one up to the next.
const SMALLEST_READ_BYTES: usize = 1 << 10;
const LARGEST_READ_BYTES: usize = 32 << 10;
/// Beyond this, memory follows the bytes that have come, not the length that was announced.
const TRUSTED_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Frames {
    buffer: BytesMut,
    last_read_bytes: usize,
}

impl Frames {
    /// Reads once, and returns 0 at the stream's end. Safe to cancel.
    pub(crate) async fn fill(&mut self, from: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        let missing = self.length().map_or(0, |length| {
            (LENGTH_BYTES + length).saturating_sub(self.buffer.len()).min(TRUSTED_BYTES)
        });
        if missing == 0 {
            let room = (2 * self.last_read_bytes).clamp(SMALLEST_READ_BYTES, LARGEST_READ_BYTES);
            self.buffer.reserve(room);
        } else if self.buffer.capacity() - self.buffer.len() < missing {
            // The rest of a frame lands behind its start, so that nothing is moved again.
            self.buffer.reserve(missing + SMALLEST_READ_BYTES);
        }
        self.last_read_bytes = from.read_buf(&mut self.buffer).await?;
        Ok(self.last_read_bytes)
    }

    /// The next frame, if all of it has been read.
    pub(crate) fn next(&mut self, limit_bytes: usize) -> io::Result<Option<Bytes>> {
        let Some(length) = self.length() else { return Ok(None) };
        if length > limit_bytes {
            let cause = format!("a frame of {length} bytes is over the limit of {limit_bytes}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        if self.buffer.len() < LENGTH_BYTES + length {
            return Ok(None);
        }
        self.buffer.advance(LENGTH_BYTES);
        let frame = self.buffer.split_to(length).freeze();
        if length > LARGEST_READ_BYTES && self.buffer.len() < LARGEST_READ_BYTES {
            // Otherwise the connection would keep the large allocation for good.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(frame))
    }

    fn length(&self) -> Option<usize> {
        self.buffer.first_chunk().map(|length| u32::from_le_bytes(*length) as usize)
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffer.len()
    }
}
