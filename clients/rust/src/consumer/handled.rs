//! The result of a consumer's handler.

use crate::{Destination, Message, Verdict};

/// What a handler decides. The verdict and the sends are committed together or not at all.
#[derive(Clone, Debug)]
pub struct Handled {
    pub verdict: Verdict,
    pub sends: Vec<(Destination, Message)>,
}

impl Handled {
    pub fn complete() -> Self {
        Verdict::Complete.into()
    }

    pub fn fail(error: impl ToString) -> Self {
        Verdict::Fail { error: error.to_string() }.into()
    }

    #[must_use]
    pub fn and_send(mut self, to: Destination, message: Message) -> Self {
        self.sends.push((to, message));
        self
    }
}

impl From<Verdict> for Handled {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, sends: Vec::new() }
    }
}
