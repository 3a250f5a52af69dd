//! The link protocol: what two nodes send each other.

pub mod compression;
#[cfg(test)]
mod fixtures;
pub(crate) mod fleet;
pub(crate) mod frozen;
pub(crate) mod kept;
pub(crate) mod link;
mod need;
pub(crate) mod packing;
pub(crate) mod transfer;

use waypost_api::LeaseId;
use waypost_api::wire::decode;

/// The ALPN name of the link protocol. Its last part is the version.
pub const LINK_ALPN: &[u8] = b"waypost/1";
/// No frame on a link is longer. Larger batches travel in parts.
pub const LINK_FRAME_BYTES: usize = 512 << 10;

/// Whether a link's frame tells a sender that its messages are stored. Tests lose such frames.
pub fn is_acknowledgment(frame: &[u8]) -> bool {
    matches!(decode(frame), Ok(link::Frame::Stored { .. }))
}

/// Whether a link's frame tells a sender that messages are finished. Tests count such frames.
pub fn is_finish_report(frame: &[u8]) -> bool {
    matches!(decode(frame), Ok(link::Frame::ReceiverNote(kept::ReceiverNote::Finished { .. })))
}

/// The low bits of a lease count the leases of one run of a node. The high bits are drawn at its start.
pub(crate) const LEASE_COUNTER_BITS: u32 = 42;

/// The part of a lease that is the same for all leases of one run of a node. It tells which machine
/// has given a lease.
pub(crate) fn lease_run(lease: LeaseId) -> u64 {
    lease.0 >> LEASE_COUNTER_BITS
}
