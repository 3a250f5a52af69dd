//! The engine: every decision of a node, with no I/O.
//!
//! The caller passes what has happened to [`Engine::handle`], then calls [`Engine::turn`], carries
//! out what [`Engine::poll_output`] yields, and comes back with more or at
//! [`Engine::poll_timeout`]. The same inputs always give the same outputs.

mod access;
mod clients;
mod commit;
mod dispatch;
mod find;
mod journals;
mod keys;
mod outcome;
mod receipts;
mod schedule;
mod sending;
mod sessions;
mod status;
mod timers;
mod tokens;
mod transfer;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use clients::{Asker, Client};
pub(crate) use find::{Haul, Matching};
pub(crate) use outcome::{Subject, Target};
pub(crate) use receipts::Fate;
use schedule::Schedule;
pub(crate) use schedule::{Stall, Step, Task};

use crate::io::{ClientId, Config, Input, Now, Output};
use crate::lane::Lanes;
use crate::log::{AfterSync, Cache, Checkpoints, Lookups, Reclaim, Space, Tail};
use crate::peer::Peers;
use crate::queue::Queues;
use waypost_api::Totals;
use waypost_api::{MachineName, Period, Timestamp};
use waypost_storage::Epoch;
use waypost_storage::Recovered;
use waypost_storage::backlog::BacklogId;
use waypost_storage::io::{StoreEvent, StoreJob};
use waypost_storage::record::Change;
use waypost_storage::state::{LogTime, State};

/// After this many tasks a turn ends, so that inputs and outputs get their share of the time.
const TASKS_PER_TURN: usize = 2048;

/// One node's state and decisions.
pub struct Engine {
    pub(crate) config: Config,
    pub(crate) state: State,
    pub(crate) now: Now,
    pub(crate) time: LogTime,
    pub(crate) rng: fastrand::Rng,
    pub(crate) schedule: Schedule,
    pub(crate) outputs: VecDeque<Output>,
    pub(crate) tail: Tail,
    pub(crate) cache: Cache,
    pub(crate) space: Space,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) reclaim: Reclaim,
    pub(crate) lookups: Lookups,
    pub(crate) queues: Queues,
    pub(crate) lanes: Lanes,
    pub(crate) peers: Peers,
    pub(crate) clients: BTreeMap<ClientId, Client>,
    pub(crate) totals: Totals,
    transfers: transfer::Transfers,
    /// Where the record of this start ends. Until it is on disk no peer hears of the run, since a
    /// run that a power cut takes back would look like a rollback.
    run_recorded: u64,
    /// Messages numbered since the start.
    numbered: u64,
    started_at: Timestamp,
    problems: BTreeMap<&'static str, String>,
    /// See [`Input::MemoryShort`].
    is_short_of_memory: bool,
    /// For each sender, since the start.
    dropped_receipts: BTreeMap<MachineName, u64>,
    /// Backlogs whose timers have met a full or failing disk, with the reading of the timer clock
    /// at which they are tried again.
    postponed_timers: BTreeMap<BacklogId, u64>,
    life: Life,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Running,
    Stopping,
    Stopped,
}

impl Engine {
    pub fn start(config: Config, recovered: Recovered, now: Now) -> Self {
        let Recovered { mut state, end, segments, incidents, wants_checkpoint, anchored } =
            recovered;
        state.derived.page_entries = config.tuning.page_entries;
        state.backlogs.values_mut().for_each(|backlog| backlog.visible = backlog.next);
        let segment_bytes = state.usage.segment_bytes;
        let mut rng = fastrand::Rng::with_seed(config.seed);
        let mut engine = Self {
            now,
            time: state.time.resumed(now.wall),
            schedule: Schedule::default(),
            outputs: VecDeque::new(),
            tail: Tail::new(end),
            cache: Cache::new(config.tuning.cached_bytes, segment_bytes),
            space: Space::new(segments, end, segment_bytes),
            checkpoints: Checkpoints::new(
                state.stamps.last().map_or(0, |stamp| stamp.position),
                anchored,
            ),
            reclaim: Reclaim::default(),
            lookups: Lookups::new(&state),
            queues: Queues::new(&mut rng),
            lanes: Lanes::default(),
            peers: Peers::default(),
            clients: BTreeMap::new(),
            totals: Totals::default(),
            transfers: transfer::Transfers::default(),
            run_recorded: 0,
            numbered: 0,
            started_at: now.wall,
            problems: BTreeMap::new(),
            is_short_of_memory: false,
            dropped_receipts: BTreeMap::new(),
            postponed_timers: BTreeMap::new(),
            life: Life::Running,
            rng,
            config,
            state,
        };
        engine.begin_run();
        engine.resume_postponed_timers();
        engine.checkpoints.wanted |= wants_checkpoint;
        incidents.into_iter().for_each(|(kind, text)| engine.report(kind, text));
        engine.turn(now);
        engine
    }

    fn begin_run(&mut self) {
        let (name, former) = (self.config.name.clone(), self.state.senders.first().cloned());
        let epoch = Epoch(self.rng.u64(..));
        self.record(Change::Started { name: name.clone(), epoch });
        if let Some(former) = former.filter(|former| *former != name) {
            // The former name may be a member's, so only an operator can make it an alias.
            tracing::warn!(
                "this node is now {name}, and {former} means another machine; if no member is named \
                 {former}, `waypost peer alias {former} {name}` keeps its addresses working"
            );
            self.record(Change::Alias { alias: name.into(), name: None });
        }
        self.raise_fences();
        self.declare_queues();
        let revocations = std::mem::take(&mut self.config.revocations);
        self.revoke(revocations);
        self.call_known_peers();
        self.trim_journals();
        self.run_recorded = self.tail.head();
        self.after_sync(AfterSync::Run(Task::Sessions));
    }

    pub(crate) fn is_run_on_disk(&self) -> bool {
        self.tail.synced >= self.run_recorded
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        self.set_time(now);
        match input {
            Input::Store(event) => self.on_store(event),
            _ if self.is_stopping() => {}
            Input::ClientOpened { client, caller } => self.open_client(client, caller, None),
            Input::Request { client, id, command } => {
                self.on_request(Asker { client, id }, command)
            }
            Input::ClientClosed { client } => self.close_client(client),
            Input::LinkOpened { link, opened } => self.on_link_opened(link, opened),
            Input::LinkFrame { link, frame } => self.on_link_frame(link, frame),
            Input::LinkClosed { link, cause } => self.on_link_closed(link, cause),
            Input::DialFailed { dial, failure } => self.on_dial_failed(dial, failure),
            Input::Tunnel { tunnel, piece } => self.send_piece(tunnel, piece),
            Input::Revocations(entries) => self.revoke(entries),
            Input::Enrolment(event) => self.on_enrolment_event(event),
            Input::Incident { kind, text } => self.report(kind, text),
            Input::Problem { topic, text: Some(text) } => drop(self.problems.insert(topic, text)),
            Input::Problem { topic, text: None } => drop(self.problems.remove(topic)),
            Input::MemoryShort(is_short) => {
                self.is_short_of_memory = is_short;
                self.schedule.resume();
            }
            Input::Entropy(fresh) => self.rng = fastrand::Rng::with_seed(self.rng.u64(..) ^ fresh),
            Input::Stop => self.stop(),
        }
    }

    /// Does the work that the inputs and the time call for. Its changes share one frame of the log.
    pub fn turn(&mut self, now: Now) {
        self.set_time(now);
        self.schedule.wake(now.steady);
        if self.is_stopping() {
            return self.finish_stopping();
        }
        self.run_tasks();
        self.seal();
        self.ask_for_write_report();
        // First, or checkpoints that follow each other would keep the tables from catching up.
        self.flush_lookups();
        self.checkpoint_if_due();
        self.allocate_ahead();
        self.flush_links();
        self.set_timer_alarm();
        if let Some(spans) = self.cache.start_round() {
            self.outputs.push_back(Output::Store(StoreJob::Read(spans)));
        }
        self.cache.evict(self.tail.synced, now.steady);
        self.state.evict_pages(self.config.tuning.cached_pages, self.cache.protected_round());
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// When `turn` is next due, as a reading of [`Now::steady`]. It may be in the past.
    pub fn poll_timeout(&self) -> Option<u64> {
        self.schedule.next_time(self.now.steady).filter(|_| !self.is_stopping())
    }

    fn set_time(&mut self, now: Now) {
        if now == self.now {
            return;
        }
        // The time asleep is the difference of two readings, which may come out too small.
        let now = Now { asleep: now.asleep.max(self.now.asleep), ..now };
        let elapsed = now.steady.saturating_sub(self.now.steady) + (now.asleep - self.now.asleep);
        self.time = self.time.advanced(elapsed, now.wall);
        self.now = now;
        // The next start would take a step that is not in the log for time during which the node
        // was off.
        if self.time.has_stepped_since(self.state.time) && self.life != Life::Stopped {
            self.record(Change::Time(self.time));
            self.after_sync(AfterSync::Run(Task::Timers));
        }
    }

    /// A steady reading as a time of day.
    pub(crate) fn wall_at(&self, steady: u64) -> Timestamp {
        Timestamp((self.now.wall.0 + steady).saturating_sub(self.now.steady))
    }

    /// The steady reading after `period`.
    pub(crate) fn deadline(&self, period: Period) -> u64 {
        self.now.steady + period.min(Period::MAX).0
    }

    fn on_store(&mut self, event: StoreEvent) {
        match event {
            StoreEvent::Synced { through } => self.on_synced(through),
            StoreEvent::Written { through } => return self.on_written(through),
            StoreEvent::Anchored => self.on_anchored(),
            StoreEvent::Space { capacity, failure } => self.on_space(capacity, failure),
            StoreEvent::Read(results) => self.cache.end_round(results, self.now.steady),
            StoreEvent::Indexed(result) => self.on_indexed(result),
            StoreEvent::Found(result) => self.on_found(result),
        }
        self.schedule.resume();
    }

    fn run_tasks(&mut self) {
        self.spread_news();
        for _ in 0..TASKS_PER_TURN {
            let Some(task) = self.schedule.take() else { break };
            let starved = self.cache.is_overasked();
            if let Err(stall) = self.run(&task) {
                debug_assert!(
                    matches!(stall, Stall::Wait),
                    "{task:?} must answer a refusal itself"
                );
                self.schedule.stall(task, starved);
            }
            self.spread_news();
        }
    }

    fn run(&mut self, task: &Task) -> Step<()> {
        match task {
            Task::Client(client) => return self.serve_client(*client),
            Task::Queue(path) => return self.serve_queue(path),
            Task::Journal(journal) => return self.trim_journal(*journal),
            Task::Lane(lane) => return self.tend_lane(*lane),
            Task::Transmit(link) => return self.transmit(*link),
            Task::Inbox(link) => return self.empty_inbox(*link),
            Task::Parked => return self.answer_parked(),
            Task::Timers => return self.fire_timers(),
            Task::Transfer(job) => return self.advance_transfer(*job),
            Task::Reclaim => return self.reclaim(),
            Task::Peer(name) => self.tend_peer(name),
            Task::Liveness(link) => self.check_link(*link),
            Task::Slots(link) => self.fill_slots(*link),
            Task::Grants => self.give_grants(),
            Task::Leases => self.expire_leases(),
            Task::Watchers => self.answer_watchers(),
            Task::Sessions => self.expire_sessions(),
            Task::Upkeep => self.upkeep(),
            Task::Hurry => self.hurry_if_due(),
            Task::Prove => self.prove(),
            // The end of the turn does it.
            Task::Tables => {}
        }
        Ok(())
    }

    /// Wakes whoever waits for what the last changes did.
    fn spread_news(&mut self) {
        while let Some(backlog) = self.state.news.shrunk.pop_first() {
            match self.state.lane_key(backlog) {
                Some(_) => self.on_lane_shrunk(backlog),
                None => self.on_queue_shrunk(backlog),
            }
            match self.state.backlogs.get(&backlog).and_then(|backlog| backlog.path()) {
                Some(path) => self.queue_may_admit_more(path.name.clone()),
                None => self.room_may_have_come(),
            }
        }
        while let Some((backlog, position)) = self.state.news.revised.pop() {
            self.reoffer(backlog, position);
        }
        while let Some((retry, group)) = self.state.news.rested.pop() {
            self.on_group_rested(retry, group);
        }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.life != Life::Running
    }

    fn stop(&mut self) {
        self.run_tasks();
        self.release_all_leases();
        self.close_links();
        self.checkpoints.wanted = true;
        self.life = Life::Stopping;
    }

    fn finish_stopping(&mut self) {
        self.hurry();
        self.seal();
        self.checkpoint_if_due();
        self.prove();
        self.seal();
        let done =
            !self.checkpoints.wanted && !self.checkpoints.is_writing() && self.tail.is_proven();
        if done && self.life == Life::Stopping {
            self.life = Life::Stopped;
            self.outputs.push_back(Output::Stopped);
        }
    }
}
