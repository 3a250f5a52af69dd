//! Bodies that are too large to hold in memory: uploading them, and reading them in ranges.

use serde::{Deserialize, Serialize};

use crate::{Commit, Cursor, Delivery, MessageId, limits};

/// Names an upload on the connection that began it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UploadId(pub u64);

/// A commit in which some messages take their bodies from finished uploads.
///
/// The commit uses up its uploads, whether it is stored or refused. Uploads end with their
/// connection, so a repeat after a reconnect gets the first answer if the commit was stored, and is
/// otherwise refused whole with [`NotFound`](crate::ErrorCode::NotFound). The client then uploads
/// the bodies again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UploadCommit {
    /// The messages that `uploads` names have empty bodies here.
    pub commit: Commit,
    /// By rising index among all the commit's messages, the upload that holds a message's body.
    pub uploads: Vec<(u32, UploadId)>,
}

/// A part of the body of a message on this machine.
///
/// The message must stay where it is while it is read, which a lease ensures. Once it has been
/// settled, moved or purged, the read is refused with [`NotFound`](crate::ErrorCode::NotFound).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BodyRange {
    /// Where the message lies.
    pub cursor: Cursor,
    /// The message's id.
    pub id: MessageId,
    /// The offset of the first byte in the body.
    pub offset: u64,
    /// At most [`limits::BODY_PIECE_BYTES`]. The answer is shorter only at the end of the body.
    pub len: u32,
}

impl Delivery {
    /// Whether the body is left out or cut, so that it has to be read in ranges.
    pub fn is_partial(&self) -> bool {
        (self.message.body.len() as u64) < self.size
    }

    /// The largest range of the body that one command can read from `offset` on.
    pub fn range_from(&self, offset: u64) -> BodyRange {
        BodyRange { cursor: self.cursor(), id: self.id, offset, len: limits::BODY_PIECE_BYTES }
    }
}
