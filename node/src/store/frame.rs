//! The header before each frame of the log.

use waypost_storage::io::FRAME_HEADER_BYTES;

pub(super) const HEADER_BYTES: usize = FRAME_HEADER_BYTES as usize;
/// In `unsynced`: the last sync is too far back to state.
const UNSTATED: u32 = u32::MAX;

/// Five little-endian words, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    /// See [`marker`].
    pub(super) marker: u32,
    pub(super) payload_bytes: u32,
    /// How far back the last synced offset lay when this frame was written.
    pub(super) unsynced: u32,
    /// The checksum of the frame before.
    pub(super) previous: u32,
    /// CRC-32 of the frame's offset, the four words above and the payload.
    pub(super) checksum: u32,
}

/// The word that starts every frame in a segment. It differs between stores and between segments,
/// so the frames left in a recycled file do not have it, and it is never zero.
pub(super) fn marker(salt: u32, segment: u64) -> u32 {
    (salt ^ (segment as u32).wrapping_mul(0x9E37_79B1)) | 1 << 31
}

impl Header {
    pub(super) fn seal(marker: u32, at: u64, synced: u64, previous: u32, payload: &[u8]) -> Self {
        let unsynced = u32::try_from(at - synced).unwrap_or(UNSTATED);
        let payload_bytes = payload.len() as u32;
        let header = Self { marker, payload_bytes, unsynced, previous, checksum: 0 };
        Self { checksum: header.checksum_of(at, payload), ..header }
    }

    pub(super) fn decode(bytes: &[u8; HEADER_BYTES]) -> Self {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            marker: word(0),
            payload_bytes: word(1),
            unsynced: word(2),
            previous: word(3),
            checksum: word(4),
        }
    }

    pub(super) fn encode(self) -> [u8; HEADER_BYTES] {
        let words = [self.marker, self.payload_bytes, self.unsynced, self.previous, self.checksum];
        let mut bytes = [0; HEADER_BYTES];
        bytes.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        bytes
    }

    /// Has taken in all that the checksum covers but the payload.
    pub(super) fn hasher(self, at: u64) -> crc32fast::Hasher {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&at.to_le_bytes());
        hasher.update(&self.encode()[..HEADER_BYTES - 4]);
        hasher
    }

    pub(super) fn checksum_of(self, at: u64, payload: &[u8]) -> u32 {
        let mut hasher = self.hasher(at);
        hasher.update(payload);
        hasher.finalize()
    }

    /// Everything below this offset was on disk before the frame at `at` was written.
    pub(super) fn synced_below(self, at: u64) -> u64 {
        if self.unsynced == UNSTATED { 0 } else { at.saturating_sub(self.unsynced.into()) }
    }

    /// Where the frame after the one at `at` begins.
    pub(super) fn end(self, at: u64) -> u64 {
        at + FRAME_HEADER_BYTES + u64::from(self.payload_bytes)
    }
}
