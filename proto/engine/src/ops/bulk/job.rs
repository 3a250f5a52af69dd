//! One bulk job's walk through its messages, a page at a time.

use std::ops::Range;

use waypost_api::{Action, Class, Error, ErrorCode, QueueName, Subqueue, Timestamp};
use waypost_storage::backlog::{BacklogId, Entry};
use waypost_storage::record::Change;
use waypost_storage::{Position, Purpose, Step};

use super::ranges::Ranges;
use super::transfer::{Transfer, discard};
use crate::cx::Cx;
use crate::queues::Queues;
use crate::senders::Senders;

const PAGES_PER_TURN: usize = 16;

/// What a job does to each of its messages.
pub(super) enum Work {
    Transfer(Transfer),
    /// Discards messages until the queue and all its subqueues are empty.
    DeleteQueue(QueueName),
    /// Lifts faults, and ends the delays of the messages in `;retry`.
    Release,
}

/// How a job stands after a turn.
pub(super) enum Progress {
    /// The turn's share is done, and more is left.
    More,
    /// The next messages are on a lane with batches in flight. The receiver's acks decide which of
    /// them are still here to be worked on.
    AwaitsAcks,
    Done {
        count: u64,
    },
}

/// A job's work and its place in it.
///
/// `ranges` is moved past each message as soon as the message is dealt with. So a job that has to
/// wait for the disk goes on where it stopped, and deals with no message twice.
pub(super) struct Job {
    work: Work,
    ranges: Ranges,
    /// The messages dealt with so far.
    count: u64,
    /// Messages that have arrived at this time or later are left alone.
    spares_from: Option<Timestamp>,
    /// The messages left alone so far.
    spared: u64,
}

impl Job {
    pub(super) fn new(work: Work, ranges: Ranges) -> Self {
        Self { work, ranges, count: 0, spares_from: None, spared: 0 }
    }

    /// Includes `count` messages that were dealt with before the job began.
    pub(super) fn counting_from(self, count: u64) -> Self {
        Self { count, ..self }
    }

    pub(super) fn spare_from(&mut self, time: Timestamp) {
        self.spares_from = Some(time);
    }

    /// The queue that this job deletes, if it deletes one.
    pub(super) fn deleted_queue(&self) -> Option<&QueueName> {
        if let Work::DeleteQueue(name) = &self.work { Some(name) } else { None }
    }

    /// Adds to the `error` that has stopped the job how far the job got, and what may help.
    pub(super) fn explain(&self, error: &Error) -> Error {
        let done = match self.count {
            0 => String::new(),
            count => format!("stopped after {count} messages: "),
        };
        let makes_dead_letters = matches!(&self.work, Work::Transfer(transfer) if *transfer.action() == Action::DeadLetter);
        let advice = if makes_dead_letters && error.code == ErrorCode::DiskFull {
            ". Dead letters need room too; `waypost outgoing purge --discard` makes none"
        } else {
            ""
        };
        Error::new(error.code, format!("{done}{error}{advice}"))
    }

    /// Does one turn's share of the work.
    pub(super) fn advance(
        &mut self,
        queues: &mut Queues,
        senders: &mut Senders,
        cx: &mut Cx,
    ) -> Step<Progress> {
        for _ in 0..PAGES_PER_TURN {
            if let Work::DeleteQueue(name) = &self.work
                && self.ranges.is_empty()
            {
                if self.spared > 0 {
                    let text = format!(
                        "queue {name} is kept, since it has messages that came after the order"
                    );
                    return Err(Error::invalid(text).into());
                }
                // Timers may have moved messages between the subqueues since the last pass.
                for backlog in cx.state().queues[name].backlogs.values() {
                    self.ranges.add_all(*backlog, cx.state());
                }
            }
            let Some((backlog, range)) = self.ranges.current() else {
                return Ok(Progress::Done { count: self.count });
            };
            if is_lane(backlog, cx) && senders.has_batches_in_flight(backlog) {
                return Ok(Progress::AwaitsAcks);
            }
            let entries = first_page_of(backlog, &range, cx)?;
            if entries.is_empty() {
                self.ranges.finish_current();
            } else if let Err(stall) = self.visit_page(backlog, &entries, queues, senders, cx) {
                if range.end - range.start > 1
                    && let Some((_, rest)) = self.ranges.current()
                {
                    cx.storage.read_ahead(backlog, rest.start, usize::MAX);
                }
                return Err(stall);
            }
        }
        Ok(Progress::More)
    }

    fn visit_page(
        &mut self,
        backlog: BacklogId,
        entries: &[Entry],
        queues: &mut Queues,
        senders: &mut Senders,
        cx: &mut Cx,
    ) -> Step<()> {
        if is_lane(backlog, cx) {
            senders.note_given_up(backlog, cx);
        }
        let discards_all = match &self.work {
            Work::Transfer(transfer) => transfer.discards_all(),
            Work::DeleteQueue(_) => true,
            Work::Release => false,
        };
        let spares_from = self.spares_from;
        let is_spared = |entry: &Entry| spares_from.is_some_and(|time| entry.arrived >= time);
        let is_plain = |entry: &Entry| goes_unnoticed(entry) && !is_spared(entry);
        for neighbours in entries.chunk_by(|one, next| is_plain(one) && is_plain(next)) {
            if discards_all && let [first, .., last] = neighbours {
                // One record removes them all, and nothing is read.
                cx.storage.reserve_space(0, Purpose::Drain)?;
                let (first, last) = (first.position, last.position);
                cx.storage.record(Change::Remove { backlog, first, last });
                cx.env.totals.discarded += neighbours.len() as u64;
                self.count += neighbours.len() as u64;
                self.ranges.visited(last);
                continue;
            }
            for entry in neighbours {
                if is_spared(entry) {
                    self.spared += 1;
                } else if self.work.applies_to(backlog, entry, cx)? {
                    self.work.apply(backlog, entry.clone(), queues, senders, cx)?;
                    self.count += 1;
                }
                self.ranges.visited(entry.position);
            }
        }
        Ok(())
    }
}

impl Work {
    fn applies_to(&self, backlog: BacklogId, entry: &Entry, cx: &mut Cx) -> Step<bool> {
        match self {
            Self::Transfer(transfer) => transfer.applies_to(backlog, entry, cx),
            Self::DeleteQueue(_) => Ok(true),
            // Another job may have lifted the fault since this one began.
            Self::Release => Ok(entry.extra().faulted
                || cx.state().backlogs[&backlog].is_subqueue(&Subqueue::retry())),
        }
    }

    fn apply(
        &mut self,
        backlog: BacklogId,
        mut entry: Entry,
        queues: &mut Queues,
        senders: &mut Senders,
        cx: &mut Cx,
    ) -> Step<()> {
        if entry.leased {
            queues.revoke_lease(backlog, entry.position, cx);
        }
        match self {
            Self::Transfer(transfer) => transfer.apply(backlog, entry, queues, senders, cx),
            Self::DeleteQueue(_) => discard(backlog, entry, Class::QueueDeleted, senders, cx),
            Self::Release if entry.extra().faulted => {
                let extra = entry.extra_mut();
                extra.faulted = false;
                extra.cycle_attempts = 0;
                extra.cycles = 0;
                cx.storage.record(Change::Put { backlog, entry });
                Ok(())
            }
            Self::Release => queues.end_retry_or_delay(backlog, entry, cx),
        }
    }
}

/// Copies of the entries in `range` that lie in its first page. There are none if the range holds
/// no message, or if another job has deleted the backlog.
fn first_page_of(backlog: BacklogId, range: &Range<Position>, cx: &mut Cx) -> Step<Vec<Entry>> {
    let Some(key) = cx.storage.load_from(backlog, range.start)? else { return Ok(Vec::new()) };
    let entries = cx.state().backlogs[&backlog].pages[&key].entries_from(range.start);
    Ok(entries.take_while(|entry| entry.position < range.end).cloned().collect())
}

fn is_lane(backlog: BacklogId, cx: &Cx) -> bool {
    cx.state().lane_key(backlog).is_some()
}

/// Whether an entry can be removed without ending a lease or sending a receipt.
fn goes_unnoticed(entry: &Entry) -> bool {
    !entry.leased && !entry.extra().watched
}
