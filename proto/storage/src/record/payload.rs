//! A stretch of the log in memory, and the error for one that makes no sense.

use waypost_api::{Error, ErrorCode};

use crate::io::Span;
use crate::units::LogOffset;

/// A frame's payload, and the offset of its first byte.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub(crate) at: LogOffset,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Payload<'a> {
    /// For a change that points to no data.
    pub(crate) const EMPTY: Self = Self { at: LogOffset::MIN, bytes: &[] };

    /// The bytes of `span`, if all of them lie in this payload.
    pub(crate) fn get(self, span: Span) -> Option<&'a [u8]> {
        let start = usize::try_from(span.at.0.checked_sub(self.at.0)?).ok()?;
        self.bytes.get(start..)?.get(..span.len as usize)
    }
}

/// The error for damaged data, which is called `what` and lies at `at`.
pub fn damaged(what: &str, at: LogOffset) -> Error {
    let remedy = "stop the node and run `waypost check --repair`";
    Error::new(ErrorCode::Damaged, format!("{what} at log position {at} is damaged; {remedy}"))
}
