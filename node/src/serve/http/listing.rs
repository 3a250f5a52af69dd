//! The answer that lists messages.
//!
//! JSON can be six times the size of a body, so a large body is encoded a piece at a time, as the
//! client reads. Only the last body can be large: the engine ends an answer with it.

use std::convert::Infallible;
use std::iter;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::stream;
use serde::Serialize;
use utoipa::ToSchema;
use waypost_api::{Delivery, limits};

use super::problem::{Answer, JSON_UTF8, json};
use super::view::{BodyField, MessageView};
use crate::budget::Account;

/// A multiple of three, so that only the last piece of Base64 has padding.
const PIECE_BYTES: usize = 48 << 10;
/// Closes the last message, the list and the answer.
const END: &str = "}]}";

#[derive(Serialize, ToSchema)]
pub(super) struct Messages<'a> {
    messages: Vec<MessageView<'a>>,
}

pub(super) fn listed(deliveries: &[Delivery], account: &Account) -> Answer {
    let large = deliveries.last().filter(|last| last.message.body.len() > limits::BATCH_BYTES);
    let buffered = &deliveries[..deliveries.len() - usize::from(large.is_some())];
    let mut messages: Vec<_> =
        buffered.iter().map(|one| MessageView::of(one).with_lease(one)).collect();
    let Some((large, field)) = large.and_then(|large| Some((large, BodyField::of(large)?))) else {
        return json(&Messages { messages });
    };
    messages.push(MessageView::without_body(large).with_lease(large));
    let mut start = to_json(&Messages { messages });
    start.truncate(start.len() - END.len());
    start.extend(format!(r#","{}":""#, field.name()).bytes());

    let encode = if matches!(field, BodyField::Text(_)) { next_text } else { next_base64 };
    let mut rest = large.message.body.clone();
    let pieces = iter::once(account.charge_body(start.into()))
        .chain(iter::from_fn(move || (!rest.is_empty()).then(|| encode(&mut rest))))
        .chain([format!("\"{END}").into()]);
    let body = Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)));
    Ok(([(CONTENT_TYPE, JSON_UTF8)], body).into_response())
}

/// Takes whole characters from the start of `rest`, which is UTF-8, and escapes them.
fn next_text(rest: &mut Bytes) -> Bytes {
    let piece = &rest[..rest.len().min(PIECE_BYTES)];
    let text = piece.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    assert!(!text.is_empty(), "a body that is shown as text is UTF-8");
    let quoted = Bytes::from(to_json(&text));
    *rest = rest.slice(text.len()..);
    quoted.slice(1..quoted.len() - 1)
}

fn next_base64(rest: &mut Bytes) -> Bytes {
    BASE64_STANDARD.encode(rest.split_to(rest.len().min(PIECE_BYTES))).into()
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("messages and text can be written as JSON")
}
