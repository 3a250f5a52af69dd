//! What is to be done, now or later.
//!
//! The engine never waits. Work that lacks something from the store asks for it, changes nothing
//! that it cannot keep, and returns [`Stall::Wait`]. Its task runs again at the store's next answer.

use std::collections::{BTreeSet, VecDeque};

use waypost_api::{Error, MachineName, QueuePath};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{Map, Set};

use crate::io::{ClientId, LinkId};

pub(crate) type Step<T> = Result<T, Stall>;

#[derive(Debug)]
pub(crate) enum Stall {
    Wait,
    Refused(Error),
}

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Stall {
    /// Parts a wait, which `?` passes on, from a refusal, which the caller answers.
    pub(crate) fn sift<T>(step: Step<T>) -> Step<Result<T, Error>> {
        match step {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Refused(error)) => Ok(Err(error)),
            Err(Self::Wait) => Err(Self::Wait),
        }
    }
}

/// Each task looks at how things stand, so running one too often does no harm.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    Timers,
    Leases,
    Client(ClientId),
    Queue(QueuePath),
    Journal(BacklogId),
    Transfer(u64),
    Lane(BacklogId),
    /// Lanes of other machines that wait for this one.
    Parked,
    /// Clients that await delivery.
    Watchers,
    Inbox(LinkId),
    Grants,
    Transmit(LinkId),
    /// Lanes that wait to be opened on this link.
    Slots(LinkId),
    Liveness(LinkId),
    Peer(MachineName),
    Sessions,
    Reclaim,
    Upkeep,
    Hurry,
    Prove,
    Tables,
}

#[derive(Default)]
pub(crate) struct Schedule {
    due: VecDeque<Task>,
    is_due: Set<Task>,
    stalled: Vec<Task>,
    /// Stalled without a share of the reads. They go first next time.
    starved: Vec<Task>,
    is_stalled: Set<Task>,
    alarms: BTreeSet<(u64, Task)>,
    alarm_of: Map<Task, u64>,
    /// Counts the store's answers, so that a task can tell whether its stalled work may go on.
    pub(crate) store_answers: u64,
}

impl Schedule {
    pub(crate) fn now(&mut self, task: Task) {
        if self.is_due.insert(task.clone()) {
            self.due.push_back(task);
        }
    }

    /// Lets inputs and other work in before a long job goes on.
    pub(crate) fn next_turn(&mut self, task: Task) {
        self.at(0, task);
    }

    /// A task has one alarm, the earliest. When that rings, the task sets its next.
    pub(crate) fn at(&mut self, steady: u64, task: Task) {
        if self.alarm_of.get(&task).is_some_and(|set| *set <= steady) {
            return;
        }
        if let Some(later) = self.alarm_of.insert(task.clone(), steady) {
            self.alarms.remove(&(later, task.clone()));
        }
        self.alarms.insert((steady, task));
    }

    pub(crate) fn has_stalled(&self) -> bool {
        !self.is_stalled.is_empty()
    }

    pub(super) fn is_stalled(&self, task: &Task) -> bool {
        self.is_stalled.contains(task)
    }

    pub(super) fn wake(&mut self, steady: u64) {
        while self.alarms.first().is_some_and(|(at, _)| *at <= steady) {
            let Some((_, task)) = self.alarms.pop_first() else { break };
            self.alarm_of.swap_remove(&task);
            self.now(task);
        }
    }

    pub(super) fn take(&mut self) -> Option<Task> {
        let task = self.due.pop_front()?;
        self.is_due.swap_remove(&task);
        Some(task)
    }

    pub(super) fn stall(&mut self, task: Task, starved: bool) {
        if self.is_stalled.insert(task.clone()) {
            if starved { &mut self.starved } else { &mut self.stalled }.push(task);
        }
    }

    /// Runs every stalled task again.
    pub(crate) fn resume(&mut self) {
        self.store_answers += 1;
        self.is_stalled.clear();
        let (starved, stalled) =
            (std::mem::take(&mut self.starved), std::mem::take(&mut self.stalled));
        starved.into_iter().chain(stalled).for_each(|task| self.now(task));
    }

    pub(super) fn next_time(&self, steady: u64) -> Option<u64> {
        if self.due.is_empty() {
            self.alarms.first().map(|(at, _)| steady.max(*at))
        } else {
            Some(steady)
        }
    }
}
