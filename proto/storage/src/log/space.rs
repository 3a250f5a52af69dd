//! Disk space. It is allocated ahead of the log, so a full disk refuses a send before anything is
//! written, and a reserve is left from which the node can be drained.

use std::collections::{BTreeSet, VecDeque};

use crate::io::{SpaceJob, StoreJob};
use waypost_api::{Error, ErrorCode};

use super::reserve::{Purpose, Reserve};
use super::{Storage, Task};
use crate::{LogOffset, Stall, SteadyTime, Step};
use waypost_api::Period;

const RETRY_MS: Period = Period(1000);
/// In one segment.
const MANY_SYNCS: u64 = 192;
/// By this much a checkpoint may be larger than its estimate, without its pages and keys.
const CHECKPOINT_GROWTH_BYTES: u64 = 256;

enum Job {
    Allocate,
    Release { recycle_through: LogOffset },
}

#[derive(Default)]
pub(crate) struct Space {
    pub(crate) segments: BTreeSet<u64>,
    pub(super) capacity: LogOffset,
    /// The jobs that the store has not answered yet.
    jobs: VecDeque<Job>,
    /// Why the last allocation fell short, and when to try again.
    failure: Option<(String, SteadyTime)>,
    /// The position that the last allocation was to reach.
    wanted: LogOffset,
    /// New messages were refused for this purpose, and none for it has fitted since.
    refusing: Option<Purpose>,
    /// The store could not reuse the segments that were last released, as during a backup.
    cannot_recycle: bool,
    /// The log's end one and two seconds ago, and when that was noted.
    pace: (LogOffset, LogOffset, SteadyTime),
    /// A moving average.
    bytes_per_sync: u64,
}

impl Space {
    pub(crate) fn new(segments: BTreeSet<u64>, end: LogOffset, segment_bytes: u64) -> Self {
        let first_missing = (end / segment_bytes..).find(|segment| !segments.contains(segment));
        let capacity = first_missing.map_or(end, |segment| LogOffset(segment * segment_bytes));
        Self { segments, capacity, pace: (end, end, SteadyTime::MIN), ..Self::default() }
    }

    pub(super) fn note_sync(&mut self, bytes: u64) {
        self.bytes_per_sync = (7 * self.bytes_per_sync + bytes) / 8;
    }

    /// Whether the disk has refused to give more space.
    pub(crate) fn is_short(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Whether emptying segments would only use up the space that is left.
    pub(super) fn cannot_recycle(&self) -> bool {
        self.is_short() && self.cannot_recycle
    }

    /// Why sends are refused, if they are.
    pub(crate) fn problem(&self) -> Option<Error> {
        self.failure.as_ref().filter(|_| self.refusing.is_some()).map(|(cause, _)| full(cause))
    }
}

fn full(cause: &str) -> Error {
    let remedy = "free some space, or receive or purge messages";
    Error::new(
        ErrorCode::DiskFull,
        format!("the disk is full or cannot be written ({cause}); {remedy}"),
    )
}

impl<T> Storage<T> {
    pub(super) fn reserve(&self) -> Reserve {
        Reserve {
            segment: self.state.usage.segment_bytes,
            next_checkpoint: self.state.checkpoint_estimate(),
            bare_checkpoint: self.state.bare_checkpoint_estimate() + CHECKPOINT_GROWTH_BYTES,
            evacuation: self.reclaim.copying.map_or(0, |copying| copying.bytes_left),
        }
    }

    /// The allocated space beyond the log's end.
    pub(super) fn free_bytes(&self) -> u64 {
        self.space.capacity.beyond(self.tail.head())
    }

    /// Where the log must be allocated to for a write of `bytes`.
    fn end_with_reserve(&self, bytes: u64, purpose: Purpose) -> LogOffset {
        self.tail.head() + bytes + self.reserve().before(purpose)
    }

    /// Passes if `bytes` more fit. Otherwise it waits for an allocation, and if that fails for a
    /// round of relief. It refuses when neither makes room.
    pub fn reserve_space(&mut self, bytes: u64, purpose: Purpose) -> Step<()> {
        let through = self.end_with_reserve(bytes, purpose);
        if through <= self.space.capacity {
            self.space.refusing.take_if(|refused| *refused == purpose);
            return Ok(());
        }
        self.allocate(through);
        let failure = self.space.failure.as_ref().filter(|_| !self.space.has_jobs());
        let Some(error) = failure.map(|(cause, _)| full(cause)) else { return Err(Stall::Wait) };
        if self.relieve(purpose) {
            return Err(Stall::Wait);
        }
        match purpose {
            // The room for copying is of no use now, and only removals can change that.
            Purpose::Drain if bytes + self.reserve().floor() <= self.free_bytes() => return Ok(()),
            Purpose::Forward | Purpose::Grow => self.space.refusing = Some(purpose),
            _ => {}
        }
        Err(error.into())
    }

    /// Whether to make a write that can be left out on a full disk. It never waits.
    pub fn disk_has_room(&self, bytes: u64, purpose: Purpose) -> bool {
        self.disk_left(purpose).is_none_or(|left| left > bytes)
    }

    /// What writes for `purpose` can still take, once no more space is to be had.
    pub fn disk_left(&self, purpose: Purpose) -> Option<u64> {
        let left = || self.free_bytes().saturating_sub(self.reserve().before(purpose));
        self.space.is_short().then(left)
    }

    /// Like `room`, and also waits while the disk is behind.
    pub fn reserve_space_with_backpressure(&mut self, bytes: u64, purpose: Purpose) -> Step<()> {
        if self.tail.is_backed_up() {
            return Err(Stall::Wait);
        }
        self.reserve_space(bytes, purpose)
    }

    /// Bytes written in the last second or two.
    fn pace(&mut self) -> u64 {
        let (head, now) = (self.tail.head(), self.now.steady);
        let (last, _, noted) = self.space.pace;
        if now >= noted + Period(1000) {
            self.space.pace = (head, if now >= noted + Period(2000) { head } else { last }, now);
        }
        head - self.space.pace.1
    }

    pub(super) fn allocate(&mut self, through: LogOffset) {
        let resting =
            self.space.failure.as_ref().is_some_and(|(_, until)| self.now.steady < *until);
        if through <= self.space.capacity || resting || !self.space.jobs.is_empty() {
            return;
        }
        let segment = self.state.usage.segment_bytes;
        let nobody_waits = self.end_with_reserve(0, Purpose::Grow) <= self.space.capacity
            && through < self.space.capacity + segment;
        // Writing a segment twice pays if it spares many syncs the file's metadata.
        let pays = self.pace() < segment || self.space.bytes_per_sync < segment / MANY_SYNCS;
        let prewrite = nobody_waits && pays;
        self.space.wanted = through;
        self.space.jobs.push_back(Job::Allocate);
        self.jobs.push_back(StoreJob::Space(SpaceJob::Allocate { through, prewrite }));
    }

    /// Asks a full disk for one more segment. Lanes that were told to wait do not ask again by
    /// themselves, so nothing else might notice that there is space again.
    pub(super) fn probe_full_disk(&mut self) {
        match self.space.failure {
            Some((_, retry_at)) if self.now.steady < retry_at => {
                self.schedule.at(retry_at, Task::Upkeep)
            }
            Some(_) => self.allocate(self.space.capacity + 1),
            None => {}
        }
    }

    /// Keeps space ready ahead of the writers: little on a quiet node, more on a busy one.
    pub(crate) fn allocate_ahead(&mut self) {
        let segment = self.state.usage.segment_bytes;
        let ahead = self.pace().clamp(segment / 2, 4 * segment);
        self.allocate(self.end_with_reserve(ahead, Purpose::Grow));
    }

    pub(super) fn release_segments(&mut self, segments: Vec<u64>) {
        self.space.segments.retain(|segment| segments.binary_search(segment).is_err());
        let segment = self.state.usage.segment_bytes;
        let ahead =
            self.pace().clamp(segment, 2 * segment + 2 * self.config.tuning.checkpoint_bytes);
        // On a full disk another program could take what is deleted.
        let ahead = if self.space.is_short() { ahead.max(4 * segment) } else { ahead };
        let recycle_through = self.end_with_reserve(ahead, Purpose::Grow).max(self.space.wanted);
        self.space.jobs.push_back(Job::Release { recycle_through });
        self.jobs.push_back(StoreJob::Space(SpaceJob::Release { segments, recycle_through }));
    }

    pub(crate) fn on_space(&mut self, capacity: LogOffset, failure: Option<String>) {
        let segment_bytes = self.state.usage.segment_bytes;
        let ample = self.end_with_reserve(self.reserve().unit(), Purpose::Grow);
        let space = &mut self.space;
        space.segments.extend(space.capacity / segment_bytes..capacity / segment_bytes);
        let (job, has_grown) = (space.jobs.pop_front(), capacity > space.capacity);
        space.capacity = space.capacity.max(capacity);
        space.cannot_recycle = !has_grown
            && match job {
                Some(Job::Release { recycle_through }) => capacity < recycle_through,
                _ => space.cannot_recycle,
            };
        match failure {
            Some(cause) => {
                if space.failure.is_none() {
                    tracing::warn!("{}", full(&cause));
                }
                space.failure = Some((cause, self.now.steady + RETRY_MS));
                self.schedule.at(self.now.steady + RETRY_MS, Task::Upkeep);
            }
            // A few recycled segments do not end a shortage.
            None if matches!(job, Some(Job::Release { .. }))
                && space.capacity < ample.max(space.wanted) => {}
            None => {
                if space.failure.take().is_some() && matches!(job, Some(Job::Allocate)) {
                    tracing::info!("there is disk space again");
                }
                space.refusing = None;
            }
        }
        self.events.push_back(super::StorageEvent::SpaceChanged);
    }
}
