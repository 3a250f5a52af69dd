//! The commit: a batch of sends and settles.

use serde::{Deserialize, Serialize};

use crate::{Destination, Error, LeaseId, Message, MessageId, SessionId, Subqueue};

/// Answered once it is on disk. One connection's commits take effect in the order sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// Makes it safe to repeat the commit after a lost answer.
    pub numbering: Option<Numbering>,
    pub mode: CommitMode,
    /// Answer before the sync. A power cut can then lose what was confirmed.
    pub express: bool,
    /// Nobody waits for the answer, so the commit may wait a moment to share a sync.
    pub unawaited: bool,
    pub sends: Vec<Sending>,
    pub settles: Vec<Settle>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum CommitMode {
    /// Each send and each settle succeeds or is refused by itself.
    #[default]
    Each,
    /// Like `Each`, but a refused send also refuses those after it, in this commit and in the
    /// session's following `InOrder` commits. What is stored is a prefix of what was sent.
    InOrder,
    /// All or nothing. The sends to one queue, at one priority, become visible together.
    Transaction,
}

/// A commit's place in its client's session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Numbering {
    pub session: SessionId,
    /// From 1, rising by one. After a reconnect, unanswered commits are repeated in order.
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    pub number: u64,
    /// The client has the answers to all commits below this, and will not repeat them.
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    pub confirmed_below: u64,
    /// The commit may have reached the node before. Only a repeat can get `SessionExpired`.
    pub repeat: bool,
}

/// Messages for one destination.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sending {
    pub to: Destination,
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settle {
    pub lease: LeaseId,
    pub verdict: Verdict,
}

/// What a consumer decides about a message that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Done: remove it.
    Complete,
    /// Not tried: put it back in its place, and charge no attempt.
    Release,
    /// Tried and failed: the queue's retry policy decides.
    Fail { error: String },
    /// It can never succeed: move it to `;poison` now.
    Poison { error: String },
    /// Return it to its sender's dead-letter queue.
    Reject { error: String },
    /// Move it to a subqueue of its queue, or with `None` to the queue itself.
    Move { subqueue: Option<Subqueue> },
}

/// The answer to a commit. A refused transaction is answered with an error instead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    /// The messages have consecutive ids from this one, but for the exceptions.
    pub first_id: MessageId,
    pub count: u32,
    /// By rising index among all the commit's messages.
    pub exceptions: Vec<(u32, Exception)>,
    /// Settles that did nothing.
    pub refused_settles: Vec<(LeaseId, Error)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exception {
    /// Its key was seen before, on the message with this id.
    Duplicate(MessageId),
    Refused(Error),
    /// This message and all after it.
    RestRefused(Error),
}

/// A message that the node has stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Sent {
    pub id: MessageId,
    /// Its key was seen before, and nothing new was stored.
    pub duplicate: bool,
}

impl Committed {
    /// What became of the commit's message number `index`, counted from 0 over all its sendings.
    pub fn outcome(&self, index: u32) -> Result<Sent, Error> {
        let reached = self.exceptions.partition_point(|(at, _)| *at <= index);
        match self.exceptions[..reached].last() {
            Some((at, Exception::Duplicate(id))) if *at == index => {
                Ok(Sent { id: *id, duplicate: true })
            }
            Some((at, Exception::Refused(error))) if *at == index => Err(error.clone()),
            Some((_, Exception::RestRefused(error))) => Err(error.clone()),
            _ => Ok(Sent { id: self.first_id.plus(index.into()), duplicate: false }),
        }
    }

    pub fn outcomes(&self) -> impl Iterator<Item = Result<Sent, Error>> + '_ {
        (0..self.count).map(|index| self.outcome(index))
    }
}
