//! The node's health, for people and for monitoring systems.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;
use waypost_api::{Command, ErrorCode, StatusReport, Timestamp};

use super::asker::{Asker, ask};
use super::extract::Query;
use super::metrics::Snapshot;
use super::problem::{Answer, Count, Problem, json};
use super::series_limit::{DEFAULT_LIMIT, keep_most_pressing};
use super::server::Server;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Show the node's health, peers and disk, and anything that needs a person
#[utoipa::path(get, path = "/v1/status", tag = "monitoring",
    responses((status = OK, description = "As of now", body = StatusReport)))]
pub(super) async fn status(asker: Asker) -> Answer {
    json(&StatusReport::from(ask!(asker, Command::StatusReport, StatusReport)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Seen {
    /// The time of the latest incident that was seen; later ones stay
    through: Option<Timestamp>,
}

/// Clear the incidents that the status shows
#[utoipa::path(delete, path = "/v1/incidents", tag = "monitoring", params(Seen),
    responses((status = OK, description = "How many were cleared", body = Count)))]
pub(super) async fn dismiss_incidents(asker: Asker, Query(seen): Query<Seen>) -> Answer {
    asker.count(Command::DismissIncidents(seen.through.unwrap_or(Timestamp(u64::MAX)))).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct Scrape {
    /// How many queues get series of their own, and how many outgoing queues; by default 5,000
    #[param(format = "uint32")]
    limit: Option<u32>,
}

/// Give the metrics to Prometheus
#[utoipa::path(get, path = "/metrics", tag = "monitoring", params(Scrape),
    responses((status = OK, description = "In the OpenMetrics text format", body = String,
        content_type = "application/openmetrics-text")))]
pub(super) async fn metrics(asker: Asker, Query(scrape): Query<Scrape>) -> Answer {
    let (status, kinds) = *ask!(asker, Command::StatusReport, StatusReport);
    let limit = scrape.limit.map_or(DEFAULT_LIMIT, |limit| limit as usize);
    let mut kept = ask!(asker, Command::ListKept, Kept);
    let kept_left_out = keep_most_pressing(&mut kept, limit);
    let mut queues = ask!(asker, Command::ListQueues, Queues);
    let queues_left_out = keep_most_pressing(&mut queues, limit);
    let mut lanes = ask!(asker, Command::ListOutgoing, Outgoing);
    let lanes_left_out = keep_most_pressing(&mut lanes, limit);
    let snapshot = Snapshot {
        status,
        problem_counts: kinds.problem_counts,
        kept,
        queues,
        lanes,
        left_out: [
            ("queue", queues_left_out),
            ("outgoing", lanes_left_out),
            ("kept", kept_left_out),
        ],
        peers: ask!(asker, Command::PeerReport, PeerReport),
        fleet: super::fleet::machines(&asker).await?,
    };
    let text = snapshot.into_text().map_err(|_| {
        Problem::new(ErrorCode::Protocol, "the metrics cannot be written; report this as a bug")
    })?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

/// Say whether the node is in service
///
/// It needs no token, and so gives no details. Other machines' outages do not count.
#[utoipa::path(get, path = "/healthz", tag = "monitoring", security(()),
    responses((status = OK, description = "`ok`", body = String, content_type = "text/plain")))]
pub(super) async fn health(State(server): State<Arc<Server>>) -> Answer<&'static str> {
    match server.node.standing.outage() {
        None => Ok("ok\n"),
        Some(_) => Err(Problem::out_of_service()),
    }
}
