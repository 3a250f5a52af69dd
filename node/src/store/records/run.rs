//! A run: records in the order of their keys, in a file that is written once.
//!
//! The file is a series of pages. Each holds a checksum and a fixed number of records, and the last
//! may hold fewer. Memory has the first key of each page, so a look-up reads one page.

use fastbloom::BloomFilter;
use waypost_storage::TimerTime;
use waypost_storage::io::PackedRecord;
use waypost_storage::state::LookupKey;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const PAGE_BYTES: usize = 4096;
const CHECKSUM_BYTES: usize = 8;
const PAGE_RECORDS: usize = (PAGE_BYTES - CHECKSUM_BYTES) / PackedRecord::BYTES;
/// Writers and readers of a whole run move this many pages at a time.
const BUFFERED_PAGES: usize = 16;
/// With this many bits, a filter lets one in two hundred absent keys through.
const FILTER_BITS_PER_RECORD: usize = 12;
/// 2 MiB. Larger runs have weaker filters and then none, so that keys cost disk and not memory.
const MOST_FILTER_BITS: usize = 16 << 20;
const MOST_FILTER_HASHES: usize = 4;

/// A temporary file, which is removed when it is dropped. An error names its place and the cause.
pub trait ScratchFile: Send {
    /// Writes all of `bytes`.
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> Result<(), String>;
    /// Fills `buffer`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), String>;
}

/// Makes temporary files.
pub trait ScratchFiles {
    /// A new, empty file.
    fn create_scratch_file(&mut self) -> Result<Box<dyn ScratchFile>, String>;
}

pub(super) struct Run {
    file: Box<dyn ScratchFile>,
    records: usize,
    /// The prefix of each page's first key.
    fences: Vec<u64>,
    /// Spares most absent keys the reading of a page. Nearly every idempotency key is new.
    filter: Option<BloomFilter>,
    /// When the last of the records expires.
    expires: TimerTime,
}

impl Run {
    pub(super) fn records(&self) -> usize {
        self.records
    }

    pub(super) fn has_expired(&self, clock: TimerTime) -> bool {
        self.expires <= clock
    }

    pub(super) fn find(&self, key: &LookupKey) -> Result<Option<PackedRecord>, String> {
        let prefix = key.prefix();
        if self.filter.as_ref().is_some_and(|filter| !filter.contains_hash(prefix)) {
            return Ok(None);
        }
        let mut page = [0; PAGE_BYTES];
        for number in (0..self.fences.partition_point(|fence| *fence <= prefix)).rev() {
            self.file.read_at(&mut page, (number * PAGE_BYTES) as u64)?;
            let records = self.open_page(number, &page)?;
            if let Ok(at) = records.binary_search_by_key(key, |bytes| PackedRecord(*bytes).key()) {
                return Ok(Some(PackedRecord(records[at])));
            }
            // Keys that share a prefix may lie on both sides of a fence.
            if self.fences[number] < prefix {
                break;
            }
        }
        Ok(None)
    }

    fn open_page<'a>(
        &self,
        number: usize,
        page: &'a [u8],
    ) -> Result<&'a [[u8; PackedRecord::BYTES]], String> {
        let (sum, content) = page.split_at(CHECKSUM_BYTES);
        if sum != checksum(number, content) {
            return Err("a temporary file of keys is damaged".to_owned());
        }
        let count = PAGE_RECORDS.min(self.records - number * PAGE_RECORDS);
        Ok(&content.as_chunks().0[..count])
    }
}

fn checksum(page_number: usize, content: &[u8]) -> [u8; CHECKSUM_BYTES] {
    xxh3_64_with_seed(content, page_number as u64).to_le_bytes()
}

/// Invariant: records are pushed in the rising order of their keys.
pub(super) struct RunWriter {
    run: Run,
    last_key: Option<LookupKey>,
    /// The last pages of the run, which the file lacks.
    unwritten: Vec<u8>,
}

impl RunWriter {
    /// `most_records` only sizes the filter.
    pub(super) fn new(most_records: usize, files: &mut dyn ScratchFiles) -> Result<Self, String> {
        let bits = (most_records * FILTER_BITS_PER_RECORD).min(MOST_FILTER_BITS);
        let hashes = (bits / most_records.max(1) / 2).min(MOST_FILTER_HASHES) as u32;
        let filter = (hashes > 0).then(|| BloomFilter::with_num_bits(bits).seed(&0).hashes(hashes));
        let (file, fences) = (files.create_scratch_file()?, Vec::new());
        let run = Run { file, records: 0, fences, filter, expires: TimerTime(0) };
        Ok(Self { run, last_key: None, unwritten: Vec::new() })
    }

    pub(super) fn push(&mut self, record: &PackedRecord) -> Result<(), String> {
        let key = record.key();
        assert!(self.last_key.replace(key) < Some(key), "the keys of a run rise");
        let slot = self.run.records % PAGE_RECORDS;
        if slot == 0 {
            if self.unwritten.len() == BUFFERED_PAGES * PAGE_BYTES {
                self.write_pages()?;
            }
            self.unwritten.extend_from_slice(&[0; PAGE_BYTES]);
            self.run.fences.push(key.prefix());
        }
        let at = self.unwritten.len() - PAGE_BYTES + CHECKSUM_BYTES + slot * PackedRecord::BYTES;
        self.unwritten[at..at + PackedRecord::BYTES].copy_from_slice(&record.0);
        if let Some(filter) = &mut self.run.filter {
            filter.insert_hash(key.prefix());
        }
        self.run.records += 1;
        self.run.expires = self.run.expires.max(record.expires());
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Run, String> {
        self.write_pages()?;
        self.run.fences.shrink_to_fit();
        Ok(self.run)
    }

    fn write_pages(&mut self) -> Result<(), String> {
        let first = self.run.fences.len() - self.unwritten.len() / PAGE_BYTES;
        for (page, number) in self.unwritten.chunks_mut(PAGE_BYTES).zip(first..) {
            let (sum, content) = page.split_at_mut(CHECKSUM_BYTES);
            sum.copy_from_slice(&checksum(number, content));
        }
        self.run.file.write_at(&self.unwritten, (first * PAGE_BYTES) as u64)?;
        self.unwritten.clear();
        Ok(())
    }
}

/// A place in a run that is read from start to end.
#[derive(Default)]
pub(super) struct RunReader {
    next_page: usize,
    buffered: std::vec::IntoIter<PackedRecord>,
}

impl RunReader {
    /// `run` is the same at each call.
    pub(super) fn next(&mut self, run: &Run) -> Result<Option<PackedRecord>, String> {
        if self.buffered.len() == 0 && self.next_page < run.fences.len() {
            let count = BUFFERED_PAGES.min(run.fences.len() - self.next_page);
            let mut pages = vec![0; count * PAGE_BYTES];
            run.file.read_at(&mut pages, (self.next_page * PAGE_BYTES) as u64)?;
            let mut records = Vec::with_capacity(count * PAGE_RECORDS);
            for (page, number) in pages.chunks(PAGE_BYTES).zip(self.next_page..) {
                records.extend(run.open_page(number, page)?.iter().copied().map(PackedRecord));
            }
            self.next_page += count;
            self.buffered = records.into_iter();
        }
        Ok(self.buffered.next())
    }
}
