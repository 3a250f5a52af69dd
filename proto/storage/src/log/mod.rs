//! The engine's side of the log: it lays out frames, asks for reads and space, and decides when
//! to write a checkpoint and what to give back.

mod append;
mod cache;
mod capacity;
mod checkpoints;
mod evacuation;
mod eviction;
mod lookups;
mod reading;
mod reclaim;
mod relief;
mod reserve;
mod space;
mod victims;

use std::collections::VecDeque;

use waypost_api::{
    Error, ErrorCode, History, Incident, IncidentKind, Message, MessageId, Problem, QueueName,
    Timestamp,
};

use append::AfterSync;
pub use append::LazySync;
use cache::Cache;
use checkpoints::Checkpoints;
use lookups::Lookups;
pub use reading::Reader;
use reclaim::Reclaim;
pub use reserve::Purpose;
use space::Space;
pub use victims::DIRTY_ENTRY_BYTES;

use crate::backlog::{BacklogId, Entry, PageId};
use crate::io::{LogJob, Span, StoreEvent, StoreJob};
use crate::record::Change;
use crate::record::envelope::{self, Envelope};
use crate::state::{LogTime, State};
use crate::tail::Tail;
use crate::{LogOffset, Now, Position, SteadyTime, TimerTime};
use crate::{Recovered, Schedule, Tuning};

pub struct StorageConfig {
    pub tuning: Tuning,
    pub max_store_bytes: Option<u64>,
    pub seed: u64,
}

#[derive(Debug)]
pub enum StorageEvent<T> {
    Released(T),
    Visible { backlog: BacklogId, from: [Position; 8], below: [Position; 8] },
    Shrunk(BacklogId),
    Revised { backlog: BacklogId, position: Position },
    RetryEnded { retry: BacklogId, group: u32 },
    SpaceChanged,
    ClockStepped,
    Unstalled,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Task {
    Reclaim,
    Upkeep,
    Hurry,
    Prove,
    Tables,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Running,
    Stopping,
    Stopped,
}

pub struct Storage<T> {
    config: StorageConfig,
    state: State,
    now: Now,
    time: LogTime,
    rng: fastrand::Rng,
    schedule: Schedule<Task>,
    jobs: VecDeque<StoreJob>,
    events: VecDeque<StorageEvent<T>>,
    tail: Tail<AfterSync<T>>,
    cache: Cache,
    space: Space,
    checkpoints: Checkpoints,
    reclaim: Reclaim,
    lookups: Lookups,
    unwritten: VecDeque<(LogOffset, T)>,
    reports_through: LogOffset,
    start_end: Option<LogOffset>,
    incidents: Vec<(IncidentKind, String)>,
    life: Life,
}

impl<T> Storage<T> {
    pub fn start(config: StorageConfig, recovered: Recovered, now: Now) -> Self {
        let Recovered { mut state, end, segments, incidents, wants_checkpoint, anchored } =
            recovered;
        state.derived.page_entries = config.tuning.page_entries;
        state.backlogs.values_mut().for_each(|backlog| backlog.visible = backlog.next);
        let segment_bytes = state.usage.segment_bytes;
        let mut checkpoints = Checkpoints::new(
            state.stamps.last().map_or(LogOffset::MIN, |stamp| stamp.position),
            anchored,
        );
        checkpoints.wanted = wants_checkpoint;
        Self {
            now,
            time: state.time.resumed(now.wall),
            rng: fastrand::Rng::with_seed(config.seed),
            schedule: Schedule::default(),
            jobs: VecDeque::new(),
            events: VecDeque::new(),
            tail: Tail::new(end),
            cache: Cache::new(config.tuning.cached_bytes, segment_bytes),
            space: Space::new(segments, end, segment_bytes),
            checkpoints,
            reclaim: Reclaim::default(),
            lookups: Lookups::new(&state),
            unwritten: VecDeque::new(),
            reports_through: LogOffset::MIN,
            start_end: None,
            incidents,
            life: Life::Running,
            config,
            state,
        }
    }

    pub fn mark_started(&mut self) {
        self.start_end = Some(self.head());
        for (kind, text) in std::mem::take(&mut self.incidents) {
            self.report_incident(kind, text);
        }
    }

    pub fn start_is_synced(&self) -> bool {
        self.start_end.is_some_and(|end| end <= self.synced())
    }
    pub fn state(&self) -> &State {
        &self.state
    }
    pub fn time(&self) -> LogTime {
        self.time
    }
    pub fn clock(&self) -> TimerTime {
        self.time.clock()
    }
    pub fn head(&self) -> LogOffset {
        self.tail.head()
    }
    pub fn synced(&self) -> LogOffset {
        self.tail.synced
    }
    pub fn is_backed_up(&self) -> bool {
        self.tail.is_backed_up()
    }
    pub fn append_data(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Span {
        self.tail.data(|buffer, _| fill(buffer))
    }
    pub fn append_history(&mut self, history: &History) -> Span {
        self.tail.blob(history)
    }

    pub fn append_envelope(
        &mut self,
        id: MessageId,
        sent_at: Timestamp,
        message: &Message,
    ) -> (Envelope, Span) {
        let clock = self.clock();
        let span = self.append_data(|buffer| envelope::seal(buffer, id, sent_at, clock, message));
        (Envelope::open(self.open_frame_bytes(span)).expect("it was sealed just now"), span)
    }

    pub fn open_frame_bytes(&self, span: Span) -> &[u8] {
        self.tail.open().get(span).expect("the span lies in the open frame")
    }
    pub fn after_write(&mut self, token: T) {
        self.unwritten.push_back((self.head(), token));
    }

    pub fn prefetch(&mut self, spans: impl IntoIterator<Item = Span>) {
        let mut reader = self.reader();
        spans.into_iter().for_each(|span| reader.prefetch(span));
    }

    pub fn accepts_reads(&self) -> bool {
        self.cache.accepts_reads()
    }
    pub fn reads_are_saturated(&self) -> bool {
        self.cache.reads_are_saturated()
    }
    pub fn messages_read(&self) -> u64 {
        self.cache.messages_read
    }

    pub fn lease(&mut self, backlog: BacklogId, position: Position) -> &Entry {
        self.state.backlogs[&backlog].set_leased(position, true).expect("the entry is loaded")
    }

    pub fn unlease(&mut self, backlog: BacklogId, position: Position) -> &Entry {
        self.state.backlogs[&backlog].set_leased(position, false).expect("the entry is loaded")
    }

    pub fn set_wake(&mut self, page: PageId, wake: Option<TimerTime>) {
        self.state.set_wake(page, wake);
    }
    pub fn begin_deleting(&mut self, name: &QueueName) {
        self.state.derived.being_deleted.insert(name.clone());
    }
    pub fn end_deleting(&mut self, name: &QueueName) {
        self.state.derived.being_deleted.remove(name);
    }

    pub fn report_incident(&mut self, kind: IncidentKind, text: String) {
        if self.state.incidents.iter().all(|incident| incident.text != text) {
            tracing::error!(?kind, "{text}");
            self.record(Change::Incident(Incident { at: self.now.wall, kind, text }));
        }
    }

    pub fn report_if_damage(&mut self, error: &Error) {
        if error.code == ErrorCode::Damaged {
            self.report_incident(IncidentKind::Damage, error.message.clone());
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        let at_limit = self.store_left().filter(|left| *left < 1024).map(|_| self.store_full());
        let mut problems = Vec::new();
        problems.extend(self.space.problem().map(Problem::DiskFull));
        problems.extend(self.lookups.problem().map(Problem::TablesFailed));
        problems.extend(at_limit.map(Problem::StoreLimit));
        problems
    }

    pub fn disk_bytes(&self) -> u64 {
        self.space.segments.len() as u64 * self.state.usage.segment_bytes
    }

    pub fn set_time(&mut self, now: Now) {
        if now == self.now {
            return;
        }
        let now = Now { asleep: now.asleep.max(self.now.asleep), ..now };
        let elapsed = now.steady.since(self.now.steady).0 + (now.asleep.0 - self.now.asleep.0);
        self.time = self.time.advanced(elapsed, now.wall);
        self.now = now;
        if self.time.has_stepped_since(self.state.time) && self.life != Life::Stopped {
            self.record(Change::Time(self.time));
            self.announce();
            self.enqueue(AfterSync::ClockStepped);
        }
    }

    pub fn on_store_event(&mut self, event: StoreEvent) {
        match event {
            StoreEvent::Synced { through } => self.on_synced(through),
            StoreEvent::Written { through } => {
                while let Some((_, token)) =
                    self.unwritten.pop_front_if(|(head, _)| *head <= through)
                {
                    self.events.push_back(StorageEvent::Released(token));
                }
                return;
            }
            StoreEvent::Anchored => self.on_anchored(),
            StoreEvent::Space { capacity, failure } => self.on_space(capacity, failure),
            StoreEvent::Read(results) => self.cache.end_round(results, self.now.steady),
            StoreEvent::Indexed(result) => self.on_indexed(result),
            StoreEvent::Found(result) => self.on_found(result),
        }
        self.resume();
    }

    fn resume(&mut self) {
        self.schedule.resume();
        self.events.push_back(StorageEvent::Unstalled);
    }

    pub fn run_due_tasks(&mut self) {
        self.schedule.wake(self.now.steady);
        while let Some(task) = self.schedule.take() {
            match task {
                Task::Reclaim => {
                    if self.reclaim().is_err() {
                        self.schedule.stall(task, false)
                    }
                }
                Task::Upkeep => self.upkeep(),
                Task::Hurry => self.hurry_if_due(),
                Task::Prove => self.prove(),
                Task::Tables => {}
            }
        }
    }

    pub fn end_turn(&mut self, has_stalled_work: bool) {
        self.seal();
        if let Some((head, _)) = self.unwritten.back()
            && *head > self.reports_through
        {
            self.reports_through = *head;
            self.jobs.push_back(StoreJob::Log(LogJob::ReportWritten));
        }
        self.flush_lookups(has_stalled_work || self.schedule.has_stalled());
        self.checkpoint_if_due();
        self.allocate_ahead();
        self.jobs.extend(self.cache.start_round().map(StoreJob::Read));
        self.cache.evict(self.tail.synced, self.now.steady);
        self.state.evict_pages(self.config.tuning.cached_pages, self.cache.protected_round());
    }

    pub fn poll_job(&mut self) -> Option<StoreJob> {
        self.jobs.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<StorageEvent<T>> {
        let news = &mut self.state.news;
        self.events
            .pop_front()
            .or_else(|| news.shrunk.pop_first().map(StorageEvent::Shrunk))
            .or_else(|| {
                news.revised
                    .pop()
                    .map(|(backlog, position)| StorageEvent::Revised { backlog, position })
            })
            .or_else(|| {
                news.rested.pop().map(|(retry, group)| StorageEvent::RetryEnded { retry, group })
            })
    }

    pub fn poll_timeout(&self) -> Option<SteadyTime> {
        self.schedule.next_time(self.now.steady).filter(|_| !self.is_stopping())
    }
    pub fn mix_entropy(&mut self, fresh: u64) {
        self.rng = fastrand::Rng::with_seed(self.rng.u64(..) ^ fresh);
    }
    pub fn is_stopping(&self) -> bool {
        self.life != Life::Running
    }

    pub fn begin_stop(&mut self) {
        self.checkpoints.wanted = true;
        self.life = Life::Stopping;
    }

    /// Returns true once, when the last checkpoint is on disk.
    pub fn finish_stopping(&mut self) -> bool {
        self.hurry();
        self.seal();
        self.checkpoint_if_due();
        self.prove();
        self.seal();
        let done = self.life == Life::Stopping
            && !self.checkpoints.wanted
            && !self.checkpoints.is_writing()
            && self.tail.is_proven();
        if done {
            self.life = Life::Stopped;
        }
        done
    }

    pub fn check_invariants(&self) {
        assert!(self.synced() <= self.head());
    }
}
