//! Consumers' verdicts, and the retry policy.

use std::collections::BTreeSet;

use waypost_api::{
    Class, Error, EventKind, History, LeaseId, OnError, Problem, QueuePath, Settle, Subqueue,
    Verdict,
};
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::Change;
use waypost_storage::state::Sender;

use crate::engine::{Engine, Subject};
use crate::log::Purpose;

/// Named subqueues of one queue.
const SUBQUEUES: usize = 1000;

/// Completed messages that are still to be recorded, as one range.
type Run = Option<(BacklogId, u64, u64)>;

impl Engine {
    pub(super) fn check_verdict(&self, backlog: BacklogId, verdict: &Verdict) -> Result<(), Error> {
        let subqueue = match verdict {
            Verdict::Move { subqueue } => subqueue.clone(),
            Verdict::Poison { .. } => Some(Subqueue::poison()),
            _ => return Ok(()),
        };
        match self.state.backlogs[&backlog].path() {
            Some(path) if !path.name.is_system() => {
                self.check_move_target(&QueuePath { name: path.name.clone(), subqueue })
            }
            _ => Err(Error::invalid(
                "a system queue has no subqueues; complete or release the message",
            )),
        }
    }

    pub(crate) fn check_move_target(&self, path: &QueuePath) -> Result<(), Error> {
        let Some(subqueue) = &path.subqueue else { return Ok(()) };
        if [Subqueue::journal(), Subqueue::delayed()].contains(subqueue) {
            return Err(Error::invalid(format!(
                "only the node puts messages in {path}; choose another subqueue"
            )));
        }
        if self.queue(&path.name)?.backlogs.len() > SUBQUEUES
            && self.state.backlog_of(path).is_none()
        {
            return Err(Error::invalid(format!(
                "queue {} has {SUBQUEUES} subqueues; use one of them",
                path.name
            )));
        }
        Ok(())
    }

    /// Carries out all of `settles` but the refused ones. Of two for one lease, the first counts.
    pub(crate) fn settle(&mut self, settles: &[Settle], refused: &[(LeaseId, Error)]) {
        let refused: BTreeSet<LeaseId> = refused.iter().map(|(lease, _)| *lease).collect();
        let mut run: Run = None;
        let mut journaled = None;
        for Settle { lease, verdict } in
            settles.iter().filter(|settle| !refused.contains(&settle.lease))
        {
            let Some((backlog, held)) = self.end_lease(*lease) else { continue };
            let (_, journal) = *journaled.insert(
                journaled
                    .filter(|(id, _)| *id == backlog)
                    .unwrap_or_else(|| (backlog, self.keeps_journal(backlog))),
            );
            if *verdict == Verdict::Complete && held.is_plain() && !journal {
                self.complete(&mut run, backlog, held.position);
                continue;
            }
            let Some(subject) = self.unlease(backlog, held) else { continue };
            match verdict {
                Verdict::Complete => {
                    self.report_fate(&subject, Class::Received);
                    if journal {
                        self.journal(
                            self.path_of(&subject).name,
                            subject.entry.clone(),
                            subject.entry.extra().history,
                        );
                    }
                    self.complete(&mut run, backlog, subject.entry.position);
                }
                Verdict::Release => self.put_back(subject),
                Verdict::Fail { error } => self.fail(subject, error),
                Verdict::Poison { error } => self.give_up_on(subject, error, OnError::Move),
                Verdict::Reject { error } => self.give_up_on(subject, error, OnError::Reject),
                Verdict::Move { subqueue } => {
                    let to =
                        QueuePath { name: self.path_of(&subject).name, subqueue: subqueue.clone() };
                    self.move_within(subject, to);
                }
            }
        }
        self.record_completed(run);
        self.record_ended_leases();
    }

    fn keeps_journal(&self, backlog: BacklogId) -> bool {
        let backlog = &self.state.backlogs[&backlog];
        let queue = backlog
            .path()
            .filter(|path| !path.name.is_system())
            .map(|path| &self.state.queues[&path.name]);
        queue.is_some_and(|queue| queue.settings.journal)
            && !backlog.is_subqueue(&Subqueue::journal())
    }

    fn path_of(&self, subject: &Subject) -> QueuePath {
        self.state.backlogs[&subject.backlog]
            .path()
            .cloned()
            .expect("only a queue's messages are leased")
    }

    fn complete(&mut self, run: &mut Run, backlog: BacklogId, position: u64) {
        match run {
            Some((id, _, last)) if *id == backlog && *last + 1 == position => *last = position,
            _ => self.record_completed(run.replace((backlog, position, position))),
        }
    }

    fn record_completed(&mut self, run: Run) {
        if let Some((backlog, first, last)) = run {
            self.record(Change::Remove { backlog, first, last });
            self.totals.settled += last - first + 1;
            self.queues.serving.entry(backlog).or_default().settled_total += last - first + 1;
        }
    }

    fn put_back(&mut self, mut subject: Subject) {
        if subject.entry.extra().trying {
            subject.entry.extra_mut().trying = false;
            self.amend(subject);
        } else {
            self.reoffer(subject.backlog, subject.entry.position);
        }
    }

    /// A move to a queue or subqueue here. In `;retry` the message rests for the queue's retry
    /// delay and, if it comes from that queue, keeps ordered takes from its group meanwhile.
    pub(crate) fn move_within(&mut self, subject: Subject, to: QueuePath) {
        let rests = to.subqueue == Some(Subqueue::retry());
        let due =
            rests.then(|| self.time.clock() + self.state.queues[&to.name].settings.retry_delay.0);
        let is_own_retry =
            rests && self.state.backlog_of(&to.name.clone().into()) == Some(subject.backlog);
        let home = is_own_retry.then_some(subject.entry.position);
        let may_requeue = is_own_retry && !self.is_consumed_in_order(subject.backlog);
        let is_dead_letter = to.name.is_system();
        self.move_to(subject, to, |extra| {
            (extra.due, extra.home, extra.may_requeue) = (due, home, may_requeue);
            extra.expires = extra.expires.filter(|_| !is_dead_letter);
        });
    }

    fn charge(&mut self, subject: &mut Subject, error: &str) {
        let extra = subject.entry.extra_mut();
        (extra.attempts, extra.strikes, extra.trying) =
            (extra.attempts.saturating_add(1), extra.strikes + 1, false);
        // Histories can outgrow their messages, so a full disk keeps only the count.
        if self.disk_has_room(subject.weight() + error.len() as u64, Purpose::Rearrange) {
            subject.note(self.now.wall, EventKind::Failed, error);
        }
        self.totals.failed += 1;
    }

    /// An attempt has failed: try again at once, rest in `;retry`, or give up.
    pub(super) fn fail(&mut self, mut subject: Subject, error: &str) {
        let path = self.path_of(&subject);
        let settings = self.state.queues[&path.name].settings.clone();
        let (strikes, cycles) = (subject.entry.extra().strikes, subject.entry.extra().cycles);
        if strikes < settings.retries {
            self.charge(&mut subject, error);
            self.amend(subject);
        } else if path.subqueue.is_none() && cycles < settings.retry_cycles {
            self.charge(&mut subject, error);
            subject.entry.extra_mut().cycles = cycles + 1;
            self.move_within(subject, path.sibling(Subqueue::retry()));
        } else {
            // A failure must not throw away the last copy, nor move a message to where it is.
            let is_last_stop = path.name.is_system()
                || settings.on_error == OnError::Move
                    && [Some(Subqueue::poison()), Some(Subqueue::journal())]
                        .contains(&path.subqueue);
            self.give_up_on(
                subject,
                error,
                if is_last_stop { OnError::Fault } else { settings.on_error },
            );
        }
    }

    fn give_up_on(&mut self, mut subject: Subject, error: &str, how: OnError) {
        self.charge(&mut subject, error);
        let path = self.path_of(&subject);
        match how {
            OnError::Move => {
                self.totals.poisoned += 1;
                self.move_to(subject, path.sibling(Subqueue::poison()), |_| {});
            }
            OnError::Reject => {
                let why =
                    format!("{}{path} on {}: {error}", History::REJECTED_FROM, self.state.name());
                if subject.entry.from != Sender::LOCAL {
                    // The dead letter leaves without the error, which only the log then has.
                    let sender = self.state.sender_name(subject.entry.from);
                    tracing::warn!(
                        error,
                        "rejected a message from {path}, and returned it to {sender}"
                    );
                }
                self.dead_letter(subject, Class::ReceiveRejected, &why);
            }
            OnError::Fault => {
                tracing::error!("{}", Problem::QueueFaulted { queue: path });
                subject.entry.extra_mut().faulted = true;
                self.amend(subject);
            }
            OnError::Drop => {
                tracing::warn!(
                    error,
                    "dropped a message from {path} after its last attempt, as the queue's policy says"
                );
                self.discard(subject, Class::ReceiveRejected);
            }
        }
    }
}
