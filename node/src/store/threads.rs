//! The store of a running node: a thread for each kind of job, so that none waits for another.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use waypost_storage::Recovered;
use waypost_storage::io::{
    BodyJob, LogJob, SearchJob, SpaceJob, Span, StoreEvent, StoreJob, TablesJob,
};

use super::{
    Bodies, Disk, Folder, Indexer, LOG_FOLDER, Log, LogSearch, NewStore, Reopened, SledTables,
    Space, StoreError, TABLES_FOLDER, Writer,
};

/// How often released segments and body files are tried again while a backup holds them.
const GIVE_BACK_EVERY: Duration = Duration::from_secs(1);

/// Puts a disk of a test's own around the real one.
pub type DiskWrapper = Arc<dyn Fn(Arc<dyn Disk>) -> Arc<dyn Disk> + Send + Sync>;

/// The settings of a store that only tests change.
#[derive(Clone)]
pub struct StoreOptions {
    /// For a new store. One that exists keeps its size.
    pub segment_bytes: u64,
    /// For injecting faults.
    pub wrap_disk: Option<DiskWrapper>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self { segment_bytes: 8 << 20, wrap_disk: None }
    }
}

impl std::fmt::Debug for StoreOptions {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut options = formatter.debug_struct("StoreOptions");
        options.field("segment_bytes", &self.segment_bytes).finish_non_exhaustive()
    }
}

/// Dropping it waits for the jobs that are running, and starts no more.
pub struct Store {
    log: Sender<LogJob>,
    space: Sender<SpaceJob>,
    reads: Sender<Vec<Span>>,
    tables: Sender<TablesJob>,
    searches: Sender<SearchJob>,
    bodies: Sender<BodyJob>,
    /// Last, so that the channels are closed when it is dropped.
    threads: Threads,
}

impl Store {
    /// Recovers the store in `data`, or makes one. It blocks; hold the [`FolderLock`] first.
    ///
    /// An `Err` event means that a write or sync failed and the writer has stopped.
    ///
    /// [`FolderLock`]: super::FolderLock
    pub fn open(
        data: &Path,
        options: StoreOptions,
        events: impl Fn(Result<StoreEvent, StoreError>) + Send + Sync + 'static,
    ) -> Result<(Self, Recovered), StoreError> {
        let mut disk: Arc<dyn Disk> = Arc::new(Folder::open(&data.join(LOG_FOLDER))?);
        if let Some(wrap) = &options.wrap_disk {
            disk = wrap(disk);
        }
        let salt = RandomState::new().hash_one(data) as u32;
        let new = NewStore { segment_bytes: options.segment_bytes, salt };
        let (log, recovered) = Log::open(disk, new)?.recover()?;
        let store = Self::start(data, log, Arc::new(events));
        Ok((store.map_err(StoreError::io("start threads for", || data.to_owned()))?, recovered))
    }

    fn start(data: &Path, log: Reopened, events: Events) -> std::io::Result<Self> {
        let Reopened { writer, segments, .. } = log;
        let mut threads = Threads { events, stopping: Arc::default(), handles: Vec::new() };
        let space = Space::new(segments.clone());
        let tables = Box::new(SledTables::new(data.join(TABLES_FOLDER)));
        let mut indexer = Indexer::new(tables, segments.clone(), threads.stopping.clone());
        let search = LogSearch::new(segments.clone(), threads.stopping.clone());
        let bodies = Bodies::new(segments.disk());
        Ok(Self {
            bodies: threads.spawn("bodies", |worker| keep_bodies(worker, bodies))?,
            log: threads.spawn("writer", |worker| write(worker, writer))?,
            space: threads.spawn("space", |worker| keep_space(worker, space))?,
            reads: threads
                .spawn("reader", move |worker| worker.answer(|spans| segments.read_all(spans)))?,
            tables: threads.spawn("tables", move |worker| worker.answer(|job| indexer.run(job)))?,
            searches: threads.spawn("search", |worker| search_log(worker, search))?,
            threads,
        })
    }

    /// Never blocks. After a failure has been reported, log jobs are dropped.
    pub fn submit(&self, job: StoreJob) {
        let _ = match job {
            StoreJob::Log(job) => self.log.send(job).map_err(drop),
            StoreJob::Space(job) => self.space.send(job).map_err(drop),
            StoreJob::Read(spans) => self.reads.send(spans).map_err(drop),
            StoreJob::Tables(job) => self.tables.send(job).map_err(drop),
            StoreJob::Search(job) => self.searches.send(job).map_err(drop),
            StoreJob::Body(job) => self.bodies.send(job).map_err(drop),
        };
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.threads.stopping.store(true, Ordering::Relaxed);
    }
}

type Events = Arc<dyn Fn(Result<StoreEvent, StoreError>) + Send + Sync>;

struct Threads {
    events: Events,
    stopping: Arc<AtomicBool>,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    fn spawn<Job: Send + 'static>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(&Worker<Job>) + Send + 'static,
    ) -> std::io::Result<Sender<Job>> {
        let (sender, jobs) = channel();
        let (events, stopping) = (self.events.clone(), self.stopping.clone());
        let worker = Worker { name, jobs, events, stopping };
        let thread = thread::Builder::new().name(format!("store-{name}"));
        self.handles.push(thread.spawn(move || work(&worker))?);
        Ok(sender)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for handle in self.handles.drain(..) {
            // A panic has been reported as an event.
            let _ = handle.join();
        }
    }
}

struct Worker<Job> {
    name: &'static str,
    jobs: Receiver<Job>,
    events: Events,
    stopping: Arc<AtomicBool>,
}

impl<Job> Worker<Job> {
    fn next(&self) -> Option<Job> {
        self.jobs.recv().ok().filter(|_| self.is_running())
    }

    fn is_running(&self) -> bool {
        !self.stopping.load(Ordering::Relaxed)
    }

    fn answer(&self, mut run: impl FnMut(Job) -> StoreEvent) {
        while let Some(job) = self.next() {
            (self.events)(Ok(run(job)));
        }
    }
}

impl<Job> Drop for Worker<Job> {
    /// Reports a panic, or the node would wait for ever for the thread's answer. The other threads
    /// start no more jobs, since those may rest on whatever was broken.
    fn drop(&mut self) {
        if thread::panicking() {
            self.stopping.store(true, Ordering::Relaxed);
            (self.events)(Err(StoreError::Panicked { thread: self.name }));
        }
    }
}

fn write(worker: &Worker<LogJob>, mut writer: Writer) {
    let mut batch = Vec::new();
    while let Some(first) = worker.next() {
        // Taken before any is written, so that a steady stream cannot put the sync off.
        batch.extend(std::iter::once(first).chain(worker.jobs.try_iter()));
        match writer.run(batch.drain(..), &mut |event| (worker.events)(Ok(event))) {
            Ok(going_on) => writer = going_on,
            Err(error) => return (worker.events)(Err(error)),
        }
    }
}

fn search_log(worker: &Worker<SearchJob>, mut search: LogSearch) {
    while let Some(job) = worker.next() {
        if let Some(answer) = search.run(job) {
            (worker.events)(Ok(answer));
        }
    }
}

fn keep_space(worker: &Worker<SpaceJob>, mut space: Space) {
    loop {
        let patience = if space.is_behind() { GIVE_BACK_EVERY } else { Duration::MAX };
        match worker.jobs.recv_timeout(patience) {
            Ok(job) if worker.is_running() => (worker.events)(Ok(space.run(job))),
            // A failure was reported with the job, and is again with the next one.
            Err(RecvTimeoutError::Timeout) => drop(space.give_back(0)),
            Ok(_) | Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

fn keep_bodies(worker: &Worker<BodyJob>, mut bodies: Bodies) {
    loop {
        let patience = if bodies.is_behind() { GIVE_BACK_EVERY } else { Duration::MAX };
        match worker.jobs.recv_timeout(patience) {
            Ok(job) if worker.is_running() => {
                if let Some(answer) = bodies.run(job) {
                    (worker.events)(Ok(answer));
                }
            }
            Err(RecvTimeoutError::Timeout) => bodies.give_back(),
            Ok(_) | Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_job_starts_after_a_thread_has_panicked() {
        let (report, reports) = channel();
        let events: Events = Arc::new(move |event| report.send(event).unwrap());
        let mut threads = Threads { events, stopping: Arc::default(), handles: Vec::new() };
        let sound = threads.spawn("sound", |worker| worker.answer(|()| StoreEvent::Anchored));
        let broken = threads.spawn::<()>("broken", |_| panic!("a planted bug"));
        let report = reports.recv().unwrap();
        assert!(matches!(report, Err(StoreError::Panicked { thread: "broken" })));

        sound.unwrap().send(()).unwrap();
        drop((broken, threads));
        assert!(reports.try_recv().is_err());
    }
}
