//! Receiving, settling, and looking at messages.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use waypost_api::{
    Address, Command, Commit, CommitMode, Cursor, Filter, Host, LeaseId, MessageId, Outgoing, Peek,
    Period, Source, Take, limits,
};

use super::asker::{Asker, ask};
use super::draft::{NewSettle, Settlement};
use super::extract::{Json, Path, Query};
use super::listing::{Messages, listed};
use super::problem::{Answer, Problem, json};
use super::view::SightingView;

const DEFAULT_PAGE: u32 = 100;

/// A queue or, with `outgoing`, what waits for that machine or for one queue on it.
pub(super) fn source(queue: Option<Address>, outgoing: Option<Host>) -> Answer<Source> {
    match (queue, outgoing) {
        (Some(queue), None) => Ok(Source::Queue(queue)),
        (None, Some(host)) => Ok(Source::Outgoing(Outgoing { host, queue: None })),
        (Some(Address { host: named, queue }), Some(host))
            if named.is_local() && (queue.subqueue.is_none() || queue.name.is_system()) =>
        {
            Ok(Source::Outgoing(Outgoing { host, queue: Some(queue.name) }))
        }
        (Some(_), Some(_)) => Err(Problem::invalid("with `outgoing`, give a bare name as `queue`")),
        (None, None) => Err(Problem::invalid("say where the messages are: `queue` or `outgoing`")),
    }
}

fn filter(
    id: Option<MessageId>,
    correlation_id: Option<String>,
    lookup_id: Option<u64>,
    label: Option<String>,
) -> Answer<Filter> {
    if label.as_deref() == Some("") {
        return Err(Problem::invalid("an empty label would match every message; leave it out"));
    }
    let given = [
        id.map(Filter::Id),
        correlation_id.map(Filter::CorrelationId),
        lookup_id.map(Filter::LookupId),
        label.map(Filter::Label),
    ];
    let mut given = given.into_iter().flatten();
    match (given.next(), given.next()) {
        (only, None) => Ok(only.unwrap_or_default()),
        _ => Err(Problem::invalid("give only one of id, correlation_id, lookup_id and label")),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Receiving {
    queue: Address,
    /// How long to wait for the first message. By default no time at all.
    wait: Option<Period>,
    /// By default 1. An answer holds at most 8192 messages, and ends after 2 MiB.
    #[param(minimum = 1, format = "uint32")]
    max: Option<u32>,
    /// How long the messages stay this consumer's. By default 60 seconds.
    lease: Option<Period>,
    /// Pass over every group of which an earlier receive still holds a message.
    ordered: Option<bool>,
    /// Leave out large bodies, which `GET /v1/messages/{id}/body` then gives.
    streaming: Option<bool>,
    id: Option<MessageId>,
    correlation_id: Option<String>,
    #[param(format = "uint64")]
    lookup_id: Option<u64>,
    /// Only messages whose label contains this.
    label: Option<String>,
}

/// Receive messages
///
/// Each stays in its queue, hidden from other consumers, until it is settled or its lease ends.
#[utoipa::path(post, path = "/v1/receive", tag = "receive", params(Receiving),
    responses((status = OK, description = "None, if none came in time", body = Messages)))]
pub(super) async fn receive(asker: Asker, Query(wish): Query<Receiving>) -> Answer {
    let take = Take {
        filter: filter(wish.id, wish.correlation_id, wish.lookup_id, wish.label)?,
        queue: wish.queue,
        max: wish.max.unwrap_or(1),
        wait: wish.wait.unwrap_or_default(),
        lease: wish.lease.unwrap_or(limits::DEFAULT_LEASE),
        ordered: wish.ordered.unwrap_or_default(),
        detached: true,
    };
    let command = if wish.streaming == Some(true) { Command::TakeStreaming } else { Command::Take };
    listed(&ask!(asker, command(take), Messages), &asker.account)
}

/// Settle or release one message
#[utoipa::path(post, path = "/v1/settle", tag = "receive", params(NewSettle),
    responses((status = NO_CONTENT, description = "It is on disk")))]
pub(super) async fn settle(asker: Asker, Query(Settlement(settle)): Query<Settlement>) -> Answer {
    let commit =
        Commit { mode: CommitMode::Transaction, settles: vec![settle], ..Commit::default() };
    asker.commit(commit).await.map(|_| StatusCode::NO_CONTENT.into_response())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Renewal {
    leases: Vec<LeaseId>,
    /// From now. By default 60 seconds.
    lease: Option<Period>,
}

#[derive(Serialize, ToSchema)]
struct Renewed {
    /// The leases that had already ended.
    lost: Vec<LeaseId>,
}

/// Extend leases
#[utoipa::path(post, path = "/v1/renew", tag = "receive", request_body = Renewal,
    responses((status = OK, description = "The others are extended", body = Renewed)))]
pub(super) async fn renew(asker: Asker, Json(Renewal { leases, lease }): Json<Renewal>) -> Answer {
    let lease = lease.unwrap_or(limits::DEFAULT_LEASE);
    json(&Renewed { lost: ask!(asker, Command::Renew { leases, lease }, Lost) })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Peeking {
    queue: Option<Address>,
    /// Look at what waits for this machine; with `queue`, for that queue on it.
    outgoing: Option<Host>,
    /// The `cursor` of the last message of the page before.
    after: Option<Cursor>,
    /// By default 100. A page may be shorter; only an empty one is the end.
    #[param(minimum = 1, format = "uint32")]
    max: Option<u32>,
    wait: Option<Period>,
    /// Of a longer body, give only this many bytes, as `body_start_base64`.
    #[param(format = "uint32")]
    body_limit: Option<u32>,
    /// Pass over messages that a consumer holds. Another machine's queue shows them all the same.
    skip_leased: Option<bool>,
    id: Option<MessageId>,
    correlation_id: Option<String>,
    #[param(format = "uint64")]
    lookup_id: Option<u64>,
    /// Only messages whose label contains this.
    label: Option<String>,
}

/// Peek at a page of messages
#[utoipa::path(get, path = "/v1/messages", tag = "receive", params(Peeking),
    responses((status = OK, description = "In the order of delivery", body = Messages)))]
pub(super) async fn peek(asker: Asker, Query(wish): Query<Peeking>) -> Answer {
    let peek = Peek {
        source: source(wish.queue, wish.outgoing)?,
        after: wish.after,
        max: wish.max.unwrap_or(DEFAULT_PAGE),
        wait: wish.wait.unwrap_or_default(),
        filter: filter(wish.id, wish.correlation_id, wish.lookup_id, wish.label)?,
        body_limit: wish.body_limit,
        skip_leased: wish.skip_leased.unwrap_or_default(),
    };
    listed(&ask!(asker, Command::Peek(peek), Messages), &asker.account)
}

/// Say where a message is, and why
///
/// A message that another machine has stored is listed until that machine has finished with it.
#[utoipa::path(get, path = "/v1/messages/{id}", tag = "receive", params(("id" = MessageId, Path)),
    responses((status = OK, description = "In the queues that the token may receive from",
        body = Vec<SightingView>)))]
pub(super) async fn trace(asker: Asker, Path(id): Path<MessageId>) -> Answer {
    let found = ask!(asker, Command::Locate(id), Located);
    json(&found.iter().map(SightingView::of).collect::<Vec<_>>())
}
