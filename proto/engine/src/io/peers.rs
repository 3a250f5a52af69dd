//! What members pass to each other that only the node around the engine can read.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_api::MachineName;

use super::ids::LinkId;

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
pub enum TunnelPiece {
    /// Bytes of the stream: never none, and at most 64 KiB.
    Data(Bytes),
    /// Flow-control credit: this many bytes have been consumed, so as many more may be sent.
    Room(u32),
    /// The last piece either way, with the cause.
    End(String),
}

/// The authority's word that a machine's keys below a generation are no good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocation {
    /// The machine whose keys are revoked.
    pub name: MachineName,
    /// The lowest generation of its keys that is still good.
    pub below: u64,
    /// The authority's signature over the name and the generation.
    pub signature: Bytes,
}

/// How a node has come by revocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RevocationSource {
    /// A command has made them or brought them. They are passed on at once.
    Operator,
    /// This node has revoked a used invitation. In a large fleet these are passed on in batches.
    Enrolment,
    /// The peer on this link has sent them. They are passed on to the others at once.
    Peer(LinkId),
}

impl RevocationSource {
    pub(crate) fn link(self) -> Option<LinkId> {
        match self {
            Self::Peer(link) => Some(link),
            Self::Operator | Self::Enrolment => None,
        }
    }
}

/// A piece of a parcel that is still to be compressed.
#[derive(Debug)]
pub struct PlainPart {
    pub(crate) channel: u32,
    pub(crate) last: bool,
    pub(crate) pieces: Vec<Bytes>,
}

/// Bytes that have gone over the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// To the peer.
    pub sent: u64,
    /// From the peer.
    pub received: u64,
}
