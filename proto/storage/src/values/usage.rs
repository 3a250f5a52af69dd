//! How many bytes of each segment are still needed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::audit::{Audit, Inconsistency};
use crate::io::Span;
use crate::units::LogOffset;

/// The live bytes of each segment. A body that several entries share counts once for each.
///
/// Invariant: a span is subtracted only after it was added. A segment whose count reaches zero is
/// deleted, so subtracting too much would lose messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The size of every segment.
    pub segment_bytes: u64,
    pub(crate) live: BTreeMap<u64, u64>,
}

impl Usage {
    pub(crate) fn new(segment_bytes: u64) -> Self {
        Self { segment_bytes, live: BTreeMap::new() }
    }

    pub(crate) fn live_bytes(&self, segment: u64) -> u64 {
        self.live.get(&segment).copied().unwrap_or(0)
    }

    /// The segments in which a part of `span` lies.
    pub(crate) fn segments(&self, span: Span) -> RangeInclusive<u64> {
        span.at.segment(self.segment_bytes)..=span.last_byte().segment(self.segment_bytes)
    }

    pub(crate) fn add(&mut self, span: Span) {
        for segment in self.segments(span) {
            let share = self.share(span, segment);
            let live = self.live.entry(segment).or_default();
            *live = live.saturating_add(share);
        }
    }

    pub(crate) fn subtract(&mut self, span: Span, audit: &mut Audit) {
        for segment in self.segments(span) {
            match self.live_bytes(segment).checked_sub(self.share(span, segment)) {
                Some(0) => _ = self.live.remove(&segment),
                Some(left) => _ = self.live.insert(segment, left),
                None => {
                    audit.note(Inconsistency::ReleasedTwice { segment });
                    // The count is known to be wrong, so the segment is kept until a repair has
                    // counted afresh.
                    self.live.insert(segment, self.segment_bytes);
                }
            }
        }
    }

    /// The bytes of `span` that lie in `segment`.
    fn share(&self, span: Span, segment: u64) -> u64 {
        let start = LogOffset::start_of_segment(segment, self.segment_bytes);
        span.end().min(start.saturating_add(self.segment_bytes)) - span.at.max(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_counts_in_each_segment_that_it_crosses() {
        let (mut usage, mut audit) = (Usage::new(100), Audit::default());
        let span = Span { at: LogOffset(90), len: 210 };
        usage.add(span);
        assert_eq!([0, 1, 2, 3].map(|segment| usage.live_bytes(segment)), [10, 100, 100, 0]);
        usage.subtract(span, &mut audit);
        assert_eq!((usage, audit.first()), (Usage::new(100), None));
    }

    #[test]
    fn releasing_too_much_is_noticed_and_frees_nothing() {
        let (mut usage, mut audit) = (Usage::new(100), Audit::default());
        usage.add(Span { at: LogOffset(100), len: 10 });
        usage.subtract(Span { at: LogOffset(120), len: 11 }, &mut audit);
        assert_eq!(audit.first(), Some(Inconsistency::ReleasedTwice { segment: 1 }));
        assert!(usage.live_bytes(1) > 0);
    }
}
