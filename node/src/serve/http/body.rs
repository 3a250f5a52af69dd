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
use tokio::time::{Instant, timeout};
use waypost_api::ErrorCode;

use super::problem::{Answer, Problem};
use crate::budget::{Account, Intake, SMALL_BYTES, Share};

/// The longest pause in a body, and the longest wait for room.
const PATIENCE: Duration = Duration::from_secs(30);
/// Beyond its first 30 seconds, a body must average this.
const SLOWEST_BYTES_PER_SECOND: u64 = 4 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(2);
/// Beyond this, memory follows the bytes that have come, not the length that was announced.
const TRUSTED_BYTES: usize = 4 << 20;
/// Parsing JSON takes about this much memory for each `{`, `:` and `,` in it.
const JSON_ITEM_BYTES: usize = 160;
/// Counting stops here, where the estimate is already past the whole budget.
const COUNTED_JSON_ITEMS: usize = 2 << 20;

/// A request's body as it arrives, held to its limit and to a least speed.
pub(super) struct Arriving {
    body: Incoming,
    limit_bytes: u64,
    received_bytes: u64,
    /// Time spent waiting for the client. Waits for the node are not the client's slowness.
    waited: Duration,
    has_ended: bool,
    account: Account,
}

impl Arriving {
    pub(super) fn new(body: Incoming, limit_bytes: u64, account: Account) -> Self {
        let has_ended = body.is_end_stream();
        Self { body, limit_bytes, received_bytes: 0, waited: Duration::ZERO, has_ended, account }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The whole body's length, if the client has announced it.
    pub(super) fn size(&self) -> Option<u64> {
        self.body.size_hint().exact().map(|rest| self.received_bytes + rest)
    }

    /// Returns the whole body and its share of the budget, which covers parsing it and is to be
    /// kept until the request is answered.
    pub(super) async fn read_json(&mut self) -> Answer<(Bytes, Share)> {
        let (bytes, mut intake) = self.gather(usize::MAX).await?;
        let share = intake.finish(bytes.len() + parsed_size(&bytes));
        Ok((bytes.into(), share))
    }

    /// Reads until there are more than `enough` bytes or the body ends. Returns them with their
    /// share of the budget.
    pub(super) async fn read_past(&mut self, enough: usize) -> Answer<(Bytes, Share)> {
        let (bytes, mut intake) = self.gather(enough).await?;
        let share = intake.finish(bytes.len());
        Ok((bytes.into(), share))
    }

    async fn gather(&mut self, enough: usize) -> Answer<(Vec<u8>, Intake)> {
        let announced = self.body.size_hint().lower();
        self.check_size(announced)?;
        let mut intake = self.account.intake();
        let expected = enough.saturating_add(SMALL_BYTES).min(TRUSTED_BYTES);
        let mut bytes = Vec::with_capacity(announced.min(expected as u64) as usize);
        while bytes.len() <= enough && !self.has_ended {
            bytes.extend_from_slice(&self.next_data().await?);
            intake.set(bytes.len());
            timeout(PATIENCE, intake.wait_for_room()).await.map_err(|_| no_room())?;
        }
        Ok((bytes, intake))
    }

    /// Empty for a trailer, and at the end.
    async fn next_data(&mut self) -> Answer<Bytes> {
        let earned = Duration::from_secs(self.received_bytes / SLOWEST_BYTES_PER_SECOND);
        let patience = PATIENCE.saturating_sub(self.waited.saturating_sub(earned));
        let asked = Instant::now();
        let frame = timeout(patience, self.body.frame()).await.map_err(|_| too_slow())?;
        self.waited += asked.elapsed();
        let frame =
            frame.transpose().map_err(|_| Problem::invalid("the body broke off; send it again"))?;
        self.has_ended = frame.is_none() || self.body.is_end_stream();
        let data = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        self.check_size(data.len() as u64)?;
        self.received_bytes += data.len() as u64;
        self.account.note_progress(data.len());
        Ok(data)
    }

    fn check_size(&self, more_bytes: u64) -> Answer<()> {
        if more_bytes > self.limit_bytes - self.received_bytes {
            return Err(too_large(self.limit_bytes));
        }
        Ok(())
    }

    /// Many clients read the answer only after they have sent the whole body. Closing on them at
    /// once would show a broken pipe instead of the reason.
    pub(super) async fn discard(&mut self) {
        let rest = async { while let Some(Ok(_)) = self.body.frame().await {} };
        let _ = timeout(DISCARD_TIME, rest).await;
    }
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

fn too_large(limit: u64) -> Problem {
    let limit = ByteSize(limit);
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
