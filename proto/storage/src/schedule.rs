//! What is to be done, now or later.
//!
//! Nothing ever blocks. Work that lacks something from the store requests it, changes nothing that
//! it cannot keep, and returns [`Stall::Wait`]. Its task runs again at the store's next answer.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;

use waypost_api::Error;

use crate::units::SteadyTime;
use crate::{Map, Set};

/// The result of work that may have to wait for the store.
pub type Step<T> = Result<T, Stall>;

/// Why work has not finished.
#[derive(Debug)]
pub enum Stall {
    /// The work is to be repeated after the store's next answer.
    Wait,
    /// The work has failed, and whoever asked for it must be told.
    Refused(Error),
}

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Stall {
    /// Separates a wait, which `?` passes on, from a refusal, which the caller answers.
    pub fn split_refusal<T>(step: Step<T>) -> Step<Result<T, Error>> {
        match step {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Refused(error)) => Ok(Err(error)),
            Err(Self::Wait) => Err(Self::Wait),
        }
    }
}

/// The tasks that are due, stalled, or set for a time. A task is in each of the three at most once.
pub struct Schedule<T> {
    due: VecDeque<T>,
    is_due: Set<T>,
    stalled: Vec<T>,
    /// The tasks that stalled without getting a share of the reads. They go first next time.
    starved: Vec<T>,
    is_stalled: Set<T>,
    alarms: BTreeSet<(SteadyTime, T)>,
    alarm_of: Map<T, SteadyTime>,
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

impl<T: Clone + Ord + Hash> Schedule<T> {
    /// Makes `task` due, after the tasks that are due already.
    pub fn now(&mut self, task: T) {
        if self.is_due.insert(task.clone()) {
            self.due.push_back(task);
        }
    }

    /// Makes `task` due in the next turn, which lets inputs in before a long job goes on.
    pub fn next_turn(&mut self, task: T) {
        self.at(SteadyTime::MIN, task);
    }

    /// Makes `task` due at `time`. Only a task's earliest alarm is kept, so a task must set its
    /// next alarm each time it runs.
    pub fn at(&mut self, time: SteadyTime, task: T) {
        if self.alarm_of.get(&task).is_some_and(|set| *set <= time) {
            return;
        }
        if let Some(later) = self.alarm_of.insert(task.clone(), time) {
            self.alarms.remove(&(later, task.clone()));
        }
        self.alarms.insert((time, task));
    }

    /// Makes the tasks due whose alarms have come.
    pub fn wake(&mut self, now: SteadyTime) {
        while self.alarms.first().is_some_and(|(at, _)| *at <= now) {
            let Some((_, task)) = self.alarms.pop_first() else { break };
            self.alarm_of.swap_remove(&task);
            self.now(task);
        }
    }

    /// The task that has been due longest.
    pub fn take(&mut self) -> Option<T> {
        let task = self.due.pop_front()?;
        self.is_due.swap_remove(&task);
        Some(task)
    }

    /// Keeps `task` until [`resume`](Self::resume). It `is_starved` if the reads were saturated when
    /// it began to run.
    pub fn stall(&mut self, task: T, is_starved: bool) {
        if !self.is_stalled.insert(task.clone()) {
            return;
        }
        if is_starved {
            self.starved.push(task);
        } else {
            self.stalled.push(task);
        }
    }

    /// Makes every stalled task due.
    pub fn resume(&mut self) {
        self.store_answers += 1;
        self.is_stalled.clear();
        let starved = std::mem::take(&mut self.starved);
        let stalled = std::mem::take(&mut self.stalled);
        starved.into_iter().chain(stalled).for_each(|task| self.now(task));
    }

    /// Counts the calls of [`resume`](Self::resume), so that a task can tell whether its stalled
    /// work may go on.
    pub fn store_answers(&self) -> u64 {
        self.store_answers
    }

    /// Whether any task is stalled.
    pub fn has_stalled(&self) -> bool {
        !self.is_stalled.is_empty()
    }

    /// Whether `task` is stalled.
    pub fn is_stalled(&self, task: &T) -> bool {
        self.is_stalled.contains(task)
    }

    /// When a task is next due, but no earlier than `now`.
    pub fn next_time(&self, now: SteadyTime) -> Option<SteadyTime> {
        if self.due.is_empty() {
            self.alarms.first().map(|(at, _)| now.max(*at))
        } else {
            Some(now)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(schedule: &mut Schedule<char>) -> String {
        std::iter::from_fn(|| schedule.take()).collect()
    }

    #[test]
    fn a_task_is_due_once_and_keeps_only_its_earliest_alarm() {
        let mut schedule = Schedule::default();
        "aba".chars().for_each(|task| schedule.now(task));
        assert_eq!(take_all(&mut schedule), "ab");
        [30, 10, 20].into_iter().for_each(|time| schedule.at(SteadyTime(time), 'a'));
        assert_eq!(schedule.next_time(SteadyTime(0)), Some(SteadyTime(10)));
        schedule.wake(SteadyTime(10));
        assert_eq!(take_all(&mut schedule), "a");
        assert_eq!(schedule.next_time(SteadyTime(10)), None);
    }

    #[test]
    fn starved_tasks_go_first_after_an_answer() {
        let mut schedule = Schedule::default();
        for (task, is_starved) in [('a', false), ('b', true)] {
            schedule.stall(task, is_starved);
        }
        assert_eq!(take_all(&mut schedule), "");
        schedule.resume();
        assert_eq!(take_all(&mut schedule), "ba");
    }
}
