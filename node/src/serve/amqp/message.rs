//! Translates between AMQP messages and Waypost's.
//!
//! Whatever has a Waypost property goes there, so that every interface sees it. What would not
//! come back exactly from there also stays in a header, as AMQP sections in base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::messaging::{self, Annotations, MessageId};
use fe2o3_amqp_types::primitives::{SimpleValue, Value};
use waypost_api::wire::Pieces;
use waypost_api::{Class, Delivery, MachineName, Message, Priority, Properties, Timestamp, limits};

use super::fault::{Fault, refusal};
use super::sections::{BodyKind, Sections, text_of};
use super::timers;

const BODY_HEADER: &str = "amqp-body";
const ID_HEADER: &str = "amqp-message-id";
const REST_HEADER: &str = "amqp-rest";
const OWN_HEADERS: [&str; 3] = [BODY_HEADER, ID_HEADER, REST_HEADER];
const BODY_KINDS: [(BodyKind, &str); 3] =
    [(BodyKind::String, "string"), (BodyKind::Binary, "binary"), (BodyKind::Encoded, "encoded")];

const OWN_ANNOTATIONS: &str = "x-opt-waypost-";
const KEY: &str = "x-opt-waypost-key";
/// Qpid JMS says here what kind of destination `to` is, as a byte.
const JMS_DESTINATION: &str = "x-opt-jms-dest";
/// A topic and a temporary topic.
const JMS_TOPICS: [Value; 2] = [Value::Byte(1), Value::Byte(3)];

/// A message from the client.
pub(super) struct Read {
    pub(super) message: Message,
    /// The message's own address, which counts on a link that has none.
    pub(super) to: Option<String>,
    pub(super) to_is_topic: bool,
    /// When the message's delay ends, if the sender gave that as a time.
    pub(super) delivery_time: Option<Timestamp>,
}

pub(super) fn read(payload: &Bytes, now: Timestamp) -> Result<Read, Fault> {
    let (mut rest, kind, body) = Sections::split(payload)?;
    let to = rest.properties.to.clone();
    let to_is_topic = to.is_some() && names_a_topic(&rest.annotations.0);
    let mut properties = Properties::default();
    let delivery_time = timers::read(&mut rest, now, &mut properties)?;
    take_header(&mut rest, &mut properties)?;
    take_annotations(&mut rest.annotations.0, &mut properties);
    take_properties(&mut rest.properties, &mut properties);
    rest.application.0.as_inner_mut().retain(|name, value| {
        if OWN_HEADERS.contains(&name.as_str()) {
            return true;
        }
        properties.headers.insert(name.clone(), text_of(value.clone().into()));
        !matches!(value, SimpleValue::String(_))
    });
    if let Some((_, name)) = BODY_KINDS.iter().find(|(known, _)| *known == kind) {
        properties.headers.insert(BODY_HEADER.into(), (*name).into());
    }
    if rest != Sections::default() {
        let encoded = rest.join(BodyKind::Encoded, &Bytes::new())?.into_vec().concat();
        properties.headers.insert(REST_HEADER.into(), BASE64_STANDARD.encode(encoded));
    }
    Ok(Read {
        message: Message::new(body).with_properties(properties),
        to,
        to_is_topic,
        delivery_time,
    })
}

fn names_a_topic(annotations: &Annotations) -> bool {
    annotations.get(&OwnedKey::from(JMS_DESTINATION)).is_some_and(|kind| JMS_TOPICS.contains(kind))
}

fn take_header(rest: &mut Sections, into: &mut Properties) -> Result<(), Fault> {
    let header = std::mem::take(&mut rest.header);
    // AMQP's usual priority is 4, and Waypost's 3.
    let level = header.priority.0.saturating_sub(1).min(Priority::HIGHEST.get());
    into.priority = level.try_into().map_err(refusal)?;
    if header.priority.0 != level + 1 {
        rest.header.priority = header.priority;
    }
    Ok(())
}

fn take_annotations(annotations: &mut Annotations, into: &mut Properties) {
    if annotations.is_empty() {
        return;
    }
    into.key = annotations.shift_remove(&OwnedKey::from(KEY)).map(text_of);
    // On a message that has come out of a node before, these describe its earlier life.
    annotations.as_inner_mut().retain(
        |key, _| !matches!(key, OwnedKey::Symbol(name) if name.starts_with(OWN_ANNOTATIONS)),
    );
}

fn take_properties(rest: &mut messaging::Properties, into: &mut Properties) {
    let fits = |text: &String| (1..=limits::KEY_BYTES).contains(&text.len());
    let is_text = |id: &mut MessageId| matches!(id, MessageId::String(_));
    if let Some(id) = &rest.message_id {
        into.headers.insert(ID_HEADER.into(), text_of_id(id));
        rest.message_id.take_if(is_text);
    }
    into.correlation_id = rest.correlation_id.as_ref().map(text_of_id).filter(fits);
    if into.correlation_id.is_some() {
        rest.correlation_id.take_if(is_text);
    }
    if let Some(subject) = &rest.subject {
        into.label = subject.chars().take(limits::LABEL_CHARS).collect();
        rest.subject.take_if(|subject| !subject.is_empty() && *subject == into.label);
    }
    into.reply_to = rest.reply_to.as_ref().and_then(|text| text.parse().ok());
    if let Some(address) = into.reply_to.as_ref().filter(|address| !address.host.is_local()) {
        rest.reply_to.take_if(|text| *text == address.to_string());
    }
    into.group = rest.group_id.take_if(|group| fits(group));
    into.content_type = rest.content_type.take().map(|name| name.0);
    rest.group_sequence.take_if(|number| *number == 0 && into.group.is_none());
}

fn text_of_id(id: &MessageId) -> String {
    text_of(match id.clone() {
        MessageId::Ulong(number) => Value::Ulong(number),
        MessageId::Uuid(uuid) => Value::Uuid(uuid),
        MessageId::Binary(bytes) => Value::Binary(bytes),
        MessageId::String(text) => Value::String(text),
    })
}

pub(super) fn write(
    delivery: &Delivery,
    here: &MachineName,
    now: Timestamp,
) -> Result<Pieces, Fault> {
    let own = delivery.message.properties();
    let rest = own.headers.get(REST_HEADER).and_then(|text| BASE64_STANDARD.decode(text).ok());
    let rest = rest.and_then(|bytes| Sections::split(&bytes.into()).ok());
    let mut sections = rest.map(|(sections, ..)| sections).unwrap_or_default();

    let header = &mut sections.header;
    if header.priority == messaging::Priority::default() {
        header.priority = messaging::Priority(own.priority.get() + 1);
    }
    header.durable = true;
    header.delivery_count = delivery.attempts.saturating_sub(1);

    timers::write(delivery.time_left, now, &mut sections);
    put_annotations(delivery, &mut sections.annotations.0);
    put_properties(delivery, here, &mut sections.properties);
    for (name, text) in own.headers.iter().filter(|(name, _)| !OWN_HEADERS.contains(&name.as_str()))
    {
        let application = sections.application.0.as_inner_mut();
        application.entry(name.clone()).or_insert_with(|| SimpleValue::String(text.clone()));
    }
    let named = own.headers.get(BODY_HEADER);
    let kind = BODY_KINDS.iter().find(|(_, name)| named.is_some_and(|named| named == name));
    sections.join(kind.map(|(kind, _)| *kind).unwrap_or_default(), &delivery.message.body)
}

fn put_annotations(delivery: &Delivery, annotations: &mut Annotations) {
    let mut put = |name: &str, value: Value| annotations.insert(name.into(), value);
    put("x-opt-waypost-id", Value::String(delivery.id.to_string()));
    put("x-opt-waypost-from", Value::String(delivery.from.to_string()));
    put("x-opt-waypost-sent-at", Value::Timestamp((delivery.sent_at.0 as i64).into()));
    if delivery.class() != Class::Normal {
        put("x-opt-waypost-class", Value::String(format!("{:?}", delivery.class())));
    }
    if delivery.is_possibly_doubled() {
        put("x-opt-waypost-possibly-doubled", Value::Bool(true));
    }
    if let Some(error) = delivery.history.as_ref().and_then(|history| history.last_error()) {
        put("x-opt-waypost-error", Value::String(error.into()));
    }
}

fn put_properties(delivery: &Delivery, here: &MachineName, into: &mut messaging::Properties) {
    let own = delivery.message.properties();
    into.message_id.get_or_insert_with(|| {
        let given = own.headers.get(ID_HEADER).cloned();
        MessageId::String(given.unwrap_or_else(|| delivery.id.to_string()))
    });
    into.correlation_id =
        into.correlation_id.take().or_else(|| own.correlation_id.clone().map(MessageId::String));
    if !own.label.is_empty() {
        into.subject.get_or_insert_with(|| own.label.clone());
    }
    // A bare name means a queue on the sender's machine, so elsewhere it needs the full address.
    if let Some(address) = &own.reply_to
        && (into.reply_to.is_none() || delivery.from != *here)
    {
        into.reply_to = Some(address.to_string());
    }
    into.group_id = into.group_id.take().or_else(|| own.group.clone());
    into.content_type = own.content_type.clone().map(Into::into);
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp_types::primitives::Uuid;

    use super::super::fuzzing::delivery_of;
    use super::*;

    fn delivered(message: Message, from: &str) -> (Sections, BodyKind, Bytes) {
        let written =
            write(&delivery_of(message, from), &"hq".parse().unwrap(), Timestamp(0)).unwrap();
        Sections::split(&written.into_vec().concat().into()).unwrap()
    }

    fn stored(sections: &Sections, kind: BodyKind) -> Message {
        read(&sections.join(kind, &"body".into()).unwrap().into_vec().concat().into(), Timestamp(0))
            .unwrap()
            .message
    }

    #[test]
    fn a_plain_message_stays_plain() {
        assert_eq!(stored(&Sections::default(), BodyKind::Data), Message::new("body"));
    }

    #[test]
    fn only_a_possibly_doubled_message_has_that_annotation() {
        let flag_of = |delivery: &Delivery| {
            let mut annotations = Annotations::default();
            put_annotations(delivery, &mut annotations);
            annotations.get(&OwnedKey::from("x-opt-waypost-possibly-doubled")).cloned()
        };
        let mut delivery = delivery_of(Message::new("body"), "shop");
        assert_eq!(flag_of(&delivery), None);
        delivery.history.get_or_insert_default().possibly_doubled = true;
        assert_eq!(flag_of(&delivery), Some(Value::Bool(true)));
    }

    #[test]
    fn typed_values_are_text_for_other_interfaces_and_come_back_typed() {
        let mut sent = Sections::default();
        sent.properties.message_id = Some(MessageId::Uuid(Uuid::from([7; 16])));
        sent.properties.correlation_id = Some(MessageId::Ulong(42));
        sent.application.0.insert("count".into(), SimpleValue::Short(5));
        let message = stored(&sent, BodyKind::String);
        assert_eq!(message.properties().correlation_id.as_deref(), Some("42"));
        assert_eq!(message.properties().headers["count"], "5");
        let (back, kind, body) = delivered(message, "shop");
        assert_eq!((back.properties, back.application), (sent.properties, sent.application));
        assert_eq!((kind, &body[..]), (BodyKind::String, &b"body"[..]));
    }

    #[test]
    fn headers_that_another_interface_has_made_up_cannot_break_the_message() {
        for kind in ["string", "encoded"] {
            let mut message = Message::new(&b"\xff"[..]);
            let headers = [(BODY_HEADER, kind), (REST_HEADER, "AAAA")];
            message.properties_mut().headers = headers.map(|(a, b)| (a.into(), b.into())).into();
            let (_, kind, body) = delivered(message, "shop");
            assert_eq!((kind, &body[..]), (BodyKind::Data, &b"\xff"[..]));
        }
    }
}
