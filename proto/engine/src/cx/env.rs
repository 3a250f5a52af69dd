//! The surroundings that every part shares: time, randomness, settings, and the ways out.

use std::collections::VecDeque;

use waypost_api::{Error, Reply, Timestamp, Totals};
use waypost_storage::{Now, Schedule};

use super::client::Asker;
use super::counters::{DroppedReceipts, MessageIds};
use super::event::Event;
use super::task::Task;
use crate::io::{Config, LinkId, Memory, Output};
use crate::wire::link::Frame;

/// What a part may use besides the storage. Nothing in it survives a restart.
pub(crate) struct Env {
    pub(crate) config: Config,
    pub(crate) now: Now,
    pub(crate) started_at: Timestamp,
    pub(crate) rng: fastrand::Rng,
    pub(crate) schedule: Schedule<Task>,
    pub(crate) totals: Totals,
    pub(crate) message_ids: MessageIds,
    pub(crate) dropped_receipts: DroppedReceipts,
    pub(crate) memory: Memory,
    events: VecDeque<Event>,
    outputs: VecDeque<Output>,
}

impl Env {
    pub(super) fn new(config: Config, now: Now) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(config.seed),
            config,
            now,
            started_at: now.wall,
            schedule: Schedule::default(),
            totals: Totals::default(),
            message_ids: MessageIds::default(),
            dropped_receipts: DroppedReceipts::default(),
            memory: Memory::Ample,
            events: VecDeque::new(),
            outputs: VecDeque::new(),
        }
    }

    /// Passes news up to the engine, which routes it when the current task or input is done.
    pub(crate) fn emit(&mut self, event: Event) {
        self.events.push_back(event);
    }

    /// Answers a request without waiting for the disk. The answer must not rest on an unsynced change.
    pub(crate) fn reply(&mut self, asker: Asker, result: Result<Reply, Error>) {
        self.emit(Event::Reply { asker, result });
    }

    /// Sends a frame without waiting for the disk. The frame must not rest on an unsynced change.
    pub(crate) fn send_frame(&mut self, link: LinkId, frame: Frame) {
        self.emit(Event::Frame { link, frame });
    }

    /// Asks the node around the engine to do something.
    pub(crate) fn output(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }
}
