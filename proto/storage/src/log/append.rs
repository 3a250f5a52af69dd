//! Appending to the log. All changes of one turn share a frame.
//!
//! A change takes effect in memory at once, but nothing that rests on it leaves the node before
//! its sync: no confirmation, no acknowledgment, and no message.

use super::StorageEvent;
use super::{Storage, Task};
use crate::backlog::BacklogId;
use crate::io::{LogJob, Span, StoreJob};
use crate::record::Change;
use crate::{LogOffset, Position};
use waypost_api::Period;

/// Changes that nobody waits for are synced at the latest when there are this many bytes of them.
const LAZY_BYTES: u64 = 1 << 20;
/// After this long without a write, an empty frame states that the last one was synced.
const PROVE_AFTER_MS: Period = Period(200);

const UNHURRIED_MS: Period = Period(2);

pub(super) enum AfterSync<T> {
    Release(T),
    Visible { backlog: BacklogId, below: [Position; 8] },
    ClockStepped,
}

/// What [`Storage::end_lazy_sync`] needs to know about the beginning.
#[must_use]
pub struct LazySync {
    before: usize,
    urgent: bool,
}

impl<T> Storage<T> {
    /// Logs `change` and applies it. The pages that it touches must be loaded.
    pub fn record(&mut self, change: Change) {
        if self.state.time != self.time && !matches!(change, Change::Time(_)) {
            self.append(Change::Time(self.time));
        }
        self.append(change);
    }

    fn append(&mut self, change: Change) {
        change.put_after(self.tail.latest_data, self.tail.base(), &mut self.tail.buffer);
        self.record_in_memory(change);
    }

    /// Applies a change that a crash may lose without harm.
    pub fn record_in_memory(&mut self, change: Change) {
        self.state.apply(change, self.tail.open()).expect("the engine checks what it records");
    }

    /// Does `action` once everything recorded so far is on disk.
    pub fn after_sync(&mut self, token: T) {
        self.announce();
        self.enqueue(AfterSync::Release(token));
    }

    pub(super) fn enqueue(&mut self, action: AfterSync<T>) {
        let head = self.tail.head();
        if head <= self.tail.synced {
            return self.release(action);
        }
        self.tail.urgent |= head > self.tail.sync_asked;
        self.tail.waiting.push_back((head, action));
    }

    /// Arranges for new entries to become visible, ahead of any reply that tells of them.
    pub(super) fn announce(&mut self) {
        while let Some(backlog) = self.state.news.grown.pop_first() {
            if let Some(below) = self.state.backlogs.get(&backlog).map(|backlog| backlog.next) {
                self.enqueue(AfterSync::Visible { backlog, below });
            }
        }
    }

    /// What `work` records, and what it has wait for a sync, goes to the disk with the next write
    /// that is needed anyway, or else in a moment.
    pub fn begin_lazy_sync(&mut self) -> LazySync {
        self.announce();
        LazySync { before: self.tail.buffer.len(), urgent: self.tail.urgent }
    }

    pub fn end_lazy_sync(&mut self, LazySync { before, urgent }: LazySync) {
        if self.tail.buffer.len() > before || self.tail.urgent != urgent {
            let at = *self.tail.hurry_at.get_or_insert(self.now.steady + UNHURRIED_MS);
            self.schedule.at(at, Task::Hurry);
        }
        if self.tail.unhurried_bytes == before {
            self.tail.unhurried_bytes = self.tail.buffer.len();
        }
        self.tail.urgent = urgent;
    }

    pub(crate) fn hurry_if_due(&mut self) {
        match self.tail.hurry_at {
            Some(at) if at > self.now.steady => self.schedule.at(at, Task::Hurry),
            Some(_) => self.hurry(),
            None => {}
        }
    }

    pub(crate) fn hurry(&mut self) {
        let tail = &mut self.tail;
        (tail.unhurried_bytes, tail.hurry_at) = (0, None);
        tail.urgent |= tail.waiting.back().is_some_and(|(head, _)| *head > tail.sync_asked);
    }

    /// Hands the open frame to the store, unless all of it can wait.
    pub(crate) fn seal(&mut self) {
        self.announce();
        let tail = &mut self.tail;
        if tail.buffer.len() == tail.unhurried_bytes && !tail.urgent {
            return;
        }
        let (at, base) = (tail.at, tail.base());
        let payload = tail.take_buffer();
        tail.at = base + payload.len() as u64;
        (tail.proven, tail.latest_data, tail.unhurried_bytes) = (tail.synced, Span::default(), 0);
        let sync = std::mem::take(&mut tail.urgent) || tail.at - tail.sync_asked > LAZY_BYTES;
        if sync {
            (tail.sync_asked, tail.hurry_at) = (tail.at, None);
        }
        if !payload.is_empty() {
            tail.written = tail.at;
            tail.written_at = self.now.steady;
            self.cache.keep_written(base, payload.clone());
            self.schedule.at(self.now.steady + PROVE_AFTER_MS, Task::Prove);
            self.expect_garbage();
        }
        self.jobs.push_back(StoreJob::Log(LogJob::Write { at, payload, sync }));
    }

    /// Like `seal`, with a sync.
    pub(super) fn seal_synced(&mut self) {
        self.tail.urgent = true;
        self.seal();
    }

    pub(crate) fn prove(&mut self) {
        if self.tail.is_proven() {
            return;
        }
        let idle = self.now.steady >= self.tail.written_at + PROVE_AFTER_MS || self.is_stopping();
        self.tail.urgent |= idle && self.tail.synced >= self.tail.sync_asked;
        self.schedule.at(self.now.steady + PROVE_AFTER_MS, Task::Prove);
    }

    pub(crate) fn on_synced(&mut self, through: LogOffset) {
        self.space.note_sync(through.beyond(self.tail.synced));
        self.tail.synced = self.tail.synced.max(through);
        while let Some((_, action)) = self.tail.waiting.pop_front_if(|(head, _)| *head <= through) {
            self.release(action);
        }
    }

    fn release(&mut self, action: AfterSync<T>) {
        match action {
            AfterSync::Release(token) => self.events.push_back(StorageEvent::Released(token)),
            AfterSync::ClockStepped => self.events.push_back(StorageEvent::ClockStepped),
            AfterSync::Visible { backlog, below } => {
                let Some(grown) = self.state.backlogs.get_mut(&backlog) else { return };
                let from = std::mem::replace(&mut grown.visible, below);
                self.events.push_back(StorageEvent::Visible { backlog, from, below });
            }
        }
    }
}
