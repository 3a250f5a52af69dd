//! A commit's sends: which are accepted, and storing those.

mod allowances;
mod cost;
mod passing_over;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;

use self::allowances::{Allowances, Shortage};
pub(super) use self::cost::SendCost;
use self::cost::stored_bytes;
use self::passing_over::PassedOver;
use super::commit::REFUSALS;
use super::keys::Keys;
use super::{Engine, Stall, Step, Target};
use crate::log::Purpose;
use waypost_api::{Address, Error, ErrorCode, Message, MessageId, Priority, Properties};
use waypost_api::{Commit, CommitMode, Committed, Exception, limits};
use waypost_storage::Few;
use waypost_storage::backlog::BacklogId;
use waypost_storage::record::{Change, envelope};
use waypost_storage::state::Sender;

/// The verdict on a commit's sends.
pub(super) struct Accepted {
    pub(super) committed: Committed,
    /// For each sending.
    targets: Vec<Result<Few<Target>, Error>>,
    keys: Keys,
    passed_over: PassedOver,
}

impl Engine {
    /// Ids for `count` messages in a row. They differ even between two copies of a running node.
    pub(super) fn new_ids(&mut self, count: u64) -> MessageId {
        let salt = self.rng.u32(..) ^ (self.now.wall.0 as u32).wrapping_mul(0x9e37_79b9);
        self.numbered += count;
        MessageId::new(self.state.epoch().0, salt, self.numbered - count)
    }

    /// `settles_bytes` is what the commit's settles add to the log.
    pub(super) fn judge_sends(
        &mut self,
        commit: &mut Commit,
        settles_bytes: u64,
    ) -> Step<Accepted> {
        let targets: Vec<_> =
            commit.sends.iter().map(|sending| self.targets(&sending.to)).collect();
        let (mut count, mut cost) = (0, SendCost::default());
        for (sending, targets) in commit.sends.iter_mut().zip(&targets) {
            count += sending.messages.len();
            for message in &mut sending.messages {
                if let Some(properties) = &mut message.properties {
                    self.name_this_machine(Arc::make_mut(properties));
                }
            }
            cost.add_sending(&sending.messages, targets.as_deref().unwrap_or_default());
        }
        cost.check(settles_bytes)?;
        let keys = self.look_up_keys(&commit.sends)?;
        // Only in a transaction is it certain that the sends come with the removals.
        let is_exchange = count > 0 && commit.mode == CommitMode::Transaction;
        let freed = if is_exchange { self.bytes_completed_by(&commit.settles) } else { 0 };
        let purpose = match freed {
            0 => Purpose::Grow,
            _ if freed < cost.copies => Purpose::Rearrange,
            _ => Purpose::Exchange,
        };
        let disk = match count {
            0 => Ok(()),
            _ => Stall::sift(self.room(cost.on_disk(), purpose))?,
        };
        let committed = Committed {
            first_id: commit.first_id.unwrap_or_else(|| self.new_ids(count as u64)),
            count: count as u32,
            ..Committed::default()
        };
        let mut accepted =
            Accepted { committed, targets, keys, passed_over: PassedOver::default() };
        if count > 0
            && commit.mode == CommitMode::InOrder
            && commit.numbering.is_some_and(|numbering| self.is_halted(numbering))
        {
            let error = Error::new(
                ErrorCode::EarlierRefused,
                "not stored, because an earlier message was refused",
            );
            accepted.committed.exceptions.push((0, Exception::RestRefused(error)));
        } else {
            let allowances = Allowances::new(self.store_left_after(freed));
            self.judge_each(commit, &disk, allowances, &mut accepted);
            fold_refusals(&mut accepted.committed);
        }
        if !accepted.passed_over.is_empty() {
            let messages = commit.sends.iter().flat_map(|sending| &sending.messages);
            for (message, index) in messages.zip(0..) {
                cost.add_dead_letters(message, accepted.passed_over.targets_of(index).len());
            }
            cost.check(settles_bytes)?;
            self.room(cost.on_disk(), purpose)?;
        }
        self.forget_answers(&accepted.keys);
        Ok(accepted)
    }

    /// Another machine must not take `localhost` to mean itself.
    fn name_this_machine(&self, properties: &mut Properties) {
        for address in [&mut properties.reply_to, &mut properties.admin_queue].into_iter().flatten()
        {
            if self.is_here(&address.host) {
                address.host = self.state.name().clone().into();
            }
        }
    }

    fn judge_each(
        &self,
        commit: &Commit,
        disk: &Result<(), Error>,
        mut allowances: Allowances,
        accepted: &mut Accepted,
    ) {
        let Accepted { committed, targets, keys, passed_over } = accepted;
        let expires = self.time.clock().saturating_add(self.config.key_window.0);
        let (mut indexes, mut refusals) = (0.., 0);
        for (sending, targets) in commit.sends.iter().zip(&*targets) {
            let obstacle = targets.as_ref().err().or(disk.as_ref().err());
            let targets = targets.as_deref().unwrap_or_default();
            let claim = allowances.claim(targets, |target| self.left_for(target));
            for (message, index) in sending.messages.iter().zip(&mut indexes) {
                let judged = keys.repeated(index, message).map(Err).unwrap_or_else(|| {
                    let taken = self.check_message(message).and_then(|()| match obstacle {
                        Some(error) => Err(error.clone()),
                        None => (allowances.take(&claim, stored_bytes(message)))
                            .map_err(|shortage| self.refusal(&shortage)),
                    });
                    taken.map_err(Exception::Refused)
                });
                match judged {
                    Ok(full) => {
                        keys.accept(index, message, committed.first_id.plus(index.into()), expires);
                        if !full.is_empty() {
                            passed_over.add(index, full, targets);
                        }
                    }
                    Err(Exception::Refused(error))
                        if commit.mode != CommitMode::Each || refusals == REFUSALS =>
                    {
                        return committed.exceptions.push((index, Exception::RestRefused(error)));
                    }
                    Err(exception) => {
                        refusals += usize::from(matches!(exception, Exception::Refused(_)));
                        committed.exceptions.push((index, exception));
                    }
                }
            }
        }
    }

    /// The bytes that are left under a target's limit, if it has one.
    pub(super) fn left_for(&self, target: &Target) -> Option<u64> {
        match target {
            Target::Queue(name) => self.quota_left(name),
            Target::Lane { host, .. } => {
                let limit = self.config.max_outgoing_bytes?;
                let waiting = self.state.derived.outgoing_bytes.get(host).copied().unwrap_or(0);
                Some(limit.saturating_sub(waiting))
            }
        }
    }

    fn refusal(&self, shortage: &Shortage<'_>) -> Error {
        let (name, remedy) = match shortage {
            Shortage::Store => return self.store_full(),
            Shortage::Target(Target::Queue(name)) => {
                (format!("queue {name}"), "receive from it, or raise its quota")
            }
            Shortage::Target(Target::Lane { host, .. }) => (
                format!("the backlog for {host}"),
                "see `waypost outgoing`, or raise max_outgoing_size",
            ),
        };
        Error::new(
            ErrorCode::QueueFull,
            format!("{name} has no room for the message, which was not stored; {remedy}"),
        )
    }

    fn check_message(&self, message: &Message) -> Result<(), Error> {
        let limit = self.config.max_message_bytes.min(limits::LARGEST_MESSAGE_BYTES);
        if message.body.len() as u64 > limit {
            let (size, limit) = (message.body.len(), ByteSize(limit));
            let text = format!(
                "a message of {size} bytes is over the limit of {limit}; split it, or raise max_message_size"
            );
            return Err(Error::new(ErrorCode::TooLarge, text));
        }
        let Some(properties) = &message.properties else { return Ok(()) };
        properties.check()?;
        let own_dead_letters =
            properties.dead_letter_queue.clone().map(|name| Address::local(name.into()));
        properties
            .admin_queue
            .iter()
            .chain(&own_dead_letters)
            .try_for_each(|address| self.target(address).map(drop))
    }

    pub(super) fn store_sends(&mut self, commit: &Commit, accepted: Accepted) -> Committed {
        let Accepted { mut committed, targets, keys, passed_over } = accepted;
        let mut units = (commit.mode == CommitMode::Transaction).then(BTreeMap::new);
        let mut indexes = 0..;
        for (sending, targets) in commit.sends.iter().zip(&targets) {
            let targets = targets.as_deref().unwrap_or_default();
            let numbered = sending.messages.iter().zip(&mut indexes);
            let (fresh, fresh_indexes): (Few<(MessageId, &Message)>, Few<u32>) = numbered
                .filter_map(|(message, index)| {
                    let sent = committed.outcome(index).ok().filter(|sent| !sent.duplicate)?;
                    Some(((sent.id, message), index))
                })
                .unzip();
            self.totals.sent += fresh.len() as u64;
            let kind = |message: &Message| {
                (message.properties().priority, message.properties().delay.is_some())
            };
            let mut fresh_indexes = fresh_indexes.into_iter();
            for run in fresh.chunk_by(|(_, a), (_, b)| kind(a) == kind(b)) {
                let firsts = self.store_run(run, targets, units.as_mut());
                for (offset, index) in (0..run.len() as u64).zip(&mut fresh_indexes) {
                    for target in passed_over.targets_of(index) {
                        let (lane, first) = firsts[*target];
                        self.pass_over(lane, first + offset);
                    }
                }
            }
        }
        for (key, fact) in keys.new {
            self.record(Change::Fact { key, fact });
        }
        passed_over.tell(&mut committed);
        committed
    }

    /// Writes messages of one priority once, and adds them to each target. In a transaction,
    /// `units` has where it begins on each lane. Returns each target's backlog and first position.
    pub(super) fn store_run(
        &mut self,
        run: &[(MessageId, &Message)],
        targets: &[Target],
        mut units: Option<&mut BTreeMap<BacklogId, u64>>,
    ) -> Few<(BacklogId, u64)> {
        let mut firsts = Few::new();
        let Some((_, sample)) = run.first() else { return firsts };
        let (priority, delayed): (Priority, _) =
            (sample.properties().priority, sample.properties().delay.is_some());
        let (sent_at, clock) = (self.now.wall, self.time.clock());
        let messages = self.tail.data(|buffer, _| {
            buffer.reserve(run.iter().map(|(_, message)| stored_bytes(message) as usize).sum());
            run.iter()
                .for_each(|(id, message)| envelope::seal(buffer, *id, sent_at, clock, message));
        });
        for target in targets {
            let backlog = self.open_target(target, priority, delayed);
            let first = self.state.backlogs[&backlog].next_position(priority);
            firsts.push((backlog, first));
            let is_lane = matches!(target, Target::Lane { .. });
            let unit = units
                .as_mut()
                .filter(|_| is_lane)
                .map(|units| *units.entry(backlog).or_insert(first));
            self.record(Change::Add {
                backlog,
                first,
                messages,
                from: Sender::LOCAL,
                shift: 0,
                unit,
            });
            for ((id, message), position) in run.iter().zip(first..).filter(|_| !is_lane) {
                if message.properties().journal {
                    self.journal_sent(backlog, position, target.address_on(self.state.name()));
                }
                self.report_local_arrival(*id, message);
            }
        }
        firsts
    }
}

/// One error stands for a run of equal ones at the end, as when a queue is missing.
fn fold_refusals(committed: &mut Committed) {
    let (first, error) = match committed.exceptions.last().cloned() {
        Some((at, Exception::Refused(error))) if at + 1 == committed.count => (at, error),
        Some((at, Exception::RestRefused(error))) => (at, error),
        _ => return,
    };
    let before = committed.exceptions.iter().rev().skip(1).zip((0..first).rev());
    let same = before.take_while(|((at, why), index)| {
        at == index && matches!(why, Exception::Refused(other) if *other == error)
    });
    let same = same.count();
    committed.exceptions.truncate(committed.exceptions.len() - same - 1);
    committed.exceptions.push((first - same as u32, Exception::RestRefused(error)));
}
