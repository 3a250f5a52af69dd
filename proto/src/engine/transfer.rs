//! Work on many messages: purging, deleting, moving, resending and redirecting. It runs a page at a
//! time beside everything else, and each message's move is atomic.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{Asker, Engine, Stall, Step, Subject, Target, Task};
use crate::api::{Action, EventKind, Reply, Select, Source};
use crate::backlog::{BacklogId, Entry, Place, priority_of, rank_start};
use crate::log::Purpose;
use crate::record::{Change, envelope};
use crate::state::Sender;
use crate::{Address, Class, Error, ErrorCode, Host, Period, QueueName, QueuePath, Subqueue};

const PAGES_PER_TURN: usize = 16;
const LISTED_IDS: usize = 10_000;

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
    count: u64,
}

enum Work {
    Transfer(Action),
    DeleteQueue(QueueName),
    /// Lifts faults, and ends rests in `;retry`.
    Release,
}

impl Engine {
    /// Returns a line for the log.
    pub(super) fn begin_transfer(
        &mut self,
        asker: Asker,
        source: &Source,
        select: &Select,
        action: &Action,
    ) -> Step<String> {
        let (backlogs, name) = match source {
            Source::Queue(address) => {
                let path = self.local_path(address)?;
                // What rests or is delayed would otherwise come back after a purge.
                let purges =
                    *select == Select::All && *action == Action::Discard && path.subqueue.is_none();
                let resting =
                    [Subqueue::retry(), Subqueue::delayed()].map(|name| path.sibling(name));
                let paths = resting.iter().filter(|_| purges).chain([&path]);
                (paths.filter_map(|path| self.state.backlog_of(path)).collect(), path.to_string())
            }
            Source::Outgoing(outgoing) => {
                (self.lanes_of(outgoing), format!("outgoing {}", outgoing.host))
            }
        };
        let verb = self.check_action(source, action)?;
        let ranges = match select {
            Select::SentTo(_) if matches!(source, Source::Outgoing(_)) => {
                return Err(Error::invalid("outgoing messages are chosen by their queue").into());
            }
            Select::All | Select::SentTo(_) => self.whole(&backlogs),
            Select::Ids(ids) if ids.len() > LISTED_IDS => {
                return Err(Error::new(
                    ErrorCode::TooLarge,
                    format!("name at most {LISTED_IDS} messages at a time"),
                )
                .into());
            }
            Select::Ids(ids) => {
                // All are asked for before any is missed.
                let found: Vec<_> =
                    ids.iter().map(|id| self.locate(*id, Some(&backlogs))).collect();
                let mut places = Vec::new();
                for (id, copies) in ids.iter().zip(found) {
                    let copies = copies?;
                    if copies.is_empty() {
                        let text = format!(
                            "there is no message {id} in {name}; `waypost trace {id}` says where it is"
                        );
                        return Err(Error::new(ErrorCode::NotFound, text).into());
                    }
                    places
                        .extend(copies.iter().map(|copy| (BacklogId(copy.backlog), copy.position)));
                }
                places.sort_unstable();
                places
                    .into_iter()
                    .map(|(backlog, position)| (backlog, position..position + 1))
                    .collect()
            }
        };
        let held_lanes = if matches!(source, Source::Outgoing(_)) { backlogs } else { Vec::new() };
        let (which, sent_to) = match select {
            Select::All => ("all messages".into(), None),
            Select::Ids(ids) => (format!("{} messages", ids.len()), None),
            Select::SentTo(host) => (format!("messages for {host}"), Some(self.lane_host(host))),
        };
        self.begin_job(asker, Work::Transfer(action.clone()), ranges, held_lanes).sent_to = sent_to;
        Ok(format!("{verb}: {which} of {name}"))
    }

    fn check_action(&self, source: &Source, action: &Action) -> Result<String, Error> {
        let is_outgoing = matches!(source, Source::Outgoing(_));
        match action {
            Action::Discard => Ok("discard".into()),
            Action::DeadLetter if matches!(source, Source::Queue(address) if address.queue.name.is_system()) => {
                Err(Error::invalid(
                    "messages in a system queue cannot become dead letters; resend or delete them",
                ))
            }
            Action::DeadLetter => Ok("make dead letters".into()),
            Action::Resend if is_outgoing => Err(Error::invalid(
                "outgoing messages are sent by themselves; see `waypost outgoing`",
            )),
            Action::Resend => Ok("resend".into()),
            Action::Redirect(_) if !is_outgoing => {
                Err(Error::invalid("only outgoing messages can be redirected; move these"))
            }
            Action::Redirect(host) => Ok(format!("redirect to {host}")),
            Action::Move(to) if self.is_here(&to.host) => self
                .check_move_target(&self.local_path(to)?)
                .map(|()| format!("move to {}", to.queue)),
            Action::Move(to) => self.target(to).map(|_| format!("move to {to}")),
        }
    }

    pub(super) fn begin_delete(&mut self, asker: Asker, name: &QueueName) -> Result<(), Error> {
        if name.is_system() {
            return Err(Error::invalid("the system queues cannot be deleted; purge them"));
        }
        self.queue(name)?;
        self.close_queue(name);
        self.begin_job(asker, Work::DeleteQueue(name.clone()), VecDeque::new(), Vec::new());
        Ok(())
    }

    pub(super) fn begin_release(&mut self, asker: Asker, name: &QueueName) -> Result<(), Error> {
        let backlogs: Vec<BacklogId> = self.queue(name)?.backlogs.values().copied().collect();
        let mut ranges = VecDeque::new();
        let mut leases = 0;
        for id in backlogs {
            leases += self.release_leases_of(id);
            let backlog = &self.state.backlogs[&id];
            ranges.extend(backlog.faults.iter().map(|position| (id, *position..position + 1)));
            if backlog.is_subqueue(&Subqueue::retry()) {
                ranges.extend(self.whole(&[id]));
            }
        }
        self.begin_job(asker, Work::Release, ranges, Vec::new()).count = leases;
        Ok(())
    }

    /// All that is in `backlogs` now.
    fn whole(&self, backlogs: &[BacklogId]) -> VecDeque<(BacklogId, Range<u64>)> {
        let filled = backlogs
            .iter()
            .map(|id| (*id, &self.state.backlogs[id]))
            .filter(|(_, backlog)| backlog.count > 0);
        filled
            .flat_map(|(id, backlog)| {
                (0..8).map(move |rank| (id, rank_start(rank)..backlog.next[rank]))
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
        let job = Job { asker, work, ranges, held_lanes, unit: None, sent_to: None, count: 0 };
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
                Err(Error::new(error.code, format!("{done}{error}")))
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
        // The receiver's answer decides what becomes of the messages in flight.
        if job.held_lanes.iter().any(|lane| self.has_flights(*lane)) {
            self.schedule.at(self.now.steady + 10, Task::Transfer(number));
            return Ok(false);
        }
        for _ in 0..PAGES_PER_TURN {
            if let (true, Work::DeleteQueue(name)) = (job.ranges.is_empty(), &job.work) {
                job.ranges = self
                    .whole(&self.state.queues[name].backlogs.values().copied().collect::<Vec<_>>());
            }
            let Some((backlog, range)) = job.ranges.front().cloned() else { return Ok(true) };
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
        let Some(wanted) = &job.sent_to else { return Ok(true) };
        let destination = self.subject(backlog, entry.clone())?.history.destination;
        Ok(destination.is_some_and(|address| self.lane_host(&address.host) == *wanted))
    }

    fn transfer_entry(&mut self, job: &mut Job, backlog: BacklogId, entry: Entry) -> Step<()> {
        let place = self.state.backlogs[&backlog].place.clone();
        let purged =
            if matches!(place, Place::Lane(_)) { Class::Purged } else { Class::QueuePurged };
        if entry.leased {
            self.revoke_lease(backlog, entry.position);
        }
        let action = match &job.work {
            Work::Release if !entry.extra().faulted => return self.end_rest(backlog, entry),
            Work::Release => {
                let mut entry = entry;
                let extra = entry.extra_mut();
                (extra.faulted, extra.strikes, extra.cycles) = (false, 0, 0);
                self.record(Change::Put { backlog, entry });
                return Ok(());
            }
            Work::DeleteQueue(_) => return self.discard_entry(backlog, entry, Class::QueueDeleted),
            Work::Transfer(Action::Discard) => return self.discard_entry(backlog, entry, purged),
            Work::Transfer(Action::Resend) if entry.extra().due.is_some() => {
                return self.end_rest(backlog, entry);
            }
            Work::Transfer(action) => action.clone(),
        };
        let subject = self.movable(backlog, entry)?;
        match (action, place) {
            (Action::Move(to), _) => self.move_entry(subject, &to)?,
            (Action::Redirect(host), Place::Lane(key)) => {
                self.redirect(job, subject, Address { host, queue: key.queue.into() })?
            }
            (Action::Resend, Place::Queue(path)) => self.resend(subject, &path)?,
            (_, Place::Lane(_)) => {
                self.give_up(subject, purged, "it was purged from the outgoing queue")
            }
            (_, Place::Queue(path)) => self.dead_letter(
                subject,
                purged,
                &format!("it was purged from {path} on {}", self.state.name()),
            ),
        }
        Ok(())
    }

    fn discard_entry(&mut self, backlog: BacklogId, entry: Entry, class: Class) -> Step<()> {
        let mut subject = match entry.extra().watched {
            true => self.subject(backlog, entry)?,
            false => Subject { backlog, entry, history: Default::default(), message: None },
        };
        self.room_in_turn(subject.weight(), Purpose::Drain)?;
        subject.history.outcome_unknown = self.is_exposed(backlog, subject.entry.position);
        self.discard(subject, class);
        Ok(())
    }

    fn resend(&mut self, mut subject: Subject, from: &QueuePath) -> Step<()> {
        let is_copy = from.subqueue == Some(Subqueue::journal());
        let bound_for = subject
            .history
            .destination
            .clone()
            .filter(|_| subject.entry.extra().dead || from.name.is_system());
        subject.note(
            self.now.wall,
            EventKind::Resent,
            &format!("resent from {from} on {}", self.state.name()),
        );
        subject.history.possibly_doubled |= subject.history.outcome_unknown || is_copy;
        match bound_for {
            Some(destination) => self.send_again(subject, &self.target(&destination)?),
            None if from.subqueue.is_none() || from.name.is_system() => Err(Error::invalid(format!(
                "a message in {from} is neither a dead letter nor in a subqueue, so it has nowhere to return to; move it"
            ))
            .into()),
            None => {
                self.move_to(subject, from.name.clone().into(), |extra| extra.cycles = 0);
                Ok(())
            }
        }
    }

    fn move_entry(&mut self, mut subject: Subject, to: &Address) -> Step<()> {
        let from = self.state.backlogs[&subject.backlog].path().map(|path| path.name.clone());
        subject.note(self.now.wall, EventKind::Moved, &format!("moved to {to}"));
        subject.history.possibly_doubled |=
            self.is_exposed(subject.backlog, subject.entry.position);
        if !self.is_here(&to.host) || from.is_none() && to.queue.subqueue.is_none() {
            return self.send_again(subject, &self.target(to)?);
        }
        let path = self.local_path(to)?;
        if from.as_ref() != Some(&path.name) {
            self.check_quota(&path.name, &subject.entry)?;
        }
        self.move_within(subject, path);
        Ok(())
    }

    fn check_quota(&self, queue: &QueueName, entry: &Entry) -> Result<(), Error> {
        if self.quota_left(queue).is_some_and(|left| left < entry.message.len.into()) {
            return Err(Error::new(
                ErrorCode::QueueFull,
                format!("queue {queue} is full; receive from it, or raise its quota"),
            ));
        }
        Ok(())
    }

    fn redirect(&mut self, job: &mut Job, mut subject: Subject, to: Address) -> Step<()> {
        subject.history.possibly_doubled |=
            self.is_exposed(subject.backlog, subject.entry.position);
        if subject.history.possibly_doubled {
            subject.note(
                self.now.wall,
                EventKind::Moved,
                &format!("redirected to {} after it may have been transmitted", to.host),
            );
        }
        let target = self.route(&to.host, &to.queue.name);
        let (source, unit, priority) =
            (subject.backlog, subject.entry.unit(), priority_of(subject.entry.position));
        if let Target::Queue(name) = &target {
            self.queue(name)?;
            return self.send_again(subject, &target);
        }
        let (mut entry, lane) = (self.lift(subject), self.open_target(&target, priority, false));
        let position = self.state.backlogs[&lane].next_position(priority);
        let start = job
            .unit
            .filter(|(before, old, _)| (*before, *old) == (source, unit))
            .map_or(position, |(.., new)| new);
        job.unit = Some((source, unit, start));
        entry.unit_offset = (position - start) as u32;
        self.append_entry(lane, priority, entry);
        Ok(())
    }

    /// Sends a stored message anew, under its old id. Its timers start over, and what is left of
    /// its delay still holds.
    fn send_again(&mut self, mut subject: Subject, target: &Target) -> Step<()> {
        let (mut envelope, bytes) = self.reader().envelope(&subject.entry)?;
        if let Target::Queue(name) = target {
            self.check_quota(name, &subject.entry)?;
        }
        let (priority, mut at) = (envelope.properties().priority, subject.entry.message.at);
        let properties = envelope.properties();
        // Only this machine's own messages count on its clock.
        let own_delay = properties.delay.filter(|_| subject.entry.from == Sender::LOCAL);
        let due = own_delay.map(|delay| envelope.timers_from.saturating_add(delay.0));
        let delay =
            due.filter(|due| *due > self.time.clock()).map(|due| Period(due - self.time.clock()));
        if properties
            .time_to_reach_queue
            .or(properties.time_to_be_received)
            .or(properties.delay)
            .is_some()
        {
            self.room(bytes.len() as u64, Purpose::Rearrange)?;
            let (id, sent_at, clock) = (envelope.id, envelope.sent_at, self.time.clock());
            let mut message = envelope.into_message(&bytes);
            message.properties_mut().delay = delay;
            let span =
                self.tail.data(|buffer, _| envelope::seal(buffer, id, sent_at, clock, &message));
            let sealed = self.tail.open().get(span).and_then(envelope::Envelope::parse);
            (envelope, at) = (sealed.expect("it was sealed just now"), span.at);
        }
        let backlog = self.open_target(target, priority, delay.is_some());
        let entry =
            Entry::new(&envelope, at, subject.entry.from, self.state.backlogs[&backlog].stage(), 0);
        let history = &mut subject.history;
        (history.reason, history.destination, history.outcome_unknown) = (None, None, false);
        let entry = self.with_history(Entry { arrived: self.now.wall, ..entry }, &subject.history);
        self.remove(subject.backlog, subject.entry.position);
        self.append_entry(backlog, priority, entry);
        Ok(())
    }
}

/// Nobody needs to be told when such an entry goes.
fn job_discards_plainly(entry: &Entry) -> bool {
    !entry.leased && !entry.extra().watched
}
