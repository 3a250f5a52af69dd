//! Stands in for the store's threads: each takes a while, and none waits for another.

use std::collections::VecDeque;
use std::sync::Arc;

use waypost_engine::io::Input;
use waypost_node::store::{
    Bodies, Indexer, LogSearch, Reopened, Segments, Space, StoreError, Writer,
};
use waypost_storage::io::{
    BodyJob, LogJob, SearchJob, SpaceJob, Span, StoreEvent, StoreJob, TablesJob,
};

use crate::machine::MachineEvent;
use crate::{Node, SimTables, World, one_in};

/// How long released segments wait after a failure, as in the real store.
const GIVE_BACK_AFTER: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Worker {
    Writer,
    Space,
    Reader,
    Tables,
    Search,
    Bodies,
    GiveBack,
}

pub(crate) struct Workers {
    writer: Option<Writer>,
    space: Space,
    segments: Arc<Segments>,
    indexer: Indexer,
    search: LogSearch,
    bodies: Bodies,
    body_jobs: VecDeque<BodyJob>,
    log_jobs: Vec<LogJob>,
    space_jobs: VecDeque<SpaceJob>,
    reads: VecDeque<Vec<Span>>,
    tables_jobs: VecDeque<TablesJob>,
    searches: VecDeque<SearchJob>,
    /// For each worker, whether its next turn is scheduled.
    scheduled: [bool; 7],
    /// For each worker, when its last answer arrives. Answers keep their order.
    answered_at: [u64; 7],
}

impl Workers {
    pub(crate) fn new(log: Reopened, tables: SimTables) -> Self {
        Self {
            writer: Some(log.writer),
            space: Space::new(log.segments.clone()),
            indexer: Indexer::new(Box::new(tables), log.segments.clone(), Arc::default()),
            search: LogSearch::new(log.segments.clone(), Arc::default()),
            bodies: Bodies::new(log.segments.disk()),
            body_jobs: VecDeque::new(),
            segments: log.segments,
            log_jobs: Vec::new(),
            space_jobs: VecDeque::new(),
            reads: VecDeque::new(),
            tables_jobs: VecDeque::new(),
            searches: VecDeque::new(),
            scheduled: [false; 7],
            answered_at: [0; 7],
        }
    }

    fn has_work(&self, worker: Worker) -> bool {
        match worker {
            Worker::Writer => !self.log_jobs.is_empty(),
            Worker::Space => !self.space_jobs.is_empty(),
            Worker::Reader => !self.reads.is_empty(),
            Worker::Tables => !self.tables_jobs.is_empty(),
            Worker::Search => !self.searches.is_empty(),
            Worker::Bodies => !self.body_jobs.is_empty(),
            Worker::GiveBack => self.space.is_behind() || self.bodies.is_behind(),
        }
    }

    fn run(&mut self, worker: Worker, events: &mut Vec<StoreEvent>) -> Result<(), StoreError> {
        self.scheduled[worker as usize] = false;
        match worker {
            Worker::Writer => {
                let writer = self.writer.take().expect("a failed writer ends its node");
                let report = &mut |event| events.push(event);
                self.writer = Some(writer.run(self.log_jobs.drain(..), report)?);
            }
            Worker::Space => events.extend(self.space_jobs.pop_front().map(|j| self.space.run(j))),
            Worker::Reader => {
                events.extend(self.reads.pop_front().map(|spans| self.segments.read_all(spans)));
            }
            Worker::Tables => {
                events.extend(self.tables_jobs.pop_front().map(|job| self.indexer.run(job)));
            }
            Worker::Search => {
                events.extend(self.searches.pop_front().and_then(|job| self.search.run(job)));
            }
            Worker::Bodies => {
                events.extend(self.body_jobs.pop_front().and_then(|job| self.bodies.run(job)));
            }
            Worker::GiveBack => {
                drop(self.space.give_back(0));
                self.bodies.give_back();
            }
        }
        Ok(())
    }
}

impl World {
    fn workers(&mut self, node: Node) -> &mut Workers {
        &mut self.machine_mut(node).process.as_mut().expect("only a running node works").workers
    }

    pub(crate) fn submit(&mut self, node: Node, job: StoreJob) {
        if let StoreJob::Log(LogJob::Write { payload, .. }) = &job {
            self.witness(payload);
        }
        let workers = self.workers(node);
        let (worker, ()) = match job {
            StoreJob::Log(job) => (Worker::Writer, workers.log_jobs.push(job)),
            StoreJob::Space(job) => (Worker::Space, workers.space_jobs.push_back(job)),
            StoreJob::Read(spans) => (Worker::Reader, workers.reads.push_back(spans)),
            StoreJob::Tables(job) => (Worker::Tables, workers.tables_jobs.push_back(job)),
            StoreJob::Search(job) => (Worker::Search, workers.searches.push_back(job)),
            StoreJob::Body(job) => (Worker::Bodies, workers.body_jobs.push_back(job)),
        };
        self.wake(node, worker);
    }

    fn wake(&mut self, node: Node, worker: Worker) {
        let workers = self.workers(node);
        if workers.scheduled[worker as usize] || !workers.has_work(worker) {
            return;
        }
        workers.scheduled[worker as usize] = true;
        let least = match worker {
            Worker::Writer => self.machine(node).setup.sync_time.0,
            Worker::GiveBack => GIVE_BACK_AFTER,
            Worker::Tables => self.machine(node).setup.tables_time.0,
            Worker::Space | Worker::Reader | Worker::Search | Worker::Bodies => 0,
        };
        let after = least + self.jitter(node);
        self.schedule_on(node, after, MachineEvent::Work(worker));
    }

    /// Mostly short, so that a slow job is overtaken by many others.
    fn jitter(&mut self, node: Node) -> u64 {
        let most = self.machine(node).setup.disk_jitter.0;
        let most = if one_in(&mut self.random, 8) { most } else { most.min(1) };
        self.random.u64(..=most)
    }

    pub(crate) fn work(&mut self, node: Node, worker: Worker) {
        let mut events = Vec::new();
        let outcome = self.workers(node).run(worker, &mut events);
        if self.machine(node).disk.is_halted() || outcome.is_err() {
            // The engine has a thread of its own, so it may act on what it heard until then.
            events.into_iter().for_each(|event| self.input(node, Input::Store(event)));
            self.turn(node);
            if let (false, Err(error)) = (self.crash_if_halted(node), outcome) {
                tracing::debug!("{} ms: {node:?} drops its engine: {error}", self.now);
                self.end_process(node);
                self.reopen_later(node, error.to_string());
            }
            return;
        }
        let (now, soonest) = (self.now, self.now + self.jitter(node));
        let answered_at = &mut self.workers(node).answered_at[worker as usize];
        *answered_at = soonest.max(*answered_at);
        let after = *answered_at - now;
        for event in events {
            self.schedule_on(node, after, MachineEvent::Input(Input::Store(event)));
        }
        self.wake(node, worker);
        self.wake(node, Worker::GiveBack);
    }
}
