//! Stretches of the log in memory: frames that were just written, and what was read back.
//!
//! One batch of reads is in flight at a time. Work that misses requests what it lacks, stalls, and
//! is tried again when the batch has arrived. While the next batch is in flight, nothing that such
//! a try has used is evicted. Each try therefore gets further than the one before, however small
//! the cache is.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use waypost_api::{Error, Period};

use crate::io::{ReadFailure, Span};
use crate::record::Payload;
use crate::schedule::{Stall, Step};
use crate::units::{LogOffset, ReadBatch, SteadyTime};

/// Two spans this close are read as one.
const GAP_BYTES: u64 = 8 << 10;
/// Spans are not joined beyond this size.
const READ_BYTES: u64 = 1 << 20;
/// A failed read is tried again after this long.
const RETRY_DELAY: Period = Period::seconds(1);

/// Invariants: `eviction_order` holds each key of `chunks` once, `bytes` is the sum of their costs,
/// and a frame stays until it is synced.
pub(crate) struct Cache {
    chunks: BTreeMap<LogOffset, Chunk>,
    /// Oldest first.
    eviction_order: VecDeque<LogOffset>,
    bytes: usize,
    budget: usize,
    segment_bytes: u64,
    /// The requests for the next batch.
    wanted: Vec<Span>,
    wanted_bytes: usize,
    is_reading: bool,
    /// The last batch that has arrived.
    batch: ReadBatch,
    messages_read: u64,
    failures: Vec<FailedRead>,
}

struct Chunk {
    bytes: Bytes,
    kind: ChunkKind,
}

#[derive(Clone, Copy)]
enum ChunkKind {
    /// The payload of a frame that this run has written.
    Frame,
    Read {
        last_used: ReadBatch,
    },
}

struct FailedRead {
    span: Span,
    error: Error,
    retry_at: SteadyTime,
}

/// Where bytes come from, which decides whether their checksum must be verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// The bytes have never left this process.
    Memory,
    Disk,
}

/// A shared handle on one chunk.
pub(super) struct Stretch {
    at: LogOffset,
    bytes: Bytes,
    source: Source,
}

impl Stretch {
    /// The bytes of `span`, if all of them lie in this stretch.
    pub(super) fn cut(&self, span: Span) -> Option<(Bytes, Source)> {
        let part = Payload { at: self.at, bytes: &self.bytes }.get(span)?;
        Some((self.bytes.slice_ref(part), self.source))
    }
}

impl Cache {
    pub(super) fn new(budget: usize, segment_bytes: u64) -> Self {
        Self {
            chunks: BTreeMap::new(),
            eviction_order: VecDeque::new(),
            bytes: 0,
            budget,
            segment_bytes,
            wanted: Vec::new(),
            wanted_bytes: 0,
            is_reading: false,
            batch: ReadBatch(1),
            messages_read: 0,
            failures: Vec::new(),
        }
    }

    pub(super) fn budget(&self) -> usize {
        self.budget
    }

    pub(super) fn current_batch(&self) -> ReadBatch {
        self.batch
    }

    pub(crate) fn messages_read(&self) -> u64 {
        self.messages_read
    }

    pub(super) fn count_message_read(&mut self) {
        self.messages_read += 1;
    }

    pub(super) fn keep_written(&mut self, at: LogOffset, bytes: Bytes) {
        self.insert(at, Chunk { bytes, kind: ChunkKind::Frame });
    }

    fn insert(&mut self, at: LogOffset, chunk: Chunk) {
        if self.chunks.get(&at).is_some_and(|old| old.bytes.len() >= chunk.bytes.len()) {
            return;
        }
        self.bytes += chunk.cost();
        match self.chunks.insert(at, chunk) {
            Some(old) => self.bytes -= old.cost(),
            None => self.eviction_order.push_back(at),
        }
    }

    /// The chunk that holds `span`, and its offset. The chunk counts as used.
    fn find(&mut self, span: Span) -> Option<(LogOffset, &Chunk)> {
        // Reads can overlap, so the nearest chunk is not always the one that reaches far enough.
        let mut nearest = self.chunks.range_mut(..=span.at).rev().take(4);
        let (at, chunk) =
            nearest.find(|(at, chunk)| **at + chunk.bytes.len() as u64 >= span.end())?;
        if let ChunkKind::Read { last_used } = &mut chunk.kind {
            *last_used = self.batch;
        }
        Some((*at, chunk))
    }

    /// A stretch that holds `span`. A miss requests the span, and stalls.
    pub(super) fn get(&mut self, span: Span) -> Step<Stretch> {
        if let Some((at, chunk)) = self.find(span) {
            let source = match chunk.kind {
                ChunkKind::Frame => Source::Memory,
                ChunkKind::Read { .. } => Source::Disk,
            };
            return Ok(Stretch { at, bytes: chunk.bytes.clone(), source });
        }
        let covers = |failed: Span| failed.at <= span.at && span.end() <= failed.end();
        if let Some(failed) = self.failures.iter().find(|failed| covers(failed.span)) {
            return Err(failed.error.clone().into());
        }
        self.request(span);
        Err(Stall::Wait)
    }

    /// Requests `span` unless it is here, or reads are failing.
    pub(super) fn prefetch(&mut self, span: Span) {
        if self.failures.is_empty() && self.find(span).is_none() {
            self.request(span);
        }
    }

    /// A request can be dropped, because stalled work repeats it when the current batch arrives.
    fn request(&mut self, span: Span) {
        if self.accepts_reads() {
            self.wanted_bytes += span.len as usize;
            self.wanted.push(span);
        }
    }

    pub(crate) fn accepts_reads(&self) -> bool {
        !self.is_reading && !self.is_saturated()
    }

    pub(crate) fn is_saturated(&self) -> bool {
        self.wanted_bytes > self.budget / 2
    }

    /// The requested spans, with neighbours joined, or `None` if there are none.
    pub(super) fn start_batch(&mut self) -> Option<Vec<Span>> {
        if self.wanted.is_empty() {
            return None;
        }
        self.is_reading = true;
        self.wanted_bytes = 0;
        let mut spans = std::mem::take(&mut self.wanted);
        spans.sort_unstable();
        // The gaps are read too, so together they may take only half of the budget.
        let mut gap_budget = self.budget as u64 / 2;
        spans.dedup_by(|next, joined| {
            let gap = next.at.beyond(joined.end());
            let len = next.end().max(joined.end()) - joined.at;
            let in_one_file =
                joined.at.segment(self.segment_bytes) == next.end().segment(self.segment_bytes);
            let joins = next.end() <= joined.end()
                || in_one_file && gap <= GAP_BYTES.min(gap_budget) && len <= READ_BYTES;
            if joins {
                joined.len = len as u32;
                gap_budget -= gap;
            }
            joins
        });
        Some(spans)
    }

    pub(super) fn end_batch(
        &mut self,
        results: Vec<(Span, Result<Bytes, ReadFailure>)>,
        now: SteadyTime,
    ) {
        self.is_reading = false;
        self.batch.0 += 1;
        for (span, result) in results {
            match result {
                Ok(bytes) => {
                    let kind = ChunkKind::Read { last_used: self.batch };
                    self.insert(span.at, Chunk { bytes, kind });
                }
                Err(failure) => {
                    let retry_at = now + RETRY_DELAY;
                    self.failures.push(FailedRead { span, error: failure.into(), retry_at });
                }
            }
        }
    }

    /// What was used since this batch arrived must stay, since stalled work will need it again.
    pub(super) fn protected_batch(&self) -> Option<ReadBatch> {
        self.is_reading.then_some(self.batch)
    }

    /// Evicts down to the budget. Frames from `synced` on stay, as the store cannot read them yet.
    pub(super) fn evict(&mut self, synced: LogOffset, now: SteadyTime) {
        self.failures.retain(|failed| failed.retry_at > now);
        let protected = self.protected_batch();
        for _ in 0..self.eviction_order.len() {
            if self.bytes <= self.budget {
                break;
            }
            let Some(at) = self.eviction_order.pop_front() else { break };
            let chunk = &self.chunks[&at];
            let is_protected = match chunk.kind {
                ChunkKind::Frame => false,
                ChunkKind::Read { last_used } => Some(last_used) == protected,
            };
            if at >= synced || is_protected {
                self.eviction_order.push_back(at);
            } else {
                self.bytes -= chunk.cost();
                self.chunks.remove(&at);
            }
        }
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(self.eviction_order.len(), self.chunks.len(), "each chunk can be evicted");
        assert_eq!(self.bytes, self.chunks.values().map(Chunk::cost).sum::<usize>());
    }
}

impl Chunk {
    /// The memory that the chunk takes.
    fn cost(&self) -> usize {
        128 + match self.kind {
            // A frame keeps the whole buffer in which it was made.
            ChunkKind::Frame => self.bytes.len().next_power_of_two(),
            ChunkKind::Read { .. } => self.bytes.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: SteadyTime = SteadyTime(5000);

    fn span(at: u64, len: u32) -> Span {
        Span { at: LogOffset(at), len }
    }

    #[test]
    fn close_spans_in_one_segment_are_read_as_one() {
        let mut cache = Cache::new(1 << 20, 100_000);
        for at in [300, 100, 50_000, 99_000, 100_100] {
            cache.prefetch(span(at, 100));
        }
        let expected = [span(100, 300), span(50_000, 100), span(99_000, 100), span(100_100, 100)];
        assert_eq!(cache.start_batch(), Some(expected.to_vec()));
        assert!(!cache.accepts_reads());
    }

    #[test]
    fn a_frame_stays_beyond_the_budget_until_it_is_synced() {
        let mut cache = Cache::new(0, 100_000);
        cache.keep_written(LogOffset(20), Bytes::from_static(b"frame"));
        cache.evict(LogOffset(0), NOW);
        assert!(cache.get(span(20, 5)).is_ok());
        cache.evict(LogOffset(25), NOW);
        assert!(matches!(cache.get(span(20, 5)), Err(Stall::Wait)));
        cache.check_invariants();
    }

    #[test]
    fn what_stalled_work_has_used_stays_while_its_next_read_is_in_flight() {
        let mut cache = Cache::new(0, 100_000);
        cache.end_batch(vec![(span(0, 1), Ok(Bytes::from_static(b"a")))], NOW);
        assert!(matches!(cache.get(span(50_000, 1)), Err(Stall::Wait)));
        assert!(cache.start_batch().is_some());
        cache.evict(LogOffset::MAX, NOW);
        assert!(cache.get(span(0, 1)).is_ok());
    }

    #[test]
    fn a_failed_read_is_refused_for_a_while_and_then_tried_again() {
        let mut cache = Cache::new(1000, 100_000);
        cache.end_batch(vec![(span(0, 10), Err(ReadFailure::Io("busy".into())))], NOW);
        assert!(matches!(cache.get(span(2, 3)), Err(Stall::Refused(_))));
        cache.evict(LogOffset::MAX, NOW + RETRY_DELAY);
        assert!(matches!(cache.get(span(2, 3)), Err(Stall::Wait)));
    }
}
