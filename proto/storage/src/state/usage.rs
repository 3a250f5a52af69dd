//! How many bytes of each segment are still needed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::LogOffset;
use crate::io::Span;

/// A body that several entries share counts once for each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub segment_bytes: u64,
    pub live: BTreeMap<u64, u64>,
}

impl Usage {
    pub fn new(segment_bytes: u64) -> Self {
        Self { segment_bytes, live: BTreeMap::new() }
    }

    pub fn live_bytes(&self, segment: u64) -> u64 {
        self.live.get(&segment).copied().unwrap_or(0)
    }

    pub fn segments(&self, span: Span) -> RangeInclusive<u64> {
        span.at / self.segment_bytes..=span.end().0.saturating_sub(1) / self.segment_bytes
    }

    pub fn add(&mut self, span: Span) {
        for segment in self.segments(span) {
            let share = self.share(span, segment);
            *self.live.entry(segment).or_default() += share;
        }
    }

    pub fn subtract(&mut self, span: Span) {
        for segment in self.segments(span) {
            match self.live_bytes(segment).saturating_sub(self.share(span, segment)) {
                0 => self.live.remove(&segment),
                left => self.live.insert(segment, left),
            };
        }
    }

    fn share(&self, span: Span, segment: u64) -> u64 {
        let start = LogOffset(segment * self.segment_bytes);
        span.end().min(start + self.segment_bytes) - span.at.max(start)
    }
}
