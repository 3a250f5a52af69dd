//! Reading a request's token.

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue};
use waypost_api::{ErrorCode, TokenHash};

use super::problem::{Answer, Problem};
use crate::serve::tokens;

/// A token comes in this header only. A browser never adds it by itself, and lets another site add
/// it only after a preflight that the node does not answer.
pub(super) fn bearer(headers: &HeaderMap) -> Answer<TokenHash> {
    const SCHEME: &[u8] = b"bearer ";
    let value = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
    match value.and_then(|value| value.split_at_checked(SCHEME.len())) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case(SCHEME) => Ok(tokens::hash(secret)),
        _ => Err(no_token()),
    }
}

pub(super) fn no_token() -> Problem {
    let detail = "the request has no token; make one with `waypost token create NAME`, and send \
                  `Authorization: Bearer TOKEN`";
    Problem::new(ErrorCode::Unauthorized, detail)
}
