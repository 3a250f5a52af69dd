//! The headers in which a message carries its W3C trace context.

use crate::Properties;

/// The header that names the trace and the caller's span.
pub const PARENT: &str = "traceparent";
/// The header with vendors' own data, which is passed on unread.
pub const STATE: &str = "tracestate";

/// Whether `traceparent` is well-formed. The standard says to ignore one that is not.
pub fn is_valid_parent(traceparent: &str) -> bool {
    let fields: Vec<&str> = traceparent.split('-').take(5).collect();
    let [version, trace, span, flags, ref further @ ..] = fields[..] else { return false };
    let is_hex = |field: &str, digits: usize| {
        field.len() == digits && field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |id: &str, digits| is_hex(id, digits) && id.bytes().any(|digit| digit != b'0');
    // Only a later version may have more fields.
    let is_overlong = version == "00" && !further.is_empty();
    is_hex(version, 2)
        && version != "ff"
        && is_id(trace, 32)
        && is_id(span, 16)
        && is_hex(flags, 2)
        && !is_overlong
}

/// Adds a trace context to a message's headers, unless the message has one of its own.
pub fn add_unless_set(properties: &mut Properties, parent: &str, state: Option<&str>) {
    if !properties.headers.contains_key(PARENT) {
        properties.headers.insert(PARENT.into(), parent.into());
        properties.headers.extend(state.map(|state| (STATE.into(), state.into())));
    }
}
