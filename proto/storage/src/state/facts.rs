//! Small values that can outgrow memory: idempotency keys, and the marks of old epochs.
//!
//! Each checkpoint writes the new ones into the log as a block. The look-up tables are made from
//! the blocks, so nothing is lost with the tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waypost_api::{MessageId, wire};
use xxhash_rust::xxh3::xxh3_128;

use super::Mark;
use crate::io::Span;
use crate::{LogOffset, TimerTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LookupKey(pub [u8; 16]);

impl LookupKey {
    pub fn of(subject: &impl Serialize) -> Self {
        let mut bytes = Vec::with_capacity(128);
        wire::put(&mut bytes, subject);
        Self(xxh3_128(&bytes).to_be_bytes())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupRecord {
    /// An idempotency key was used for this message. `content` is a hash of it.
    Key {
        id: MessageId,
        content: u64,
        expires: TimerTime,
    },
    Mark(Mark),
}

impl LookupRecord {
    /// On the timer clock.
    pub fn expires(&self) -> TimerTime {
        match self {
            Self::Key { expires, .. } => *expires,
            Self::Mark(_) => TimerTime::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FactBlock {
    pub span: Span,
    /// Where it was first written.
    pub since: LogOffset,
    /// When its last fact does.
    pub expires: TimerTime,
}

#[derive(Debug, Default)]
pub struct Facts {
    /// Oldest first.
    pub blocks: Vec<FactBlock>,
    /// Since the last checkpoint.
    pub recent: BTreeMap<LookupKey, LookupRecord>,
    /// Written at these log positions, but not yet in the tables.
    pub unindexed: Vec<(LogOffset, BTreeMap<LookupKey, LookupRecord>)>,
}

impl Facts {
    pub fn in_memory(&self, key: &LookupKey) -> Option<LookupRecord> {
        let older = self.unindexed.iter().rev().map(|(_, facts)| facts);
        std::iter::once(&self.recent).chain(older).find_map(|facts| facts.get(key).copied())
    }
}
