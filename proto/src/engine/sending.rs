//! A commit's sends: which are accepted, and storing those.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;

use super::commit::too_many;
use super::keys::Keys;
use super::{Engine, Stall, Step, Target};
use crate::api::{Commit, CommitMode, Committed, Exception, limits};
use crate::backlog::BacklogId;
use crate::log::Purpose;
use crate::record::{Change, envelope};
use crate::state::Sender;
use crate::{Address, Class, Error, ErrorCode, Few, Message, MessageId, Priority, Properties};

/// The verdict on a commit's sends.
pub(super) struct Accepted {
    pub(super) committed: Committed,
    /// For each sending.
    targets: Vec<Result<Few<Target>, Error>>,
    keys: Keys,
}

/// Bytes that the commit has taken so far, from each limit.
#[derive(Default)]
struct Taken {
    node: u64,
    limits: BTreeMap<String, u64>,
}

fn stored_bytes(message: &Message) -> u64 {
    (message.weight() + envelope::OVERHEAD_BYTES) as u64
}

impl Engine {
    /// Ids for `count` messages in a row. They differ even between two copies of a running node.
    pub(super) fn new_ids(&mut self, count: u64) -> MessageId {
        let salt = self.rng.u32(..) ^ (self.now.wall.0 as u32).wrapping_mul(0x9e37_79b9);
        self.numbered += count;
        MessageId::new(self.state.epoch().0, salt, self.numbered - count)
    }

    pub(super) fn judge_sends(&mut self, commit: &mut Commit) -> Step<Accepted> {
        let targets: Vec<_> =
            commit.sends.iter().map(|sending| self.targets(&sending.to)).collect();
        let (mut count, mut copies, mut bytes) = (0, commit.settles.len(), 0);
        for (sending, targets) in commit.sends.iter_mut().zip(&targets) {
            count += sending.messages.len();
            copies += sending.messages.len() * targets.as_ref().map_or(1, Few::len);
            for message in &mut sending.messages {
                if let Some(properties) = &mut message.properties {
                    self.name_this_machine(Arc::make_mut(properties));
                }
                bytes += message.weight();
            }
        }
        if copies > limits::COMMIT_MESSAGES {
            return Err(too_many().into());
        }
        if bytes > limits::COMMIT_BYTES {
            let limit = ByteSize(limits::COMMIT_BYTES as u64);
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("a commit or transaction holds at most {limit}; split it"),
            )
            .into());
        }
        let keys = self.look_up_keys(&commit.sends)?;
        let disk = match count {
            0 => Ok(()),
            _ => Stall::sift(self.room((bytes + 80 * copies) as u64, Purpose::Grow))?,
        };
        self.forget_answers(&keys);
        let committed = Committed {
            first_id: self.new_ids(count as u64),
            count: count as u32,
            ..Committed::default()
        };
        let mut accepted = Accepted { committed, targets, keys };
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
            self.judge_each(commit, &disk, &mut accepted);
        }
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

    fn judge_each(&self, commit: &Commit, disk: &Result<(), Error>, accepted: &mut Accepted) {
        let Accepted { committed, targets, keys } = accepted;
        let expires = self.time.clock().saturating_add(self.config.key_window.0);
        let mut taken = Taken::default();
        let mut indexes = 0..;
        for (sending, targets) in commit.sends.iter().zip(&*targets) {
            let mut room = self.tightest_limit(targets, disk, &taken);
            let mut used = 0;
            for (message, index) in sending.messages.iter().zip(&mut indexes) {
                let exception = keys.repeated(index, message).or_else(|| {
                    let checked = self.check_message(message).and_then(|()| match &mut room {
                        Some((left, full)) if *left < used + stored_bytes(message) => {
                            Err(full.clone())
                        }
                        _ => Ok(()),
                    });
                    checked.err().map(Exception::Refused)
                });
                match exception {
                    None => {
                        used += stored_bytes(message);
                        keys.accept(index, message, committed.first_id.plus(index.into()), expires);
                    }
                    Some(Exception::Refused(error)) if commit.mode != CommitMode::Each => {
                        return committed.exceptions.push((index, Exception::RestRefused(error)));
                    }
                    Some(exception) => committed.exceptions.push((index, exception)),
                }
            }
            for target in targets.iter().flatten() {
                taken.node += used;
                if let Some((_, name)) = self.limit_of(target) {
                    *taken.limits.entry(name).or_default() += used;
                }
            }
        }
        fold_refusals(committed);
    }

    /// The bytes that are left under a target's limit, and a name for that limit.
    fn limit_of(&self, target: &Target) -> Option<(u64, String)> {
        match target {
            Target::Queue(name) => Some((self.quota_left(name)?, format!("queue {name}"))),
            Target::Lane { host, .. } => {
                let limit = self.config.max_outgoing_bytes?;
                let waiting = self.state.derived.outgoing_bytes.get(host).copied().unwrap_or(0);
                Some((limit.saturating_sub(waiting), format!("the backlog for {host}")))
            }
        }
    }

    /// The fewest bytes that any limit leaves for a sending, with the refusal for what is over.
    fn tightest_limit(
        &self,
        targets: &Result<Few<Target>, Error>,
        disk: &Result<(), Error>,
        taken: &Taken,
    ) -> Option<(u64, Error)> {
        let targets = match targets.as_ref().and_then(|targets| disk.as_ref().map(|()| targets)) {
            Ok(targets) => targets,
            Err(error) => return Some((0, error.clone())),
        };
        let node = self.store_left().map(|left| {
            (left.saturating_sub(taken.node) / targets.len() as u64, self.store_full())
        });
        let each = targets.iter().filter_map(|target| {
            let (left, name) = self.limit_of(target)?;
            let remedy = match target {
                Target::Queue(_) => "receive from it, or raise its quota",
                Target::Lane { .. } => "see `waypost outgoing`, or raise max_outgoing_size",
            };
            let error = Error::new(
                ErrorCode::QueueFull,
                format!("{name} has no room for the message, which was not stored; {remedy}"),
            );
            Some((left.saturating_sub(taken.limits.get(&name).copied().unwrap_or(0)), error))
        });
        each.chain(node).min_by_key(|(left, _)| *left)
    }

    pub(crate) fn store_left(&self) -> Option<u64> {
        Some(self.config.max_store_bytes?.saturating_sub(self.state.derived.message_bytes))
    }

    pub(crate) fn store_full(&self) -> Error {
        let (name, limit) = (self.state.name(), ByteSize(self.config.max_store_bytes.unwrap_or(0)));
        Error::new(
            ErrorCode::DiskFull,
            format!(
                "{name} is at its limit of {limit} of messages; drain it, or raise max_store_size"
            ),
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
        let Accepted { committed, targets, keys } = accepted;
        let mut units = (commit.mode == CommitMode::Transaction).then(BTreeMap::new);
        let mut indexes = 0..;
        for (sending, targets) in commit.sends.iter().zip(&targets) {
            let numbered = sending.messages.iter().zip(&mut indexes);
            let fresh: Few<(MessageId, &Message)> = numbered
                .filter_map(|(message, index)| {
                    Some((
                        committed.outcome(index).ok().filter(|sent| !sent.duplicate)?.id,
                        message,
                    ))
                })
                .collect();
            self.totals.sent += fresh.len() as u64;
            let kind = |message: &Message| {
                (message.properties().priority, message.properties().delay.is_some())
            };
            for run in fresh.chunk_by(|(_, a), (_, b)| kind(a) == kind(b)) {
                self.store_run(run, targets.as_deref().unwrap_or_default(), units.as_mut());
            }
        }
        for (key, fact) in keys.new {
            self.record(Change::Fact { key, fact });
        }
        committed
    }

    /// Writes messages of one priority once, and adds them to each target. In a transaction,
    /// `units` has where it begins on each lane.
    pub(super) fn store_run(
        &mut self,
        run: &[(MessageId, &Message)],
        targets: &[Target],
        mut units: Option<&mut BTreeMap<BacklogId, u64>>,
    ) {
        let Some((_, sample)) = run.first() else { return };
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
                self.send_receipt(*id, message, Class::Arrived, false);
            }
        }
    }
}

/// One error stands for a run of equal ones at the end, as when a queue is missing.
fn fold_refusals(committed: &mut Committed) {
    let Some((_, Exception::Refused(error))) = committed.exceptions.last().cloned() else { return };
    let tail = committed.exceptions.iter().rev().zip((0..committed.count).rev());
    let same = tail.take_while(|((at, why), index)| {
        at == index && matches!(why, Exception::Refused(other) if *other == error)
    });
    let same = same.count();
    if same > 0 {
        committed.exceptions.truncate(committed.exceptions.len() - same);
        committed.exceptions.push((committed.count - same as u32, Exception::RestRefused(error)));
    }
}
