//! Bulk jobs: purging, moving, resending and redirecting messages, and deleting or releasing a queue.
//!
//! A job may cover millions of messages, so it runs a few pages at a time beside all other work.
//! Each message's move is atomic, but the job is not: it is not stored, and after a crash or a
//! refusal the messages that it has not reached stay where they were.

mod job;
mod ranges;
mod resend;
mod selection;
mod transfer;

use std::collections::BTreeMap;

use waypost_api::{Action, Error, Period, QueueName, Reply, Select, Source, Subqueue, Timestamp};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{Stall, Step};

use self::job::{Job, Progress, Work};
use self::ranges::Ranges;
use self::selection::Selection;
use self::transfer::Transfer;
use crate::cx::{Asker, Cx, Task};
use crate::directory;
use crate::queues::{Deletion, Queues};
use crate::senders::Senders;

/// How often a job looks whether the batches in flight on its lane have been acknowledged.
const ACK_POLL_INTERVAL: Period = Period(10);

/// The bulk jobs that are under way.
///
/// Each job answers its asker exactly once, when it ends. Until then its [`Task::BulkJob`] is
/// always due, stalled or set for a time, and its lanes are held.
#[derive(Default)]
pub(crate) struct BulkJobs {
    running: BTreeMap<u64, Running>,
    /// The number of the latest job.
    begun: u64,
}

struct Running {
    job: Job,
    asker: Asker,
    /// The lanes that start no batch until the job ends, so that what it is to remove is not sent.
    held_lanes: Vec<BacklogId>,
}

impl BulkJobs {
    /// Begins to apply `action` to the selected messages. Returns a line for the log.
    pub(crate) fn begin_transfer(
        &mut self,
        asker: Asker,
        source: &Source,
        select: &Select,
        action: &Action,
        senders: &mut Senders,
        cx: &mut Cx,
    ) -> Step<String> {
        let Selection { ranges, lanes, description } = Selection::new(source, select, action, cx)?;
        let sent_to = match select {
            Select::SentTo(host) => Some(directory::lane_host(host, cx)),
            Select::All | Select::Ids(_) => None,
        };
        for lane in &lanes {
            senders.hold(*lane, cx);
        }
        let job = Job::new(Work::Transfer(Transfer::new(action.clone(), sent_to)), ranges);
        self.begin(Running { job, asker, held_lanes: lanes }, cx);
        Ok(description)
    }

    /// Begins to delete a queue. From now on the queue counts as missing.
    pub(crate) fn begin_delete(
        &mut self,
        asker: Asker,
        name: &QueueName,
        queues: &mut Queues,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        if name.is_system() {
            return Err(Error::invalid("the system queues cannot be deleted; purge them"));
        }
        directory::queue(name, cx)?;
        queues.close_queue(name, cx);
        let job = Job::new(Work::DeleteQueue(name.clone()), Ranges::default());
        self.begin(Running { job, asker, held_lanes: Vec::new() }, cx);
        Ok(())
    }

    /// Ends a queue's leases at once, and begins to lift its faults and end its retry delays.
    pub(crate) fn begin_release(
        &mut self,
        asker: Asker,
        name: &QueueName,
        queues: &mut Queues,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let backlogs: Vec<BacklogId> =
            directory::queue(name, cx)?.backlogs.values().copied().collect();
        let mut ranges = Ranges::default();
        let mut ended_leases = 0;
        for id in backlogs {
            ended_leases += queues.release_leases_of(id, cx);
            let backlog = &cx.state().backlogs[&id];
            for position in &backlog.faults {
                ranges.add_one(id, *position);
            }
            if backlog.is_subqueue(&Subqueue::retry()) {
                ranges.add_all(id, cx.state());
            }
        }
        let job = Job::new(Work::Release, ranges).counting_from(ended_leases);
        self.begin(Running { job, asker, held_lanes: Vec::new() }, cx);
        Ok(())
    }

    /// Has the job that `asker` has just begun leave alone what has arrived at `time` or later.
    pub(crate) fn spare_from(&mut self, asker: Asker, time: Timestamp) {
        let running = self.running.values_mut().find(|running| running.asker == asker);
        running.expect("the job has just begun").job.spare_from(time);
    }

    fn begin(&mut self, running: Running, cx: &mut Cx) {
        self.begun += 1;
        self.running.insert(self.begun, running);
        cx.env.schedule.now(Task::BulkJob(self.begun));
    }

    /// Does one turn's share of job `number`, and answers its asker if that ends the job.
    pub(crate) fn advance(
        &mut self,
        number: u64,
        queues: &mut Queues,
        senders: &mut Senders,
        cx: &mut Cx,
    ) -> Step<()> {
        let Some(Running { job, .. }) = self.running.get_mut(&number) else { return Ok(()) };
        let result = match Stall::split_refusal(job.advance(queues, senders, cx))? {
            Ok(Progress::More) => {
                cx.env.schedule.next_turn(Task::BulkJob(number));
                return Ok(());
            }
            Ok(Progress::AwaitsAcks) => {
                cx.env.schedule.at(cx.env.now.steady + ACK_POLL_INTERVAL, Task::BulkJob(number));
                return Ok(());
            }
            Ok(Progress::Done { count }) => Ok(Reply::Count(count)),
            Err(error) => {
                cx.storage.report_if_damage(&error);
                Err(job.explain(&error))
            }
        };
        let ended = self.running.remove(&number).expect("the job ran just now");
        if let Some(name) = ended.job.deleted_queue() {
            let deletion = if result.is_ok() { Deletion::Emptied } else { Deletion::Failed };
            queues.end_closing(name, deletion, cx);
        }
        for lane in ended.held_lanes {
            senders.release(lane, cx);
        }
        cx.reply_after_sync(ended.asker, result);
        Ok(())
    }
}
