//! Disk space. Segments are allocated ahead of the log, so a full disk refuses a send before
//! anything is written, and a reserve is left from which the node can be drained.

use std::collections::{BTreeSet, VecDeque};

use waypost_api::{Error, ErrorCode, Period};

use super::env::{Chore, Env};
use super::log::Log;
use super::reserve::{Purpose, Reserve};
use crate::io::{SpaceJob, StoreJob};
use crate::schedule::{Stall, Step};
use crate::units::{LogOffset, SteadyTime};

/// A full disk is asked again after this long.
const RETRY_DELAY: Period = Period::seconds(1);
/// With this many fsyncs in one segment, filling it with zeros beforehand pays off.
const MANY_SYNCS: u64 = 192;
/// By this much a checkpoint may be larger than its estimate, without its pages and keys.
const CHECKPOINT_GROWTH_BYTES: u64 = 256;

/// Knows which segments exist, and decides whether a write fits.
///
/// Invariant: a segment is released only when nothing in it is live.
pub(crate) struct Space {
    segments: BTreeSet<u64>,
    /// The log can grow up to here without an allocation.
    capacity: LogOffset,
    /// The jobs that the store has not answered yet, oldest first.
    in_flight: VecDeque<JobKind>,
    /// Set while the disk refuses to give more space.
    shortage: Option<Shortage>,
    /// The offset that the last allocation was to reach.
    wanted: LogOffset,
    /// The store could not reuse the segments that were last released, as during a backup.
    recycling_failed: bool,
    /// A body file waits for room, so the log holds little more than its reserve.
    is_frugal: bool,
    copying: Option<Copying>,
    write_rate: WriteRate,
    /// A moving average.
    bytes_per_sync: u64,
    /// The engine has yet to be told of the store's last answer.
    has_changed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum JobKind {
    Allocate,
    Release { recycle_through: LogOffset },
    Trim,
}

struct Shortage {
    cause: String,
    retry_at: SteadyTime,
    /// New messages were refused for this purpose, and none for it has fitted since.
    refusing: Option<Purpose>,
}

/// The space that a running evacuation has claimed.
#[derive(Clone, Copy)]
struct Copying {
    /// No segment from this one on may be freed meanwhile. A copy there can lose its only entry,
    /// and then be given to another entry that shared the original.
    first_segment: u64,
    /// The most that is still to be written.
    bytes_left: u64,
}

/// Measures how fast the log grows.
struct WriteRate {
    /// The log's end at `noted_at`.
    latest: LogOffset,
    /// The log's end about a second before that.
    earlier: LogOffset,
    noted_at: SteadyTime,
}

impl WriteRate {
    /// The bytes written in the last second or two.
    fn recent_bytes(&mut self, head: LogOffset, now: SteadyTime) -> u64 {
        let elapsed = now.since(self.noted_at);
        if elapsed >= Period::seconds(1) {
            self.earlier = if elapsed >= Period::seconds(2) { head } else { self.latest };
            self.latest = head;
            self.noted_at = now;
        }
        head - self.earlier
    }
}

fn disk_full(cause: &str) -> Error {
    let remedy = "free some space, or receive or purge messages";
    Error::new(
        ErrorCode::DiskFull,
        format!("the disk is full or cannot be written ({cause}); {remedy}"),
    )
}

impl Space {
    /// For a log that ends at `end`, with `segments` on disk.
    pub(crate) fn new(segments: BTreeSet<u64>, end: LogOffset, segment_bytes: u64) -> Self {
        let mut first_missing = end.segment(segment_bytes);
        while segments.contains(&first_missing) {
            first_missing += 1;
        }
        Self {
            segments,
            capacity: LogOffset::start_of_segment(first_missing, segment_bytes),
            in_flight: VecDeque::new(),
            shortage: None,
            wanted: LogOffset::MIN,
            recycling_failed: false,
            is_frugal: false,
            copying: None,
            write_rate: WriteRate { latest: end, earlier: end, noted_at: SteadyTime::MIN },
            bytes_per_sync: 0,
            has_changed: false,
        }
    }

    pub(crate) fn segments(&self) -> &BTreeSet<u64> {
        &self.segments
    }

    /// The segments below the log's end in which nothing is live.
    pub(crate) fn dead_segments(&self, log: &Log) -> impl Iterator<Item = u64> {
        let kept_from = self.copying.map_or(log.head_segment(), |copying| copying.first_segment);
        let closed = self.segments.range(..kept_from).copied();
        closed.filter(|segment| log.state().usage.live_bytes(*segment) == 0)
    }

    pub(crate) fn note_sync(&mut self, bytes: u64) {
        self.bytes_per_sync = (7 * self.bytes_per_sync + bytes) / 8;
    }

    /// Whether the disk has refused to give more space.
    pub(crate) fn is_short(&self) -> bool {
        self.shortage.is_some()
    }

    pub(crate) fn has_jobs_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether emptying segments would only use up the space that is left.
    pub(crate) fn cannot_recycle(&self) -> bool {
        self.is_short() && self.recycling_failed
    }

    /// Why sends are refused, if they are.
    pub(crate) fn problem(&self) -> Option<Error> {
        let shortage = self.shortage.as_ref()?;
        shortage.refusing.map(|_| disk_full(&shortage.cause))
    }

    pub(crate) fn reserve(&self, log: &Log) -> Reserve {
        Reserve {
            segment: log.segment_bytes(),
            next_checkpoint: log.state().checkpoint_estimate(),
            bare_checkpoint: log.state().bare_checkpoint_estimate() + CHECKPOINT_GROWTH_BYTES,
            evacuation: self.copying.map_or(0, |copying| copying.bytes_left),
        }
    }

    /// The allocated space beyond the log's end.
    pub(crate) fn free_bytes(&self, log: &Log) -> u64 {
        self.capacity.beyond(log.head())
    }

    pub(crate) fn checkpoint_fits(&self, log: &Log) -> bool {
        log.state().checkpoint_estimate() <= self.free_bytes(log)
    }

    /// How far the log must be allocated for a write of `bytes`.
    fn end_with_reserve(&self, bytes: u64, purpose: Purpose, log: &Log) -> LogOffset {
        // `bytes` can be a peer's announcement.
        log.head().saturating_add(bytes).saturating_add(self.reserve(log).before(purpose))
    }

    /// Passes if `bytes` more fit. Otherwise it waits for an allocation, and refuses if that fails.
    pub(crate) fn try_reserve(
        &mut self,
        bytes: u64,
        purpose: Purpose,
        log: &Log,
        env: &mut Env,
    ) -> Step<()> {
        let through = self.end_with_reserve(bytes, purpose, log);
        if through <= self.capacity {
            if let Some(shortage) = &mut self.shortage {
                shortage.refusing.take_if(|refused| *refused == purpose);
            }
            return Ok(());
        }
        self.allocate(through, log, env);
        match &self.shortage {
            Some(shortage) if self.in_flight.is_empty() => Err(disk_full(&shortage.cause).into()),
            _ => Err(Stall::Wait),
        }
    }

    /// Whether a removal of `bytes` fits once nothing can be reclaimed. The space that is kept for
    /// copying is of no use then, and only removals can change that.
    pub(crate) fn fits_last_resort(&self, bytes: u64, log: &Log) -> bool {
        bytes + self.reserve(log).floor() <= self.free_bytes(log)
    }

    /// Notes that a write was refused for good. Only refused messages count as a problem.
    pub(crate) fn note_refusal(&mut self, purpose: Purpose) {
        if let (Some(shortage), Purpose::Forward | Purpose::Grow) = (&mut self.shortage, purpose) {
            shortage.refusing = Some(purpose);
        }
    }

    /// What writes for `purpose` can still take, once no more space is to be had.
    pub(crate) fn left_for(&self, purpose: Purpose, log: &Log) -> Option<u64> {
        let left = || self.free_bytes(log).saturating_sub(self.reserve(log).before(purpose));
        self.is_short().then(left)
    }

    pub(crate) fn has_room(&self, bytes: u64, purpose: Purpose, log: &Log) -> bool {
        self.left_for(purpose, log).is_none_or(|left| left > bytes)
    }

    /// Keeps `bytes` from other writers, for an evacuation that copies to the log's end.
    pub(crate) fn begin_copying(&mut self, bytes: u64, log: &Log) {
        assert!(self.copying.is_none(), "one evacuation copies at a time");
        self.copying = Some(Copying { first_segment: log.head_segment(), bytes_left: bytes });
    }

    pub(crate) fn note_copied(&mut self, bytes: u64) {
        let copying = self.copying.as_mut().expect("an evacuation is copying");
        // The claim was an estimate.
        copying.bytes_left = copying.bytes_left.saturating_sub(bytes);
    }

    pub(crate) fn end_copying(&mut self) {
        self.copying = None;
    }

    /// Asks for segments up to `through`, unless a job is in flight or the disk has just refused.
    pub(crate) fn allocate(&mut self, through: LogOffset, log: &Log, env: &mut Env) {
        let now = env.now.steady;
        let is_backing_off = self.shortage.as_ref().is_some_and(|shortage| now < shortage.retry_at);
        if through <= self.capacity || is_backing_off || self.has_jobs_in_flight() {
            return;
        }
        let segment = log.segment_bytes();
        let nobody_waits = self.end_with_reserve(0, Purpose::Grow, log) <= self.capacity
            && through < self.capacity + segment;
        // An fsync in a file that was filled before need not update the file's metadata. That is
        // worth writing the segment twice if the disk is mostly idle, or the fsyncs are many.
        let pays_off = self.write_rate.recent_bytes(log.head(), now) < segment
            || self.bytes_per_sync < segment / MANY_SYNCS;
        self.wanted = through;
        self.in_flight.push_back(JobKind::Allocate);
        let prewrite = nobody_waits && pays_off;
        env.submit(StoreJob::Space(SpaceJob::Allocate { through, prewrite }));
    }

    /// Asks a full disk for one more segment. Lanes that were told to wait do not ask again by
    /// themselves, so nothing else might notice that there is space again.
    pub(crate) fn probe_full_disk(&mut self, log: &Log, env: &mut Env) {
        let Some(shortage) = &self.shortage else { return };
        if env.now.steady < shortage.retry_at {
            env.schedule.at(shortage.retry_at, Chore::Upkeep);
        } else {
            self.allocate(self.capacity + 1, log, env);
        }
    }

    /// Asks a full disk for what it last refused, without waiting out the pause after that refusal.
    pub(crate) fn ask_again(&mut self, log: &Log, env: &mut Env) {
        if let Some(shortage) = &mut self.shortage {
            shortage.retry_at = env.now.steady;
            self.allocate(self.wanted.max(self.capacity + 1), log, env);
        }
    }

    /// Keeps space ready ahead of the writers: little on a quiet node, more on a busy one.
    pub(crate) fn allocate_ahead(&mut self, log: &Log, env: &mut Env) {
        let segment = log.segment_bytes();
        let recent = self.write_rate.recent_bytes(log.head(), env.now.steady);
        let ahead = if self.is_frugal { 0 } else { recent.min(4 * segment) };
        self.allocate(self.end_with_spare(ahead, log), log, env);
    }

    /// How far the log must be allocated to have `bytes` to spare, and at least half a segment.
    fn end_with_spare(&self, bytes: u64, log: &Log) -> LogOffset {
        self.end_with_reserve(bytes.max(log.segment_bytes() / 2), Purpose::Grow, log)
    }

    /// Says whether a body file waits for room.
    pub(crate) fn set_frugal(&mut self, is_frugal: bool) {
        self.is_frugal = is_frugal;
    }

    /// Has the store delete the empty segments that a quiet node would not have allocated.
    pub(crate) fn trim(&mut self, log: &Log, env: &mut Env) {
        assert!(!self.has_jobs_in_flight(), "an earlier answer would count the segments again");
        let size = log.segment_bytes();
        let first_spare = self.end_with_spare(0, log).segment(size) + 1;
        let from = LogOffset::start_of_segment(first_spare, size);
        if from < self.capacity {
            let spare = first_spare..self.capacity.segment(size);
            self.segments.retain(|segment| !spare.contains(segment));
            self.capacity = from;
            self.wanted = self.wanted.min(from);
            self.in_flight.push_back(JobKind::Trim);
            env.submit(StoreJob::Space(SpaceJob::Trim { from }));
        }
    }

    /// Has the store reuse or delete `segments`.
    pub(crate) fn release(&mut self, segments: Vec<u64>, log: &Log, env: &mut Env) {
        for segment in &segments {
            let live = log.state().usage.live_bytes(*segment);
            assert_eq!(live, 0, "segment {segment} is still needed");
            assert!(*segment < log.head_segment(), "the log ends in segment {segment}");
            self.segments.remove(segment);
        }
        let segment = log.segment_bytes();
        let recent = self.write_rate.recent_bytes(log.head(), env.now.steady);
        let mut ahead = recent.clamp(segment, 2 * segment + 2 * env.config.tuning.checkpoint_bytes);
        if self.is_frugal {
            ahead = 0;
        } else if self.is_short() {
            // On a full disk, another program could take the space of what is deleted.
            ahead = ahead.max(4 * segment);
        }
        let recycle_through = self.end_with_spare(ahead, log).max(self.wanted);
        self.in_flight.push_back(JobKind::Release { recycle_through });
        env.submit(StoreJob::Space(SpaceJob::Release { segments, recycle_through }));
    }

    /// Takes the store's answer to the oldest job in flight.
    pub(crate) fn on_answer(
        &mut self,
        capacity: LogOffset,
        failure: Option<String>,
        log: &Log,
        env: &mut Env,
    ) {
        let job = self.in_flight.pop_front().expect("the store answers each job once");
        let size = log.segment_bytes();
        self.segments.extend(self.capacity.segment(size)..capacity.segment(size));
        if capacity > self.capacity {
            self.capacity = capacity;
            self.recycling_failed = false;
        } else if let JobKind::Release { recycle_through } = job {
            self.recycling_failed = capacity < recycle_through;
        }
        match (failure, job) {
            (Some(cause), _) => self.begin_shortage(cause, env),
            (None, JobKind::Allocate) => {
                if self.shortage.take().is_some() {
                    tracing::info!("there is disk space again");
                }
            }
            (None, JobKind::Trim) => {
                // If the body does not take the space, the log may ask for it again at once.
                if let Some(shortage) = &mut self.shortage {
                    shortage.retry_at = env.now.steady;
                }
            }
            (None, JobKind::Release { .. }) => {
                // A few recycled segments do not end a shortage.
                let ample = self.end_with_reserve(self.reserve(log).unit(), Purpose::Grow, log);
                if self.capacity >= ample.max(self.wanted) {
                    self.shortage = None;
                }
            }
        }
        self.has_changed = true;
    }

    fn begin_shortage(&mut self, cause: String, env: &mut Env) {
        if self.shortage.is_none() {
            tracing::warn!("{}", disk_full(&cause));
        }
        let refusing = self.shortage.as_ref().and_then(|earlier| earlier.refusing);
        let retry_at = env.now.steady + RETRY_DELAY;
        self.shortage = Some(Shortage { cause, retry_at, refusing });
        env.schedule.at(retry_at, Chore::Upkeep);
    }

    /// Whether the store has answered a job since the last call.
    pub(crate) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}
