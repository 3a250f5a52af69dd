//! What all parts of the storage share: settings, the time, the schedule and the way to the store.

use std::collections::VecDeque;

use waypost_api::Period;

use crate::io::StoreJob;
use crate::schedule::Schedule;
use crate::tuning::Tuning;
use crate::units::Now;

/// The settings of a [`Storage`](crate::Storage).
#[derive(Clone, Copy, Debug, Default)]
pub struct StorageConfig {
    /// The sizes of pages, caches and checkpoints.
    pub tuning: Tuning,
    /// The limit on the bytes of all messages together, `max_store_size`.
    pub max_store_bytes: Option<u64>,
    /// The limit on the bytes of all kept copies together, `keep_size`.
    pub keep_bytes: u64,
    /// Seeds the random numbers that tell checkpoints apart and name body files.
    pub seed: u64,
}

/// The storage's background work. A chore looks at the current state, so running it too often does
/// no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Chore {
    /// Go on freeing space.
    Reclaim,
    /// Look for space that can be freed, and retry a full disk.
    Upkeep,
    /// Fsync the records that were written lazily.
    LazySync,
    /// Write a sync marker if the log has gone quiet.
    SyncMarker,
    /// Cause a turn, at whose end failed look-up tables are tried again.
    RetryTables,
    /// End the partial body files and the unclaimed reads that are too old.
    Bodies,
}

/// The surroundings of the storage's parts. Nothing in it survives a restart.
pub(crate) struct Env {
    pub(crate) config: StorageConfig,
    pub(crate) now: Now,
    pub(crate) rng: fastrand::Rng,
    pub(crate) schedule: Schedule<Chore>,
    jobs: VecDeque<StoreJob>,
    /// The engine has yet to be told that its stalled work may go on.
    has_unstalled: bool,
}

impl Env {
    pub(crate) fn new(config: StorageConfig, now: Now) -> Self {
        Self {
            config,
            now,
            rng: fastrand::Rng::with_seed(config.seed),
            schedule: Schedule::default(),
            jobs: VecDeque::new(),
            has_unstalled: false,
        }
    }

    /// Queues a job for the store.
    pub(crate) fn submit(&mut self, job: StoreJob) {
        self.jobs.push_back(job);
    }

    pub(crate) fn poll_job(&mut self) -> Option<StoreJob> {
        self.jobs.pop_front()
    }

    /// Runs `chore` after `delay` at the latest.
    pub(crate) fn run_after(&mut self, delay: Period, chore: Chore) {
        self.schedule.at(self.now.steady + delay, chore);
    }

    /// Lets all stalled work try again, the engine's included.
    pub(crate) fn unstall(&mut self) {
        self.schedule.resume();
        self.has_unstalled = true;
    }

    /// Whether [`Env::unstall`] was called since the last time.
    pub(crate) fn take_unstalled(&mut self) -> bool {
        std::mem::take(&mut self.has_unstalled)
    }
}
