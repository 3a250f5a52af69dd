//! The commit. Everything that can refuse or wait comes first; then it is recorded in one frame.

use waypost_api::{
    Commit, CommitMode, Committed, Error, ErrorCode, Exception, LeaseId, Period, Reply, Settle,
    Verdict, limits,
};

use super::sending::{Accepted, SendCost};
use super::{Asker, Engine, Stall, Step};
use crate::log::Purpose;
use crate::queue::SettleCost;

/// An answer gives this many refusals one by one, which bounds its size. The next refused send also
/// refuses those after it, and the next refused settle refuses the whole commit.
pub(super) const REFUSALS: usize = 16_384;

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
                    .exceptions_of_messages()
                    .iter()
                    .any(|(_, why)| !matches!(why, Exception::Duplicate(_)));
                let none_sent =
                    matches!(committed.exceptions.first(), Some((0, Exception::RestRefused(_))));
                (refused, !none_sent || committed.refused_settles.len() < commit.settles.len())
            });
            let logged = stored || self.disk_has_room(0, Purpose::Rearrange);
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
        self.check_copies(commit)?;
        turn_delivery_times_into_delays(commit, self.now.steady);
        let mut refused_settles = Vec::new();
        for settles in commit.settles.chunks(REFUSALS) {
            refused_settles.extend(self.judge_settles(asker.client, settles));
            if refused_settles.len() > REFUSALS {
                return Err(refused_settles.swap_remove(0).1.into());
            }
        }
        let cost = self.cost_of_settles(&commit.settles);
        SendCost::default().check(cost.total())?;
        if !commit.settles.is_empty() {
            self.room_for_settles(asker, &commit.settles, cost, &mut refused_settles)?;
        }
        let accepted = self.judge_sends(commit, cost.total())?;
        if commit.mode == CommitMode::Transaction {
            self.check_one_machine(asker.client, commit)?;
            let refused_send = accepted.committed.outcomes().find_map(Result::err);
            if let Some(error) = refused_send.or(refused_settles.pop().map(|(_, error)| error)) {
                return Err(error.into());
            }
        }
        Ok((accepted, refused_settles))
    }

    /// On a full disk, histories and receipts are left out first. Then the verdicts that keep
    /// their message are refused, so that the room for removals is never used up.
    fn room_for_settles(
        &mut self,
        asker: Asker,
        settles: &[Settle],
        cost: SettleCost,
        refused: &mut Vec<(LeaseId, Error)>,
    ) -> Step<()> {
        if cost.reports > 0 && Stall::sift(self.room(cost.total(), Purpose::Rearrange))?.is_ok() {
            return Ok(());
        }
        if cost.changes > 0
            && let Err(full) =
                Stall::sift(self.room(cost.removals + cost.changes, Purpose::Exchange))?
        {
            let keeping = settles.iter().filter(|settle| {
                !matches!(settle.verdict, Verdict::Complete | Verdict::Release)
                    && self.lender(asker.client, settle.lease).is_none()
            });
            refused.extend(keeping.map(|settle| (settle.lease, full.clone())).take(REFUSALS + 1));
            if refused.len() > REFUSALS {
                return Err(full.into());
            }
        }
        self.room(cost.removals, Purpose::Drain)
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

/// A delay counts from the moment of storing, so only the engine can make it end at an exact time.
/// Otherwise the time that commits spend on their way here would reorder their messages.
fn turn_delivery_times_into_delays(commit: &mut Commit, steady: u64) {
    if commit.delivery_times.is_empty() {
        return;
    }
    let messages = commit.sends.iter_mut().flat_map(|sending| &mut sending.messages);
    for (index, message) in messages.enumerate() {
        if let Some(due) = commit.delivery_times.get(&index) {
            message.properties_mut().delay = Some(Period(due.saturating_sub(steady)));
        }
    }
}
