//! A message as the HTTP API and the command line show it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use utoipa::ToSchema;
use waypost_api::{
    Address, Class, Cursor, Delivery, Event, LeaseId, MachineName, MessageId, Period, Priority,
    QueueName, Receipts, Sighting, Timestamp, Whereabouts,
};

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(super) struct Binary(());

/// A message as JSON. What is not set is left out.
#[derive(Serialize, ToSchema)]
#[schema(as = Message)]
pub struct MessageView<'a> {
    id: MessageId,
    #[serde(skip_serializing_if = "is_default")]
    lease: Option<LeaseId>,
    /// Settle it before taking more: a consumer died while it held this message among others.
    #[serde(skip_serializing_if = "is_default")]
    alone: bool,
    from: &'a MachineName,
    label: &'a str,
    sent_at: Timestamp,
    arrived_at: Timestamp,
    attempts: u32,
    priority: Priority,
    size: u64,
    lookup_id: u64,
    cursor: Cursor,
    #[serde(skip_serializing_if = "is_default")]
    moves: u32,
    #[serde(skip_serializing_if = "is_default")]
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    headers: Option<&'a BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "is_default")]
    correlation_id: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    reply_to: Option<&'a Address>,
    #[serde(skip_serializing_if = "is_default")]
    group: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    time_to_reach_queue: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    time_to_be_received: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    delay: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    dead_letter_queue: Option<&'a QueueName>,
    #[serde(skip_serializing_if = "is_default")]
    journal: bool,
    #[serde(skip_serializing_if = "is_default")]
    admin_queue: Option<&'a Address>,
    #[serde(skip_serializing_if = "is_default")]
    receipts: Receipts,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(format = "uint32")]
    body_type: u32,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(format = "uint32")]
    app_specific: u32,
    #[serde(skip_serializing_if = "is_default")]
    extension_base64: String,
    #[serde(skip_serializing_if = "is_default")]
    class: Class,
    #[serde(skip_serializing_if = "is_default")]
    destination: Option<&'a Address>,
    #[serde(skip_serializing_if = "is_default")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    outcome_unknown: bool,
    /// It was sent again or restored, so it may have been processed before.
    #[serde(skip_serializing_if = "is_default")]
    possibly_doubled: bool,
    #[serde(skip_serializing_if = "is_default")]
    events: &'a [Event],
    /// If the body is UTF-8; otherwise there is `body_base64`.
    #[serde(skip_serializing_if = "is_default")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    body_base64: Option<String>,
    /// In place of a body that a peek has cut.
    #[serde(skip_serializing_if = "is_default")]
    body_start_base64: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl<'a> MessageView<'a> {
    /// The JSON form of `delivery`, which borrows its body.
    pub fn of(delivery: &'a Delivery) -> Self {
        let bytes = &delivery.message.body;
        let view = Self::without_body(delivery);
        match BodyField::of(delivery) {
            Some(BodyField::Text(text)) => Self { body: Some(text), ..view },
            Some(BodyField::Base64) => {
                Self { body_base64: Some(BASE64_STANDARD.encode(bytes)), ..view }
            }
            Some(BodyField::StartBase64) => {
                Self { body_start_base64: Some(BASE64_STANDARD.encode(bytes)), ..view }
            }
            None => view,
        }
    }

    pub(super) fn without_body(delivery: &'a Delivery) -> Self {
        let properties = delivery.message.properties();
        let history = delivery.history.as_deref();
        Self {
            id: delivery.id,
            lease: None,
            alone: false,
            from: &delivery.from,
            label: &properties.label,
            sent_at: delivery.sent_at,
            arrived_at: delivery.arrived_at,
            attempts: delivery.attempts,
            priority: properties.priority,
            size: delivery.size,
            lookup_id: delivery.position,
            cursor: delivery.cursor(),
            moves: delivery.moves,
            content_type: properties.content_type.as_deref(),
            headers: Some(&properties.headers).filter(|headers| !headers.is_empty()),
            correlation_id: properties.correlation_id.as_deref(),
            reply_to: properties.reply_to.as_ref(),
            group: properties.group.as_deref(),
            key: properties.key.as_deref(),
            time_to_reach_queue: properties.time_to_reach_queue,
            time_to_be_received: properties.time_to_be_received,
            delay: properties.delay,
            dead_letter_queue: properties.dead_letter_queue.as_ref(),
            journal: properties.journal,
            admin_queue: properties.admin_queue.as_ref(),
            receipts: properties.receipts,
            body_type: properties.body_type,
            app_specific: properties.app_specific,
            extension_base64: BASE64_STANDARD.encode(&properties.extension),
            class: delivery.class(),
            destination: history.and_then(|history| history.destination.as_ref()),
            error: history.and_then(|history| history.last_error()),
            outcome_unknown: history.is_some_and(|history| history.outcome_unknown),
            possibly_doubled: delivery.is_possibly_doubled(),
            events: history.map_or(&[], |history| &history.events),
            body: None,
            body_base64: None,
            body_start_base64: None,
        }
    }

    /// For a consumer that settles the message itself.
    pub(super) fn with_lease(self, delivery: &Delivery) -> Self {
        Self { lease: delivery.lease, alone: delivery.alone, ..self }
    }
}

/// A place where this machine holds a message, or a copy of it. The body is left out.
#[derive(Serialize, ToSchema)]
#[schema(as = Sighting)]
pub struct SightingView<'a> {
    /// The queue that holds it or, if it is outgoing, that it is bound for.
    place: &'a Address,
    whereabouts: Whereabouts,
    outgoing: bool,
    /// Why it is there, in one line.
    why: &'a str,
    message: MessageView<'a>,
}

impl<'a> SightingView<'a> {
    /// The JSON form of one place in a [`Reply::Located`](waypost_api::Reply::Located).
    pub fn of((sighting, whereabouts): &'a (Sighting, Whereabouts)) -> Self {
        Self {
            place: &sighting.place,
            whereabouts: *whereabouts,
            outgoing: sighting.outgoing,
            why: &sighting.why,
            message: MessageView::of(&sighting.message),
        }
    }
}

/// The field of [`MessageView`] that holds a message's body.
pub(super) enum BodyField<'a> {
    Text(&'a str),
    Base64,
    StartBase64,
}

impl<'a> BodyField<'a> {
    /// `None` if a peek has cut off all of the body.
    pub(super) fn of(delivery: &'a Delivery) -> Option<Self> {
        let bytes = &delivery.message.body;
        if bytes.len() as u64 == delivery.size {
            Some(str::from_utf8(bytes).map_or(Self::Base64, Self::Text))
        } else {
            (!bytes.is_empty()).then_some(Self::StartBase64)
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Text(_) => "body",
            Self::Base64 => "body_base64",
            Self::StartBase64 => "body_start_base64",
        }
    }
}
