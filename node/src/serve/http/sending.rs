//! Sending: one raw message, or a commit of sends and settles.

use axum::Extension;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use waypost_api::{
    Command, Commit, CommitMode, Committed, Confirm, Destination, ErrorCode, Exception,
    FinishCounts, LaneView, LeaseId, MachineName, MessageId, Numbering, Period, Priority, Sending,
    Sent, SessionId, limits,
};

use super::asker::{Asker, ask};
use super::draft::{Addressed, NewMessage, NewSettle, Settlement, destination, parts};
use super::extract::{Json, Path, Query, Raw};
use super::problem::{Answer, Problem, json};
use super::trace::Trace;
use super::upload::{self, Rest};
use super::view::Binary;
use crate::serve::address_count;

/// What curl, PowerShell and Python say of a body when they are told nothing.
const UNSTATED_TYPE: &str = "application/x-www-form-urlencoded";

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Answer<Option<&'a str>> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Problem::invalid(format!("the {name} header is not UTF-8; use ASCII")))
}

/// The IETF's draft puts the key in quotes, and most programs do not.
fn idempotency_key(headers: &HeaderMap) -> Answer<Option<&str>> {
    let key = header(headers, "idempotency-key")?;
    match key.map(|key| key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key))
    {
        Some(key) if !(1..=limits::KEY_BYTES).contains(&key.len()) => {
            Err(Problem::invalid(format!(
                "an Idempotency-Key has 1 to {} bytes; give such a key, or none",
                limits::KEY_BYTES
            )))
        }
        key => Ok(key),
    }
}

/// Send one message
///
/// The request's body is the message's body. Headers and receipts need `POST /v1/commits`.
#[utoipa::path(post, path = "/v1/messages", tag = "send",
    params(NewMessage, ("Idempotency-Key" = Option<String>, Header, nullable = false,
        description = "Stores the message once, however often it is sent"),
        ("traceparent" = Option<String>, Header, nullable = false,
            description = "W3C trace context. With `tracestate`, it becomes the message's headers")),
    request_body(content = Option<Binary>, content_type = "application/octet-stream"),
    responses((status = OK, description = "It is on disk", body = Sent)))]
pub(super) async fn send(
    asker: Asker,
    headers: HeaderMap,
    Query(mut new): Query<NewMessage>,
    rest: Option<Extension<Rest>>,
    Raw(body): Raw,
) -> Answer {
    if new.body.is_some() || new.body_base64.is_some() {
        return Err(Problem::invalid("the query has a body; send it as the request's body"));
    }
    if let Some(key) = idempotency_key(&headers)?
        && new.key.replace(key.into()).is_some_and(|other| other != key)
    {
        return Err(Problem::invalid("the Idempotency-Key and the query's key differ; give one"));
    }
    let stated =
        header(&headers, CONTENT_TYPE.as_str())?.filter(|text| !text.starts_with(UNSTATED_TYPE));
    new.content_type = new.content_type.or(stated.map(str::to_owned));
    let Addressed { to, mut message } = new.try_into()?;
    if let Some(trace) = Trace::of(&headers, 1) {
        trace.add_to(&mut message);
    }
    let to = *to.ok_or_else(no_destination)?;
    if let Some(Extension(rest)) = rest {
        // Bad properties are refused now, and not after gigabytes have been uploaded.
        message.properties().check()?;
        let sending = Sending { to, messages: vec![message] };
        return json(&upload::send(&asker, sending, body, rest).await?.outcome(0)?);
    }
    message.body = body;
    let sending = Sending { to, messages: vec![message] };
    let commit = Commit { sends: vec![sending], ..Commit::default() };
    json(&asker.commit(commit).await?.outcome(0)?)
}

fn no_destination() -> Problem {
    Problem::new(ErrorCode::BadAddress, "a message has no destination; give its address as `to`")
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewCommit {
    /// Where the messages go that do not say.
    #[schema(example = "orders")]
    to: Option<String>,
    /// Send to the queue `to` on every machine of this group.
    to_group: Option<MachineName>,
    #[serde(default, deserialize_with = "parts")]
    #[schema(value_type = Vec<NewMessage>)]
    messages: Vec<Addressed>,
    #[serde(default, deserialize_with = "parts")]
    #[schema(value_type = Vec<NewSettle>)]
    settles: Vec<Settlement>,
    /// By default `transaction`.
    mode: Option<CommitMode>,
    /// Answer before the sync. A power cut can then lose what was confirmed.
    #[serde(default)]
    express: bool,
    numbering: Option<Numbering>,
    /// Random text, new for each commit, from which the sender can work out the ids beforehand:
    /// message N, from 0, gets the first 12 bytes of the text's SHA-256, and then N in 4 bytes.
    id_seed: Option<String>,
}

/// The hash keeps a sender from giving its message the id of another that it has seen.
fn first_id(seed: &str) -> Answer<MessageId> {
    const SHORTEST_SEED: usize = 16;
    if seed.len() < SHORTEST_SEED {
        return Err(Problem::invalid(format!(
            "an id_seed has at least {SHORTEST_SEED} characters; give a new random UUID"
        )));
    }
    let digest = ring::digest::digest(&ring::digest::SHA256, seed.as_bytes());
    let mut id = MessageId::default();
    id.0[..12].copy_from_slice(&digest.as_ref()[..12]);
    Ok(id)
}

/// What a commit did. Only `each` and `in_order` can refuse a part.
#[derive(Serialize, ToSchema)]
struct CommitResult {
    /// For each message in turn; null if it was refused.
    ids: Vec<Option<MessageId>>,
    /// The indexes of the messages whose key had been seen. Their ids are the earlier messages'.
    duplicates: Vec<u32>,
    refusals: Vec<Refusal>,
    /// Only if a send to many passed over a machine.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    passed_over: Vec<PassedOver>,
    refused_settles: Vec<RefusedSettle>,
}

/// Why `count` messages from `index` on were not stored.
#[derive(Serialize, ToSchema)]
struct Refusal {
    index: u32,
    count: u32,
    code: ErrorCode,
    detail: String,
}

/// `count` messages from `index` on were stored, but their copies for the machines that `detail`
/// names are dead letters.
#[derive(Serialize, ToSchema)]
struct PassedOver {
    index: u32,
    count: u32,
    detail: String,
}

#[derive(Serialize, ToSchema)]
struct RefusedSettle {
    lease: LeaseId,
    code: ErrorCode,
    detail: String,
}

impl From<Committed> for CommitResult {
    fn from(committed: Committed) -> Self {
        let ids = committed.outcomes().map(|sent| Some(sent.ok()?.id)).collect();
        let mut duplicates = Vec::new();
        let mut refusals = Vec::new();
        for (index, exception) in committed.exceptions_of_messages().iter().cloned() {
            let (count, error) = match exception {
                Exception::Duplicate(_) => {
                    duplicates.push(index);
                    continue;
                }
                Exception::Refused(error) => (1, error),
                Exception::RestRefused(error) => (committed.count - index, error),
            };
            refusals.push(Refusal { index, count, code: error.code, detail: error.message });
        }
        let passed_over = committed.passed_over().map(|(messages, detail)| PassedOver {
            index: messages.start,
            count: messages.end - messages.start,
            detail: detail.into(),
        });
        let passed_over = passed_over.collect();
        let refused_settles = committed.refused_settles.into_iter();
        let refused_settles = refused_settles
            .map(|(lease, error)| RefusedSettle { lease, code: error.code, detail: error.message })
            .collect();
        Self { ids, duplicates, refusals, passed_over, refused_settles }
    }
}

/// Send and settle in one commit
///
/// All or nothing, unless `mode` says otherwise.
#[utoipa::path(post, path = "/v1/commits", tag = "send",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false,
        description = "Gives each message without a key the key `KEY#N`, counted from 1"),
        ("traceparent" = Option<String>, Header, nullable = false,
            description = "W3C trace context. With `tracestate`, it becomes each message's headers")),
    request_body = NewCommit,
    responses((status = OK, description = "It is on disk", body = CommitResult)))]
pub(super) async fn commit(asker: Asker, headers: HeaderMap, Json(new): Json<NewCommit>) -> Answer {
    let usual = destination(new.to.as_deref(), new.to_group)?;
    let key = idempotency_key(&headers)?;
    if key.is_some_and(|key| key.len() * new.messages.len() > limits::COMMIT_BYTES) {
        let detail = "with a copy of the Idempotency-Key in each message the commit is too large; \
                      split it, or shorten the key";
        return Err(Problem::new(ErrorCode::TooLarge, detail));
    }
    let trace = Trace::of(&headers, new.messages.len());
    let mut sends = Vec::<Sending>::new();
    let mut copies = 0;
    for (Addressed { to, mut message }, number) in new.messages.into_iter().zip(1..) {
        if let Some(key) = key {
            message.properties_mut().key.get_or_insert_with(|| format!("{key}#{number}"));
        }
        if let Some(trace) = &trace {
            trace.add_to(&mut message);
        }
        let to: &Destination = to.as_deref().or(usual.as_ref()).ok_or_else(no_destination)?;
        // The engine would refuse it too, but only after a long list had been copied for each.
        copies += address_count(to);
        if copies > limits::COMMIT_MESSAGES {
            let detail =
                format!("a commit sends at most {} copies; split it", limits::COMMIT_MESSAGES);
            return Err(Problem::new(ErrorCode::TooLarge, detail));
        }
        match sends.last_mut().filter(|last| last.to == *to) {
            Some(last) => last.messages.push(message),
            None => sends.push(Sending { to: to.clone(), messages: vec![message] }),
        }
    }
    let commit = Commit {
        numbering: new.numbering,
        mode: new.mode.unwrap_or(CommitMode::Transaction),
        confirm: Confirm::with_express(new.express),
        first_id: new.id_seed.as_deref().map(first_id).transpose()?,
        sends,
        settles: new.settles.into_iter().map(|Settlement(settle)| settle).collect(),
        ..Commit::default()
    };
    json(&CommitResult::from(asker.commit(commit).await?))
}

#[derive(Serialize, ToSchema)]
struct Session {
    session: SessionId,
}

/// Open a session of numbered commits
///
/// A numbered commit can be repeated after a lost answer, even across a restart of the node.
#[utoipa::path(post, path = "/v1/sessions", tag = "send",
    responses((status = OK, description = "The new session", body = Session)))]
pub(super) async fn open_session(asker: Asker) -> Answer {
    json(&Session { session: ask!(asker, Command::OpenSession, Session) })
}

/// Close a session whose commits have all been answered
#[utoipa::path(delete, path = "/v1/sessions/{session}", tag = "send",
    params(("session" = SessionId, Path)),
    responses((status = NO_CONTENT, description = "Done")))]
pub(super) async fn close_session(asker: Asker, Path(session): Path<SessionId>) -> Answer {
    asker.done(Command::CloseSession(session)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Awaiting {
    #[param(example = "net.msmq://hq/private/orders")]
    to: String,
    to_group: Option<MachineName>,
    /// Wait only for the messages of this priority. By default for all.
    priority: Option<Priority>,
    /// By default no time at all.
    wait: Option<Period>,
    /// Also end the wait once it is known why the messages cannot leave.
    or_blocked: Option<bool>,
}

/// Wait until what is now outgoing for an address has left
#[utoipa::path(get, path = "/v1/undelivered", tag = "send", params(Awaiting),
    responses((status = OK, body = Vec<LaneView>,
        description = "The outgoing queues that have not finished, or have given messages up")))]
pub(super) async fn await_delivery(asker: Asker, Query(awaiting): Query<Awaiting>) -> Answer {
    let to = destination(Some(&awaiting.to), awaiting.to_group)?.ok_or_else(no_destination)?;
    let wait = awaiting.wait.unwrap_or_default();
    let or_blocked = awaiting.or_blocked == Some(true);
    let command = match awaiting.priority {
        Some(priority) => Command::AwaitDeliveryAt { to, priority, wait, or_blocked },
        None => Command::AwaitDelivery { to, wait, or_blocked },
    };
    json(&ask!(asker, command, Outgoing))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AwaitedMessages {
    /// Where the messages were sent.
    #[schema(example = "net.msmq://hq/private/orders")]
    to: String,
    to_group: Option<MachineName>,
    /// At most 10,000.
    ids: Vec<MessageId>,
    /// By default no time at all.
    wait: Option<Period>,
}

/// Wait until the receivers have finished with messages
///
/// They all have if `finished` is the number of ids. The node remembers no finished message, so an
/// id also counts as finished if it was never sent to `to`, or was discarded or lost before.
#[utoipa::path(post, path = "/v1/finished", tag = "send", request_body = AwaitedMessages,
    responses((status = OK, body = FinishCounts,
        description = "How the messages stand when the wait ends")))]
pub(super) async fn await_finished(asker: Asker, Json(awaited): Json<AwaitedMessages>) -> Answer {
    let to = destination(Some(&awaited.to), awaited.to_group)?.ok_or_else(no_destination)?;
    let wait = awaited.wait.unwrap_or_default();
    json(&ask!(asker, Command::AwaitFinished { to, ids: awaited.ids, wait }, Finished))
}
