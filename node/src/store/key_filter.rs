//! A Bloom filter of the look-up records that the tables may have. Nearly every idempotency key is
//! new, and asking sled about one costs far more than storing its message.

use fastbloom::BloomFilter;
use waypost_storage::TimerTime;
use waypost_storage::io::Row;
use xxhash_rust::xxh3::xxh3_64;

/// 4 MiB. With more records than `MOST_RECORDS`, ever more look-ups get through to the tables.
const BITS: usize = 32 << 20;
const MOST_RECORDS: u64 = 4_000_000;
const HASHES: u32 = 4;

#[derive(Default)]
pub(super) struct KeyFilter {
    /// The filter, and when the first of its records expires. `None` until a record is added.
    filter: Option<(BloomFilter, TimerTime)>,
    added: u64,
}

impl KeyFilter {
    pub(super) fn add(&mut self, row: &Row) {
        let Some(expires) = row.expires() else { return };
        let new = || (BloomFilter::with_num_bits(BITS).seed(&0).hashes(HASHES), expires);
        let (filter, earliest) = self.filter.get_or_insert_with(new);
        filter.insert_hash(xxh3_64(&row.key));
        *earliest = expires.min(*earliest);
        self.added += 1;
    }

    pub(super) fn may_have(&self, key: &[u8]) -> bool {
        self.filter.as_ref().is_some_and(|(filter, _)| filter.contains_hash(xxh3_64(key)))
    }

    pub(super) fn may_have_expired(&self, clock: TimerTime) -> bool {
        self.filter.as_ref().is_some_and(|(_, earliest)| *earliest <= clock)
    }

    /// Whether the filter is filled mostly by records that have left the tables, which hold `rows`.
    pub(super) fn needs_rebuild(&self, rows: u64) -> bool {
        self.added > MOST_RECORDS.max(2 * rows)
    }
}
