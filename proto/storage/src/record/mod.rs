//! What a log frame's payload holds: changes, one after another, and the data that they point to.
//! A frame takes effect whole or not at all.

pub mod blob;
mod change;
pub mod envelope;
mod short;

pub use change::{Change, CheckpointLayout};
use short::Written;
use waypost_api::{Error, ErrorCode};

use crate::LogOffset;
use crate::io::Span;

/// A frame's payload, and the log position of its first byte.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub at: LogOffset,
    pub bytes: &'a [u8],
}

impl<'a> Payload<'a> {
    pub fn get(self, span: Span) -> Option<&'a [u8]> {
        let start = usize::try_from(span.at.0.checked_sub(self.at.0)?).ok()?;
        self.bytes.get(start..)?.get(..span.len as usize)
    }

    pub fn changes(self) -> impl Iterator<Item = Result<Change, Error>> + 'a {
        let (mut rest, mut data) = (self.bytes, Span::default());
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let next = postcard::take_from_bytes(std::mem::take(&mut rest)).ok();
            let change = next.and_then(|(written, after): (Written, &[u8])| {
                let change = written.into_change(self, data);
                rest = match change {
                    Change::Data { len } => {
                        data = Span { at: self.at + (self.bytes.len() - after.len()) as u64, len };
                        after.get(len as usize..)?
                    }
                    _ => after,
                };
                Some(change)
            });
            Some(change.ok_or_else(|| damaged("a record", self.at)))
        })
    }
}

pub fn damaged(what: &str, at: LogOffset) -> Error {
    let remedy = "stop the node and run `waypost check --repair`";
    Error::new(ErrorCode::Damaged, format!("{what} at log position {at} is damaged; {remedy}"))
}
