//! Giving out the bodies that lie in files.

use bytes::Bytes;
use bytesize::ByteSize;
use waypost_api::{BodyRange, Caller, Error, ErrorCode, MessageId, limits};
use waypost_storage::backlog::{BacklogId, Entry, Place};
use waypost_storage::io::BodySpan;
use waypost_storage::{Position, Step};

use crate::cx::Cx;
use crate::{access, directory};

/// What a take or a peek does with a body that lies in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FileBodies {
    /// The body is read into the answer, as for any other message.
    #[default]
    Included,
    /// The client reads the body in ranges.
    LeftOut,
}

impl FileBodies {
    /// What to read of the file of `entry` for an answer whose bodies are cut at `limit`. It
    /// refuses a body that is too large to hold in memory.
    pub(crate) fn part_to_read(
        self,
        id: MessageId,
        entry: &Entry,
        limit: Option<u32>,
    ) -> Result<Option<BodySpan>, Error> {
        let Some(file) = entry.file().filter(|_| self == Self::Included) else { return Ok(None) };
        let part = BodySpan::within(*file, 0, limit.unwrap_or(u32::MAX));
        if u64::from(part.len) > limits::WHOLE_BODY_BYTES {
            let (size, most) = (ByteSize(file.content.len), ByteSize(limits::WHOLE_BODY_BYTES));
            let text = format!(
                "message {id} has {size}, and this way of reading holds a body whole, up to {most}; \
                 it stays in its queue; on the queue's machine, receive it with `waypost receive \
                 --out-dir`, over HTTP or as a stream"
            );
            return Err(Error::new(ErrorCode::TooLarge, text));
        }
        Ok(Some(part).filter(|part| part.len > 0))
    }
}

/// Reads a range of a message's body, wherever that lies.
pub(crate) fn read_range(caller: &Caller, range: BodyRange, cx: &mut Cx) -> Step<Bytes> {
    let BodyRange { cursor, id, offset, len } = range;
    if len > limits::BODY_PIECE_BYTES {
        let limit = limits::BODY_PIECE_BYTES;
        let text = format!("a range of a body has at most {limit} bytes; ask for less");
        return Err(Error::new(ErrorCode::TooLarge, text).into());
    }
    let is_gone = || {
        let text = format!("message {id} was settled, moved or purged while its body was read");
        Error::new(ErrorCode::NotFound, text)
    };
    let backlog = BacklogId(cursor.backlog);
    let queue = match &cx.state().backlogs.get(&backlog).ok_or_else(is_gone)?.place {
        Place::Queue(path) => &path.name,
        Place::Lane(key) => &key.queue,
        Place::Kept(lane) => &directory::lane_key(*lane, cx.state()).queue,
    };
    access::may_receive(caller, queue, cx)?;
    let entry = cx.storage.entry(backlog, Position(cursor.position))?;
    let is_meant = |entry: &Entry| entry.id_digest == id.tag() && entry.id_block == id.block();
    let entry = entry.filter(is_meant).ok_or_else(is_gone)?;
    if let Some(file) = entry.file() {
        return cx.storage.read_body(BodySpan::within(*file, offset, len));
    }
    let (envelope, bytes) = cx.storage.reader().envelope(&entry)?;
    let body = &bytes[envelope.body];
    let rest = &body[offset.min(body.len() as u64) as usize..];
    // A copy, because a slice would keep the whole body in memory.
    Ok(Bytes::copy_from_slice(&rest[..rest.len().min(len as usize)]))
}
