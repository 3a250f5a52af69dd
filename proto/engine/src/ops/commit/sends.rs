//! A commit's sends: validating them as a whole, and recording those that are accepted.

use std::collections::BTreeMap;

use waypost_api::{Commit, CommitMode, Committed, Error, ErrorCode, Exception, Message, MessageId};
use waypost_storage::{Few, Purpose, Stall, Step};

use super::cost::{SendCost, SettleEffects};
use super::decisions::{Decisions, Targets};
use super::doubling::Doubling;
use super::keys::Keys;
use super::passing_over::{PassedOver, pass_over};
use super::uploaded::Uploaded;
use crate::clients::sessions;
use crate::cx::Cx;
use crate::directory;
use crate::messages::{self, Allowances, TransactionStarts};
use crate::senders::Senders;

/// Sends that can be recorded without failing or waiting, as long as nothing else happens first.
pub(super) struct ValidatedSends {
    /// One for each sending.
    targets: Vec<Targets>,
    decisions: Decisions,
}

impl ValidatedSends {
    /// Decides on each send, and reserves disk space. An error refuses the whole commit.
    pub(super) fn validate(
        commit: &Commit,
        uploaded: Uploaded,
        settles: SettleEffects,
        cx: &mut Cx,
    ) -> Step<Self> {
        let targets: Vec<Targets> =
            commit.sends.iter().map(|sending| directory::targets(&sending.to, cx)).collect();
        let mut count = 0;
        let mut cost = SendCost::default();
        for (sending, targets) in commit.sends.iter().zip(&targets) {
            let targets = targets.as_deref().unwrap_or_default();
            let first = count;
            count += sending.messages.len() as u32;
            cost.add_sending(&sending.messages, targets);
            uploaded.files_in(first..count).for_each(|(_, file)| cost.add_file(file, targets));
        }
        cost.check(settles.written_bytes)?;
        let keys = Keys::look_up(&commit.sends, cx)?;
        // The more a commit frees, the further it may go into the end of a full disk.
        let purpose = match settles.freed_bytes {
            0 => Purpose::Grow,
            freed if freed < cost.copies => Purpose::Rearrange,
            _ => Purpose::Exchange,
        };
        // A full disk refuses only the new messages. Settles and duplicates still succeed.
        let disk_full = match count {
            0 => None,
            _ => Stall::split_refusal(cx.storage.reserve_space(cost.on_disk(), purpose))?.err(),
        };

        let first_id = commit.first_id.unwrap_or_else(|| cx.new_message_ids(count.into()));
        let committed = Committed { first_id, count, ..Committed::default() };
        let mut decisions =
            Decisions { committed, keys, uploaded, passed_over: PassedOver::default() };
        if count > 0 && would_overtake(commit, cx) {
            let text = "not stored, because an earlier message was refused";
            let error = Error::new(ErrorCode::EarlierRefused, text);
            decisions.committed.exceptions.push((0, Exception::RestRefused(error)));
        } else {
            let allowances = Allowances::new(cx.storage.store_left_after(settles.freed_bytes));
            decisions.decide(commit, &targets, disk_full.as_ref(), allowances, cx);
        }

        if !decisions.passed_over.is_empty() {
            let messages = commit.sends.iter().flat_map(|sending| &sending.messages);
            for (message, index) in messages.zip(0..) {
                cost.add_dead_letters(message, decisions.passed_over.targets_of(index).len());
            }
            cost.check(settles.written_bytes)?;
            cx.storage.reserve_space(cost.on_disk(), purpose)?;
        }
        decisions.keys.forget_lookups(cx);
        Ok(Self { targets, decisions })
    }

    /// Why the first refused message is refused, if any is.
    pub(super) fn first_refusal(&self) -> Option<Error> {
        self.decisions.committed.outcomes().find_map(Result::err)
    }

    /// Stores the accepted messages and their keys, and returns the answer for the sends.
    pub(super) fn record(
        self,
        commit: &Commit,
        doubling: Doubling,
        senders: &mut Senders,
        cx: &mut Cx,
    ) -> Committed {
        let Decisions { mut committed, keys, uploaded, passed_over } = self.decisions;
        let files: BTreeMap<_, _> = uploaded
            .files_in(0..committed.count)
            .map(|(index, file)| (committed.first_id.plus(index.into()), file))
            .collect();
        let mut transaction = (commit.mode == CommitMode::Transaction).then(TransactionStarts::new);
        let mut indexes = 0..;
        for (sending, targets) in commit.sends.iter().zip(&self.targets) {
            let targets = targets.as_deref().unwrap_or_default();
            let numbered = sending.messages.iter().zip(&mut indexes);
            let (accepted, accepted_indexes): (Few<(MessageId, &Message)>, Few<u32>) = numbered
                .filter_map(|(message, index)| {
                    let sent = committed.outcome(index).ok().filter(|sent| !sent.duplicate)?;
                    Some(((sent.id, message), index))
                })
                .unzip();
            assert!(accepted.is_empty() || !targets.is_empty(), "an accepted message has a target");
            cx.env.totals.sent += accepted.len() as u64;
            let mut accepted_indexes = accepted_indexes.into_iter();
            for alike in accepted.chunk_by(|(_, one), (_, next)| share_backlogs(one, next)) {
                let placements =
                    messages::store_local(alike, &files, targets, transaction.as_mut(), cx);
                for (offset, index) in (0..alike.len() as u64).zip(&mut accepted_indexes) {
                    if doubling.covers(alike[offset as usize].1) {
                        for placement in &placements {
                            messages::flag_as_doubled(
                                placement.backlog,
                                placement.first + offset,
                                cx,
                            );
                        }
                    }
                    for target in passed_over.targets_of(index) {
                        let placement = placements[*target];
                        pass_over(placement.backlog, placement.first + offset, senders, cx);
                    }
                }
            }
        }
        keys.record(cx);
        passed_over.tell(&mut committed);
        committed
    }
}

/// Whether this commit's sends must stay in order behind a send that was not stored.
fn would_overtake(commit: &Commit, cx: &Cx) -> bool {
    commit.mode == CommitMode::InOrder
        && commit.numbering.is_some_and(|numbering| sessions::is_halted(numbering, cx.state()))
}

/// Whether two messages for one destination can be stored with one record.
fn share_backlogs(one: &Message, other: &Message) -> bool {
    let (one, other) = (one.properties(), other.properties());
    one.priority == other.priority && one.delay.is_some() == other.delay.is_some()
}
