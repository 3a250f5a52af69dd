//! The size of a message that is yet to be stored.

use waypost_api::Message;
use waypost_storage::BodyRef;
use waypost_storage::record::envelope;

/// What `message` counts against quotas and size limits, with the `file` that holds its body.
pub(crate) fn stored_bytes(message: &Message, file: Option<BodyRef>) -> u64 {
    let in_file = file.map_or(0, |file| envelope::FILE_REFERENCE_BYTES as u64 + file.content.len);
    (message.weight() + envelope::OVERHEAD_BYTES) as u64 + in_file
}
