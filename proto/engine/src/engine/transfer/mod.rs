//! Work on many messages: purging, deleting, moving, resending and redirecting. It runs a page at a
//! time beside everything else, and each message's move is atomic.

mod actions;
mod begin;
mod resealed;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use waypost_api::{Action, Error, ErrorCode, Host, QueueName, Reply, Subqueue};
use waypost_storage::backlog::{BacklogId, Entry, Place, rank_start};
use waypost_storage::record::Change;

use self::resealed::Resealed;
use super::{Asker, Engine, Stall, Step, Task};
use crate::log::Purpose;

const PAGES_PER_TURN: usize = 16;

#[derive(Default)]
pub(super) struct Transfers {
    jobs: BTreeMap<u64, Job>,
    begun: u64,
}

struct Job {
    asker: Asker,
    work: Work,
    ranges: VecDeque<(BacklogId, Range<u64>)>,
    /// They send nothing until the job ends.
    held_lanes: Vec<BacklogId>,
    /// The transaction that was last redirected: its first position before and after.
    unit: Option<(BacklogId, u64, u64)>,
    /// Messages that were not sent to this machine are left alone.
    sent_to: Option<Host>,
    resealed: Resealed,
    count: u64,
}

enum Work {
    Transfer(Action),
    DeleteQueue(QueueName),
    /// Lifts faults, and ends rests in `;retry`.
    Release,
}

impl Engine {
    /// All that is in `backlogs` now.
    fn whole(&self, backlogs: &[BacklogId]) -> VecDeque<(BacklogId, Range<u64>)> {
        let filled = backlogs
            .iter()
            .map(|id| (*id, &self.state.backlogs[id]))
            .filter(|(_, backlog)| backlog.count > 0);
        filled
            .flat_map(|(id, backlog)| {
                // Numbers start at 1, and most backlogs have only ever used one priority.
                let used = (0..8).filter(|rank| backlog.next[*rank] > rank_start(*rank) + 1);
                used.map(move |rank| (id, rank_start(rank)..backlog.next[rank]))
            })
            .collect()
    }

    fn begin_job(
        &mut self,
        asker: Asker,
        work: Work,
        ranges: VecDeque<(BacklogId, Range<u64>)>,
        held_lanes: Vec<BacklogId>,
    ) -> &mut Job {
        held_lanes.iter().for_each(|lane| self.hold_lane(*lane, true));
        self.transfers.begun += 1;
        self.schedule.now(Task::Transfer(self.transfers.begun));
        let job = Job {
            asker,
            work,
            ranges,
            held_lanes,
            unit: None,
            sent_to: None,
            resealed: Resealed::default(),
            count: 0,
        };
        self.transfers.jobs.entry(self.transfers.begun).or_insert(job)
    }

    pub(super) fn advance_transfer(&mut self, number: u64) -> Step<()> {
        let Some(mut job) = self.transfers.jobs.remove(&number) else { return Ok(()) };
        let result = match self.advance(&mut job, number) {
            Ok(true) => Ok(Reply::Count(job.count)),
            Err(Stall::Refused(error)) => {
                self.note_failure(&error);
                let done = if job.count > 0 {
                    format!("stopped after {} messages: ", job.count)
                } else {
                    String::new()
                };
                let advice = match (&job.work, error.code) {
                    (Work::Transfer(Action::DeadLetter), ErrorCode::DiskFull) => {
                        ". Dead letters need room too; `waypost outgoing purge --discard` makes none"
                    }
                    _ => "",
                };
                Err(Error::new(error.code, format!("{done}{error}{advice}")))
            }
            unfinished => {
                self.transfers.jobs.insert(number, job);
                return unfinished.map(drop);
            }
        };
        if let Work::DeleteQueue(name) = &job.work {
            self.end_closing(name, result.is_ok());
        }
        job.held_lanes.iter().for_each(|lane| self.hold_lane(*lane, false));
        self.confirm(job.asker, result);
        Ok(())
    }

    /// Returns whether the job is done.
    fn advance(&mut self, job: &mut Job, number: u64) -> Step<bool> {
        for _ in 0..PAGES_PER_TURN {
            if let (true, Work::DeleteQueue(name)) = (job.ranges.is_empty(), &job.work) {
                job.ranges = self
                    .whole(&self.state.queues[name].backlogs.values().copied().collect::<Vec<_>>());
            }
            let Some((backlog, range)) = job.ranges.front().cloned() else { return Ok(true) };
            // The receiver's answer decides what becomes of the messages in flight.
            if self.has_flights(backlog) {
                self.schedule.at(self.now.steady + 10, Task::Transfer(number));
                return Ok(false);
            }
            let page = self
                .load_from(backlog, range.start)?
                .and_then(|key| self.state.page((backlog, key)));
            let entries = page.into_iter().flat_map(|page| page.entries_from(range.start));
            let entries: Vec<Entry> =
                entries.take_while(|entry| entry.position < range.end).cloned().collect();
            if entries.is_empty() {
                job.ranges.pop_front();
            }
            for run in entries.chunk_by(|a, b| job_discards_plainly(a) && job_discards_plainly(b)) {
                if let Err(stall) = self.transfer_run(job, backlog, run) {
                    if range.end - range.start > 1 {
                        self.read_ahead(backlog, job.ranges[0].1.start, usize::MAX);
                    }
                    return Err(stall);
                }
            }
        }
        self.schedule.next_turn(Task::Transfer(number));
        Ok(false)
    }

    fn transfer_run(&mut self, job: &mut Job, backlog: BacklogId, run: &[Entry]) -> Step<()> {
        if !run.is_empty() && matches!(self.state.backlogs[&backlog].place, Place::Lane(_)) {
            self.note_given_up(backlog);
        }
        let discards = matches!(job.work, Work::DeleteQueue(_) | Work::Transfer(Action::Discard));
        if let (true, [first, .., last]) = (discards && job.sent_to.is_none(), run) {
            self.room(0, Purpose::Drain)?;
            self.record(Change::Remove { backlog, first: first.position, last: last.position });
            self.totals.discarded += run.len() as u64;
            job.count += run.len() as u64;
            job.ranges[0].1.start = last.position + 1;
            return Ok(());
        }
        for entry in run {
            if self.is_chosen(job, backlog, entry)? {
                self.transfer_entry(job, backlog, entry.clone())?;
                job.count += 1;
            }
            job.ranges[0].1.start = entry.position + 1;
        }
        Ok(())
    }

    fn is_chosen(&mut self, job: &Job, backlog: BacklogId, entry: &Entry) -> Step<bool> {
        if matches!(job.work, Work::Release) {
            // Another job may have lifted the fault since this one began.
            let is_resting = self.state.backlogs[&backlog].is_subqueue(&Subqueue::retry());
            return Ok(is_resting || entry.extra().faulted);
        }
        let Some(wanted) = &job.sent_to else { return Ok(true) };
        let destination = self.subject(backlog, entry.clone())?.history.destination;
        Ok(destination.is_some_and(|address| self.lane_host(&address.host) == *wanted))
    }
}

/// Nobody needs to be told when such an entry goes.
fn job_discards_plainly(entry: &Entry) -> bool {
    !entry.leased && !entry.extra().watched
}
