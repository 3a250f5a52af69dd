//! How a body file is named and described. A large body lies in a file of its own beside the log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names a body file. Each node draws its own ids, and uses none twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BodyId(pub [u8; 16]);

impl fmt::Display for BodyId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// The length and checksum of a body, or of its first bytes. The default describes no bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Content {
    /// The number of bytes.
    pub len: u64,
    /// Their CRC-32.
    pub digest: u32,
}

impl Content {
    /// No body is longer, so sums of lengths cannot overflow.
    pub const MAX_LEN: u64 = 1 << 40;

    /// Describes `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self::default().followed_by(bytes)
    }

    /// Describes these bytes with `more` appended.
    #[must_use]
    pub fn followed_by(self, more: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.digest);
        hasher.update(more);
        Self { len: self.len + more.len() as u64, digest: hasher.finalize() }
    }
}

/// A body file and what it holds when it is complete. Its layout is stored, and never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BodyRef {
    /// The file on this machine.
    pub id: BodyId,
    /// The whole body.
    pub content: Content,
}
