//! Refuses a query or a body where the OpenAPI document has none. A handler would not look at it,
//! and so would delete in spite of `?dry_run=true`, or complete in spite of `{"verdict":"fail"}`.

use std::sync::LazyLock;

use axum::http::request::Parts;

use super::problem::{Answer, Problem};
use super::routes::DOCUMENT;
use crate::budget::SMALL_BYTES;

struct Inputs {
    method: String,
    /// With `{name}` for any one segment.
    path: String,
    query: bool,
    body: bool,
}

static CALLS: LazyLock<Vec<Inputs>> = LazyLock::new(|| {
    let document = serde_json::json!(*DOCUMENT);
    let mut calls = Vec::new();
    for (path, item) in document["paths"].as_object().into_iter().flatten() {
        for (method, operation) in item.as_object().into_iter().flatten() {
            let mut parameters = operation["parameters"].as_array().into_iter().flatten();
            calls.push(Inputs {
                method: method.to_uppercase(),
                path: path.clone(),
                query: parameters.any(|parameter| parameter["in"] == "query"),
                body: operation.get("requestBody").is_some(),
            });
        }
    }
    calls
});

impl Inputs {
    fn is_for(&self, request: &Parts) -> bool {
        let mut given = request.uri.path().split('/');
        let fits = |segment: &str| {
            given.next().is_some_and(|given| given == segment || segment.starts_with('{'))
        };
        self.method == request.method.as_str()
            && self.path.split('/').all(fits)
            && given.next().is_none()
    }
}

pub(super) fn check(request: &Parts, body: &[u8]) -> Answer<()> {
    let Some(call) = CALLS.iter().find(|call| call.is_for(request)) else { return Ok(()) };
    // Some libraries cannot post without a body, and send an empty object.
    // A large one would hold its memory for as long as the call waits.
    let is_blank = body.len() < SMALL_BYTES && matches!(body.trim_ascii(), b"" | b"{}");
    let unwanted = if !call.body && !is_blank {
        "body"
    } else if !call.query && request.uri.query().is_some_and(|query| !query.is_empty()) {
        "query"
    } else {
        return Ok(());
    };
    let Inputs { method, path, .. } = call;
    let remedy = match (call.query, call.body) {
        (true, _) => "give its arguments in the query",
        (_, true) => "give its arguments in the JSON body",
        _ => "leave it out",
    };
    Err(Problem::invalid(format!("{method} {path} takes no {unwanted}; {remedy}")))
}
