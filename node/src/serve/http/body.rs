//! Bodies of requests and answers, within the memory budget and within time limits.

use std::time::Duration;

use axum::body::HttpBody;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout, timeout_at};
use waypost_api::ErrorCode;

use super::problem::{Answer, Problem};
use crate::budget::{Account, SMALL_BYTES, Share};

/// The longest pause in a body, and the longest wait for room.
const PATIENCE: Duration = Duration::from_secs(30);
/// Beyond its first 30 seconds, a body must average this.
const SLOWEST_BYTES_PER_SECOND: usize = 4 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(2);
/// Beyond this, memory follows the bytes that have come, not the length that was announced.
const TRUSTED_BYTES: usize = 4 << 20;
/// Parsing JSON takes about this much memory for each `{`, `:` and `,` in it.
const JSON_ITEM_BYTES: usize = 160;
/// Counting stops here, where the estimate is already past the whole budget.
const COUNTED_JSON_ITEMS: usize = 2 << 20;

/// What a call does with its request's body.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub(super) limit_bytes: usize,
    pub(super) is_json: bool,
}

/// Returns the body and its share of the budget, which is to be kept until the request is answered.
pub(super) async fn read(
    body: &mut Incoming,
    Expected { limit_bytes, is_json }: Expected,
    account: &Account,
) -> Answer<(Bytes, Share)> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit_bytes {
        return Err(too_large(limit_bytes));
    }
    let mut intake = account.intake();
    let mut bytes = Vec::with_capacity(announced.min(TRUSTED_BYTES));
    let mut started = Instant::now();
    while !body.is_end_stream() {
        let earned = Duration::from_secs((bytes.len() / SLOWEST_BYTES_PER_SECOND) as u64);
        let deadline = (started + earned).min(Instant::now()) + PATIENCE;
        let frame = timeout_at(deadline, body.frame()).await.map_err(|_| too_slow())?;
        let Some(frame) = frame else { break };
        let frame = frame.map_err(|_| Problem::invalid("the body broke off; send it again"))?;
        let Ok(data) = frame.into_data() else { continue };
        if bytes.len() + data.len() > limit_bytes {
            return Err(too_large(limit_bytes));
        }
        bytes.extend_from_slice(&data);
        account.note_progress(data.len());
        intake.set(bytes.len());
        // The wait for room is not the client's slowness.
        let paused = Instant::now();
        timeout(PATIENCE, intake.wait_for_room()).await.map_err(|_| no_room())?;
        started += paused.elapsed();
    }
    let parsed_bytes = if is_json { parsed_size(&bytes) } else { 0 };
    let share = intake.finish(bytes.len() + parsed_bytes);
    Ok((bytes.into(), share))
}

/// An estimate, made before the memory is taken, so that few large parses run at once.
fn parsed_size(json: &[u8]) -> usize {
    let items = memchr::memchr3_iter(b'{', b':', b',', json).take(COUNTED_JSON_ITEMS).count();
    json.len() + items * JSON_ITEM_BYTES
}

/// The refusal of a compressed body. Stored as it came, it would reach consumers as garbage.
pub(super) fn refuse_encoded(headers: &HeaderMap) -> Option<Response> {
    let plain = [(CONTENT_ENCODING, "identity"), (TRANSFER_ENCODING, "chunked")];
    let (header, _) = plain.into_iter().find(|(header, plain)| {
        let lists = headers.get_all(header).into_iter();
        let codings = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        let mut codings = codings.map(<[u8]>::trim_ascii);
        codings.any(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(plain.as_bytes()))
    })?;
    let detail = format!(
        "the node does not decode a body's {header}, and nothing was stored; send it uncompressed \
         or, to store the compressed bytes, leave the header out"
    );
    let problem = Problem::invalid(detail).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE);
    Some(([(ACCEPT_ENCODING, "identity")], problem).into_response())
}

/// Counts a large answer against the budget until it is written, and notes the client's progress.
pub(super) fn meter(response: Response, account: Account) -> Response {
    let length = response.body().size_hint().exact().map(|length| length as usize);
    if length.is_some_and(|length| length < SMALL_BYTES) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    head.headers.extend(length.map(|length| (CONTENT_LENGTH, length.into())));
    // A downloaded body and the parts of a listing are counted already.
    let share = account.charge_answer(length.unwrap_or(0).saturating_sub(account.unread_bytes()));
    let pieces = body.into_data_stream().map_ok(|data| stream::iter(pieces(data)).map(Ok));
    // hyper asks for the next piece only when it has written nearly all of the earlier ones.
    let pieces = pieces.try_flatten().inspect(move |piece: &Result<Bytes, axum::Error>| {
        let _until_the_end = &share;
        account.note_progress(piece.as_ref().map_or(0, Bytes::len));
    });
    Response::from_parts(head, axum::body::Body::from_stream(pieces))
}

/// Copies, so that an unread last piece does not keep all of `data` in memory.
fn pieces(data: Bytes) -> impl Iterator<Item = Bytes> {
    let starts = (0..data.len()).step_by(SMALL_BYTES);
    starts.map(move |at| Bytes::copy_from_slice(&data[at..data.len().min(at + SMALL_BYTES)]))
}

/// Many clients read the answer only after they have sent the whole body. Closing on them at once
/// would show a broken pipe instead of the reason.
pub(super) async fn discard(mut body: Incoming) {
    let _ = timeout(DISCARD_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

fn too_large(limit: usize) -> Problem {
    let limit = ByteSize(limit as u64);
    let detail = format!(
        "the body is over this call's limit of {limit}; split it or, for one message, raise \
         max_message_size"
    );
    Problem::new(ErrorCode::TooLarge, detail)
}

fn no_room() -> Problem {
    Problem::new(ErrorCode::Busy, "too many large requests are under way; send it again shortly")
}

fn too_slow() -> Problem {
    Problem::invalid("the body came too slowly, and nothing was stored; send it again")
        .with_status(StatusCode::REQUEST_TIMEOUT)
}
