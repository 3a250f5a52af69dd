//! Stretches of the log in memory: frames just written, and what was read back.
//!
//! One round of reads is under way at a time. Work that misses asks for what it lacks and is tried
//! again after the round. What was needed in the last two rounds is not evicted, so each try gets
//! further than the one before.

use std::collections::{BTreeMap, VecDeque};

use crate::io::{ReadFailure, Span};
use crate::record::Payload;
use crate::{LogOffset, Stall, SteadyTime, Step};
use bytes::Bytes;
use waypost_api::Error;
use waypost_api::Period;

/// Two spans this close are read as one.
const GAP_BYTES: u64 = 8 << 10;
const READ_BYTES: u64 = 1 << 20;
/// A failed read is tried again after this long.
const FAILURE_MS: Period = Period(1000);

#[derive(Default)]
pub(crate) struct Cache {
    chunks: BTreeMap<LogOffset, Chunk>,
    /// Keys of `chunks`, oldest first.
    line: VecDeque<LogOffset>,
    bytes: usize,
    budget: usize,
    segment_bytes: u64,
    wanted: Vec<Span>,
    wanted_bytes: usize,
    reading: bool,
    pub(crate) round: u64,
    /// Counts the messages that have been decoded, as a measure of the work done.
    pub(crate) messages_read: u64,
    failures: Vec<(Span, Error, SteadyTime)>,
}

struct Chunk {
    bytes: Bytes,
    /// The round in which it was last needed; `None` for a frame that was written.
    touched: Option<u64>,
}

pub(super) struct Stretch {
    at: LogOffset,
    bytes: Bytes,
    from_disk: bool,
}

impl Stretch {
    /// The bytes of `span` if they are here, and whether they have come back from the disk.
    pub(super) fn cut(&self, span: Span) -> Option<(Bytes, bool)> {
        let part = Payload { at: self.at, bytes: &self.bytes }.get(span)?;
        Some((self.bytes.slice_ref(part), self.from_disk))
    }
}

impl Cache {
    pub(crate) fn new(budget: usize, segment_bytes: u64) -> Self {
        Self { budget, segment_bytes, round: 1, ..Self::default() }
    }

    pub(super) fn keep_written(&mut self, at: LogOffset, bytes: Bytes) {
        self.insert(at, Chunk { bytes, touched: None });
    }

    fn insert(&mut self, at: LogOffset, chunk: Chunk) {
        if self.chunks.get(&at).is_some_and(|old| old.bytes.len() >= chunk.bytes.len()) {
            return;
        }
        self.bytes += chunk.cost();
        match self.chunks.insert(at, chunk) {
            Some(old) => self.bytes -= old.cost(),
            None => self.line.push_back(at),
        }
    }

    /// The chunk that holds `span`, and its position.
    fn find(&mut self, span: Span) -> Option<(LogOffset, &Chunk)> {
        // Reads can overlap, so the nearest chunk is not always the one that reaches far enough.
        let mut nearest = self.chunks.range_mut(..=span.at).rev().take(4);
        let (at, chunk) =
            nearest.find(|(at, chunk)| **at + chunk.bytes.len() as u64 >= span.end())?;
        chunk.touched = chunk.touched.map(|_| self.round);
        Some((*at, chunk))
    }

    /// A stretch that holds `span`.
    pub(super) fn get(&mut self, span: Span) -> Step<Stretch> {
        if let Some((at, chunk)) = self.find(span) {
            return Ok(Stretch {
                at,
                bytes: chunk.bytes.clone(),
                from_disk: chunk.touched.is_some(),
            });
        }
        let covers = |failed: &Span| failed.at <= span.at && span.end() <= failed.end();
        if let Some((_, error, _)) = self.failures.iter().find(|(failed, ..)| covers(failed)) {
            return Err(error.clone().into());
        }
        self.ask(span);
        Err(Stall::Wait)
    }

    /// Has `span` read if it is not here.
    pub(super) fn prefetch(&mut self, span: Span) {
        if self.failures.is_empty() && self.find(span).is_none() {
            self.ask(span);
        }
    }

    fn ask(&mut self, span: Span) {
        // All who wait ask again after the round.
        if !self.accepts_reads() {
            return;
        }
        self.wanted_bytes += span.len as usize;
        self.wanted.push(span);
    }

    pub(crate) fn accepts_reads(&self) -> bool {
        !self.reading && !self.reads_are_saturated()
    }

    pub(crate) fn reads_are_saturated(&self) -> bool {
        self.wanted_bytes > self.budget / 2
    }

    /// The next round's reads, unless one is under way.
    pub(crate) fn start_round(&mut self) -> Option<Vec<Span>> {
        if self.wanted.is_empty() {
            return None;
        }
        self.reading = true;
        self.wanted_bytes = 0;
        let mut spans = std::mem::take(&mut self.wanted);
        spans.sort_unstable();
        let mut slack = self.budget as u64 / 2;
        spans.dedup_by(|next, run| {
            let (gap, len) = (next.at.beyond(run.end()), next.end().max(run.end()) - run.at);
            let one_file = run.at / self.segment_bytes == next.end() / self.segment_bytes;
            let joins = next.end() <= run.end()
                || one_file && gap <= GAP_BYTES.min(slack) && len <= READ_BYTES;
            if joins {
                run.len = len as u32;
                slack -= gap;
            }
            joins
        });
        Some(spans)
    }

    pub(crate) fn end_round(
        &mut self,
        results: Vec<(Span, Result<Bytes, ReadFailure>)>,
        now: SteadyTime,
    ) {
        self.reading = false;
        self.round += 1;
        for (span, result) in results {
            match result {
                Ok(bytes) => self.insert(span.at, Chunk { bytes, touched: Some(self.round) }),
                Err(failure) => self.failures.push((span, failure.into(), now + FAILURE_MS)),
            }
        }
    }

    /// What was touched in this round or later must stay.
    pub(crate) fn protected_round(&self) -> u64 {
        if self.reading { self.round } else { u64::MAX }
    }

    /// Frames above `synced` stay, as the store cannot be asked for them yet.
    pub(crate) fn evict(&mut self, synced: LogOffset, now: SteadyTime) {
        self.failures.retain(|(_, _, until)| *until > now);
        let protected = self.protected_round();
        for _ in 0..self.line.len() {
            if self.bytes <= self.budget {
                break;
            }
            let Some(at) = self.line.pop_front() else { break };
            let Some(chunk) = self.chunks.get(&at) else { continue };
            if at >= synced || chunk.touched.is_some_and(|round| round >= protected) {
                self.line.push_back(at);
            } else {
                self.bytes -= chunk.cost();
                self.chunks.remove(&at);
            }
        }
    }
}

impl Chunk {
    fn cost(&self) -> usize {
        let is_frame = self.touched.is_none();
        // A frame keeps the whole buffer in which it was made.
        128 + if is_frame { self.bytes.len().next_power_of_two() } else { self.bytes.len() }
    }
}
