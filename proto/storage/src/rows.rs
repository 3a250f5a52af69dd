//! What the look-up tables hold: packed look-up records, and rows that lead to pages.
//!
//! | a row's key begins with | and goes on with |
//! |---|---|
//! | `i`, a block of ids | a backlog, a page |
//! | `c`, a correlation id's hash | a backlog, a page |
//!
//! Both are made only from what a checkpoint stores, so a message that passes through between two
//! checkpoints costs no row, and a backlog of plain messages one or two for each page.

use std::collections::BTreeSet;

use bytes::BufMut;
use waypost_api::{Error, MessageId};

use crate::ids::{BacklogId, Epoch, LookupKey, PageId};
use crate::io::{IndexJob, PackedRecord, Row, RowSource};
use crate::record::blob::{self, LookupRecords};
use crate::record::page;
use crate::units::Position;
use crate::values::{LookupRecord, Mark};

/// The byte after a packed record's key and expiry says which kind of record follows.
const KIND_OFFSET: usize = 24;
const KEY_KIND: u8 = 0;
const MARK_KIND: u8 = 1;

/// What a message can be found by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    /// The block of its id, as in [`Entry::id_block`](crate::backlog::Entry::id_block).
    IdBlock(u32),
    /// The hash of its correlation id.
    Correlation(u32),
}

impl Probe {
    fn prefix(self, backlog: Option<u32>) -> Vec<u8> {
        let (kind, hash) = match self {
            Self::IdBlock(block) => (b'i', block),
            Self::Correlation(hash) => (b'c', hash),
        };
        let numbers = [Some(hash), backlog].into_iter().flatten().flat_map(u32::to_be_bytes);
        std::iter::once(kind).chain(numbers).collect()
    }

    /// What the rows of this probe begin with, in one backlog or in all.
    pub(crate) fn query(self, backlog: Option<BacklogId>) -> Vec<u8> {
        self.prefix(backlog.map(|id| id.0))
    }
}

impl PackedRecord {
    /// Packs `record`, which is found by `key`.
    pub fn new(key: LookupKey, record: &LookupRecord) -> Self {
        let mut bytes = [0; Self::BYTES];
        let mut rest = &mut bytes[..];
        rest.put_slice(&key.0);
        rest.put_u64_le(record.expires().0);
        match record {
            LookupRecord::Key { id, content, .. } => {
                rest.put_u8(KEY_KIND);
                rest.put_slice(&id.0);
                rest.put_u64_le(*content);
            }
            LookupRecord::Mark(mark) => {
                rest.put_u8(MARK_KIND);
                rest.put_u64_le(mark.epoch.0);
                rest.put_u64_le(mark.position.0);
                rest.put_u32_le(mark.id_digest);
            }
        }
        Self(bytes)
    }

    pub(crate) fn unpack(&self) -> LookupRecord {
        let start = KIND_OFFSET + 1;
        let number = |offset| u64::from_le_bytes(self.field(start + offset));
        if self.0[KIND_OFFSET] == KEY_KIND {
            let id = MessageId(self.field(start));
            return LookupRecord::Key { id, content: number(16), expires: self.expires() };
        }
        let id_digest = u32::from_le_bytes(self.field(start + 16));
        LookupRecord::Mark(Mark {
            epoch: Epoch(number(0)),
            position: Position(number(8)),
            id_digest,
        })
    }
}

impl Row {
    pub(crate) fn page(&self) -> Option<PageId> {
        let (backlog, key) = self.key.get(5..)?.split_first_chunk()?;
        Some((
            BacklogId(u32::from_be_bytes(*backlog)),
            Position(u64::from_be_bytes(key.try_into().ok()?)),
        ))
    }
}

impl RowSource {
    /// The records of a block. `bytes` are those of `span`.
    pub fn records(&self, bytes: &[u8]) -> Result<Vec<PackedRecord>, Error> {
        let records: LookupRecords = blob::open("a block of keys", self.span.at, bytes)?;
        Ok(records.iter().map(|(key, record)| PackedRecord::new(*key, record)).collect())
    }

    /// The rows of a page; a block has none. `bytes` are those of `span`.
    pub fn rows(&self, bytes: &[u8]) -> Result<Vec<Row>, Error> {
        let Some((backlog, key)) = self.page else { return Ok(Vec::new()) };
        let mut probes = BTreeSet::new();
        for entry in page::decode(self.span, bytes)? {
            probes.insert(Probe::IdBlock(entry.id_block));
            probes.extend(entry.extra().correlation.map(Probe::Correlation));
        }
        let row = |probe: Probe| Row {
            key: [probe.prefix(Some(backlog.0)), key.0.to_be_bytes().into()].concat(),
            value: Vec::new(),
        };
        Ok(probes.into_iter().map(row).collect())
    }
}

impl IndexJob {
    /// False for a row that nothing will ask for again.
    pub fn keeps(&self, row: &Row) -> bool {
        row.page().is_some_and(|page| self.live_pages.contains(&page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::TimerTime;

    #[test]
    fn both_kinds_of_record_unpack_as_they_were() {
        let (key, id) = (LookupKey::of(&"key"), MessageId::new(1, 2, 3));
        let mark = Mark { epoch: Epoch(u64::MAX), position: Position(5), id_digest: 6 };
        let used = LookupRecord::Key { id, content: u64::MAX - 1, expires: TimerTime(4) };
        for record in [used, LookupRecord::Mark(mark)] {
            let packed = PackedRecord::new(key, &record);
            assert_eq!(packed.unpack(), record);
            assert_eq!((packed.key(), packed.expires()), (key, record.expires()));
        }
    }
}
