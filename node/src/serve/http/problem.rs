//! Answers: JSON, and errors as RFC 9457 problems.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use waypost_api::{Error, ErrorCode};

use crate::NodeError;

pub(super) const PROBLEM_JSON: &str = "application/problem+json";
/// JSON needs no charset, but Windows PowerShell 5.1 reads an answer without one as ISO-8859-1.
pub(super) const JSON_UTF8: &str = "application/json; charset=utf-8";
const PROBLEM_JSON_UTF8: &str = "application/problem+json; charset=utf-8";

pub(super) type Answer<T = Response> = Result<T, Problem>;

/// An error, as RFC 9457 describes it.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    /// The status in words.
    title: &'static str,
    status: u16,
    pub(super) code: ErrorCode,
    /// The cause and the remedy, in one line. Programs match on `code`, never on this.
    detail: String,
}

impl Problem {
    pub(super) fn new(code: ErrorCode, detail: impl Into<String>) -> Self {
        Self { title: "", status: 0, code, detail: detail.into() }.with_status(status_of(code))
    }

    pub(super) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorCode::Invalid, detail)
    }

    pub(super) fn out_of_service() -> Self {
        let detail = "the node is out of service; `waypost status` and its log say why";
        Self::new(ErrorCode::StoreFailed, detail)
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { title, status: status.as_u16(), ..self }
    }
}

fn status_of(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::Invalid | ErrorCode::BadAddress => StatusCode::BAD_REQUEST,
        ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorCode::Forbidden => StatusCode::FORBIDDEN,
        ErrorCode::QueueNotFound | ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::QueueExists
        | ErrorCode::QueueFaulted
        | ErrorCode::KeyConflict
        | ErrorCode::LeaseLost
        | ErrorCode::EarlierRefused => StatusCode::CONFLICT,
        ErrorCode::SessionExpired => StatusCode::GONE,
        ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        // Another machine that is off is no fault of this node, and should trip no 5xx alarm.
        ErrorCode::Unreachable => StatusCode::FAILED_DEPENDENCY,
        ErrorCode::QueueFull => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Damaged | ErrorCode::Protocol => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorCode::StoreFailed | ErrorCode::Busy => StatusCode::SERVICE_UNAVAILABLE,
        ErrorCode::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::new(error.code, error.message)
    }
}

impl From<NodeError> for Problem {
    fn from(error: NodeError) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST);
        let mut response = (status, typed(PROBLEM_JSON_UTF8, &self)).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => (RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(advice.0, HeaderValue::from_static(advice.1));
        response
    }
}

pub(super) fn json(value: &impl Serialize) -> Answer {
    Ok(typed(JSON_UTF8, value))
}

fn typed(media_type: &'static str, value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(text) => ([(CONTENT_TYPE, HeaderValue::from_static(media_type))], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// How many messages, lanes or other things a command has changed.
#[derive(Serialize, ToSchema)]
pub(super) struct Count {
    pub(super) count: u64,
}

pub(super) fn no_such_path() -> Problem {
    Problem::new(ErrorCode::NotFound, "there is no such path; /openapi.json lists them")
}
