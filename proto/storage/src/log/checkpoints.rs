//! When to write a checkpoint, and which segments that frees.
//!
//! A segment goes only when the last two checkpoints both do without it, so recovery can always
//! fall back to the older one. Only a disk with no room for another checkpoint gives that up.

use crate::io::{LogJob, StoreJob};
use crate::record::Change;

use super::Purpose;
use super::Storage;
use crate::LogOffset;

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// The segments that the checkpoint being written does without.
    writing: Option<Vec<u64>>,
    /// Those that the last anchored one does without.
    unneeded: Vec<u64>,
    /// The position of the last checkpoint's frame.
    last_at: LogOffset,
    /// Those that neither needs.
    free: Vec<u64>,
    /// Where the last one ends.
    pub(super) end: LogOffset,
    /// Where the checkpoints begin that have followed each other with no change between them.
    quiet_from: LogOffset,
    /// Write one even though little has changed.
    pub(crate) wanted: bool,
    /// How many have been anchored since the start.
    pub(super) anchored: u64,
}

impl Checkpoints {
    /// `anchored` is what recovery knows about the checkpoint that it started from.
    pub(crate) fn new(end: LogOffset, anchored: Option<(LogOffset, Vec<u64>)>) -> Self {
        let (last_at, unneeded) = anchored.unwrap_or_default();
        Self { end, quiet_from: end, last_at, unneeded, ..Self::default() }
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// Whether segments are free but not yet given back.
    pub(super) fn holds_free_segments(&self) -> bool {
        !self.free.is_empty()
    }
}

impl<T> Storage<T> {
    /// The segments below the log's end in which nothing is live.
    fn dead_segments(&self) -> impl Iterator<Item = u64> {
        let usage = &self.state.usage;
        let last = self.tail.head() / usage.segment_bytes;
        let kept_from = self.reclaim.copying.map_or(last, |copying| copying.first_segment);
        let sealed = self.space.segments.range(..kept_from).copied();
        sealed.filter(|segment| {
            usage.live_bytes(*segment) == 0 && !self.checkpoints.free.contains(segment)
        })
    }

    /// Whether two more checkpoints would free anything. Those of a large state leave each other's
    /// segments behind, and a quiet node must not go on writing them for that.
    pub(super) fn has_garbage(&self) -> bool {
        self.has_garbage_beyond(self.state.usage.segment_bytes / 2)
    }

    /// On a full disk the two checkpoints must also free `gain` bytes more than they take, or they
    /// would use up the reserve. That is in doubt once a checkpoint is nearly as large as a segment.
    pub(super) fn has_garbage_beyond(&self, gain: u64) -> bool {
        let is_quiet = self.tail.written <= self.checkpoints.end;
        let below = if is_quiet { self.checkpoints.quiet_from } else { self.tail.head() };
        let reserve = self.reserve();
        let cost = if self.space.is_short() { 2 * reserve.bare_checkpoint + gain } else { 0 };
        let mut dead = self.dead_segments().peekable();
        dead.peek().is_some_and(|first| *first <= below / reserve.segment)
            && dead.nth((cost / reserve.segment) as usize).is_some()
    }

    /// Where the log ended after its last change. Checkpoints do not count as changes.
    pub(super) fn last_change(&self) -> LogOffset {
        if self.tail.written > self.checkpoints.end {
            self.tail.written
        } else {
            self.checkpoints.quiet_from
        }
    }

    pub(super) fn checkpoint_fits(&self) -> bool {
        self.state.checkpoint_estimate() <= self.free_bytes()
    }

    /// Called between frames.
    pub(crate) fn checkpoint_if_due(&mut self) {
        let (tuning, derived) = (self.config.tuning, &self.state.derived);
        // A large state is written less often, so that checkpoints stay a small share of the log.
        let worthwhile = self.tail.head() - self.checkpoints.end >= 4 * derived.checkpoint_bytes;
        let long_tail = self.tail.head() - self.checkpoints.end >= tuning.checkpoint_bytes
            || derived.removed_entries >= 4 * tuning.checkpoint_entries;
        let much_in_memory = derived.dirty_entries >= tuning.checkpoint_entries
            || self.state.facts.recent.len() >= tuning.checkpoint_keys;
        let due = self.checkpoints.wanted || long_tail && worthwhile || much_in_memory;
        if self.checkpoints.is_writing() || self.anchor_again_if_cornered() || !due {
            return;
        }
        if !self.checkpoint_fits() {
            self.checkpoints.wanted &= !self.space.is_short();
            return self.allocate(self.tail.head() + self.state.checkpoint_estimate());
        }
        if self.tail.written > self.checkpoints.end {
            self.checkpoints.quiet_from = self.tail.head();
        }
        if self.state.time != self.time {
            self.record(Change::Time(self.time));
        }
        self.hurry();
        self.seal();
        let checkpoint = self.tail.head();
        self.tail.checkpoint(&mut self.state, self.rng.u64(..));
        let first_needed = checkpoint / self.state.usage.segment_bytes;
        let unneeded = self.dead_segments().take_while(|segment| *segment < first_needed).collect();
        self.seal_synced();
        self.checkpoints.writing = Some(unneeded);
        self.checkpoints.last_at = checkpoint;
        self.checkpoints.end = self.tail.head();
        self.checkpoints.wanted = false;
        self.jobs.push_back(StoreJob::Log(LogJob::Anchor { checkpoint }));
    }

    /// On a full disk with too little room for the checkpoints that free segments, anchors the last
    /// one a second time. That takes no space, and frees all that it does without. Returns whether
    /// it has begun to.
    fn anchor_again_if_cornered(&mut self) -> bool {
        let is_cornered = self.space.is_short()
            && !self.checkpoints.unneeded.is_empty()
            && self.free_bytes() < self.reserve().before(Purpose::Drain);
        if is_cornered {
            self.checkpoints.writing = Some(self.checkpoints.unneeded.clone());
            let job = LogJob::Anchor { checkpoint: self.checkpoints.last_at };
            self.jobs.push_back(StoreJob::Log(job));
        }
        is_cornered
    }

    pub(crate) fn on_anchored(&mut self) {
        let Checkpoints { writing, unneeded, free, .. } = &mut self.checkpoints;
        let mut newest = writing.take().unwrap_or_default();
        free.extend(newest.extract_if(.., |segment| unneeded.binary_search(segment).is_ok()));
        *unneeded = newest;
        self.checkpoints.anchored += 1;
        self.give_back();
        self.lookups.behind = true;
        self.choose_victims();
        self.checkpoints.wanted |= self.space.is_short() && self.has_garbage();
    }

    /// Releases the free segments, unless the tables may be reading from them.
    pub(super) fn give_back(&mut self) {
        if !self.checkpoints.free.is_empty() && !self.lookups.is_reading_sources() {
            let mut segments = std::mem::take(&mut self.checkpoints.free);
            segments.sort_unstable();
            self.release_segments(segments);
        }
    }
}
