//! The identifiers that stored values use to refer to each other.

use std::cmp::Ordering;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use waypost_api::wire;
use xxhash_rust::xxh3::xxh3_128;

use crate::units::Position;

/// One run of a node, drawn at each start. Messages on a lane are numbered within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

/// The number of a queue's, subqueue's or lane's backlog. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BacklogId(pub u32);

/// A backlog and the key of one of its pages.
pub type PageId = (BacklogId, Position);

/// This node's number for a sending machine.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Sender(pub u32);

impl Sender {
    /// This machine.
    pub const LOCAL: Self = Self(0);
}

/// This node's number for one epoch of one of another machine's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InflowId(pub NonZeroU32);

/// Where a message lay on its sender's lane. The sender keeps a copy under that position until it
/// hears that the message is finished. This layout is stored, and never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The lane and its epoch.
    pub inflow: InflowId,
    /// The position on that lane.
    pub position: Position,
}

impl Origin {
    /// The origin of the message `steps` later on the lane.
    #[must_use]
    pub fn plus(self, steps: u64) -> Self {
        Self { position: self.position.saturating_add(steps), ..self }
    }
}

/// The hash under which a look-up record is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LookupKey(pub [u8; 16]);

impl LookupKey {
    /// The key for `subject`. Keys are stored, so the subject's encoding must never change.
    pub fn of(subject: &impl Serialize) -> Self {
        let mut bytes = Vec::with_capacity(128);
        wire::put(&mut bytes, subject);
        Self(xxh3_128(&bytes).to_be_bytes())
    }

    /// The first eight bytes, which sort as the keys do and serve as a hash.
    #[inline]
    pub fn prefix(&self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }
}

/// The order of the bytes. Comparing them as one number spares a call of `memcmp`.
impl Ord for LookupKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from_be_bytes(self.0).cmp(&u128::from_be_bytes(other.0))
    }
}

impl PartialOrd for LookupKey {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
