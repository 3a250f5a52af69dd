//! What is to be done, now or later.
//!
//! The engine never waits. Work that lacks something from the store asks for it, changes nothing
//! that it cannot keep, and returns [`Stall::Wait`]. Its task runs again at the store's next answer.

use std::collections::{BTreeSet, VecDeque};

use crate::SteadyTime;
use crate::{Map, Set};
use waypost_api::Error;

pub type Step<T> = Result<T, Stall>;

#[derive(Debug)]
pub enum Stall {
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
    pub fn split_refusal<T>(step: Step<T>) -> Step<Result<T, Error>> {
        match step {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Refused(error)) => Ok(Err(error)),
            Err(Self::Wait) => Err(Self::Wait),
        }
    }
}

pub struct Schedule<T> {
    due: VecDeque<T>,
    is_due: Set<T>,
    stalled: Vec<T>,
    /// Stalled without a share of the reads. They go first next time.
    starved: Vec<T>,
    is_stalled: Set<T>,
    alarms: BTreeSet<(SteadyTime, T)>,
    alarm_of: Map<T, SteadyTime>,
    /// Counts the store's answers, so that a task can tell whether its stalled work may go on.
    store_answers: u64,
}

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        Self {
            due: VecDeque::new(),
            is_due: Set::default(),
            stalled: Vec::new(),
            starved: Vec::new(),
            is_stalled: Set::default(),
            alarms: BTreeSet::new(),
            alarm_of: Map::default(),
            store_answers: 0,
        }
    }
}

impl<T: Clone + Ord + std::hash::Hash> Schedule<T> {
    pub fn store_answers(&self) -> u64 {
        self.store_answers
    }

    pub fn now(&mut self, task: T) {
        if self.is_due.insert(task.clone()) {
            self.due.push_back(task);
        }
    }

    /// Lets inputs and other work in before a long job goes on.
    pub fn next_turn(&mut self, task: T) {
        self.at(SteadyTime::MIN, task);
    }

    /// A task has one alarm, the earliest. When that rings, the task sets its next.
    pub fn at(&mut self, steady: SteadyTime, task: T) {
        if self.alarm_of.get(&task).is_some_and(|set| *set <= steady) {
            return;
        }
        if let Some(later) = self.alarm_of.insert(task.clone(), steady) {
            self.alarms.remove(&(later, task.clone()));
        }
        self.alarms.insert((steady, task));
    }

    pub fn has_stalled(&self) -> bool {
        !self.is_stalled.is_empty()
    }

    pub fn is_stalled(&self, task: &T) -> bool {
        self.is_stalled.contains(task)
    }

    pub fn wake(&mut self, steady: SteadyTime) {
        while self.alarms.first().is_some_and(|(at, _)| *at <= steady) {
            let Some((_, task)) = self.alarms.pop_first() else { break };
            self.alarm_of.swap_remove(&task);
            self.now(task);
        }
    }

    pub fn take(&mut self) -> Option<T> {
        let task = self.due.pop_front()?;
        self.is_due.swap_remove(&task);
        Some(task)
    }

    pub fn stall(&mut self, task: T, starved: bool) {
        if self.is_stalled.insert(task.clone()) {
            if starved { &mut self.starved } else { &mut self.stalled }.push(task);
        }
    }

    /// Runs every stalled task again.
    pub fn resume(&mut self) {
        self.store_answers += 1;
        self.is_stalled.clear();
        let (starved, stalled) =
            (std::mem::take(&mut self.starved), std::mem::take(&mut self.stalled));
        starved.into_iter().chain(stalled).for_each(|task| self.now(task));
    }

    pub fn next_time(&self, steady: SteadyTime) -> Option<SteadyTime> {
        if self.due.is_empty() {
            self.alarms.first().map(|(at, _)| steady.max(*at))
        } else {
            Some(steady)
        }
    }
}
