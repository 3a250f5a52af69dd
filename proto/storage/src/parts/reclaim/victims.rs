//! Choosing the segments that are worth emptying.
//!
//! Segments are emptied only if that frees clearly more than it writes, checkpoints included. Each
//! evacuation therefore shrinks the log, which is why reclaiming ends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use crate::io::Span;
use crate::state::DIRTY_ENTRY_BYTES;
use crate::units::LogOffset;

/// What it takes to move all live data out of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cost {
    /// Written to the log. A message that lies partly in the segment counts whole.
    pub(super) bytes: u64,
    /// Index entries that become dirty.
    pub(super) entries: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.entries += other.entries;
    }
}

/// A segment that could be emptied.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) segment: u64,
    /// If the log ends in this segment: the rest of it, which must be filled before it is freed.
    pub(super) padding: u64,
    pub(super) cost: Cost,
}

/// The conditions that one evacuation must meet, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) segment_bytes: u64,
    /// The least that emptying a segment must free beyond what it writes.
    pub(super) gain_each: u64,
    /// The least that all segments must gain together, which pays for the checkpoints that free them.
    pub(super) gain_in_all: u64,
    /// A checkpoint is written whenever this many index entries are dirty.
    pub(super) checkpoint_entries: u64,
    /// The most entries that an index page has.
    pub(super) page_entries: u64,
    /// The entries that are dirty before the copying begins.
    pub(super) dirty_entries: u64,
    pub(super) bare_checkpoint: u64,
}

impl Terms {
    /// The free space that `cost` needs, with the checkpoints that it causes on the way.
    pub(super) fn space_for(self, cost: Cost) -> u64 {
        cost.bytes
            + DIRTY_ENTRY_BYTES * cost.entries.min(self.checkpoint_entries)
            + self.checkpoint_bytes_for(cost)
    }

    /// What the checkpoints take that fall due during the copying. They lie between the copies, which
    /// keep their segments alive, so that space does not come back.
    fn checkpoint_bytes_for(self, cost: Cost) -> u64 {
        let after_first = (self.dirty_entries + cost.entries).checked_sub(self.checkpoint_entries);
        // A checkpoint cleans the page that is being copied, whose entries then count once more.
        let between_two = self.checkpoint_entries.saturating_sub(self.page_entries).max(1);
        self.bare_checkpoint * after_first.map_or(0, |entries| 1 + entries / between_two)
    }

    fn gain(self, candidate: &Candidate) -> u64 {
        self.segment_bytes.saturating_sub(candidate.padding + candidate.cost.bytes)
    }

    /// The best candidates that can all be emptied within `room`. An evacuation that ran out of
    /// room half way would have used space and freed none.
    pub(super) fn choose(self, mut candidates: Vec<Candidate>, room: u64) -> Vec<Candidate> {
        candidates.retain(|candidate| self.gain(candidate) >= self.gain_each.max(1));
        candidates.sort_by_key(|candidate| Reverse(self.gain(candidate)));
        let (mut chosen, mut total, mut gained) = (Vec::new(), Cost::default(), 0);
        // The last candidates may gain less than the checkpoints take that they add.
        let (mut best_count, mut best_gain) = (0, self.gain_in_all);
        for candidate in candidates {
            let mut with_it = total;
            with_it += candidate.cost;
            with_it.bytes += candidate.padding;
            if self.space_for(with_it) > room {
                continue;
            }
            total = with_it;
            gained += self.gain(&candidate);
            chosen.push(candidate);
            let net_gain = gained.saturating_sub(self.checkpoint_bytes_for(total));
            if net_gain >= best_gain {
                (best_count, best_gain) = (chosen.len(), net_gain);
            }
        }
        chosen.truncate(best_count);
        chosen
    }
}

/// The segments that one evacuation is to empty.
pub(super) struct Victims {
    segment_bytes: u64,
    segments: BTreeSet<u64>,
}

impl Victims {
    pub(super) fn new(chosen: &[Candidate], segment_bytes: u64) -> Self {
        Self { segment_bytes, segments: chosen.iter().map(|chosen| chosen.segment).collect() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u64> {
        self.segments.iter().copied()
    }

    /// The victims that hold any offset from `first` to `last`.
    pub(super) fn between(&self, first: LogOffset, last: LogOffset) -> impl Iterator<Item = u64> {
        let size = self.segment_bytes;
        self.segments.range(first.segment(size)..=last.max(first).segment(size)).copied()
    }

    /// The victims in which a part of `span` lies.
    pub(super) fn holding(&self, span: Span) -> impl Iterator<Item = u64> {
        self.between(span.at, span.last_byte())
    }

    pub(super) fn must_move(&self, span: Span) -> bool {
        self.holding(span).next().is_some()
    }
}

/// The costs that were last measured, so that a segment that is not worth emptying does not have
/// its index pages read again and again.
#[derive(Default)]
pub(super) struct KnownCosts {
    by_segment: BTreeMap<u64, Measurement>,
}

#[derive(Clone, Copy)]
struct Measurement {
    /// The segment's live bytes at the time.
    then: u64,
    cost: Cost,
}

impl KnownCosts {
    pub(super) fn insert(&mut self, segment: u64, live: u64, cost: Cost) {
        self.by_segment.insert(segment, Measurement { then: live, cost });
    }

    pub(super) fn retain(&mut self, segments: &BTreeSet<u64>) {
        self.by_segment.retain(|segment, _| segments.contains(segment));
    }

    /// The likely cost of a segment that now has `live` bytes.
    pub(super) fn predict(&self, segment: u64, live: u64) -> Cost {
        match self.by_segment.get(&segment) {
            Some(&Measurement { then, cost }) if then == live => cost,
            // A cost far above the live bytes comes from a large message that only reaches into the
            // segment. That message may be what has gone, so such a cost cannot be scaled.
            Some(&Measurement { then, cost }) if then > 0 && cost.bytes <= 4 * then => {
                Cost { bytes: cost.bytes * live / then, entries: cost.entries * live / then }
            }
            _ => Cost { bytes: live, entries: 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Terms = Terms {
        segment_bytes: 1000,
        gain_each: 250,
        gain_in_all: 300,
        checkpoint_entries: 10,
        page_entries: 2,
        dirty_entries: 0,
        bare_checkpoint: 100,
    };

    /// The numbers of the chosen ones among segments with these paddings and costs.
    fn chosen(segments: &[(u64, u64)], room: u64) -> Vec<u64> {
        let candidates = segments.iter().zip(0..).map(|(&(padding, bytes), segment)| Candidate {
            segment,
            padding,
            cost: Cost { bytes, entries: 0 },
        });
        TERMS.choose(candidates.collect(), room).iter().map(|chosen| chosen.segment).collect()
    }

    #[test]
    fn the_cheapest_segments_that_fit_are_chosen() {
        let segments = [(0, 600), (0, 100), (0, 64_000), (0, 300), (800, 0)];
        assert_eq!(chosen(&segments, 100_000), [1, 3, 0]);
        assert_eq!(chosen(&segments, 999), [1, 3]);
    }

    #[test]
    fn nothing_is_chosen_unless_it_pays_for_its_checkpoints() {
        assert_eq!(chosen(&[(0, 720)], 100_000), [0; 0]);
        assert_eq!(chosen(&[(0, 720), (0, 720)], 100_000), [0, 1]);
    }

    #[test]
    fn a_segment_is_left_alone_if_its_entries_cause_checkpoints_that_outweigh_it() {
        let candidates =
            [(100, 0), (200, 70)].into_iter().zip(0..).map(|((bytes, entries), segment)| {
                Candidate { segment, padding: 0, cost: Cost { bytes, entries } }
            });
        let count = |terms: Terms| terms.choose(candidates.clone().collect(), 100_000).len();
        assert_eq!(count(TERMS), 2);
        assert_eq!(count(Terms { dirty_entries: 4, ..TERMS }), 1);
    }

    #[test]
    fn the_cost_of_a_large_messages_end_is_kept_only_while_nothing_changes() {
        let mut known = KnownCosts::default();
        known.insert(7, 100, Cost { bytes: 64_000, entries: 1 });
        assert_eq!(known.predict(7, 100).bytes, 64_000);
        assert_eq!(known.predict(7, 90).bytes, 90);
    }
}
