//! Frames in and out. `tokio_util` cuts the stream, and `fe2o3-amqp-types` gives the contents.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError};
use serde::Serialize;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};
use waypost_api::wire::Pieces;

use super::fault::{Fault, fault};

/// The largest frame that the node takes or sends.
pub(super) const FRAME_BYTES: usize = 1 << 20;
/// The size, data offset, type and channel.
const HEADER_BYTES: usize = 8;
const SIZE_BYTES: usize = 4;
/// The data offset counts words of this size.
const WORD_BYTES: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Layer {
    Amqp = 0,
    Sasl = 1,
}

pub(super) struct Frame {
    pub(super) channel: u16,
    /// Empty in a heartbeat.
    pub(super) body: Bytes,
}

pub(super) struct Reader {
    codec: LengthDelimitedCodec,
    layer: Layer,
}

impl Reader {
    pub(super) fn new(layer: Layer, limit_bytes: usize) -> Self {
        // A frame's size counts itself.
        let mut format = LengthDelimitedCodec::builder();
        format.length_adjustment(-(SIZE_BYTES as isize)).max_frame_length(limit_bytes);
        Self { codec: format.new_codec(), layer }
    }

    /// The next frame, if all of it is in `input`.
    pub(super) fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Fault> {
        let broken = |cause: &str| fault(ConnectionError::FramingError, cause);
        let Ok(frame) = self.codec.decode(input) else {
            let limit = self.codec.max_frame_length();
            return Err(broken(&format!("a frame must have {HEADER_BYTES} to {limit} bytes")));
        };
        let Some(mut frame) = frame else { return Ok(None) };
        let Some(&[offset, layer, high, low]) = frame.first_chunk() else {
            return Err(broken("a frame is shorter than its header"));
        };
        let start = usize::from(offset) * WORD_BYTES;
        if layer != self.layer as u8 || !(HEADER_BYTES..=frame.len() + SIZE_BYTES).contains(&start)
        {
            return Err(broken("a frame has the wrong type or data offset"));
        }
        frame.advance(start - SIZE_BYTES);
        Ok(Some(Frame { channel: u16::from_be_bytes([high, low]), body: frame.freeze() }))
    }
}

/// Gathers frames for one write.
pub(super) struct Writer {
    pub(super) output: Pieces,
    layer: Layer,
    limit_bytes: usize,
}

impl Writer {
    pub(super) fn new(layer: Layer) -> Self {
        Self { output: Pieces::default(), layer, limit_bytes: FRAME_BYTES }
    }

    pub(super) fn limit_frames(&mut self, limit_bytes: usize) {
        self.limit_bytes = limit_bytes.min(FRAME_BYTES);
    }

    /// What surely fits in a frame beside a transfer.
    pub(super) fn payload_bytes(&self) -> usize {
        self.limit_bytes - 68
    }

    pub(super) fn put(&mut self, channel: u16, body: &impl Serialize) -> Result<(), Fault> {
        self.begin(channel, Some(body), 0)
    }

    pub(super) fn put_heartbeat(&mut self) -> Result<(), Fault> {
        self.begin(0, None::<&()>, 0)
    }

    /// The caller adds the `payload_bytes` to `output`.
    pub(super) fn begin(
        &mut self,
        channel: u16,
        body: Option<&impl Serialize>,
        payload_bytes: usize,
    ) -> Result<(), Fault> {
        let mut encoded = Vec::with_capacity(64);
        body.map(|body| encode(&mut encoded, body)).transpose()?;
        let size = HEADER_BYTES + encoded.len() + payload_bytes;
        if size > self.limit_bytes {
            let cause = "an answer does not fit; raise max-frame-size";
            return Err(fault(AmqpError::FrameSizeTooSmall, cause));
        }
        let output = self.output.end();
        output.put_u32(size as u32);
        output.put_slice(&[(HEADER_BYTES / WORD_BYTES) as u8, self.layer as u8]);
        output.put_u16(channel);
        output.put_slice(&encoded);
        Ok(())
    }
}

pub(super) fn encode(output: &mut Vec<u8>, value: &impl Serialize) -> Result<(), Fault> {
    let mut serializer = serde_amqp::ser::Serializer::from(output);
    value.serialize(&mut serializer).map_err(|cause| fault(AmqpError::InternalError, cause))
}
