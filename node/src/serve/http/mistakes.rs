//! Explains why a request's path, query or JSON was refused: which field, and what it takes.
//!
//! serde keeps only the text of an error, and that names Rust's types. So the text is translated
//! here, and the tests of the HTTP API notice if a library rewords it.

use std::fmt::Display;

use axum::extract::path::ErrorKind;
use axum::extract::rejection::PathRejection;
use serde::de::IgnoredAny;
use serde_path_to_error::{Error, Path, Segment};
use waypost_api::ErrorCode;

use super::problem::Problem;

const SHOWN_CHARS: usize = 600;
/// A mistake in one of these fields is a `bad_address`.
const ADDRESS_FIELDS: [&str; 5] = ["to", "queue", "reply_to", "admin_queue", "address"];
/// These fields take a word or an object, which serde's text does not convey.
const MACHINES_FIELDS: [&str; 2] = ["allow_send", "allow_read"];

pub(super) fn in_path(rejection: &PathRejection) -> Problem {
    let kind = match rejection {
        PathRejection::FailedToDeserializePathParams(failure) => Some(failure.kind()),
        _ => None,
    };
    Problem::invalid(shown(match kind {
        Some(ErrorKind::DeserializeError { message, .. } | ErrorKind::Message(message)) => {
            format!("in the path: {}", translated(message, ""))
        }
        Some(ErrorKind::InvalidUtf8InPathParam { .. }) => {
            "the path's % escapes are not UTF-8; encode it as UTF-8".into()
        }
        _ => rejection.body_text(),
    }))
}

pub(super) fn in_query(error: &Error<impl Display>) -> Problem {
    in_field("query", error.path(), &error.inner().to_string())
}

pub(super) fn in_json(text: &[u8], error: &Error<serde_json::Error>) -> Problem {
    let cause = error.inner();
    let whole = cause.to_string();
    let position = format!(" at line {} column {}", cause.line(), cause.column());
    let words = whole.strip_suffix(&position).unwrap_or(&whole);
    // serde_json calls it a syntax error when a number or a list stands in place of a keyword.
    let is_keyword =
        words == "expected value" && serde_json::from_slice::<IgnoredAny>(text).is_ok();
    if is_keyword {
        in_field("JSON body", error.path(), "it takes one of the words that /openapi.json lists")
    } else if cause.is_data() {
        in_field("JSON body", error.path(), words)
    } else {
        not_json(text, cause)
    }
}

/// Here the position is the only guide, so it stays.
pub(super) fn not_json(text: &[u8], cause: &serde_json::Error) -> Problem {
    Problem::invalid(if text.trim_ascii().is_empty() {
        "the body is empty; send a JSON object".into()
    } else if str::from_utf8(text).is_err() {
        "the body is not UTF-8; encode the JSON as UTF-8".into()
    } else {
        shown(format_args!("the body is not valid JSON: {cause}"))
    })
}

fn in_field(place: &str, path: &Path, cause: &str) -> Problem {
    let field = match path.iter().next_back() {
        Some(Segment::Map { key }) => key,
        _ => "",
    };
    let is_address = ADDRESS_FIELDS.contains(&field);
    let code = if is_address { ErrorCode::BadAddress } else { ErrorCode::Invalid };
    let cause = translated(cause, field);
    let detail = match path.iter().next() {
        Some(_) => shown(format_args!("`{path}` in the {place}: {cause}")),
        None => shown(format_args!("in the {place}: {cause}")),
    };
    Problem::new(code, detail)
}

/// Waypost's own refusals pass unchanged.
fn translated(cause: &str, field: &str) -> String {
    if MACHINES_FIELDS.contains(&field) && !cause.starts_with("unknown field ") {
        return r#"it takes "all", or machines' names as in {"only": ["shop"]}"#.into();
    }
    let after = |start: &str| cause.strip_prefix(start)?.rsplit_once(", expected ");
    if let Some((given, wanted)) = after("invalid type: ").or_else(|| after("invalid value: ")) {
        return format!(
            "it takes {}, not {}",
            wanted_in_words(wanted, field),
            given_in_words(given)
        );
    }
    if let Some((given, choices)) = after("unknown variant ") {
        return format!("it takes {choices}, not {given}");
    }
    if let Some((given, choices)) = after("unknown field ") {
        return format!("unknown field {given}; use {choices}");
    }
    // A query's values are read by the standard library, which does not name the type.
    match cause {
        "provided string was not `true` or `false`" => "it takes true or false".into(),
        "invalid digit found in string" | "cannot parse integer from empty string" => {
            format!("it takes {}", wanted_in_words("u64", field))
        }
        "number too large to fit in target type" if field == "priority" => {
            format!("it takes {}", wanted_in_words("u8", field))
        }
        "number too large to fit in target type" => "it takes a smaller number".into(),
        _ => cause.into(),
    }
}

fn wanted_in_words<'a>(wanted: &'a str, field: &str) -> &'a str {
    match wanted {
        "u8" | "u64" if field == "priority" => "a whole number from 0 to 7",
        "u32" => "a whole number from 0 to 4294967295",
        "u8" | "u16" | "u64" | "usize" => "a whole number of 0 or more",
        "a boolean" => "true or false",
        "a string" => "text in quotes",
        "a sequence" => "a list",
        "unit" => "no value",
        "newtype variant" => "a JSON object",
        _ if wanted == "a map" || wanted.starts_with("struct ") => "a JSON object",
        _ => wanted,
    }
}

fn given_in_words(given: &str) -> &str {
    let kinds = ["string ", "integer ", "floating point ", "boolean "];
    match given {
        "sequence" => "a list",
        "map" => "an object",
        "unit variant" => "a word alone",
        _ => kinds
            .iter()
            .find_map(|kind| given.strip_prefix(kind))
            .unwrap_or(given)
            .trim_matches('`'),
    }
}

/// On one line, and short however much of the request it quotes.
pub(super) fn shown(cause: impl Display) -> String {
    let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
    cause.to_string().chars().take(SHOWN_CHARS).map(printable).collect()
}
