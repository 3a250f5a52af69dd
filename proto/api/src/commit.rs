//! The commit: a batch of sends and settles.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Destination, Error, ErrorCode, LeaseId, Message, MessageId, SessionId, Subqueue};

/// Answered once it is on disk. One connection's commits take effect in the order sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// Makes it safe to repeat the commit after a lost answer.
    pub numbering: Option<Numbering>,
    /// Whether a refusal of one item affects the others.
    pub mode: CommitMode,
    /// When the node answers, and how soon it syncs.
    pub confirm: Confirm,
    /// The messages to send, in order.
    pub sends: Vec<Sending>,
    /// The verdicts on received messages.
    pub settles: Vec<Settle>,
    /// The id of the first message, if the node is not to choose it. Only the node's own interfaces
    /// can give one: it does not cross a socket or a link.
    #[serde(skip)]
    pub first_id: Option<MessageId>,
    /// By index among all the commit's messages, the reading of the node's steady clock at which a
    /// message's delay ends. Like `first_id`, this does not cross a socket or a link.
    #[serde(skip)]
    pub delivery_times: BTreeMap<usize, u64>,
}

/// When a commit is answered, in relation to the fsync that makes it durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "ConfirmFlags", into = "ConfirmFlags")]
pub enum Confirm {
    /// At once, which users know as "express". A power cut can then lose what was confirmed.
    BeforeSync,
    /// After an fsync that starts as soon as it can.
    #[default]
    AfterSync,
    /// After an fsync that may wait a moment for other writes, because nobody awaits the answer.
    AfterLazySync,
}

impl Confirm {
    /// For a commit that somebody awaits, by the user's `express` option.
    pub fn with_express(express: bool) -> Self {
        if express { Self::BeforeSync } else { Self::AfterSync }
    }

    /// For a commit that turns out to be unawaited. An express commit stays express, because a
    /// client passes answers on in order, and later commits would wait for this one's fsync.
    #[must_use]
    pub fn unawaited(self) -> Self {
        if self == Self::BeforeSync { self } else { Self::AfterLazySync }
    }
}

/// How a [`Confirm`] is laid out on a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ConfirmFlags {
    express: bool,
    unawaited: bool,
}

impl From<Confirm> for ConfirmFlags {
    fn from(confirm: Confirm) -> Self {
        Self {
            express: confirm == Confirm::BeforeSync,
            unawaited: confirm == Confirm::AfterLazySync,
        }
    }
}

impl From<ConfirmFlags> for Confirm {
    fn from(flags: ConfirmFlags) -> Self {
        let confirm = Self::with_express(flags.express);
        if flags.unawaited { confirm.unawaited() } else { confirm }
    }
}

/// How the sends and settles of one commit depend on each other.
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
    /// All or nothing on this node. After that each message travels by itself, so one that its
    /// destination cannot take makes no dead letters of the others.
    Atomic,
}

impl CommitMode {
    /// Whether the refusal of one send or settle refuses the whole commit.
    pub fn is_all_or_nothing(self) -> bool {
        matches!(self, Self::Transaction | Self::Atomic)
    }
}

/// A commit's place in its client's session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Numbering {
    /// The session that the node opened for this client.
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
    /// The queue or queues that get the messages.
    pub to: Destination,
    /// In the order in which they are to be delivered.
    pub messages: Vec<Message>,
}

/// Ends the lease on one received message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settle {
    /// The lease that came with the message.
    pub lease: LeaseId,
    /// What becomes of the message.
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
    Fail {
        /// The consumer's error, which the message's history keeps.
        error: String,
    },
    /// It can never succeed: move it to `;poison` now.
    Poison {
        /// The consumer's error, which the message's history keeps.
        error: String,
    },
    /// Return it to its sender's dead-letter queue.
    Reject {
        /// The consumer's error, which the message's history keeps.
        error: String,
    },
    /// Move it to a subqueue of its queue, or with `None` to the queue itself.
    Move {
        /// Where it goes.
        subqueue: Option<Subqueue>,
    },
}

/// The answer to a commit. A refused transaction is answered with an error instead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    /// The messages have consecutive ids from this one, but for the exceptions.
    pub first_id: MessageId,
    /// How many messages the commit had, refused ones included.
    pub count: u32,
    /// By rising index among all the commit's messages. Indexes from `count` on hold the notices of
    /// [`Self::passed_over`], where clients that do not know them never look.
    pub exceptions: Vec<(u32, Exception)>,
    /// Settles that did nothing.
    pub refused_settles: Vec<(LeaseId, Error)>,
}

/// Why a message of a commit was not stored under the id that its place gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exception {
    /// Its key was seen before, on the message with this id.
    Duplicate(MessageId),
    /// This message alone was refused.
    Refused(Error),
    /// This message and all after it.
    RestRefused(Error),
}

/// A message that the node has stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Sent {
    /// For a duplicate, the id of the message that was stored first.
    pub id: MessageId,
    /// Its key was seen before, and nothing new was stored.
    pub duplicate: bool,
    /// It went to several queues, and the copies for machines whose backlog is at
    /// `max_outgoing_size` are dead letters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passed_over: bool,
}

impl Committed {
    /// What became of the commit's message number `index`, counted from 0 over all its sendings.
    pub fn outcome(&self, index: u32) -> Result<Sent, Error> {
        let reached = self.exceptions.partition_point(|(at, _)| *at <= index);
        match self.exceptions[..reached].last() {
            Some((at, Exception::Duplicate(id))) if *at == index => {
                Ok(Sent { id: *id, duplicate: true, passed_over: false })
            }
            Some((at, Exception::Refused(error))) if *at == index => Err(error.clone()),
            Some((_, Exception::RestRefused(error))) => Err(error.clone()),
            _ => {
                let passed_over = self.notice_for(index).is_some();
                Ok(Sent { id: self.first_id.plus(index.into()), duplicate: false, passed_over })
            }
        }
    }

    /// The [`Self::outcome`] of each message, in the order sent.
    pub fn outcomes(&self) -> impl Iterator<Item = Result<Sent, Error>> + '_ {
        (0..self.count).map(|index| self.outcome(index))
    }

    /// The exceptions that concern a message, without the notices.
    pub fn exceptions_of_messages(&self) -> &[(u32, Exception)] {
        &self.exceptions[..self.exceptions.partition_point(|(at, _)| *at < self.count)]
    }

    /// The runs of messages that were stored but passed over some machines, each with a line that
    /// names those machines.
    pub fn passed_over(&self) -> impl Iterator<Item = (Range<u32>, &str)> {
        let notices = &self.exceptions[self.exceptions_of_messages().len()..];
        notices.windows(2).filter_map(|pair| {
            Some((pair[0].0 - self.count..pair[1].0 - self.count, notice_text(&pair[0].1)?))
        })
    }

    fn notice_for(&self, index: u32) -> Option<&str> {
        let reached = self.exceptions.partition_point(|(at, _)| *at <= self.count + index);
        let (_, notice) = self.exceptions[..reached].last().filter(|(at, _)| *at >= self.count)?;
        notice_text(notice)
    }

    /// Adds a run for [`Self::passed_over`], after all exceptions and earlier runs. A notice holds
    /// from its index less `count` until the next notice, and one without a text ends a run.
    pub fn note_passed_over(&mut self, messages: Range<u32>, text: String) {
        for (index, text) in [(messages.start, text), (messages.end, String::new())] {
            let notice = Exception::RestRefused(Error::new(ErrorCode::QueueFull, text));
            self.exceptions.push((self.count + index, notice));
        }
    }
}

fn notice_text(notice: &Exception) -> Option<&str> {
    match notice {
        Exception::RestRefused(error) if !error.message.is_empty() => Some(&error.message),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confirm_travels_as_the_two_released_flags() -> postcard::Result<()> {
        let layouts = [
            (Confirm::AfterSync, [0, 0]),
            (Confirm::BeforeSync, [1, 0]),
            (Confirm::AfterLazySync, [0, 1]),
        ];
        for (confirm, [express, unawaited]) in layouts {
            let commit = Commit { confirm, ..Commit::default() };
            let bytes = [0, 0, express, unawaited, 0, 0];
            assert_eq!(postcard::to_stdvec(&commit)?, bytes);
            assert_eq!(postcard::from_bytes::<Commit>(&bytes)?, commit);
        }
        assert_eq!(postcard::from_bytes::<Confirm>(&[1, 1])?, Confirm::BeforeSync);
        Ok(())
    }

    #[test]
    fn notices_mark_their_messages_and_refuse_none() {
        let mut committed = Committed { count: 5, ..Committed::default() };
        committed.note_passed_over(1..3, "ship".into());
        committed.note_passed_over(3..4, "shop".into());
        let marks: Vec<_> = committed.outcomes().map(|sent| Ok(sent?.passed_over)).collect();
        assert_eq!(marks, [false, true, true, true, false].map(Ok::<_, Error>));
        assert_eq!(committed.passed_over().collect::<Vec<_>>(), [(1..3, "ship"), (3..4, "shop")]);
        assert_eq!(committed.exceptions_of_messages(), []);
    }
}
