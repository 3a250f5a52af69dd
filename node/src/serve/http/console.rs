//! The console's files, and signing in to it.
//!
//! `waypost console` gets a ticket and hands it to the browser, which exchanges it for a token. So
//! the address in the browser's history and in the list of processes is soon worth nothing.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use rust_embed::Embed;
use serde::{Deserialize, Serialize};
use serde_json::json;
use waypost_api::{Caller, ErrorCode};

use super::asker::Asker;
use super::bearer::bearer;
use super::extract::{Path, Query};
use super::problem::{Answer, Problem, json, no_such_path};
use super::server::Server;

const TICKET_LIFE: Duration = Duration::from_secs(120);
const TOKEN_LIFE: Duration = Duration::from_secs(24 * 3600);
const USER_CHARS: usize = 64;
/// Nothing from elsewhere, nothing inline, no frames, and no text parsed as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(Embed)]
#[folder = "console/"]
struct Files;

pub(super) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/console/{*name}", get(async |Path(name): Path<String>| file(&name)))
        .route("/v1/console/tickets", post(issue_ticket))
        .route("/v1/console/sign-in", post(sign_in))
        .route("/v1/console/sign-out", post(sign_out))
}

fn file(name: &str) -> Answer {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(no_such_path()),
    };
    let file = Files::get(name).ok_or_else(no_such_path)?;
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "no-referrer"),
    ];
    Ok((headers, file.data).into_response())
}

#[derive(Deserialize)]
struct Operator {
    /// For the log.
    user: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    pub(super) ticket: String,
}

async fn issue_ticket(
    State(server): State<Arc<Server>>,
    asker: Asker,
    Query(Operator { user }): Query<Operator>,
) -> Answer {
    if !matches!(asker.caller, Caller::Local(_)) {
        let detail = "a ticket has every right; run `waypost console`, or sign in with the token";
        return Err(Problem::new(ErrorCode::Forbidden, detail));
    }
    let name = format!("the console of {}", user.chars().take(USER_CHARS).collect::<String>());
    json(&Ticket { ticket: server.tickets.issue(name, Some(TICKET_LIFE))? })
}

async fn sign_in(State(server): State<Arc<Server>>, headers: HeaderMap) -> Answer {
    let name = server.tickets.withdraw(bearer(&headers)?).ok_or_else(|| {
        let detail = "this sign-in link was used or has expired; run `waypost console` again";
        Problem::new(ErrorCode::Unauthorized, detail)
    })?;
    tracing::info!(by = %name.escape_debug(), "sign in");
    json(&json!({ "token": server.tokens.issue(name, Some(TOKEN_LIFE))? }))
}

async fn sign_out(State(server): State<Arc<Server>>, headers: HeaderMap) -> Answer<StatusCode> {
    server.tokens.withdraw(bearer(&headers)?);
    Ok(StatusCode::NO_CONTENT)
}
