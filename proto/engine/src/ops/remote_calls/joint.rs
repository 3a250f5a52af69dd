//! Merging the answers to a request that several machines carry out in part.

use waypost_api::{Command, Error, ErrorCode, Reply};

/// The answer so far to a commit or renewal that names other machines' leases.
///
/// Invariant: `outstanding` counts the request's calls that have not ended.
pub(super) struct JointAnswer {
    answer: Result<Reply, Error>,
    outstanding: usize,
}

impl JointAnswer {
    /// Starts from this node's own answer, with `calls` more to come.
    pub(super) fn new(local: Reply, calls: usize) -> Self {
        assert!(calls > 0, "a request without calls would never be answered");
        Self { answer: Ok(local), outstanding: calls }
    }

    /// Adds the result of the call that carried `command`. Where it can, a failed call counts only
    /// against its own leases, since the rest of the request has taken effect.
    pub(super) fn add(&mut self, command: Command, result: Result<Reply, Error>) {
        self.outstanding -= 1;
        match (&mut self.answer, result, command) {
            (Ok(Reply::Committed(all)), Ok(Reply::Committed(part)), _) => {
                all.refused_settles.extend(part.refused_settles);
            }
            (Ok(Reply::Committed(all)), Err(error), Command::Commit(part))
                if !part.mode.is_all_or_nothing() =>
            {
                let refused = part.settles.iter().map(|settle| (settle.lease, error.clone()));
                all.refused_settles.extend(refused);
            }
            (Ok(Reply::Lost(all)), Ok(Reply::Lost(lost)), _) => all.extend(lost),
            (Ok(Reply::Lost(all)), Err(_), Command::Renew { leases, .. }) => all.extend(leases),
            (_, Err(error), _) => self.answer = Err(error),
            (_, Ok(_), _) => {
                let text = "the other machine's answer does not fit the request";
                self.answer = Err(Error::new(ErrorCode::Protocol, text));
            }
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.outstanding == 0
    }

    pub(super) fn into_answer(self) -> Result<Reply, Error> {
        assert!(self.is_complete(), "a settle would be confirmed before its machine has answered");
        self.answer
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::{LeaseId, Period};

    use super::*;

    fn renew(lease: u64) -> Command {
        Command::Renew { leases: vec![LeaseId(lease)], lease: Period(1) }
    }

    #[test]
    fn an_unreachable_machine_loses_only_its_own_leases() {
        let mut joint = JointAnswer::new(Reply::Lost(vec![LeaseId(1)]), 2);
        joint.add(renew(2), Ok(Reply::Lost(Vec::new())));
        assert!(!joint.is_complete());
        joint.add(renew(3), Err(Error::new(ErrorCode::Unreachable, "down")));
        let answer = joint.into_answer();
        assert!(matches!(answer, Ok(Reply::Lost(lost)) if lost == [LeaseId(1), LeaseId(3)]));
    }

    #[test]
    fn an_answer_of_the_wrong_kind_fails_the_request() {
        let mut joint = JointAnswer::new(Reply::Lost(Vec::new()), 1);
        joint.add(renew(2), Ok(Reply::Done));
        assert!(joint.into_answer().is_err_and(|error| error.code == ErrorCode::Protocol));
    }
}
