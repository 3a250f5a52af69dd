//! The link protocol: what two nodes send each other.

#[cfg(test)]
mod fixtures;
pub(crate) mod link;
pub(crate) mod packing;

use waypost_api::wire::decode;

/// The ALPN name of the link protocol. Its last part is the version.
pub const LINK_ALPN: &[u8] = b"waypost/1";
/// No frame on a link is longer. Larger batches travel in parts.
pub const LINK_FRAME_BYTES: usize = 512 << 10;

/// Whether a link's frame tells a sender that its messages are stored. Tests lose such frames.
pub fn is_acknowledgment(frame: &[u8]) -> bool {
    matches!(decode(frame), Ok(link::Frame::Stored { .. }))
}
