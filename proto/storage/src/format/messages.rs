//! A message's properties and its history. The log and the link use the same bytes for them.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};
use waypost_api as api;
use waypost_api::{Address, Period, Priority, QueueName, Timestamp};

use super::{Frozen, frozen};
use crate::body::BodyRef;
use crate::units::TimerTime;

/// What an envelope holds between its time of sending and its body. Further properties need a new
/// variant, which only peers with the capability for it may be sent.
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "it lives only while one envelope is coded")]
pub enum EnvelopeHead {
    /// The message has no properties.
    Plain,
    /// The message has properties.
    Properties {
        /// All of them.
        properties: Properties,
        /// The reading of the sender's timer clock that the timers count from.
        timers_from: TimerTime,
    },
    /// The body lies in a file, and the envelope ends here.
    File {
        /// The file, under the id that the machine which stores the envelope has given it.
        file: BodyRef,
        /// The properties and the start of their timers, unless the message has none.
        properties: Option<(Properties, TimerTime)>,
    },
}

frozen! {
    struct Properties for waypost_api::Properties {
        label: String,
        priority: Priority,
        content_type: Option<String>,
        headers: BTreeMap<String, String>,
        correlation_id: Option<String>,
        reply_to: Option<Address>,
        group: Option<String>,
        key: Option<String>,
        time_to_reach_queue: Option<Period>,
        time_to_be_received: Option<Period>,
        delay: Option<Period>,
        dead_letter_queue: Option<QueueName>,
        journal: bool,
        admin_queue: Option<Address>,
        receipts: Receipts,
        body_type: u32,
        app_specific: u32,
        extension: Bytes,
        class: Class,
    }
}

frozen! {
    struct Receipts for waypost_api::Receipts {
        arrived: bool,
        received: bool,
        not_arrived: bool,
        not_received: bool,
    }
}

frozen! {
    enum Class for waypost_api::Class {
        Normal,
        Arrived,
        Received,
        Purged,
        ReachQueueTimeout,
        TooLarge,
        QueueDeleted,
        QueuePurged,
        ReceiveTimeout,
        ReceiveRejected,
    }
}

frozen! {
    /// A history grows by new kinds of event.
    struct History for api::History {
        reason: Option<Class>,
        destination: HistoryDestination,
        outcome_unknown: bool,
        possibly_doubled: bool,
        events: Vec<Event>,
    }
}

frozen! {
    struct Event for api::Event { at: Timestamp, kind: EventKind, text: String }
}

frozen! {
    enum EventKind for api::EventKind { Failed, Died, Moved, Resent }
}

/// Where a message was bound. A stored history may name `system$` by itself here, which is no
/// address, and reads as none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HistoryDestination(Option<Address>);

impl<'de> Deserialize<'de> for HistoryDestination {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Some(text) = Option::<String>::deserialize(from)? else { return Ok(Self(None)) };
        match text.parse() {
            Ok(address) => Ok(Self(Some(address))),
            Err(_) if text.ends_with("/system$") => Ok(Self(None)),
            Err(error) => Err(serde::de::Error::custom(error)),
        }
    }
}

impl Frozen for HistoryDestination {
    type Live = Option<Address>;

    fn freeze(live: &Self::Live) -> Self {
        Self(live.clone())
    }

    fn thaw(self) -> Self::Live {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use waypost_api::wire;

    #[test]
    fn a_history_that_names_only_the_system_queue_is_read_without_a_destination() {
        let read_back = |destination| {
            let mut bytes = Vec::new();
            wire::put(&mut bytes, &HistoryDestination(destination));
            wire::decode::<HistoryDestination>(&bytes).expect("it can be read").thaw()
        };
        assert_eq!(read_back(Some(Address::local(QueueName::system().into()))), None);
        let lookalike = "net.msmq://hq/private/old/system$".parse().ok();
        assert!(lookalike.is_some());
        assert_eq!(read_back(lookalike.clone()), lookalike);
    }
}
