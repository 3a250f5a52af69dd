//! What a job does to one message.

use waypost_api::{
    Action, Address, Class, Error, ErrorCode, EventKind, Host, Period, QueueName, QueuePath,
    Receipts, Subqueue,
};
use waypost_storage::backlog::{BacklogId, Entry, Place, priority_of};
use waypost_storage::record::{Change, envelope};
use waypost_storage::state::Sender;

use super::{Job, Work};
use crate::engine::{Engine, Stall, Step, Subject, Target};
use crate::log::Purpose;

impl Engine {
    pub(super) fn transfer_entry(
        &mut self,
        job: &mut Job,
        backlog: BacklogId,
        entry: Entry,
    ) -> Step<()> {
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
            (Action::Move(to), _) => self.move_entry(job, subject, &to)?,
            (Action::Redirect(host), Place::Lane(key)) => {
                self.redirect(job, subject, &host, &key.queue)?
            }
            (Action::Resend, Place::Queue(path)) => self.resend(job, subject, &path)?,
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
        if subject.message.is_some() {
            // If no room can be made for a receipt, the message goes without one.
            Stall::sift(self.room_in_turn(subject.weight(), Purpose::Exchange)).map(drop)?;
        }
        self.room_in_turn(0, Purpose::Drain)?;
        subject.history.outcome_unknown = self.is_exposed(backlog, subject.entry.position);
        self.discard(subject, class);
        Ok(())
    }

    fn resend(&mut self, job: &mut Job, mut subject: Subject, from: &QueuePath) -> Step<()> {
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
            Some(destination) => self.send_again(job, subject, &self.target(&destination)?),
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

    fn move_entry(&mut self, job: &mut Job, mut subject: Subject, to: &Address) -> Step<()> {
        let from = self.state.backlogs[&subject.backlog].path().map(|path| path.name.clone());
        subject.note(self.now.wall, EventKind::Moved, &format!("moved to {to}"));
        subject.history.possibly_doubled |=
            self.is_exposed(subject.backlog, subject.entry.position);
        if !self.is_here(&to.host) || from.is_none() && to.queue.subqueue.is_none() {
            return self.send_again(job, subject, &self.target(to)?);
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

    fn redirect(
        &mut self,
        job: &mut Job,
        mut subject: Subject,
        host: &Host,
        queue: &QueueName,
    ) -> Step<()> {
        subject.history.possibly_doubled |=
            self.is_exposed(subject.backlog, subject.entry.position);
        if subject.history.possibly_doubled {
            subject.note(
                self.now.wall,
                EventKind::Moved,
                &format!("redirected to {host} after it may have been transmitted"),
            );
        }
        let target = self.route(host, queue);
        let (source, unit, priority) =
            (subject.backlog, subject.entry.unit(), priority_of(subject.entry.position));
        // A dead letter on its way back is not sent anew: it stays dead, and gets no timers.
        if matches!(target, Target::Queue(_)) && !queue.is_system() {
            self.queue(queue)?;
            return self.send_again(job, subject, &target);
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
    fn send_again(&mut self, job: &mut Job, mut subject: Subject, target: &Target) -> Step<()> {
        let holder = job.resealed.holder(self, &subject.entry)?;
        let stored = holder.as_ref().unwrap_or(&subject.entry);
        let (mut envelope, bytes) = self.reader().envelope(stored)?;
        if let Target::Queue(name) = target {
            self.check_quota(name, &subject.entry)?;
        }
        let (priority, mut at) = (envelope.properties().priority, stored.message.at);
        let properties = envelope.properties();
        // Only this machine's own messages count on its clock.
        let own_delay = properties.delay.filter(|_| subject.entry.from == Sender::LOCAL);
        let due = own_delay.map(|delay| envelope.timers_from.saturating_add(delay.0));
        let delay =
            due.filter(|due| *due > self.time.clock()).map(|due| Period(due - self.time.clock()));
        let timer = properties.time_to_reach_queue.or(properties.time_to_be_received);
        let has_timers = timer.or(properties.delay).is_some();
        // On a lane, another machine's message becomes this one's. The queues that its sender chose
        // for receipts and dead letters must not be written to with this machine's rights.
        let changes_sender = matches!(target, Target::Lane { .. })
            && subject.entry.from != Sender::LOCAL
            && subject.entry.extra().watched;
        let needs_new_seal = has_timers || changes_sender;
        if needs_new_seal && holder.is_none() {
            self.room(bytes.len() as u64, Purpose::Rearrange)?;
            let (id, sent_at, clock) = (envelope.id, envelope.sent_at, self.time.clock());
            let mut message = envelope.into_message(&bytes);
            let properties = message.properties_mut();
            properties.delay = delay;
            if changes_sender {
                properties.admin_queue = None;
                properties.receipts = Receipts::default();
                properties.dead_letter_queue = None;
            }
            let span =
                self.tail.data(|buffer, _| envelope::seal(buffer, id, sent_at, clock, &message));
            let sealed = self.tail.open().get(span).and_then(envelope::Envelope::open);
            (envelope, at) = (sealed.expect("it was sealed just now"), span.at);
        }
        let backlog = self.open_target(target, priority, delay.is_some());
        let entry =
            Entry::new(&envelope, at, subject.entry.from, self.state.backlogs[&backlog].stage(), 0);
        let history = &mut subject.history;
        (history.reason, history.destination, history.outcome_unknown) = (None, None, false);
        let entry = self.with_history(Entry { arrived: self.now.wall, ..entry }, &subject.history);
        self.remove(subject.backlog, subject.entry.position);
        let position = self.append_entry(backlog, priority, entry);
        if needs_new_seal || holder.is_some() {
            job.resealed.note(subject.entry.message, backlog, position);
        }
        Ok(())
    }
}
