//! Frames in and out. `tokio_util` cuts the stream, and `fe2o3-amqp-types` gives the contents.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use fe2o3_amqp_types::definitions::{AmqpError, ConnectionError};
use serde::Serialize;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

use super::fault::{Fault, fault};

/// The largest frame that the node takes or sends.
pub(super) const FRAME_BYTES: usize = 256 << 10;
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

fn codec(limit_bytes: usize) -> LengthDelimitedCodec {
    // A frame's size counts itself.
    LengthDelimitedCodec::builder()
        .length_adjustment(-(SIZE_BYTES as isize))
        .max_frame_length(limit_bytes)
        .new_codec()
}

pub(super) struct Reader {
    codec: LengthDelimitedCodec,
    layer: Layer,
}

impl Reader {
    pub(super) fn new(layer: Layer, limit_bytes: usize) -> Self {
        Self { codec: codec(limit_bytes), layer }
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
    pub(super) output: BytesMut,
    codec: LengthDelimitedCodec,
    layer: Layer,
    frame: BytesMut,
}

impl Writer {
    pub(super) fn new(layer: Layer) -> Self {
        let (output, frame) = Default::default();
        Self { output, codec: codec(FRAME_BYTES - SIZE_BYTES), layer, frame }
    }

    pub(super) fn limit_frames(&mut self, limit_bytes: usize) {
        self.codec.set_max_frame_length(limit_bytes.min(FRAME_BYTES) - SIZE_BYTES);
    }

    /// What surely fits in a frame beside a transfer.
    pub(super) fn payload_bytes(&self) -> usize {
        self.codec.max_frame_length() - 64
    }

    pub(super) fn put(&mut self, channel: u16, body: &impl Serialize) -> Result<(), Fault> {
        self.put_with(channel, body, &[])
    }

    pub(super) fn put_with(
        &mut self,
        channel: u16,
        body: &impl Serialize,
        payload: &[u8],
    ) -> Result<(), Fault> {
        self.begin(channel);
        encode(&mut self.frame, body)?;
        self.frame.put_slice(payload);
        self.finish()
    }

    pub(super) fn put_heartbeat(&mut self) -> Result<(), Fault> {
        self.begin(0);
        self.finish()
    }

    fn begin(&mut self, channel: u16) {
        self.frame.clear();
        self.frame.put_slice(&[(HEADER_BYTES / WORD_BYTES) as u8, self.layer as u8]);
        self.frame.put_u16(channel);
    }

    fn finish(&mut self) -> Result<(), Fault> {
        self.codec.encode(self.frame.split().freeze(), &mut self.output).map_err(|_| {
            fault(AmqpError::FrameSizeTooSmall, "an answer does not fit; raise max-frame-size")
        })
    }
}

pub(super) fn encode(output: &mut BytesMut, value: &impl Serialize) -> Result<(), Fault> {
    let mut serializer = serde_amqp::ser::Serializer::from(output.writer());
    value.serialize(&mut serializer).map_err(|cause| fault(AmqpError::InternalError, cause))
}
