//! The result of a consumer's handler.

use crate::{Destination, Message, Verdict};

/// What a handler decides. The verdict and the sends are committed together or not at all.
#[derive(Clone, Debug)]
pub struct Handled {
    /// What becomes of the message that was handled.
    pub verdict: Verdict,
    /// Messages to send in the same transaction.
    pub sends: Vec<(Destination, Message)>,
    /// Why the handler could not do its work; see [`Self::unavailable`]. If this is set, the verdict
    /// and the sends do not count.
    pub unavailable: Option<String>,
}

impl Handled {
    /// The message is done, and is removed from its queue.
    pub fn complete() -> Self {
        Verdict::Complete.into()
    }

    /// The attempt has failed, and the queue's retry policy decides what follows.
    pub fn fail(error: impl ToString) -> Self {
        Verdict::Fail { error: error.to_string() }.into()
    }

    /// The message is not to blame: something that the handler needs is down.
    ///
    /// The message goes back to its place uncharged, and the node's status shows `reason`. The
    /// consumer pauses, and tries one message after each back-off until that has another result.
    pub fn unavailable(reason: impl ToString) -> Self {
        Self { unavailable: Some(reason.to_string()), ..Verdict::Release.into() }
    }

    /// Adds a message that is sent only if the verdict is stored too.
    #[must_use]
    pub fn and_send(mut self, to: Destination, message: Message) -> Self {
        self.sends.push((to, message));
        self
    }
}

impl From<Verdict> for Handled {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, sends: Vec::new(), unavailable: None }
    }
}
