//! Messages and verdicts as a request writes them.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use utoipa::{IntoParams, ToSchema};
use waypost_api::{
    Address, Class, Destination, Error, ErrorCode, LeaseId, MachineName, Message, Period, Priority,
    Properties, QueueName, Receipts, Settle, Subqueue, Verdict, limits,
};

use super::extract::{Object, object};
use crate::serve::address_count;

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorCode::Invalid, cause)
}

/// A message to send.
#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    /// An address, or several full ones joined by commas.
    #[param(required = true, example = "orders")]
    #[schema(example = "orders")]
    to: Option<String>,
    /// Send to the queue `to` on every machine of this group.
    to_group: Option<MachineName>,
    /// The body as text, stored as UTF-8.
    #[param(ignore)]
    pub(super) body: Option<String>,
    #[param(ignore)]
    pub(super) body_base64: Option<String>,
    label: Option<String>,
    priority: Option<Priority>,
    pub(super) content_type: Option<String>,
    #[param(ignore)]
    #[serde(default, deserialize_with = "headers")]
    headers: BTreeMap<String, String>,
    /// By custom a reply carries the request's id here.
    correlation_id: Option<String>,
    reply_to: Option<Address>,
    /// Its ordering group. By default each sending machine is one.
    group: Option<String>,
    /// The node stores one message for each key and destination.
    pub(super) key: Option<String>,
    time_to_reach_queue: Option<Period>,
    time_to_be_received: Option<Period>,
    delay: Option<Period>,
    dead_letter_queue: Option<QueueName>,
    /// Keep a copy in `system$;journal` once it is handed over.
    journal: Option<bool>,
    #[param(ignore)]
    admin_queue: Option<Address>,
    #[param(ignore)]
    #[serde(default, deserialize_with = "object")]
    receipts: Receipts,
    /// MSMQ's type tag for the body.
    #[param(format = "uint32")]
    #[schema(format = "uint32")]
    body_type: Option<u32>,
    /// MSMQ's integer for the application's own use.
    #[param(format = "uint32")]
    #[schema(format = "uint32")]
    app_specific: Option<u32>,
    /// MSMQ's bytes for the application's own use.
    extension_base64: Option<String>,
}

/// Gives up as soon as they are over the limit, not after building them all.
fn headers<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, String>, D::Error> {
    struct Headers;

    impl<'de> Visitor<'de> for Headers {
        type Value = BTreeMap<String, String>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a JSON object of texts")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut headers = BTreeMap::new();
            let mut bytes = 0;
            while let Some((name, value)) = map.next_entry::<String, String>()? {
                bytes += name.len() + value.len() + 2;
                if bytes > limits::PROPERTIES_BYTES {
                    let limit = limits::PROPERTIES_BYTES;
                    let cause =
                        format!("the headers are over {limit} bytes; move data to the body");
                    return Err(A::Error::custom(cause));
                }
                if headers.contains_key(&name) {
                    let cause = format!("a header takes one value, but {name:?} is given twice");
                    return Err(A::Error::custom(cause));
                }
                headers.insert(name, value);
            }
            Ok(headers)
        }
    }

    json.deserialize_map(Headers)
}

/// A [`NewMessage`] in a fraction of the memory.
#[derive(Deserialize)]
#[serde(try_from = "NewMessage")]
pub(super) struct Addressed {
    pub(super) to: Option<Box<Destination>>,
    pub(super) message: Message,
}

impl TryFrom<NewMessage> for Addressed {
    type Error = Error;

    fn try_from(new: NewMessage) -> Result<Self, Error> {
        let body = match (new.body, new.body_base64) {
            (Some(text), None) => text.into(),
            (None, encoded) => decoded("body_base64", encoded)?,
            _ => return Err(invalid("a message has both body and body_base64; give one")),
        };
        let properties = Properties {
            label: new.label.unwrap_or_default(),
            priority: new.priority.unwrap_or_default(),
            content_type: new.content_type,
            headers: new.headers,
            correlation_id: new.correlation_id,
            reply_to: new.reply_to,
            group: new.group,
            key: new.key,
            time_to_reach_queue: new.time_to_reach_queue,
            time_to_be_received: new.time_to_be_received,
            delay: new.delay,
            dead_letter_queue: new.dead_letter_queue,
            journal: new.journal.unwrap_or_default(),
            admin_queue: new.admin_queue,
            receipts: new.receipts,
            body_type: new.body_type.unwrap_or_default(),
            app_specific: new.app_specific.unwrap_or_default(),
            extension: decoded("extension_base64", new.extension_base64)?,
            class: Class::Normal,
        };
        let to = destination(new.to.as_deref(), new.to_group)?.map(Box::new);
        Ok(Self { to, message: Message::new(body).with_properties(properties) })
    }
}

fn decoded(field: &str, text: Option<String>) -> Result<Bytes, Error> {
    let Some(text) = text else { return Ok(Bytes::new()) };
    let bytes = BASE64_STANDARD.decode(text).map(Bytes::from);
    bytes.map_err(|cause| invalid(format!("{field} is not standard Base64 with padding: {cause}")))
}

pub(super) fn destination(
    to: Option<&str>,
    group: Option<MachineName>,
) -> Result<Option<Destination>, Error> {
    // Before the list is built, which takes ten times the memory of its text.
    if to.is_some_and(|to| to.split(',').nth(limits::DESTINATIONS).is_some()) {
        let cause = format!("`to` takes at most {} addresses; split it", limits::DESTINATIONS);
        return Err(Error::new(ErrorCode::BadAddress, cause));
    }
    match (to, group) {
        (Some(to), None) => to.parse().map(Some),
        (Some(to), Some(group)) => {
            to.parse::<Destination>()?.across(group).map(Some).ok_or_else(|| {
                invalid("to_group names the machines, so `to` must be a bare queue name")
            })
        }
        (None, Some(_)) => Err(invalid("to_group needs the queue's name as `to`")),
        (None, None) => Ok(None),
    }
}

/// A consumer's verdict on a message that it holds.
#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSettle {
    lease: LeaseId,
    /// By default `complete`.
    verdict: Option<VerdictKind>,
    /// Why, for `fail`, `poison` and `reject`.
    error: Option<String>,
    /// Where to, for `move`. Without it, to the queue itself.
    subqueue: Option<Subqueue>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Verdict)]
pub(super) enum VerdictKind {
    Complete,
    Release,
    Fail,
    Poison,
    Reject,
    Move,
}

#[derive(Deserialize)]
#[serde(try_from = "NewSettle")]
pub(super) struct Settlement(pub(super) Settle);

impl TryFrom<NewSettle> for Settlement {
    type Error = Error;

    fn try_from(new: NewSettle) -> Result<Self, Error> {
        let error = |error: Option<String>| error.unwrap_or_else(|| "no reason was given".into());
        // A forgotten verdict must not complete, and so remove, a message that has failed.
        let verdict = match (new.verdict.unwrap_or(VerdictKind::Complete), new.error, new.subqueue)
        {
            (VerdictKind::Complete, None, None) => Verdict::Complete,
            (VerdictKind::Release, None, None) => Verdict::Release,
            (VerdictKind::Fail, text, None) => Verdict::Fail { error: error(text) },
            (VerdictKind::Poison, text, None) => Verdict::Poison { error: error(text) },
            (VerdictKind::Reject, text, None) => Verdict::Reject { error: error(text) },
            (VerdictKind::Move, None, subqueue) => Verdict::Move { subqueue },
            _ => {
                return Err(invalid(
                    "`error` goes with the verdicts fail, poison and reject, and `subqueue` with \
                     move; give that verdict",
                ));
            }
        };
        Ok(Self(Settle { lease: new.lease, verdict }))
    }
}

/// An item in one of a commit's lists.
pub(super) trait Part {
    fn header_count(&self) -> usize {
        0
    }

    /// The least that it counts against the limit of messages in a commit.
    fn copy_count(&self) -> usize {
        1
    }
}

impl Part for Settlement {}

impl Part for Addressed {
    fn header_count(&self) -> usize {
        self.message.properties().headers.len()
    }

    fn copy_count(&self) -> usize {
        self.to.as_deref().map_or(1, address_count)
    }
}

/// For `deserialize_with`: gives a list up as soon as it is too long, since a few bytes of JSON can
/// stand for a hundred of memory.
pub(super) fn parts<'de, D: Deserializer<'de>, T: Part + Deserialize<'de>>(
    json: D,
) -> Result<Vec<T>, D::Error> {
    struct Parts<T>(PhantomData<T>);

    impl<'de, T: Part + Deserialize<'de>> Visitor<'de> for Parts<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of objects")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut parts = Vec::new();
            let mut copies = 0;
            let mut headers = 0;
            while let Some(Object(part)) = list.next_element::<Object<T>>()? {
                copies += part.copy_count();
                headers += part.header_count();
                let most_copies = limits::COMMIT_MESSAGES;
                let most_headers = limits::COMMIT_HEADERS;
                if copies > most_copies || headers > most_headers {
                    return Err(A::Error::custom(format!(
                        "a commit holds at most {most_copies} messages and {most_headers} headers; \
                         split it"
                    )));
                }
                parts.push(part);
            }
            Ok(parts)
        }
    }

    json.deserialize_seq(Parts(PhantomData))
}
