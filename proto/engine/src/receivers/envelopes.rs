//! Checking a batch's envelopes before any of them is stored.

use waypost_api::wire::malformed;
use waypost_api::{Error, limits};
use waypost_storage::record::envelope::{Envelope, Parser};
use waypost_storage::state::Mark;

/// Parses `bytes` into envelopes. Each must pass its checksum, and the last must be the message that
/// `mark` names, so that a mark never covers a message that did not come.
pub(super) fn check(mut bytes: &[u8], mark: Mark) -> Result<Vec<Envelope>, Error> {
    let failure = || malformed("a batch's messages fail their checks");
    let mut envelopes = Vec::new();
    let mut parser = Parser::default();
    while !bytes.is_empty() {
        if envelopes.len() == limits::COMMIT_MESSAGES {
            return Err(failure());
        }
        let envelope = parser.open(bytes).ok_or_else(failure)?;
        bytes = &bytes[envelope.len()..];
        envelopes.push(envelope);
    }
    let ends_at_mark = envelopes.last().is_some_and(|last| last.id.tag() == mark.id_digest);
    if ends_at_mark { Ok(envelopes) } else { Err(failure()) }
}
