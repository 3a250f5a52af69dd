//! A commit: a client's sends and settles, carried out together.
//!
//! A commit has two phases. First it is *validated*: everything that can refuse it, or make it wait
//! for the disk, happens here, and no message is stored or settled. A commit that has to wait is
//! validated again from the start. Then it is *recorded*, which can neither fail nor wait. All its
//! changes, and the answer that its session keeps, therefore lie in one frame of the log, and a
//! crash keeps all of them or none.

mod cost;
mod decisions;
mod doubling;
mod keys;
mod passing_over;
mod prepare;
mod renew;
mod sends;
mod settles;
mod uploaded;

use std::borrow::Cow;
use std::sync::Arc;

use waypost_api::{
    Commit, CommitMode, Committed, Confirm, Error, ErrorCode, Exception, Numbering, Reply, Settle,
    UploadId,
};
use waypost_storage::{Purpose, Stall, Step};

use self::doubling::Doubling;
pub(crate) use self::renew::{Renewal, renew};
use self::sends::ValidatedSends;
use self::settles::ValidatedSettles;
use self::uploaded::Uploaded;
use super::remote_calls::RemoteCalls;
use crate::clients::Uploads;
use crate::clients::sessions::{self, Halts};
use crate::cx::{Asker, Client, Cx};
use crate::links::Links;
use crate::queues::Queues;
use crate::senders::Senders;

/// The parts that one client's commit uses.
pub(crate) struct Committer<'a> {
    pub(crate) client: &'a Arc<Client>,
    pub(crate) uploads: &'a Uploads,
    /// By rising index among the commit's messages, the uploads that hold their bodies.
    pub(crate) named_uploads: &'a [(u32, UploadId)],
    /// Validates and carries out the settles of this node's leases.
    pub(crate) queues: &'a mut Queues,
    /// Gives up the copies for machines whose outgoing backlog is full.
    pub(crate) senders: &'a mut Senders,
    /// Passes on the settles of other machines' leases.
    pub(crate) remote_calls: &'a mut RemoteCalls,
    pub(crate) links: &'a mut Links,
}

impl Committer<'_> {
    /// Carries out `commit` and arranges its answer, also if that is a refusal. The only error that
    /// this returns is a wait, after which it must be called again.
    pub(crate) fn commit(&mut self, asker: Asker, commit: &mut Commit, cx: &mut Cx) -> Step<()> {
        if commit.confirm == Confirm::AfterLazySync {
            cx.with_lazy_sync(|cx| self.commit_and_answer(asker, commit, cx))
        } else {
            self.commit_and_answer(asker, commit, cx)
        }
    }

    fn commit_and_answer(&mut self, asker: Asker, commit: &mut Commit, cx: &mut Cx) -> Step<()> {
        let earlier =
            commit.numbering.and_then(|numbering| sessions::earlier_answer(numbering, cx.state()));
        if let Some(earlier) = earlier {
            send_answer(asker, commit, earlier, cx);
            return Ok(());
        }
        if cx.storage.is_backed_up() {
            // Backpressure: too much of the log is waiting for an fsync.
            return Err(Stall::Wait);
        }
        let answer = Stall::split_refusal(self.validate_and_record(commit, cx))?;
        if let Some(numbering) = commit.numbering {
            self.keep_answer(numbering, commit, &answer, cx);
        }
        let foreign = self.remote_calls.foreign_settles(&self.client.caller, commit);
        match answer {
            Ok(committed) if !foreign.is_empty() => {
                self.remote_calls.join(asker, Reply::Committed(committed), foreign, self.links, cx);
            }
            answer => send_answer(asker, commit, answer, cx),
        }
        Ok(())
    }

    fn validate_and_record(&mut self, commit: &mut Commit, cx: &mut Cx) -> Step<Committed> {
        cost::check_copies(commit, cx.state())?;
        let uploaded =
            Uploaded::find(commit, self.named_uploads, self.client.id, self.uploads, cx)?;
        prepare::prepare_messages(commit, cx);
        let own_settles = self.own_settles(&commit.settles);
        let mut settles =
            ValidatedSettles::validate(commit, &own_settles, self.client, self.queues, cx)?;
        let sends = ValidatedSends::validate(commit, uploaded, settles.effects, cx)?;
        if commit.mode.is_all_or_nothing() {
            self.remote_calls.check_one_machine(&self.client.caller, commit)?;
            let refused_settle = settles.refused.pop().map(|(_, error)| error);
            if let Some(error) = sends.first_refusal().or(refused_settle) {
                return Err(error.into());
            }
        }

        let is_exchange = commit.mode.is_all_or_nothing() && !commit.sends.is_empty();
        let doubling = Doubling::of(is_exchange && self.queues.settles_flagged(&own_settles), cx);

        // From here on nothing may fail or wait.
        let committed = sends.record(commit, doubling, self.senders, cx);
        self.queues.settle(&own_settles, &settles.refused, cx);
        Ok(Committed { refused_settles: settles.refused, ..committed })
    }

    /// The settles of leases that this node gave. Nearly always that is all of them.
    fn own_settles<'s>(&self, settles: &'s [Settle]) -> Cow<'s, [Settle]> {
        let is_own =
            |settle: &Settle| self.remote_calls.lender(&self.client.caller, settle.lease).is_none();
        if settles.iter().all(is_own) {
            Cow::Borrowed(settles)
        } else {
            settles.iter().filter(|settle| is_own(settle)).cloned().collect()
        }
    }

    /// Gives the commit's session the answer that a repeat of the commit will get.
    fn keep_answer(
        &self,
        numbering: Numbering,
        commit: &Commit,
        answer: &Result<Committed, Error>,
        cx: &mut Cx,
    ) {
        let refused_a_send = answer.as_ref().map_or(true, has_refused_send);
        let halts = if refused_a_send && commit.mode == CommitMode::InOrder {
            Halts::Yes
        } else {
            Halts::No
        };
        let may_have_stored = answer.as_ref().is_ok_and(|committed| {
            let sent_none =
                matches!(committed.exceptions.first(), Some((0, Exception::RestRefused(_))));
            !sent_none || committed.refused_settles.len() < commit.settles.len()
        });
        let to_repeat =
            answer.clone().and_then(|committed| self.answer_to_repeat(commit, committed));
        // Refusals must not use up the space that a full node needs in order to be drained.
        if may_have_stored || cx.storage.disk_has_room(0, Purpose::Rearrange) {
            sessions::record_answer(numbering, halts, to_repeat, cx);
        } else {
            sessions::remember_answer(numbering, halts, to_repeat, cx);
        }
    }

    /// What other machines answer about their leases is not stored here. So a repeat of the commit
    /// is told that the outcome of those settles is unknown.
    fn answer_to_repeat(
        &self,
        commit: &Commit,
        mut committed: Committed,
    ) -> Result<Committed, Error> {
        for Settle { lease, .. } in &commit.settles {
            let Some(lender) = self.remote_calls.lender(&self.client.caller, *lease) else {
                continue;
            };
            let text = format!(
                "the answer from {lender} was lost; a message that was not settled there is delivered again"
            );
            let unknown = Error::new(ErrorCode::Unreachable, text);
            if commit.mode.is_all_or_nothing() {
                return Err(unknown);
            }
            committed.refused_settles.push((*lease, unknown));
        }
        Ok(committed)
    }
}

fn has_refused_send(committed: &Committed) -> bool {
    let exceptions = committed.exceptions_of_messages();
    exceptions.iter().any(|(_, exception)| !matches!(exception, Exception::Duplicate(_)))
}

/// Answers after the next fsync. Only an express commit that succeeded is answered at once.
fn send_answer(asker: Asker, commit: &Commit, answer: Result<Committed, Error>, cx: &mut Cx) {
    let answer = answer.map(Reply::Committed);
    if commit.confirm == Confirm::BeforeSync && answer.is_ok() {
        cx.env.reply(asker, answer);
    } else {
        cx.reply_after_sync(asker, answer);
    }
}
