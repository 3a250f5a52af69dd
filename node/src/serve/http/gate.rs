//! What every connection and request passes: time limits, the token, and the body's limit.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{
    CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, EXPECT, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_io_timeout::TimeoutStream;
use waypost_api::{Caller, ErrorCode};

use super::asker::{Asker, KeptConnection};
use super::bearer::bearer;
use super::body::Arriving;
use super::problem::{Answer, Problem};
use super::routes::{self, Routes};
use super::server::Server;
use super::upload::{self, Rest};
use super::{body, inputs};
use crate::Duplex;
use crate::budget::Account;
use crate::serve::listener::Admission;

/// For a request's head to arrive, counted from the last answer, and for a write to make progress.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// A connection that is only to be told that the node is busy holds its place for this long.
const REFUSAL_TIME: Duration = Duration::from_millis(500);
const HEAD_BYTES: usize = 64 << 10;
const NOTHING_RUNS: &str = "default-src 'none'; frame-ancestors 'none'";

struct HttpConnection {
    server: Arc<Server>,
    routes: Routes,
    admission: Admission,
    kept_connection: KeptConnection,
    account: Account,
}

pub(super) async fn serve(
    server: Arc<Server>,
    routes: Routes,
    stream: Box<dyn Duplex>,
    admission: Admission,
) {
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(IDLE_TIME));
    let patience = if admission.over_limit { REFUSAL_TIME } else { IDLE_TIME };
    let account = server.node.budget().open_account();
    let state = &HttpConnection {
        server,
        routes,
        admission,
        kept_connection: KeptConnection::default(),
        account,
    };
    let service = service_fn(|request| async { Ok::<_, Infallible>(state.answer(request).await) });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_header_size(HEAD_BYTES)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    if let Some(Err(cause)) = state.account.unless_evicted(connection).await {
        tracing::debug!(%cause, "an HTTP connection ended");
    }
}

impl HttpConnection {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let mut response = self.pass(request).await.unwrap_or_else(|problem| {
            // What is left of its body is not read, so the connection cannot go on.
            ([(CONNECTION, "close")], problem).into_response()
        });
        let always = [
            (CACHE_CONTROL, "no-store"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CONTENT_SECURITY_POLICY, NOTHING_RUNS),
        ];
        for (name, value) in always {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        body::meter(response, self.account.clone())
    }

    async fn pass(&self, request: Request<Incoming>) -> Answer {
        let (mut parts, incoming) = request.into_parts();
        if routes::is_open(parts.uri.path()) && !self.admission.over_limit {
            return Ok(self.routes.call(Request::from_parts(parts, Body::empty())).await);
        }
        let path = parts.uri.path();
        let limit_bytes = routes::body_limit(path, &self.server);
        let is_raw = path == "/v1/messages";
        let mut arriving = Arriving::new(incoming, limit_bytes, self.account.clone());
        let read = async {
            let asker = self.admit(&parts.headers).await?;
            let body = if is_raw {
                arriving.read_past(upload::INLINE_BYTES).await?
            } else {
                arriving.read_json().await?
            };
            Answer::Ok((asker, body))
        };
        let (asker, (bytes, share)) = match read.await {
            Ok(admitted) => admitted,
            Err(problem) => {
                if !parts.headers.contains_key(EXPECT) {
                    self.server.node.tasks.spawn(async move { arriving.discard().await });
                }
                return Err(problem);
            }
        };
        parts.extensions.insert(asker);
        if !is_raw || bytes.len() <= upload::INLINE_BYTES {
            return Ok(self.route(parts, bytes).await);
        }
        // An upload can take hours, and must not keep the budget's overdraft from others. Its
        // further pieces are counted one by one.
        drop(share);
        let rest = Rest::new(arriving);
        parts.extensions.insert(rest.clone());
        let response = self.route(parts, bytes).await;
        if rest.has_ended().await {
            return Ok(response);
        }
        self.server.node.tasks.spawn(rest.discard());
        Ok(([(CONNECTION, "close")], response).into_response())
    }

    /// `bytes` are the request's body, or the start of a large one.
    async fn route(&self, parts: Parts, bytes: Bytes) -> Response {
        if !bytes.is_empty()
            && let Some(refusal) = body::refuse_encoded(&parts.headers)
        {
            return refusal;
        }
        if let Err(problem) = inputs::check(&parts, &bytes) {
            return problem.into_response();
        }
        self.routes.call(Request::from_parts(parts, bytes.into())).await
    }

    /// Before the body is read, so that a caller without a token is given no memory.
    async fn admit(&self, headers: &HeaderMap) -> Answer<Asker> {
        let Server { node, tokens, max_connections, .. } = &*self.server;
        if self.admission.over_limit {
            let detail = format!(
                "the node already has its limit of {max_connections} HTTP connections; close some, \
                 or raise max_clients and the limit of open files"
            );
            return Err(Problem::new(ErrorCode::Busy, detail));
        }
        let caller = tokens.caller(bearer(headers)?);
        let kept_connection = self.kept_connection.clone();
        let account = self.account.clone();
        let asker = Asker { node: node.clone(), caller, kept_connection, account };
        if !asker.was_accepted() {
            asker.check_token().await.map_err(|problem| match (problem.code, &asker.caller) {
                // Without an engine no such token can be checked, so the cause is not told.
                (ErrorCode::StoreFailed, Caller::Token(_)) => Problem::out_of_service(),
                _ => problem,
            })?;
            self.admission.mark_authenticated();
        }
        Ok(asker)
    }
}
