//! Passes a request's W3C trace context on to the messages that it sends.

use axum::http::HeaderMap;
use waypost_api::Message;
use waypost_api::trace::{PARENT, STATE, add_unless_set, is_valid_parent};

/// The length of `tracestate` that the standard asks to be passed on. A longer header is dropped.
const HEADER_BYTES: usize = 512;
/// A larger commit is not traced, since each message's copy of the headers takes about 1 KiB.
const TRACED_MESSAGES: usize = 10_000;

pub(super) struct Trace {
    parent: String,
    state: Option<String>,
}

impl Trace {
    /// `None` also for a malformed `traceparent`, which the standard says to ignore.
    pub(super) fn of(headers: &HeaderMap, message_count: usize) -> Option<Self> {
        let joined = |name| {
            let values: Result<Vec<&str>, _> =
                headers.get_all(name).iter().map(|value| value.to_str()).collect();
            Some(values.ok()?.join(",")).filter(|text| (1..=HEADER_BYTES).contains(&text.len()))
        };
        let parent = joined(PARENT).filter(|_| message_count <= TRACED_MESSAGES)?;
        let parent = parent.trim();
        is_valid_parent(parent).then(|| Self { parent: parent.into(), state: joined(STATE) })
    }

    /// A message that has a `traceparent` of its own keeps its own context.
    pub(super) fn add_to(&self, message: &mut Message) {
        add_unless_set(message.properties_mut(), &self.parent, self.state.as_deref());
    }
}
