//! What members pass to each other that only the node around the engine can read.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_api::MachineName;

use super::LinkId;

/// The bytes that each end of a tunnel may send before the other gives it more room.
pub const TUNNEL_WINDOW_BYTES: usize = 512 << 10;

/// A relayed stream inside a link. The engine chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TunnelId {
    pub(crate) link: LinkId,
    pub(crate) number: u64,
}

/// What one end of a tunnel says to the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// Never empty, and at most 64 KiB.
    Data(Bytes),
    /// This many bytes have been taken in.
    Room(u32),
    /// The last piece either way, with the cause.
    End(String),
}

/// The authority's word that a machine's keys below a generation are no good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    pub name: MachineName,
    pub below: u64,
    pub signature: Bytes,
}
