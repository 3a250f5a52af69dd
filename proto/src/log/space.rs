//! Disk space. It is allocated ahead of the log, so a full disk refuses a send before anything is
//! written, and a reserve is left from which the node can be drained.

use std::collections::{BTreeSet, VecDeque};

use crate::engine::{Engine, Stall, Step, Task};
use crate::io::{Output, SpaceJob, StoreJob};
use crate::{Error, ErrorCode};

const RETRY_MS: u64 = 1000;
/// In one segment.
const MANY_SYNCS: u64 = 192;

/// How far into the reserve a write may go.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// New messages and settings leave all of it.
    Grow,
    /// Moves and copying forward leave half.
    Rearrange,
    /// Removals leave only room for the checkpoints that free their segments.
    Drain,
}

#[derive(Default)]
pub(crate) struct Space {
    pub(crate) segments: BTreeSet<u64>,
    pub(super) capacity: u64,
    /// Unanswered jobs; true for an allocation.
    jobs: VecDeque<bool>,
    /// Why the last allocation fell short, and when to try again.
    failure: Option<(String, u64)>,
    /// A write was refused, and none of its kind has fitted since.
    refusing: bool,
    /// The log's end one and two seconds ago, and when that was noted.
    pace: (u64, u64, u64),
    /// A moving average.
    bytes_per_sync: u64,
}

impl Space {
    pub(crate) fn new(segments: BTreeSet<u64>, end: u64, segment_bytes: u64) -> Self {
        let first_missing = (end / segment_bytes..).find(|segment| !segments.contains(segment));
        let capacity = first_missing.map_or(end, |segment| segment * segment_bytes);
        Self { segments, capacity, pace: (end, end, 0), ..Self::default() }
    }

    pub(super) fn note_sync(&mut self, bytes: u64) {
        self.bytes_per_sync = (7 * self.bytes_per_sync + bytes) / 8;
    }

    pub(crate) fn is_short(&self) -> bool {
        self.failure.is_some()
    }

    /// Why sends are refused, if they are.
    pub(crate) fn problem(&self) -> Option<Error> {
        self.failure.as_ref().filter(|_| self.refusing).map(|(cause, _)| full(cause))
    }
}

fn full(cause: &str) -> Error {
    let remedy = "free some space, or receive or purge messages";
    Error::new(
        ErrorCode::DiskFull,
        format!("the disk is full or cannot be written ({cause}); {remedy}"),
    )
}

impl Engine {
    fn reserve(&self, purpose: Purpose) -> u64 {
        let (segment, checkpoint) =
            (self.state.usage.segment_bytes, self.state.checkpoint_estimate());
        let second_checkpoint = self.state.derived.checkpoint_bytes;
        match purpose {
            Purpose::Grow => segment + checkpoint + 5 * second_checkpoint,
            Purpose::Rearrange => segment / 2 + checkpoint + 3 * second_checkpoint,
            Purpose::Drain => checkpoint + second_checkpoint,
        }
    }

    /// Passes if `bytes` more fit; otherwise waits for an allocation, or refuses after a failed one.
    pub(crate) fn room(&mut self, bytes: u64, purpose: Purpose) -> Step<()> {
        let through = self.tail.head() + bytes + self.reserve(purpose);
        let grows = matches!(purpose, Purpose::Grow);
        if through <= self.space.capacity {
            self.space.refusing &= !grows;
            return Ok(());
        }
        self.allocate(through);
        match &self.space.failure {
            Some((cause, _)) if self.space.jobs.is_empty() => {
                self.space.refusing |= grows;
                Err(full(cause).into())
            }
            _ => Err(Stall::Wait),
        }
    }

    /// What new messages can still take, once no more space is to be had.
    pub(crate) fn disk_left(&self) -> Option<u64> {
        let used = self.tail.head() + self.reserve(Purpose::Grow);
        self.space.is_short().then(|| self.space.capacity.saturating_sub(used))
    }

    /// Like `room`, and also waits while the disk is behind.
    pub(crate) fn room_in_turn(&mut self, bytes: u64, purpose: Purpose) -> Step<()> {
        if self.tail.is_backed_up() {
            return Err(Stall::Wait);
        }
        self.room(bytes, purpose)
    }

    /// Bytes written in the last second or two.
    fn pace(&mut self) -> u64 {
        let (head, now) = (self.tail.head(), self.now.steady);
        let (last, _, noted) = self.space.pace;
        if now >= noted + 1000 {
            self.space.pace = (head, if now >= noted + 2000 { head } else { last }, now);
        }
        head - self.space.pace.1
    }

    pub(super) fn allocate(&mut self, through: u64) {
        let resting =
            self.space.failure.as_ref().is_some_and(|(_, until)| self.now.steady < *until);
        if through <= self.space.capacity || resting || !self.space.jobs.is_empty() {
            return;
        }
        let segment = self.state.usage.segment_bytes;
        let nobody_waits = self.tail.head() + self.reserve(Purpose::Grow) <= self.space.capacity
            && through < self.space.capacity + segment;
        // Writing a segment twice pays if it spares many syncs the file's metadata.
        let pays = self.pace() < segment || self.space.bytes_per_sync < segment / MANY_SYNCS;
        let prewrite = nobody_waits && pays;
        self.space.jobs.push_back(true);
        self.outputs
            .push_back(Output::Store(StoreJob::Space(SpaceJob::Allocate { through, prewrite })));
    }

    /// Keeps space ready ahead of the writers: little on a quiet node, more on a busy one.
    pub(crate) fn allocate_ahead(&mut self) {
        let segment = self.state.usage.segment_bytes;
        let ahead = self.pace().clamp(segment / 2, 4 * segment);
        self.allocate(self.tail.head() + self.reserve(Purpose::Grow) + ahead);
    }

    pub(super) fn release_segments(&mut self, segments: Vec<u64>) {
        self.space.segments.retain(|segment| segments.binary_search(segment).is_err());
        let segment = self.state.usage.segment_bytes;
        let ahead =
            self.pace().clamp(segment, 4 * segment + 2 * self.config.tuning.checkpoint_bytes);
        // On a full disk another program could take what is deleted.
        let ahead = if self.space.is_short() { ahead.max(4 * segment) } else { ahead };
        let recycle_through = self.tail.head() + self.reserve(Purpose::Grow) + ahead;
        self.space.jobs.push_back(false);
        self.outputs.push_back(Output::Store(StoreJob::Space(SpaceJob::Release {
            segments,
            recycle_through,
        })));
    }

    pub(crate) fn on_space(&mut self, capacity: u64, failure: Option<String>) {
        let segment_bytes = self.state.usage.segment_bytes;
        let space = &mut self.space;
        space.segments.extend(space.capacity / segment_bytes..capacity / segment_bytes);
        space.capacity = space.capacity.max(capacity);
        let was_allocation = space.jobs.pop_front().unwrap_or(true);
        match failure {
            Some(cause) => {
                if space.failure.is_none() {
                    tracing::warn!("{}", full(&cause));
                }
                space.failure = Some((cause, self.now.steady + RETRY_MS));
                self.schedule.at(self.now.steady + RETRY_MS, Task::Upkeep);
            }
            None => {
                if space.failure.take().is_some() && was_allocation {
                    tracing::info!("there is disk space again");
                }
                space.refusing = false;
            }
        }
        self.room_may_have_come();
    }
}
