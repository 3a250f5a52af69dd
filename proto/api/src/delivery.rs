//! Asking for messages, and what comes back.

use serde::{Deserialize, Serialize};

use crate::limits;
use crate::{
    Address, Class, Cursor, Host, LeaseId, MachineName, Message, MessageId, Period, QueueName,
    Timestamp,
};

/// Leases messages. Answered as soon as there is one, or empty after `wait`.
///
/// Takes that wait on one queue are served in turn, and one connection's in the order sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Take {
    /// A queue on another machine is read over the link, while that machine can be reached.
    pub queue: Address,
    /// The most messages in the answer.
    pub max: u32,
    /// How long to wait if there is no message.
    pub wait: Period,
    /// How long the messages stay leased, unless the leases are renewed.
    pub lease: Period,
    /// Only messages that match are taken.
    pub filter: Filter,
    /// Pass over every group of which an earlier take still holds a message.
    pub ordered: bool,
    /// The leases outlive the connection, as those taken over HTTP must.
    pub detached: bool,
}

impl Take {
    /// One message, without waiting.
    pub fn one(queue: Address) -> Self {
        Self {
            queue,
            max: 1,
            wait: Period::ZERO,
            lease: limits::DEFAULT_LEASE,
            filter: Filter::Any,
            ordered: false,
            detached: false,
        }
    }
}

/// Shows messages in the order of delivery and leaves them. Leased ones are shown too, by default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peek {
    /// The queue or outgoing queues to look into.
    pub source: Source,
    /// Begin after the message with this cursor, instead of at the first.
    pub after: Option<Cursor>,
    /// The most messages in the answer.
    pub max: u32,
    /// How long to wait if there is no message.
    pub wait: Period,
    /// Only messages that match are shown.
    pub filter: Filter,
    /// Cut each body to this many bytes.
    pub body_limit: Option<u32>,
    /// Pass over the messages that a consumer holds, as MSMQ does. Only the node's own interfaces
    /// can ask for this: it does not cross a socket or a link.
    #[serde(skip)]
    pub skip_leased: bool,
}

impl Peek {
    /// The first message, without waiting.
    pub fn first(source: Source) -> Self {
        Self {
            source,
            after: None,
            max: 1,
            wait: Period::ZERO,
            filter: Filter::Any,
            body_limit: None,
            skip_leased: false,
        }
    }
}

/// Where messages lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// A queue or subqueue, on this machine or another.
    Queue(Address),
    /// The messages that wait on this machine to be forwarded.
    Outgoing(Outgoing),
}

/// The outgoing queues to one machine, or to one queue on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outgoing {
    /// The machine that the messages are bound for.
    pub host: Host,
    /// `None` means all of that machine's queues.
    pub queue: Option<QueueName>,
}

/// Which messages a take or a peek is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    /// Every message.
    #[default]
    Any,
    /// The message with this id.
    Id(MessageId),
    /// Messages with exactly this correlation id.
    CorrelationId(String),
    /// The `position` of a message's cursor.
    LookupId(u64),
    /// The label contains this text. Unlike the others, it reads each message once.
    Label(String),
}

/// A message in a queue, with what the nodes know about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// The id that the sender was given.
    pub id: MessageId,
    /// The sending machine, as its certificate names it.
    pub from: MachineName,
    /// By the sender's clock.
    pub sent_at: Timestamp,
    /// When this machine stored the message, by its own clock.
    pub arrived_at: Timestamp,
    /// Failed attempts so far; on a received message, plus this one.
    pub attempts: u32,
    /// Moves between subqueues.
    pub moves: u32,
    /// `None` on a peek.
    pub lease: Option<LeaseId>,
    /// A consumer died holding this message among others. Settle it before taking more, so that
    /// no other is blamed if it happens again.
    pub alone: bool,
    /// The whole body's length, even where a peek has cut it.
    pub size: u64,
    /// With `position`, the message's [`Cursor`].
    pub backlog: u32,
    /// The message's place in its backlog, which rises with each arrival.
    pub position: u64,
    /// `None` for a message to which nothing unusual has happened.
    pub history: Option<Box<History>>,
    /// How long a received message has until it expires. Only the node's own interfaces see this:
    /// it does not cross a socket or a link.
    #[serde(skip)]
    pub time_left: Option<Period>,
    /// The body and properties, as the sender wrote them.
    pub message: Message,
}

impl Delivery {
    /// The place after which a peek goes on with the next message.
    pub fn cursor(&self) -> Cursor {
        Cursor { backlog: self.backlog, position: self.position }
    }

    /// Roughly the bytes of its message and its history.
    pub fn weight(&self) -> usize {
        let events = self.history.iter().flat_map(|history| &history.events);
        self.message.weight() + events.map(|event| event.text.len()).sum::<usize>()
    }

    /// Whether the message, or another with its content, may have been processed before.
    pub fn is_possibly_doubled(&self) -> bool {
        self.history.as_ref().is_some_and(|history| history.possibly_doubled)
    }

    /// Why it is a dead letter, or what it reports as a receipt.
    pub fn class(&self) -> Class {
        let reason = self.history.as_ref().and_then(|history| history.reason);
        reason.unwrap_or(self.message.properties().class)
    }
}

/// What has happened to a message besides being sent and stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Set on a dead letter.
    pub reason: Option<Class>,
    /// Where a dead letter, a journal's copy or an outgoing message was bound.
    pub destination: Option<Address>,
    /// It was given up after it may have been transmitted, so the destination may have it too.
    pub outcome_unknown: bool,
    /// It was sent again in doubt, so the queue may have had it before.
    pub possibly_doubled: bool,
    /// Oldest first.
    pub events: Vec<Event>,
}

/// One entry in a message's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Event {
    /// When it happened.
    pub at: Timestamp,
    /// What happened.
    pub kind: EventKind,
    /// The details, for a person.
    pub text: String,
}

/// The kinds of entry in a message's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum EventKind {
    /// An attempt failed; the text is the consumer's error.
    Failed,
    /// It became a dead letter; the text says why.
    Died,
    /// It was moved to another queue or subqueue.
    Moved,
    /// An operator sent it again.
    Resent,
}

impl History {
    /// How the text of a death by rejection begins. The handler's error follows the first `": "`.
    pub const REJECTED_FROM: &str = "rejected from ";

    /// Prepares the history for leaving this machine. A handler's error can hold anything that the
    /// handler knows, such as a password in a connection string.
    pub fn withhold_handler_errors(&mut self) {
        for Event { kind, text, .. } in &mut self.events {
            match kind {
                EventKind::Failed if !text.is_empty() => *text = "(withheld)".into(),
                EventKind::Died if text.starts_with(Self::REJECTED_FROM) => {
                    text.truncate(text.find(": ").unwrap_or(text.len()));
                }
                _ => {}
            }
        }
    }

    /// The text of the latest failure or death.
    pub fn last_error(&self) -> Option<&str> {
        let mut events = self.events.iter().rev();
        let event = events.find(|event| matches!(event.kind, EventKind::Failed | EventKind::Died));
        event.map(|event| event.text.as_str())
    }
}
