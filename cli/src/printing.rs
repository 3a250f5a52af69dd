//! Messages on standard output, for `receive` and `peek`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indicatif::ProgressBar;
use serde::Serialize;
use waypost_client::api::Event;
use waypost_client::{
    Address, Class, Cursor, Delivery, MachineName, MessageId, Period, Priority, QueueName,
    Receipts, Timestamp,
};

use crate::progress;

/// How a message is printed.
#[derive(Clone, Copy)]
pub(crate) enum Style {
    Bytes,
    BytesAndNewline,
    Json,
}

impl Style {
    pub(crate) fn choose(json: bool, several: bool) -> Self {
        match (json, several) {
            (true, _) => Self::Json,
            (false, true) => Self::BytesAndNewline,
            (false, false) => Self::Bytes,
        }
    }

    pub(crate) fn render<'a>(
        self,
        messages: impl Iterator<Item = &'a Delivery> + Clone,
    ) -> io::Result<Vec<u8>> {
        let bytes = messages.clone().map(|delivery| delivery.message.body.len() + 1).sum();
        let mut text = Vec::with_capacity(bytes);
        for delivery in messages {
            match self {
                Self::Json => serde_json::to_writer(&mut text, &MessageView::of(delivery))?,
                _ => text.extend_from_slice(&delivery.message.body),
            }
            if !matches!(self, Self::Bytes) {
                text.push(b'\n');
            }
        }
        Ok(text)
    }
}

/// Writes and flushes on another thread, so that leases are renewed while a reader is slow.
pub(crate) async fn write_out(text: Vec<u8>) -> io::Result<()> {
    tokio::task::spawn_blocking(move || {
        let mut output = io::stdout().lock();
        output.write_all(&text)?;
        output.flush()
    })
    .await?
}

/// Hidden when the messages themselves go to the terminal.
pub(crate) fn counter(verb: &'static str, total: Option<u64>) -> ProgressBar {
    if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress::counter(verb, total) }
}

/// A message as JSON. What is not set is left out.
#[derive(Serialize)]
pub(crate) struct MessageView<'a> {
    id: MessageId,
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
    body_type: u32,
    #[serde(skip_serializing_if = "is_default")]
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
    #[serde(skip_serializing_if = "is_default")]
    possibly_doubled: bool,
    #[serde(skip_serializing_if = "is_default")]
    events: &'a [Event],
    #[serde(skip_serializing_if = "is_default")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    body_base64: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl<'a> MessageView<'a> {
    pub(crate) fn of(delivery: &'a Delivery) -> Self {
        let properties = delivery.message.properties();
        let history = delivery.history.as_deref();
        let bytes = &delivery.message.body;
        let is_whole = bytes.len() as u64 == delivery.size;
        let body = str::from_utf8(bytes).ok().filter(|_| is_whole);
        Self {
            id: delivery.id,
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
            possibly_doubled: history.is_some_and(|history| history.possibly_doubled),
            events: history.map_or(&[], |history| &history.events),
            body,
            body_base64: (is_whole && body.is_none()).then(|| BASE64_STANDARD.encode(bytes)),
        }
    }
}
