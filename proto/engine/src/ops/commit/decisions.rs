//! Deciding, message by message, which of a commit's sends are accepted.

use waypost_api::{Address, Commit, CommitMode, Committed, Error, Exception, Message};
use waypost_storage::{BodyRef, Few};

use super::cost::MAX_REFUSALS;
use super::keys::Keys;
use super::passing_over::PassedOver;
use super::uploaded::Uploaded;
use crate::cx::Cx;
use crate::directory::{self, Target};
use crate::messages::{self, Allowances};

/// The targets of one sending, or why its destination is refused.
pub(super) type Targets = Result<Few<Target>, Error>;

/// What becomes of each of a commit's messages. A message is accepted unless `committed` has an
/// exception for it.
pub(super) struct Decisions {
    pub(super) committed: Committed,
    pub(super) keys: Keys,
    pub(super) uploaded: Uploaded,
    pub(super) passed_over: PassedOver,
}

impl Decisions {
    /// Decides on every message. `disk_full` refuses all that are otherwise in order.
    ///
    /// A used key is checked first, so that a retry of a stored message succeeds even if the queue
    /// or the disk has filled up since.
    pub(super) fn decide(
        &mut self,
        commit: &Commit,
        targets: &[Targets],
        disk_full: Option<&Error>,
        mut allowances: Allowances,
        cx: &Cx,
    ) {
        let keys_expire = cx.storage.clock() + cx.env.config.key_window;
        let mut indexes = 0..;
        let mut refusals = 0;
        'sends: for (sending, targets) in commit.sends.iter().zip(targets) {
            let refusal_of_all = targets.as_ref().err().or(disk_full);
            let targets = targets.as_deref().unwrap_or_default();
            let claim = allowances.claim(targets, cx);
            let mut admit = |message: &Message, file: Option<BodyRef>| {
                validate_message(message, cx)?;
                if let Some(error) = refusal_of_all {
                    return Err(error.clone());
                }
                let taken = allowances.take(&claim, messages::stored_bytes(message, file));
                taken.map_err(|obstacle| obstacle.into_send_error(cx))
            };
            for (message, index) in sending.messages.iter().zip(&mut indexes) {
                let upload = self.uploaded.get(index);
                let decision = match self.keys.repeated(index, message, upload) {
                    Some(exception) => Err(exception),
                    None => {
                        admit(message, upload.map(|body| body.file)).map_err(Exception::Refused)
                    }
                };
                match decision {
                    Ok(full_targets) => {
                        let id = self.committed.first_id.plus(index.into());
                        self.keys.accept(index, message, upload, id, keys_expire);
                        if !full_targets.is_empty() {
                            self.passed_over.add(index, full_targets, targets);
                        }
                    }
                    Err(Exception::Refused(error))
                        if commit.mode != CommitMode::Each || refusals == MAX_REFUSALS =>
                    {
                        self.committed.exceptions.push((index, Exception::RestRefused(error)));
                        break 'sends;
                    }
                    Err(exception) => {
                        refusals += usize::from(matches!(exception, Exception::Refused(_)));
                        self.committed.exceptions.push((index, exception));
                    }
                }
            }
        }
        fold_refusals(&mut self.committed);
    }
}

/// Checks a message's size and properties, and that the queues which it names can be sent to.
/// The size of an uploaded body was checked as it came.
fn validate_message(message: &Message, cx: &Cx) -> Result<(), Error> {
    messages::check_body_size(message.body.len() as u64, cx)?;
    let Some(properties) = &message.properties else { return Ok(()) };
    properties.check()?;
    let dead_letter_queue =
        properties.dead_letter_queue.clone().map(|name| Address::local(name.into()));
    for address in properties.admin_queue.iter().chain(&dead_letter_queue) {
        directory::target(address, cx)?;
    }
    Ok(())
}

/// Replaces equal refusals of the commit's last messages with one `RestRefused`. This keeps the
/// answer small in the usual case that all are refused for one reason, such as a missing queue.
fn fold_refusals(committed: &mut Committed) {
    let (mut first, error) = match committed.exceptions.last() {
        Some((index, Exception::Refused(error))) if index + 1 == committed.count => {
            (*index, error.clone())
        }
        Some((index, Exception::RestRefused(error))) => (*index, error.clone()),
        _ => return,
    };
    committed.exceptions.pop();
    while let Some((index, Exception::Refused(earlier))) = committed.exceptions.last()
        && index + 1 == first
        && *earlier == error
    {
        first = *index;
        committed.exceptions.pop();
    }
    committed.exceptions.push((first, Exception::RestRefused(error)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(text: &str) -> Exception {
        Exception::Refused(Error::invalid(text))
    }

    fn rest_refused(text: &str) -> Exception {
        Exception::RestRefused(Error::invalid(text))
    }

    /// The exceptions of a commit of four messages, after folding.
    fn folded(exceptions: &[(u32, Exception)]) -> Vec<(u32, Exception)> {
        let mut committed =
            Committed { count: 4, exceptions: exceptions.to_vec(), ..Committed::default() };
        fold_refusals(&mut committed);
        committed.exceptions
    }

    #[test]
    fn equal_refusals_at_the_end_become_one() {
        let exceptions = [(1, refused("other")), (2, refused("full")), (3, refused("full"))];
        assert_eq!(folded(&exceptions), [(1, refused("other")), (2, rest_refused("full"))]);
        let exceptions = [(0, refused("full")), (1, rest_refused("full"))];
        assert_eq!(folded(&exceptions), [(0, rest_refused("full"))]);
    }

    #[test]
    fn an_accepted_message_is_never_folded_in() {
        let exceptions = [(1, refused("full")), (3, refused("full"))];
        assert_eq!(folded(&exceptions), [(1, refused("full")), (3, rest_refused("full"))]);
        let exceptions = [(1, refused("full")), (2, refused("full"))];
        assert_eq!(folded(&exceptions), exceptions);
    }
}
