//! A message as its sender writes it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::limits;
use crate::text::{quoted, trimmed};
use crate::{Address, Error, Period, QueueName};

/// A body and its properties.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// `None` stands for the default properties, so that a plain message is small to move and one
    /// byte to encode. [`Self::properties`] reads both forms.
    pub properties: Option<Arc<Properties>>,
    /// A received body shares its memory with the others of its batch. Copy one to keep it for long.
    pub body: Bytes,
}

/// Everything that a sender can say about a message. The default asks for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties {
    /// A short text that listings show. A call has its operation's name here.
    pub label: String,
    /// Messages of a higher priority are forwarded and delivered first.
    pub priority: Priority,
    /// The body's media type, such as `application/json`.
    pub content_type: Option<String>,
    /// Names and values for the application's own use.
    pub headers: BTreeMap<String, String>,
    /// By custom a reply carries the request's id here.
    pub correlation_id: Option<String>,
    /// The queue to which the receiver should send its answer.
    pub reply_to: Option<Address>,
    /// Ordered consumers handle one group's messages one after another. By default each sending
    /// machine is a group.
    pub group: Option<String>,
    /// The node stores one message for each key and destination, however often it is sent.
    pub key: Option<String>,
    /// From the send until the message is stored in its queue.
    pub time_to_reach_queue: Option<Period>,
    /// From the send until a consumer has settled it.
    pub time_to_be_received: Option<Period>,
    /// From the send until consumers can see it.
    pub delay: Option<Period>,
    /// A queue on the sending machine to use in place of the system's dead-letter queue.
    pub dead_letter_queue: Option<QueueName>,
    /// Keep a copy in the sender's `system$;journal` once the message is handed over.
    pub journal: bool,
    /// Where receipts go.
    pub admin_queue: Option<Address>,
    /// Which receipts `admin_queue` gets.
    pub receipts: Receipts,
    /// MSMQ's type tag for the body.
    pub body_type: u32,
    /// MSMQ's integer for the application's own use.
    pub app_specific: u32,
    /// MSMQ's bytes for the application's own use.
    pub extension: Bytes,
    /// What a receipt reports. Only a node sets it.
    pub class: Class,
}

impl Message {
    /// A message with the default properties.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { properties: None, body: body.into() }
    }

    /// Replaces all of the message's properties.
    pub fn with_properties(mut self, properties: Properties) -> Self {
        self.properties = (properties != *Properties::plain()).then(|| Arc::new(properties));
        self
    }

    /// The message's properties, or the defaults if it sets none.
    pub fn properties(&self) -> &Properties {
        self.properties.as_deref().unwrap_or(Properties::plain())
    }

    /// The properties to change. They are copied first if another message shares them.
    pub fn properties_mut(&mut self) -> &mut Properties {
        Arc::make_mut(self.properties.get_or_insert_default())
    }

    /// Roughly the bytes that the message takes in a frame, for sizing batches.
    pub fn weight(&self) -> usize {
        8 + self.body.len() + self.properties.as_deref().map_or(0, Properties::weight)
    }
}

impl Properties {
    /// The properties of a message that sets none.
    pub fn plain() -> &'static Properties {
        static PLAIN: LazyLock<Properties> = LazyLock::new(Properties::default);
        &PLAIN
    }

    fn weight(&self) -> usize {
        postcard::experimental::serialized_size(self).unwrap_or(usize::MAX / 2)
    }

    /// Refuses what is out of range or contradicts itself.
    pub fn check(&self) -> Result<(), Error> {
        if self.label.chars().count() > limits::LABEL_CHARS {
            return Err(Error::invalid(format!(
                "the label is over {} characters; shorten it",
                limits::LABEL_CHARS
            )));
        }
        for (what, text) in
            [("key", &self.key), ("group", &self.group), ("correlation id", &self.correlation_id)]
        {
            if text.as_ref().is_some_and(|text| text.is_empty() || text.len() > limits::KEY_BYTES) {
                return Err(Error::invalid(format!(
                    "a {what} must have 1 to {} bytes",
                    limits::KEY_BYTES
                )));
            }
        }
        if self.weight() > limits::PROPERTIES_BYTES {
            let limit = limits::PROPERTIES_BYTES;
            return Err(Error::invalid(format!(
                "the properties and headers are over {limit} bytes; move data to the body"
            )));
        }
        let timers = [self.time_to_reach_queue, self.time_to_be_received, self.delay];
        let cause = if timers.into_iter().flatten().any(|period| period > Period::MAX) {
            "a timer is over 100 years; leave it out to wait without end"
        } else if self.delay.zip(self.time_to_be_received).is_some_and(|(delay, ttl)| delay >= ttl)
        {
            "the message would expire before its delay ends; shorten the delay or lengthen its time to live"
        } else if self.receipts != Receipts::default() && self.admin_queue.is_none() {
            "receipts need an administration queue to go to; name one"
        } else if self.receipts == Receipts::default() && self.admin_queue.is_some() {
            "an administration queue is named, but no receipt is asked for; choose some"
        } else if self.class != Class::Normal {
            "only a node sets a message's class; leave it normal"
        } else {
            return Ok(());
        };
        Err(Error::invalid(cause))
    }
}

/// 0 to 7; the highest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Priority(u8);

impl Priority {
    /// Priority 7.
    pub const HIGHEST: Self = Self(7);

    /// The level, from 0 to 7.
    pub fn get(self) -> u8 {
        self.0
    }

    /// 0 for the highest priority, so that sorting by rank gives the order of delivery.
    pub fn rank(self) -> u8 {
        7 - self.0
    }

    /// The inverse of [`Self::rank`].
    pub fn from_rank(rank: u8) -> Self {
        Self(7 - (rank & 7))
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self(3)
    }
}

impl TryFrom<u8> for Priority {
    type Error = Error;

    fn try_from(level: u8) -> Result<Self, Error> {
        match level {
            0..=7 => Ok(Self(level)),
            _ => Err(Error::invalid(format!("there is no priority {level}; use 0 to 7"))),
        }
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let level = trimmed(text).parse::<u8>();
        level
            .map_err(|_| {
                Error::invalid(format!("there is no priority {}; use 0 to 7", quoted(text)))
            })?
            .try_into()
    }
}

/// Which receipts the sender wants in its administration queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Receipts {
    /// When the message is stored in its queue.
    pub arrived: bool,
    /// When a consumer has completed the message.
    pub received: bool,
    /// When the message is given up before it reaches its queue.
    pub not_arrived: bool,
    /// When the message has reached its queue, but leaves it without being completed.
    pub not_received: bool,
}

/// What became of a message: the reason on a dead letter, or the news in a receipt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Class {
    /// An ordinary message: neither a dead letter nor a receipt.
    #[default]
    Normal,
    /// It was stored in its queue.
    Arrived,
    /// A consumer completed it.
    Received,
    /// Purged from an outgoing queue.
    Purged,
    /// Its time ran out before it reached its queue.
    ReachQueueTimeout,
    /// Larger than the destination can ever take.
    TooLarge,
    /// Its queue was deleted while it was there.
    QueueDeleted,
    /// It was purged from its queue.
    QueuePurged,
    /// Its time ran out before a consumer completed it.
    ReceiveTimeout,
    /// A consumer, or the queue's policy, rejected it.
    ReceiveRejected,
}

impl Class {
    /// Whether a sender that asked for `receipts` hears of this.
    pub fn is_wanted(self, receipts: Receipts) -> bool {
        match self {
            Self::Normal => false,
            Self::Arrived => receipts.arrived,
            Self::Received => receipts.received,
            Self::Purged | Self::ReachQueueTimeout | Self::TooLarge => receipts.not_arrived,
            Self::QueueDeleted
            | Self::QueuePurged
            | Self::ReceiveTimeout
            | Self::ReceiveRejected => receipts.not_received,
        }
    }
}
