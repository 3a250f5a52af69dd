//! Handing frames to the store, and holding back what rests on them.
//!
//! A change takes effect in memory at once, but nothing that rests on it may leave the node before
//! its fsync: no confirmation, no ack, and no message. Such work waits here, in log order. All
//! waiters of one turn share one write and one fsync.

use std::collections::VecDeque;

use super::env::{Chore, Env};
use super::event::StorageEvent;
use super::log::Log;
use super::sync_policy::{LazySync, MARKER_DELAY, SyncPolicy};
use crate::ids::BacklogId;
use crate::io::{LogJob, StoreJob};
use crate::units::{LogOffset, Position};

/// What is done when an fsync has completed.
enum AfterSync<T> {
    Release(T),
    MakeVisible { backlog: BacklogId, below: [Position; Position::RANKS] },
    ReportClockStep,
}

/// Invariants: both lines of waiters are sorted by offset, and each offset in `awaiting_sync` lies
/// beyond the synced part of the log.
pub(crate) struct GroupCommit<T> {
    policy: SyncPolicy,
    awaiting_sync: VecDeque<(LogOffset, AfterSync<T>)>,
    awaiting_write: VecDeque<(LogOffset, T)>,
    /// `awaiting_write` has grown since the store was last asked to report its writes.
    wants_write_report: bool,
    events: VecDeque<StorageEvent<T>>,
}

impl<T> GroupCommit<T> {
    /// For a log that is on disk up to `end`.
    pub(crate) fn new(end: LogOffset) -> Self {
        Self {
            policy: SyncPolicy::new(end),
            awaiting_sync: VecDeque::new(),
            awaiting_write: VecDeque::new(),
            wants_write_report: false,
            events: VecDeque::new(),
        }
    }

    pub(crate) fn after_sync(&mut self, token: T, log: &mut Log) {
        self.queue_new_entries(log);
        self.enqueue(AfterSync::Release(token), log);
    }

    pub(crate) fn report_clock_step_after_sync(&mut self, log: &mut Log) {
        self.queue_new_entries(log);
        self.enqueue(AfterSync::ReportClockStep, log);
    }

    pub(crate) fn after_write(&mut self, token: T, log: &Log) {
        self.awaiting_write.push_back((log.head(), token));
        self.wants_write_report = true;
    }

    /// Has the entries that were added so far become visible with their fsync. This comes before
    /// any other waiter is queued, so that a client which is told of a message can also find it.
    fn queue_new_entries(&mut self, log: &mut Log) {
        while let Some(backlog) = log.state_mut().take_grown() {
            if let Some(below) = log.state().backlogs.get(&backlog).map(|grown| grown.next) {
                self.enqueue(AfterSync::MakeVisible { backlog, below }, log);
            }
        }
    }

    fn enqueue(&mut self, action: AfterSync<T>, log: &mut Log) {
        let head = log.head();
        if head <= log.synced() {
            self.release(action, log);
        } else {
            self.policy.request_sync_through(head);
            self.awaiting_sync.push_back((head, action));
        }
    }

    fn release(&mut self, action: AfterSync<T>, log: &mut Log) {
        match action {
            AfterSync::Release(token) => self.events.push_back(StorageEvent::Released(token)),
            AfterSync::ReportClockStep => self.events.push_back(StorageEvent::ClockStepped),
            AfterSync::MakeVisible { backlog, below } => {
                // The queue may have been deleted while the fsync was in flight.
                if let Some(from) = log.state_mut().make_visible(backlog, below) {
                    self.events.push_back(StorageEvent::Visible { backlog, from, below });
                }
            }
        }
    }

    pub(crate) fn begin_lazy(&mut self, log: &mut Log) -> LazySync {
        // Entries that were added earlier must not become lazy too.
        self.queue_new_entries(log);
        self.policy.begin_lazy(log.frame().len())
    }

    pub(crate) fn end_lazy(&mut self, begun: LazySync, log: &Log, env: &mut Env) {
        if let Some(deadline) = self.policy.end_lazy(begun, log.frame().len(), env.now.steady) {
            env.schedule.at(deadline, Chore::LazySync);
        }
    }

    pub(crate) fn sync_lazy_changes_if_due(&mut self, env: &mut Env) {
        match self.policy.lazy_deadline() {
            Some(deadline) if deadline > env.now.steady => {
                env.schedule.at(deadline, Chore::LazySync);
            }
            Some(_) => self.stop_being_lazy(),
            None => {}
        }
    }

    /// Has the lazy changes go out with the next call of [`GroupCommit::write_frame`].
    pub(crate) fn stop_being_lazy(&mut self) {
        self.policy.stop_being_lazy(self.awaiting_sync.back().map(|(offset, _)| *offset));
    }

    /// Has the log synced up to `offset`, unless that has been requested already.
    pub(crate) fn request_sync_through(&mut self, offset: LogOffset) {
        self.policy.request_sync_through(offset);
    }

    /// Has the next call of [`GroupCommit::write_frame`] write and fsync.
    pub(crate) fn force_sync(&mut self) {
        self.policy.force_sync();
    }

    /// Hands the open frame to the store, unless all of it is lazy. Returns whether any changes
    /// were written.
    pub(crate) fn write_frame(&mut self, log: &mut Log, env: &mut Env) -> bool {
        self.queue_new_entries(log);
        if self.wants_write_report {
            self.policy.force_write();
        }
        let mut has_content = false;
        if self.policy.must_write(log.frame().len()) {
            let (at, payload) = log.close_frame();
            let sync = self.policy.on_write(log.head(), log.synced());
            has_content = !payload.is_empty();
            env.submit(StoreJob::Log(LogJob::Write { at, payload, sync }));
        }
        if has_content {
            self.policy.on_content(env.now.steady);
            env.run_after(MARKER_DELAY, Chore::SyncMarker);
        }
        if std::mem::take(&mut self.wants_write_report) {
            env.submit(StoreJob::Log(LogJob::ReportWritten));
        }
        has_content
    }

    /// Whether all is synced, and damage to the last change could be told from a torn write.
    pub(crate) fn is_marked_as_synced(&self, log: &Log) -> bool {
        self.policy.has_marked(log.content_end()) && log.synced() == log.head()
    }

    /// Has a sync marker written with the next frame, if the log lacks one.
    pub(crate) fn request_sync_marker(&mut self, log: &Log) {
        if !self.is_marked_as_synced(log) {
            self.policy.request_marker(log.synced());
        }
    }

    pub(crate) fn request_sync_marker_if_quiet(&mut self, log: &Log, env: &mut Env) {
        if self.policy.is_quiet(env.now.steady) {
            self.request_sync_marker(log);
        }
        if !self.is_marked_as_synced(log) {
            env.run_after(MARKER_DELAY, Chore::SyncMarker);
        }
    }

    /// Releases the waiters that the synced part of `log` covers.
    pub(crate) fn on_synced(&mut self, log: &mut Log) {
        let synced = log.synced();
        while let Some((_, action)) = self.awaiting_sync.pop_front_if(|(at, _)| *at <= synced) {
            self.release(action, log);
        }
    }

    pub(crate) fn on_written(&mut self, through: LogOffset) {
        while let Some((_, token)) = self.awaiting_write.pop_front_if(|(at, _)| *at <= through) {
            self.events.push_back(StorageEvent::Released(token));
        }
    }

    pub(crate) fn poll_event(&mut self) -> Option<StorageEvent<T>> {
        self.events.pop_front()
    }

    pub(crate) fn check_invariants(&self, log: &Log) {
        assert!(self.awaiting_sync.iter().is_sorted_by_key(|(offset, _)| *offset));
        assert!(self.awaiting_write.iter().is_sorted_by_key(|(offset, _)| *offset));
        let first = self.awaiting_sync.front();
        assert!(first.is_none_or(|(offset, _)| *offset > log.synced()), "a waiter was forgotten");
    }
}
