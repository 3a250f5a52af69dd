//! Programs that have paused, because something that they need is down.

use serde::Deserialize;
use utoipa::ToSchema;
use waypost_api::{Address, Command, DetachedOutage, OutageReport, OutageView, Period, limits};

use super::asker::{Asker, ask};
use super::extract::{Json, Path};
use super::problem::{Answer, json};

/// List the programs that have paused, because something that they need is down
#[utoipa::path(get, path = "/v1/outages", tag = "monitoring",
    responses((status = OK, description = "On the queues that the token may see",
        body = Vec<OutageView>)))]
pub(super) async fn list_outages(asker: Asker) -> Answer {
    json(&ask!(asker, Command::ListOutages, Outages))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewOutage {
    /// The name under which the status shows the program.
    program: String,
    /// The queue that it has stopped reading, if it reads one.
    queue: Option<Address>,
    /// What is down. The first 1 KiB is kept.
    reason: String,
    /// The outage ends after this long unless it is reported again. By default 60 seconds, and at
    /// most an hour.
    lease: Option<Period>,
}

/// Report that a program has paused, because something that it needs is down
///
/// The program draws the id at random, and repeats the report for as long as it is paused.
#[utoipa::path(put, path = "/v1/outages/{id}", tag = "receive",
    params(("id" = u32, Path, format = "uint32")), request_body = NewOutage,
    responses((status = NO_CONTENT, description = "The status shows it")))]
pub(super) async fn report_outage(
    asker: Asker,
    Path(id): Path<u32>,
    Json(NewOutage { program, queue, reason, lease }): Json<NewOutage>,
) -> Answer {
    let detached = Some(DetachedOutage { program, lease: lease.unwrap_or(limits::DEFAULT_LEASE) });
    asker.done(Command::ReportOutage(OutageReport { id: id.into(), queue, reason, detached })).await
}

/// End an outage that was reported with the same token
#[utoipa::path(delete, path = "/v1/outages/{id}", tag = "receive",
    params(("id" = u32, Path, format = "uint32")),
    responses((status = NO_CONTENT, description = "The status does not show it")))]
pub(super) async fn end_outage(asker: Asker, Path(id): Path<u32>) -> Answer {
    asker.done(Command::EndOutage { id: id.into(), detached: true }).await
}
