//! The rows of the look-up tables.
//!
//! | key | value |
//! |---|---|
//! | `f`, a look-up key | its record |
//! | `i`, a block of ids, a backlog, a page | empty |
//! | `c`, a correlation id's hash, a backlog, a page | empty |
//!
//! Rows are made only from what a checkpoint stores, so a message that passes through between two
//! checkpoints costs none, and a backlog of plain messages one or two for each page.

use std::collections::BTreeSet;

use waypost_api::{Error, wire};

use crate::format::{self, Frozen};
use crate::ids::{BacklogId, LookupKey, PageId};
use crate::io::{IndexJob, Query, Row, RowSource};
use crate::record::blob::{self, LookupRecords};
use crate::record::page;
use crate::units::{Position, TimerTime};
use crate::values::LookupRecord;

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

    pub(crate) fn query(self, backlog: Option<BacklogId>) -> Query {
        Query::Prefix(self.prefix(backlog.map(|id| id.0)))
    }
}

fn record_row_key(key: &LookupKey) -> Vec<u8> {
    [b"f", &key.0[..]].concat()
}

pub(crate) fn record_query(key: &LookupKey) -> Query {
    Query::Exact(record_row_key(key))
}

impl Row {
    pub(crate) fn record(&self) -> Option<LookupRecord> {
        self.key
            .starts_with(b"f")
            .then(|| wire::decode::<format::LookupRecord>(&self.value).ok())?
            .thaw()
    }

    /// When the row expires, if it holds a look-up record.
    pub fn expires(&self) -> Option<TimerTime> {
        Some(self.record()?.expires())
    }

    pub(crate) fn page(&self) -> Option<PageId> {
        let (backlog, key) =
            self.key.get(5..)?.split_first_chunk().filter(|_| !self.key.starts_with(b"f"))?;
        Some((
            BacklogId(u32::from_be_bytes(*backlog)),
            Position(u64::from_be_bytes(key.try_into().ok()?)),
        ))
    }
}

impl RowSource {
    /// `bytes` are those of `span`. Rows of a later source replace those of an earlier one.
    pub fn rows(&self, bytes: &[u8]) -> Result<Vec<Row>, Error> {
        let Some((backlog, key)) = self.page else {
            let records: LookupRecords = blob::open("a block of keys", self.span.at, bytes)?;
            let rows = records.iter().map(|(key, record)| {
                let mut value = Vec::with_capacity(40);
                wire::put(&mut value, &format::LookupRecord::freeze(record));
                Row { key: record_row_key(key), value }
            });
            return Ok(rows.collect());
        };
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
        match row.page() {
            Some(page) => self.live_pages.contains(&page),
            None => row.expires().is_some_and(|expires| expires > self.clock),
        }
    }
}
