//! Checks a command, and makes a job of the messages that it means.

use std::collections::VecDeque;

use waypost_api::{Action, Error, ErrorCode, QueueName, Select, Source, Subqueue};
use waypost_storage::backlog::BacklogId;

use super::Work;
use crate::engine::{Asker, Engine, Step};

const LISTED_IDS: usize = 10_000;

impl Engine {
    /// Returns a line for the log.
    pub(in crate::engine) fn begin_transfer(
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

    pub(in crate::engine) fn begin_delete(
        &mut self,
        asker: Asker,
        name: &QueueName,
    ) -> Result<(), Error> {
        if name.is_system() {
            return Err(Error::invalid("the system queues cannot be deleted; purge them"));
        }
        self.queue(name)?;
        self.close_queue(name);
        self.begin_job(asker, Work::DeleteQueue(name.clone()), VecDeque::new(), Vec::new());
        Ok(())
    }

    pub(in crate::engine) fn begin_release(
        &mut self,
        asker: Asker,
        name: &QueueName,
    ) -> Result<(), Error> {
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
}
