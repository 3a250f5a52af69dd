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
    // Apart, so that a plain message is small to move and one byte to encode.
    pub properties: Option<Arc<Properties>>,
    /// A received body shares its memory with the others of its batch. Copy one to keep it for long.
    pub body: Bytes,
}

/// Everything that a sender can say about a message. The default asks for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties {
    pub label: String,
    pub priority: Priority,
    pub content_type: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// By custom a reply carries the request's id here.
    pub correlation_id: Option<String>,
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
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { properties: None, body: body.into() }
    }

    pub fn with_properties(mut self, properties: Properties) -> Self {
        self.properties = (properties != *Properties::plain()).then(|| Arc::new(properties));
        self
    }

    pub fn properties(&self) -> &Properties {
        self.properties.as_deref().unwrap_or(Properties::plain())
    }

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
    pub const HIGHEST: Self = Self(7);

    pub fn get(self) -> u8 {
        self.0
    }

    /// 0 for the highest priority, so that sorting by rank gives the order of delivery.
    pub fn rank(self) -> u8 {
        7 - self.0
    }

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
    pub arrived: bool,
    pub received: bool,
    pub not_arrived: bool,
    pub not_received: bool,
}

/// What became of a message: the reason on a dead letter, or the news in a receipt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub enum Class {
    #[default]
    Normal,
    Arrived,
    Received,
    /// Purged from an outgoing queue.
    Purged,
    ReachQueueTimeout,
    /// Larger than the destination can ever take.
    TooLarge,
    QueueDeleted,
    QueuePurged,
    ReceiveTimeout,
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
