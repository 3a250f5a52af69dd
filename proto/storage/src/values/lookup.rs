//! Look-up records: small values that can outgrow memory, namely idempotency keys and the marks of
//! old epochs.
//!
//! Each checkpoint writes the new records into the log as a block. The look-up tables are made from
//! the blocks, so nothing is lost with the tables.

use waypost_api::MessageId;

use super::lanes::Mark;
use crate::Map;
use crate::ids::LookupKey;
use crate::io::Span;
use crate::units::{LogOffset, TimerTime};

/// What is stored under a [`LookupKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupRecord {
    /// An idempotency key has been used.
    Key {
        /// The message that was sent with the key.
        id: MessageId,
        /// A hash of that message, which tells a repeat from a conflict.
        content: u64,
        /// When the key may be used anew.
        expires: TimerTime,
    },
    /// The mark of an epoch that is too old to be kept in memory.
    Mark(Mark),
}

impl LookupRecord {
    /// When the record stops counting. A mark never does.
    pub fn expires(&self) -> TimerTime {
        match self {
            Self::Key { expires, .. } => *expires,
            Self::Mark(_) => TimerTime::MAX,
        }
    }
}

/// The look-up records that one checkpoint has written.
#[derive(Clone, Copy, Debug)]
pub struct LookupBlock {
    /// Where the block lies now.
    pub span: Span,
    /// Where it was first written.
    pub since: LogOffset,
    /// When the last of its records expires.
    pub expires: TimerTime,
}

/// Records that are in the log, but not yet in the tables.
#[derive(Debug)]
pub(crate) struct UnindexedRecords {
    pub(crate) written_at: LogOffset,
    pub(crate) records: Map<LookupKey, LookupRecord>,
}

/// All look-up records, wherever they are.
#[derive(Debug, Default)]
pub(crate) struct LookupStore {
    /// Oldest first.
    pub(crate) blocks: Vec<LookupBlock>,
    /// The records made since the last checkpoint.
    pub(crate) recent: Map<LookupKey, LookupRecord>,
    /// Oldest first.
    pub(crate) unindexed: Vec<UnindexedRecords>,
}

impl LookupStore {
    /// The newest record under `key` that is still in memory.
    pub(crate) fn in_memory(&self, key: &LookupKey) -> Option<LookupRecord> {
        let older = self.unindexed.iter().rev().map(|batch| &batch.records);
        std::iter::once(&self.recent).chain(older).find_map(|records| records.get(key).copied())
    }
}
