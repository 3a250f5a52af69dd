//! When to write a checkpoint, and which segments that frees.
//!
//! A segment is freed only when the last two checkpoints both do without it, so recovery can always
//! fall back to the older one. Only a disk with no room for another checkpoint gives that up.

use super::env::Env;
use super::log::Log;
use super::reserve::Purpose;
use super::space::Space;
use crate::io::{LogJob, StoreJob};
use crate::recovery::AnchoredCheckpoint;
use crate::tuning::Tuning;
use crate::units::LogOffset;

/// Invariant: the lists of segments are sorted, apart from `free`, and nothing in them is live.
pub(crate) struct Checkpoints {
    /// While a checkpoint is being anchored: the segments that it does without.
    in_flight: Option<Vec<u64>>,
    /// The segments that the last anchored checkpoint does without.
    unneeded: Vec<u64>,
    /// The segments that the last two do without, and that are not released yet.
    free: Vec<u64>,
    /// Where the frame of the last checkpoint begins.
    last_start: LogOffset,
    /// Where the last checkpoint ends.
    last_end: LogOffset,
    /// Where the checkpoints begin that have followed each other with no change between them.
    quiet_from: LogOffset,
    /// A checkpoint is to be written even though little has changed.
    is_requested: bool,
    /// How many checkpoints this run has anchored.
    anchored_count: u64,
}

impl Checkpoints {
    /// `anchored` is the checkpoint that recovery started from.
    pub(crate) fn new(anchored: Option<AnchoredCheckpoint>, log: &Log) -> Self {
        let end = log.state().stamps.last().map_or(LogOffset::MIN, |stamp| stamp.position);
        let anchored = anchored.unwrap_or_default();
        Self {
            in_flight: None,
            unneeded: anchored.unneeded,
            free: Vec::new(),
            last_start: anchored.start,
            last_end: end,
            quiet_from: end,
            is_requested: false,
            anchored_count: 0,
        }
    }

    pub(crate) fn request(&mut self) {
        self.is_requested = true;
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.is_requested
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub(crate) fn anchored_count(&self) -> u64 {
        self.anchored_count
    }

    pub(crate) fn holds_free_segments(&self) -> bool {
        !self.free.is_empty()
    }

    /// The dead segments that are not free yet.
    fn garbage(&self, space: &Space, log: &Log) -> impl Iterator<Item = u64> {
        space.dead_segments(log).filter(|segment| !self.free.contains(segment))
    }

    /// Whether two more checkpoints would free enough to be worth writing.
    pub(crate) fn has_garbage(&self, space: &Space, log: &Log) -> bool {
        self.has_garbage_beyond(log.segment_bytes() / 2, space, log)
    }

    /// Whether two more checkpoints would free a segment.
    ///
    /// The checkpoints of a large state leave dead segments behind themselves. Those do not count
    /// on a quiet node, which would otherwise never stop writing. On a full disk, the two
    /// checkpoints must also free `gain` bytes more than they take, or they would use up the
    /// reserve. That is in doubt once a checkpoint is nearly as large as a segment.
    pub(crate) fn has_garbage_beyond(&self, gain: u64, space: &Space, log: &Log) -> bool {
        let below = if self.is_quiet(log) { self.quiet_from } else { log.head() };
        let reserve = space.reserve(log);
        let cost = if space.is_short() { 2 * reserve.bare_checkpoint + gain } else { 0 };
        let mut dead = self.garbage(space, log).peekable();
        dead.peek().is_some_and(|first| *first <= below.segment(reserve.segment))
            && dead.nth((cost / reserve.segment) as usize).is_some()
    }

    /// Whether no change has been written since the last checkpoint.
    fn is_quiet(&self, log: &Log) -> bool {
        log.content_end() <= self.last_end
    }

    /// Where the log ended after its last change. Checkpoints do not count as changes.
    pub(crate) fn last_change(&self, log: &Log) -> LogOffset {
        if self.is_quiet(log) { self.quiet_from } else { log.content_end() }
    }

    fn is_due(&self, tuning: &Tuning, log: &Log) -> bool {
        let (state, written) = (log.state(), log.head() - self.last_end);
        // A large state is written less often, so that checkpoints stay a small share of the log.
        let is_worthwhile = written >= 4 * state.derived.checkpoint_bytes;
        let replay_is_long = written >= tuning.checkpoint_bytes
            || state.derived.removed_entries >= 4 * tuning.checkpoint_entries;
        let takes_much_memory = state.derived.dirty_entries >= tuning.checkpoint_entries
            || state.lookup_records.recent.len() >= tuning.checkpoint_keys;
        self.is_requested || replay_is_long && is_worthwhile || takes_much_memory
    }

    /// Returns whether a checkpoint is due and fits. The caller must then write the open frame, and
    /// go on with [`Checkpoints::append`].
    pub(crate) fn begin_if_due(&mut self, space: &mut Space, log: &Log, env: &mut Env) -> bool {
        if self.is_in_flight() {
            return false;
        }
        if self.is_cornered(space, log) {
            // Anchoring the last checkpoint a second time takes no space, and gives up the fallback
            // to the one before. That frees all segments that the last one does without.
            self.in_flight = Some(self.unneeded.clone());
            env.submit(StoreJob::Log(LogJob::Anchor { checkpoint: self.last_start }));
            return false;
        }
        if !self.is_due(&env.config.tuning, log) {
            return false;
        }
        if !space.checkpoint_fits(log) {
            if space.is_short() {
                self.is_requested = false;
            }
            space.allocate(log.head() + log.state().checkpoint_estimate(), log, env);
            return false;
        }
        if !self.is_quiet(log) {
            self.quiet_from = log.head();
        }
        true
    }

    /// Whether a full disk has too little room left for the checkpoints that free segments.
    fn is_cornered(&self, space: &Space, log: &Log) -> bool {
        space.is_short()
            && !self.unneeded.is_empty()
            && space.free_bytes(log) < space.reserve(log).before(Purpose::Drain)
    }

    /// Fills the open frame with a checkpoint. The caller must then write that frame, and go on
    /// with [`Checkpoints::anchor`].
    pub(crate) fn append(&mut self, space: &Space, log: &mut Log, env: &mut Env) {
        let first_needed = log.head_segment();
        self.last_start = log.head();
        log.append_checkpoint(env.rng.u64(..));
        self.last_end = log.head();
        self.is_requested = false;
        let unneeded = self.garbage(space, log).take_while(|segment| *segment < first_needed);
        self.in_flight = Some(unneeded.collect());
    }

    /// Has the store make the checkpoint that was just written the start of recovery.
    pub(crate) fn anchor(&self, log: &Log, env: &mut Env) {
        assert_eq!(log.frame().start(), self.last_end, "the checkpoint has been written");
        env.submit(StoreJob::Log(LogJob::Anchor { checkpoint: self.last_start }));
    }

    pub(crate) fn on_anchored(&mut self) {
        let mut unneeded = self.in_flight.take().expect("a checkpoint was being anchored");
        let was_unneeded_before = |segment: &mut u64| self.unneeded.binary_search(segment).is_ok();
        self.free.extend(unneeded.extract_if(.., was_unneeded_before));
        self.unneeded = unneeded;
        self.anchored_count += 1;
    }

    pub(crate) fn release_free_segments(&mut self, space: &mut Space, log: &Log, env: &mut Env) {
        if self.holds_free_segments() {
            let mut segments = std::mem::take(&mut self.free);
            segments.sort_unstable();
            space.release(segments, log, env);
        }
    }

    pub(crate) fn check_invariants(&self, log: &Log) {
        assert!(self.unneeded.is_sorted());
        let in_flight = self.in_flight.iter().flatten();
        for segment in in_flight.chain(&self.unneeded).chain(&self.free) {
            let live = log.state().usage.live_bytes(*segment);
            assert_eq!(live, 0, "segment {segment} is to be freed, but has come into use again");
        }
    }
}
