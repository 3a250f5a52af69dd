//! A set of positions in bounded memory.

use std::ops::RangeInclusive;

use crate::units::Position;

/// A stretch of positions, of which `count` are members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) first: Position,
    pub(crate) last: Position,
    pub(crate) count: u64,
}

impl Run {
    fn whole(first: Position, last: Position) -> Self {
        Self { first, last, count: (last - first).saturating_add(1) }
    }

    /// Whether every position is a member. Otherwise it is not known which are.
    fn is_exact(self) -> bool {
        self == Self::whole(self.first, self.last)
    }

    /// How many of its positions lie in `range`.
    fn overlap(self, range: &RangeInclusive<Position>) -> u64 {
        let (first, last) = (self.first.max(*range.start()), self.last.min(*range.end()));
        if first <= last { Self::whole(first, last).count } else { 0 }
    }

    /// The run from `first` to `last` with `count` members, or as many as fit.
    fn at_most(first: Position, last: Position, count: u64) -> Self {
        Self { first, last, count: count.min(Self::whole(first, last).count) }
    }

    /// What lies before `range` and what lies behind it, each with as many members as it can have.
    fn around(self, range: &RangeInclusive<Position>) -> impl Iterator<Item = Self> + use<> {
        let (start, end) = (*range.start(), *range.end());
        let before = (self.first < start).then(|| Self::at_most(self.first, start - 1, self.count));
        let behind = (end < self.last).then(|| Self::at_most(end + 1, self.last, self.count));
        before.into_iter().chain(behind)
    }
}

/// A set of positions, as runs of neighbours.
///
/// A set that is too scattered [merges](Self::limit_to) runs, and then knows only how many members
/// such a run has. So it may cover positions that are no members, but never leaves a member out,
/// and is empty again once all members have been removed.
///
/// Invariant: the runs are in rising order, do not overlap, and each has a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runs(pub(crate) Vec<Run>);

impl Runs {
    /// Whether the set has no member.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of members.
    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |sum, run| sum.saturating_add(run.count))
    }

    /// The most members that `range` can hold.
    pub fn count_in(&self, range: &RangeInclusive<Position>) -> u64 {
        self.0[self.touching(range)].iter().map(|run| run.overlap(range).min(run.count)).sum()
    }

    /// The parts of `range` in which there may be members.
    pub fn within(
        &self,
        range: RangeInclusive<Position>,
    ) -> impl DoubleEndedIterator<Item = RangeInclusive<Position>> {
        let runs = self.0[self.touching(&range)].iter();
        runs.map(move |run| run.first.max(*range.start())..=run.last.min(*range.end()))
    }

    /// The indexes of the runs that overlap `range`.
    fn touching(&self, range: &RangeInclusive<Position>) -> std::ops::Range<usize> {
        if range.is_empty() {
            return 0..0;
        }
        let start = self.0.partition_point(|run| run.last < *range.start());
        start..self.0.partition_point(|run| run.first <= *range.end())
    }

    /// Adds all of `range`, which must not be empty.
    pub(crate) fn insert(&mut self, range: RangeInclusive<Position>) {
        let mut touching = self.touching(&range);
        let mut joined = Run::whole(*range.start(), *range.end());
        for run in &self.0[touching.clone()] {
            let twice = if run.is_exact() { run.overlap(&range) } else { 0 };
            let count = joined.count.saturating_add(run.count - twice);
            joined = Run::at_most(joined.first.min(run.first), joined.last.max(run.last), count);
        }
        if joined.is_exact() {
            let before = touching.start.checked_sub(1).map(|index| self.0[index]);
            if let Some(run) = before.filter(|run| run.is_exact() && run.last + 1 == joined.first) {
                joined = Run::whole(run.first, joined.last);
                touching.start -= 1;
            }
            let behind = self.0.get(touching.end);
            if let Some(run) = behind.filter(|run| run.is_exact() && joined.last + 1 == run.first) {
                joined = Run::whole(joined.first, run.last);
                touching.end += 1;
            }
        }
        self.0.splice(touching, [joined]);
    }

    /// Removes `range`, all of whose positions are members. Returns a range around all that the set
    /// no longer covers, which is wider if a merged run has lost its last member.
    pub(crate) fn remove(&mut self, range: RangeInclusive<Position>) -> RangeInclusive<Position> {
        let touching = self.touching(&range);
        let (mut first, mut last) = (*range.start(), *range.end());
        let mut rest = smallvec::SmallVec::<[Run; 2]>::new();
        for &run in &self.0[touching.clone()] {
            let count = run.count.saturating_sub(run.overlap(&range));
            if count == 0 {
                (first, last) = (first.min(run.first), last.max(run.last));
            } else if run.is_exact() {
                rest.extend(run.around(&range));
            } else if run.first < *range.start() && *range.end() < run.last {
                // It is not known how many members lie on either side.
                rest.push(Run { count, ..run });
            } else {
                rest.extend(Run { count, ..run }.around(&range));
            }
        }
        self.0.splice(touching, rest);
        first..=last
    }

    /// Removes whichever members lie in `range`.
    pub(crate) fn clear(&mut self, range: RangeInclusive<Position>) {
        let touching = self.touching(&range);
        let runs = self.0[touching.clone()].iter();
        let rest: Vec<Run> = runs.flat_map(|run| run.around(&range)).collect();
        self.0.splice(touching, rest);
    }

    /// Merges neighbours until there are at most `most` runs. It takes the pair whose merging loses
    /// track of the fewest members, and of equal pairs the oldest.
    pub(crate) fn limit_to(&mut self, most: usize) {
        self.limit_by_filling(most, |_, _| true);
    }

    /// Like [`Self::limit_to`], but merges only across the holes that `may_fill` allows. It gets the
    /// positions on both sides of a hole.
    pub(crate) fn limit_by_filling(
        &mut self,
        most: usize,
        may_fill: impl Fn(Position, Position) -> bool,
    ) {
        let known = |run: Run| if run.is_exact() { run.count } else { 0 };
        while self.0.len() > most {
            let runs = &self.0;
            let pairs =
                (1..runs.len()).filter(|index| may_fill(runs[index - 1].last, runs[*index].first));
            let cost = |index: &usize| known(runs[index - 1]).saturating_add(known(runs[*index]));
            let Some(index) = pairs.min_by_key(cost) else { return };
            let later = self.0.remove(index);
            let earlier = &mut self.0[index - 1];
            *earlier = Run::at_most(earlier.first, later.last, earlier.count + later.count);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn ranges(runs: &Runs) -> Vec<(u64, u64)> {
        let all = runs.within(Position::MIN..=Position::MAX);
        all.map(|range| (range.start().0, range.end().0)).collect()
    }

    fn one(number: u64) -> RangeInclusive<Position> {
        Position(number)..=Position(number)
    }

    #[test]
    fn a_removal_splits_a_run_and_putting_it_back_joins_it() {
        let mut runs = Runs::default();
        runs.insert(Position(1)..=Position(9));
        runs.remove(one(5));
        assert_eq!((ranges(&runs), runs.count()), (vec![(1, 4), (6, 9)], 8));
        runs.insert(one(5));
        assert_eq!(ranges(&runs), [(1, 9)]);
        runs.clear(Position(0)..=Position(7));
        assert_eq!((ranges(&runs), runs.count_in(&one(9))), (vec![(8, 9)], 1));
    }

    #[test]
    fn scattered_leftovers_are_merged_and_the_long_run_behind_them_stays_exact() {
        let mut runs = Runs::default();
        runs.insert(Position(1)..=Position(10_000));
        for number in (2..=5000).step_by(2) {
            runs.remove(one(number));
            runs.limit_to(4);
        }
        assert_eq!(ranges(&runs), [(1, 4995), (4997, 4997), (4999, 4999), (5001, 10_000)]);
        assert_eq!(runs.count(), 7500);
    }

    #[test]
    fn no_member_is_ever_left_out_and_the_count_stays_right() {
        let mut rng = fastrand::Rng::with_seed(1);
        for most in [1, 3, 1000] {
            let (mut runs, mut members) = (Runs::default(), BTreeSet::new());
            for _ in 0..3000 {
                let number = rng.u64(1..60);
                if members.insert(number) {
                    runs.insert(one(number));
                } else {
                    members.remove(&number);
                    runs.remove(one(number));
                }
                runs.limit_to(most);
                assert!(runs.0.len() <= most);
                assert_eq!(runs.count(), members.len() as u64);
                assert!(members.iter().all(|member| runs.count_in(&one(*member)) == 1));
            }
            members.into_iter().for_each(|member| _ = runs.remove(one(member)));
            assert!(runs.is_empty());
        }
    }
}
