//! The commit. Everything that can refuse or wait comes first; then it is recorded in one frame.

use super::sending::Accepted;
use super::{Asker, Engine, Stall, Step};
use crate::api::{Commit, CommitMode, Committed, Exception, Reply, Settle, Verdict, limits};
use crate::log::Purpose;
use crate::{Error, ErrorCode, LeaseId};

impl Engine {
    pub(super) fn commit(&mut self, asker: Asker, commit: &mut Commit) -> Step<()> {
        if commit.unawaited {
            self.without_hurry(|engine| engine.commit_and_answer(asker, commit))
        } else {
            self.commit_and_answer(asker, commit)
        }
    }

    fn commit_and_answer(&mut self, asker: Asker, commit: &mut Commit) -> Step<()> {
        let earlier = commit.numbering.and_then(|numbering| self.earlier_answer(numbering));
        let (answer, foreign) = match earlier {
            Some(earlier) => (earlier, Default::default()),
            None => (self.commit_new(asker, commit)?, self.foreign_settles(asker.client, commit)),
        };
        match answer {
            Ok(committed) if !foreign.is_empty() => {
                self.join(asker, Reply::Committed(committed), foreign)
            }
            Ok(committed) if commit.express => self.answer(asker, Ok(Reply::Committed(committed))),
            answer => self.confirm(asker, answer.map(Reply::Committed)),
        }
        Ok(())
    }

    fn commit_new(&mut self, asker: Asker, commit: &mut Commit) -> Step<Result<Committed, Error>> {
        if self.tail.is_backed_up() {
            return Err(Stall::Wait);
        }
        let answer = match Stall::sift(self.judge_commit(asker, commit))? {
            Ok((accepted, refused_settles)) => {
                Ok(self.carry_out_commit(commit, accepted, refused_settles))
            }
            Err(error) => Err(error),
        };
        if let Some(numbering) = commit.numbering {
            let (refused, stored) = answer.as_ref().map_or((true, false), |committed| {
                let refused = committed
                    .exceptions
                    .iter()
                    .any(|(_, why)| !matches!(why, Exception::Duplicate(_)));
                let none_sent =
                    matches!(committed.exceptions.first(), Some((0, Exception::RestRefused(_))));
                (refused, !none_sent || committed.refused_settles.len() < commit.settles.len())
            });
            let logged = stored || self.room(0, Purpose::Rearrange).is_ok();
            self.keep_answer(
                numbering,
                refused && commit.mode == CommitMode::InOrder,
                self.answer_to_repeat(asker, commit, answer.clone()),
                logged,
            );
        }
        Ok(answer)
    }

    /// What other machines say about their leases is not stored here, so a repeat cannot be told.
    fn answer_to_repeat(
        &self,
        asker: Asker,
        commit: &Commit,
        answer: Result<Committed, Error>,
    ) -> Result<Committed, Error> {
        let mut committed = answer?;
        for Settle { lease, .. } in &commit.settles {
            let Some(lender) = self.lender(asker.client, *lease) else { continue };
            let text = format!(
                "the answer from {lender} was lost; a message that was not settled there is delivered again"
            );
            let unknown = Error::new(ErrorCode::Unreachable, text);
            if commit.mode == CommitMode::Transaction {
                return Err(unknown);
            }
            committed.refused_settles.push((*lease, unknown));
        }
        Ok(committed)
    }

    fn judge_commit(
        &mut self,
        asker: Asker,
        commit: &mut Commit,
    ) -> Step<(Accepted, Vec<(LeaseId, Error)>)> {
        if commit.settles.len() > limits::COMMIT_MESSAGES {
            return Err(too_many().into());
        }
        let mut refused_settles = self.judge_settles(asker.client, &commit.settles);
        if !commit.settles.is_empty() {
            let weight = |settle: &Settle| match &settle.verdict {
                Verdict::Complete | Verdict::Release => 4,
                _ => 256,
            };
            self.room(commit.settles.iter().map(weight).sum(), Purpose::Drain)?;
        }
        let accepted = self.judge_sends(commit)?;
        if commit.mode == CommitMode::Transaction {
            self.check_one_machine(asker.client, commit)?;
            let refused_send = accepted.committed.outcomes().find_map(Result::err);
            if let Some(error) = refused_send.or(refused_settles.pop().map(|(_, error)| error)) {
                return Err(error.into());
            }
        }
        Ok((accepted, refused_settles))
    }

    fn carry_out_commit(
        &mut self,
        commit: &Commit,
        accepted: Accepted,
        refused_settles: Vec<(LeaseId, Error)>,
    ) -> Committed {
        let committed = self.store_sends(commit, accepted);
        self.settle(&commit.settles, &refused_settles);
        Committed { refused_settles, ..committed }
    }
}

pub(super) fn too_many() -> Error {
    let limit = limits::COMMIT_MESSAGES;
    Error::new(
        ErrorCode::TooLarge,
        format!("a commit or transaction holds at most {limit} messages; split it"),
    )
}
