//! Driving the storage: the time, the store's answers, the beginning and end of a turn, and stopping.

use super::{Life, Storage};
use crate::io::{BodyEvent, StoreEvent, StoreJob};
use crate::parts::env::{Chore, StorageConfig};
use crate::parts::event::StorageEvent;
use crate::parts::reclaim::{evict_if_over_limits, expect_garbage};
use crate::parts::reserve::Purpose;
use crate::schedule::Stall;
use crate::state::StateEvent;
use crate::units::{Now, SteadyTime};

impl<T> Storage<T> {
    /// Moves the clocks on. Call it before each input and each turn.
    pub fn set_time(&mut self, now: Now) {
        let before = self.env.now;
        if now == before {
            return;
        }
        // The time asleep is the difference of two readings, which may come out too small.
        let now = Now { asleep: now.asleep.max(before.asleep), ..now };
        self.log.advance_time(now.since(before), now.wall);
        self.env.now = now;
        // The next start would mistake a step that is not in the log for time during which the node
        // was off.
        if self.time().has_stepped_since(self.state().time) && self.life != Life::Stopped {
            self.log.record_time();
            self.commit.report_clock_step_after_sync(&mut self.log);
        }
    }

    /// Mixes fresh randomness into the numbers that tell checkpoints apart.
    pub fn mix_entropy(&mut self, fresh: u64) {
        self.env.rng = fastrand::Rng::with_seed(self.env.rng.u64(..) ^ fresh);
    }

    /// Goes on under the limits of `config`, whose tuning must be that of the start.
    pub fn reconfigure(&mut self, config: StorageConfig) {
        self.env.config = config;
        expect_garbage(&self.bodies, &self.space, &self.log, &mut self.env);
        self.env.unstall();
    }

    /// Takes the store's answer to a job.
    pub fn on_store_event(&mut self, event: StoreEvent) {
        match event {
            StoreEvent::Synced { through } => {
                self.space.note_sync(through.beyond(self.log.synced()));
                self.log.on_synced(through);
                self.commit.on_synced(&mut self.log);
                self.bodies.delete_due(&self.log, &mut self.env);
            }
            // No work stalls for a write without an fsync.
            StoreEvent::Written { through } => return self.commit.on_written(through),
            // The last checkpoint ends the log, and the next start tidies the files.
            StoreEvent::Body(_) if self.is_stopping() => {}
            StoreEvent::Body(event) => self.on_body_event(event),
            StoreEvent::Anchored => self.on_anchored(),
            StoreEvent::Space { capacity, failure } => {
                self.space.on_answer(capacity, failure, &self.log, &mut self.env);
            }
            StoreEvent::Read(results) => self.log.on_read(results, self.env.now.steady),
            StoreEvent::Indexed(result) => {
                self.lookups.on_indexed(result, &mut self.log, &mut self.env);
                self.release_free_segments();
            }
            StoreEvent::Found(result) => {
                self.lookups.on_found(result, &mut self.env);
                self.release_free_segments();
            }
        }
        self.env.unstall();
    }

    fn on_body_event(&mut self, event: BodyEvent) {
        let may_record = self.disk_has_room(0, Purpose::Exchange);
        let before = self.head();
        self.bodies.on_event(event, may_record, &mut self.log, &mut self.env);
        evict_if_over_limits(&self.bodies, &self.log, &mut self.env);
        // Otherwise a power cut could take back all the progress of a long transfer.
        if self.head() > before {
            self.commit.request_sync_through(self.head());
        }
    }

    fn on_anchored(&mut self) {
        self.checkpoints.on_anchored();
        self.release_free_segments();
        self.lookups.note_checkpoint();
        self.reclaim.choose_victims(&self.space, &self.log, &mut self.env);
        if self.space.is_short() && self.checkpoints.has_garbage(&self.space, &self.log) {
            self.checkpoints.request();
        }
    }

    fn release_free_segments(&mut self) {
        if !self.lookups.is_reading_sources() {
            self.checkpoints.release_free_segments(&mut self.space, &self.log, &mut self.env);
        }
    }

    /// Does the background work that is due. Call it once in each turn, before the caller's own
    /// tasks, so that reclaiming gets its share of the reads.
    pub fn run_due_tasks(&mut self) {
        let Self { env, log, commit, space, checkpoints, reclaim, bodies, .. } = self;
        env.schedule.wake(env.now.steady);
        while let Some(chore) = env.schedule.take() {
            match chore {
                Chore::Reclaim => {
                    let is_starved = log.cache().is_saturated();
                    match reclaim.advance(checkpoints, bodies, space, log, env) {
                        Ok(()) => {}
                        Err(Stall::Wait) => env.schedule.stall(chore, is_starved),
                        Err(Stall::Refused(error)) => unreachable!("reclaiming refused: {error}"),
                    }
                }
                Chore::Upkeep => reclaim.upkeep(checkpoints, space, log, env),
                Chore::LazySync => commit.sync_lazy_changes_if_due(env),
                Chore::SyncMarker => commit.request_sync_marker_if_quiet(log, env),
                Chore::RetryTables => {}
                Chore::Bodies => bodies.expire(log, env),
            }
        }
    }

    /// Turns what this turn has recorded and requested into jobs for the store, and evicts what no
    /// longer fits in memory. `has_stalled_work` says whether the caller waits for any answer.
    pub fn end_turn(&mut self, has_stalled_work: bool) {
        self.write_frame();
        // This comes first, or checkpoints that follow each other would keep the tables behind.
        self.lookups.submit_jobs(&self.checkpoints, &self.log, &mut self.env);
        if !has_stalled_work {
            self.lookups.trim_answers();
        }
        self.checkpoint_if_due();
        self.space.allocate_ahead(&self.log, &mut self.env);
        if let Some(spans) = self.log.start_reads() {
            self.env.submit(StoreJob::Read(spans));
        }
        self.log.evict(self.env.config.tuning.cached_pages, self.env.now.steady);
    }

    fn write_frame(&mut self) {
        if let Some(offset) = self.bodies.settle_references(&mut self.log, &mut self.env) {
            self.commit.request_sync_through(offset);
        }
        if self.commit.write_frame(&mut self.log, &mut self.env) {
            expect_garbage(&self.bodies, &self.space, &self.log, &mut self.env);
        }
    }

    fn checkpoint_if_due(&mut self) {
        if !self.checkpoints.begin_if_due(&mut self.space, &self.log, &mut self.env) {
            return;
        }
        // A checkpoint needs a frame of its own, because recovery starts at that frame's header.
        self.log.record_time();
        self.commit.stop_being_lazy();
        self.write_frame();
        self.checkpoints.append(&self.space, &mut self.log, &mut self.env);
        self.commit.force_sync();
        self.write_frame();
        self.checkpoints.anchor(&self.log, &mut self.env);
    }

    /// The next job for the store.
    pub fn poll_job(&mut self) -> Option<StoreJob> {
        self.env.poll_job()
    }

    /// The next event. Take all of them after each input and each task.
    pub fn poll_event(&mut self) -> Option<StorageEvent<T>> {
        if let Some(event) = self.commit.poll_event() {
            return Some(event);
        }
        if self.space.take_changed() || self.bodies.take_has_freed_room() {
            return Some(StorageEvent::SpaceChanged);
        }
        if self.env.take_unstalled() {
            return Some(StorageEvent::Unstalled);
        }
        Some(match self.log.state_mut().poll_event()? {
            StateEvent::Shrunk(backlog) => StorageEvent::Shrunk(backlog),
            StateEvent::Finished(inflow) => StorageEvent::Finished(inflow),
            StateEvent::Revised { backlog, position } => {
                StorageEvent::Revised { backlog, position }
            }
            StateEvent::RetryEnded { retry, group } => StorageEvent::RetryEnded { retry, group },
        })
    }

    /// When [`run_due_tasks`](Self::run_due_tasks) next has work.
    pub fn poll_timeout(&self) -> Option<SteadyTime> {
        self.env.schedule.next_time(self.env.now.steady).filter(|_| !self.is_stopping())
    }

    /// Begins a clean stop. From here on, [`finish_stopping`](Self::finish_stopping) takes the
    /// place of each turn.
    pub fn begin_stop(&mut self) {
        self.checkpoints.request();
        self.life = Life::Stopping;
    }

    /// Whether [`begin_stop`](Self::begin_stop) has been called.
    pub fn is_stopping(&self) -> bool {
        self.life != Life::Running
    }

    /// Writes what is left, a last checkpoint and a sync marker. Returns true exactly once, when all
    /// of that is on disk.
    pub fn finish_stopping(&mut self) -> bool {
        self.commit.stop_being_lazy();
        self.write_frame();
        self.checkpoint_if_due();
        self.commit.request_sync_marker(&self.log);
        self.write_frame();
        let has_finished = self.life == Life::Stopping
            && !self.checkpoints.is_requested()
            && !self.checkpoints.is_in_flight()
            && self.commit.is_marked_as_synced(&self.log);
        if has_finished {
            self.life = Life::Stopped;
        }
        has_finished
    }

    /// Panics if an invariant is broken. It walks all pages, so it is meant for tests.
    pub fn check_invariants(&self) {
        self.log.check_invariants();
        self.commit.check_invariants(&self.log);
        self.checkpoints.check_invariants(&self.log);
        self.bodies.check_invariants(&self.log);
    }
}
