//! Appending to the log. All changes of one turn share a frame.
//!
//! A change takes effect in memory at once, but nothing that rests on it leaves the node before
//! its sync: no confirmation, no acknowledgment, and no message.

use waypost_api::{Error, Reply};
use waypost_storage::backlog::{BacklogId, Place};
use waypost_storage::io::{LogJob, Span, StoreJob};
use waypost_storage::record::Change;

use crate::engine::{Asker, Engine, Task};
use crate::io::{LinkId, Output};
use crate::wire::link::Frame;

/// Changes that nobody waits for are synced at the latest when there are this many bytes of them.
const LAZY_BYTES: u64 = 1 << 20;
/// After this long without a write, an empty frame states that the last one was synced.
const PROVE_AFTER_MS: u64 = 200;

const UNHURRIED_MS: u64 = 2;

pub(crate) type Tail = waypost_storage::Tail<AfterSync>;

pub(crate) enum AfterSync {
    Reply {
        asker: Asker,
        result: Result<Reply, Error>,
    },
    Frame {
        link: LinkId,
        frame: Frame,
    },
    /// The positions below these can be seen.
    Visible {
        backlog: BacklogId,
        below: [u64; 8],
    },
    Run(Task),
}

impl Engine {
    /// Logs `change` and applies it. The pages that it touches must be loaded.
    pub(crate) fn record(&mut self, change: Change) {
        if self.state.time != self.time && !matches!(change, Change::Time(_)) {
            self.append(Change::Time(self.time));
        }
        self.append(change);
    }

    fn append(&mut self, change: Change) {
        change.put_after(self.tail.latest_data, self.tail.base(), &mut self.tail.buffer);
        self.remember(change);
    }

    /// Applies a change that a crash may lose without harm.
    pub(crate) fn remember(&mut self, change: Change) {
        self.state.apply(change, self.tail.open()).expect("the engine checks what it records");
    }

    /// Does `action` once everything recorded so far is on disk.
    pub(crate) fn after_sync(&mut self, action: AfterSync) {
        self.announce();
        self.enqueue(action);
    }

    fn enqueue(&mut self, action: AfterSync) {
        let head = self.tail.head();
        if head <= self.tail.synced {
            return self.release(action);
        }
        self.tail.urgent |= head > self.tail.sync_asked;
        self.tail.waiting.push_back((head, action));
    }

    /// Arranges for new entries to become visible, ahead of any reply that tells of them.
    fn announce(&mut self) {
        while let Some(backlog) = self.state.news.grown.pop_first() {
            if let Some(below) = self.state.backlogs.get(&backlog).map(|backlog| backlog.next) {
                self.enqueue(AfterSync::Visible { backlog, below });
            }
        }
    }

    /// What `work` records, and what it has wait for a sync, goes to the disk with the next write
    /// that is needed anyway, or else in a moment.
    pub(crate) fn without_hurry<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.announce();
        let (before, urgent) = (self.tail.buffer.len(), self.tail.urgent);
        let result = work(self);
        if self.tail.buffer.len() > before || self.tail.urgent != urgent {
            let at = *self.tail.hurry_at.get_or_insert(self.now.steady + UNHURRIED_MS);
            self.schedule.at(at, Task::Hurry);
        }
        if self.tail.unhurried_bytes == before {
            self.tail.unhurried_bytes = self.tail.buffer.len();
        }
        self.tail.urgent = urgent;
        result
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
        self.outputs.push_back(Output::Store(StoreJob::Log(LogJob::Write { at, payload, sync })));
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

    pub(crate) fn on_synced(&mut self, through: u64) {
        self.space.note_sync(through.saturating_sub(self.tail.synced));
        self.tail.synced = self.tail.synced.max(through);
        while let Some((_, action)) = self.tail.waiting.pop_front_if(|(head, _)| *head <= through) {
            self.release(action);
        }
    }

    fn release(&mut self, action: AfterSync) {
        match action {
            AfterSync::Reply { asker, result } => self.answer(asker, result),
            AfterSync::Frame { link, frame } => self.send_frame(link, &frame),
            AfterSync::Run(task) => self.schedule.now(task),
            AfterSync::Visible { backlog, below } => self.make_visible(backlog, below),
        }
    }

    fn make_visible(&mut self, id: BacklogId, below: [u64; 8]) {
        let Some(backlog) = self.state.backlogs.get_mut(&id) else { return };
        let before = std::mem::replace(&mut backlog.visible, below);
        match backlog.place {
            Place::Queue(_) => self.on_queue_grown(id, before, below),
            Place::Lane(_) => self.on_lane_grown(id),
        }
    }
}
