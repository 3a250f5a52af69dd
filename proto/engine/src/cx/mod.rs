//! The lowest level of the engine, which every part may use: the storage and the environment.

mod client;
mod counters;
mod env;
mod event;
mod task;

pub(crate) use client::{Asker, Client};
pub(crate) use env::Env;
pub(crate) use event::Event;
pub(crate) use task::Task;
use waypost_api::{Error, MessageId, Reply};
use waypost_storage::state::State;
use waypost_storage::{Now, Recovered, StorageConfig};

use crate::io::Config;

/// The durable state, which hands an [`Event`] back once the changes before it are on disk.
pub(crate) type Storage = waypost_storage::Storage<Event>;

/// The context of every call. It holds no part, so a function that takes only `&mut Cx` can change
/// stored data and emit events, but cannot touch any queue, lane, link or client.
pub(crate) struct Cx {
    pub(crate) storage: Storage,
    pub(crate) env: Env,
}

impl Cx {
    pub(crate) fn new(config: Config, recovered: Recovered, now: Now) -> Self {
        let mut env = Env::new(config, now);
        Self { storage: Storage::start(storage_config(&mut env), recovered, now), env }
    }

    /// Replaces the settings, and returns the former ones.
    pub(crate) fn reconfigure(&mut self, config: Config) -> Config {
        assert_eq!(config.name, self.env.config.name, "a new name takes a new engine");
        let former = std::mem::replace(&mut self.env.config, config);
        self.storage.reconfigure(storage_config(&mut self.env));
        former
    }

    /// The durable state, including the changes that are not yet synced.
    pub(crate) fn state(&self) -> &State {
        self.storage.state()
    }

    pub(crate) fn set_time(&mut self, now: Now) {
        self.env.now = now;
        self.storage.set_time(now);
    }

    /// Stirs fresh randomness into both random number generators.
    pub(crate) fn mix_entropy(&mut self, fresh: u64) {
        self.env.rng = fastrand::Rng::with_seed(self.env.rng.u64(..) ^ fresh);
        self.storage.mix_entropy(self.env.rng.u64(..));
    }

    /// Answers a request once everything recorded so far is on disk.
    pub(crate) fn reply_after_sync(&mut self, asker: Asker, result: Result<Reply, Error>) {
        self.storage.after_sync(Event::Reply { asker, result });
    }

    /// Runs `work` without requesting an fsync. Its records are synced with the next urgent write,
    /// or after 2 ms. Replies that depend on them wait for that sync.
    pub(crate) fn with_lazy_sync<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let lazy = self.storage.begin_lazy_sync();
        let result = work(self);
        self.storage.end_lazy_sync(lazy);
        result
    }

    /// Returns the first of `count` consecutive new message ids. The random salt keeps the ids apart
    /// even if a running node is cloned, as by a snapshot of its virtual machine.
    pub(crate) fn new_message_ids(&mut self, count: u64) -> MessageId {
        let scrambled_time = (self.env.now.wall.0 as u32).wrapping_mul(0x9e37_79b9);
        let salt = self.env.rng.u32(..) ^ scrambled_time;
        let first = self.env.message_ids.reserve(count);
        MessageId::new(self.state().epoch().0, salt, first)
    }
}

/// The storage's share of the settings.
fn storage_config(env: &mut Env) -> StorageConfig {
    StorageConfig {
        tuning: env.config.tuning,
        max_store_bytes: env.config.max_store_bytes,
        keep_bytes: env.config.keep_bytes,
        seed: env.rng.u64(..),
    }
}
