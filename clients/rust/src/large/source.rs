//! Where the body of a streamed send comes from.

use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::{fmt, fs};

use bytes::{BufMut, Bytes};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt};
use tokio_util::sync::CancellationToken;

use crate::{Error, ErrorCode, Result};

/// A file or a stream for [`Client::send_from`](crate::Client::send_from), which reads it to its end.
pub struct BodySource {
    origin: Origin,
    /// The offset in the body of the next byte to read.
    offset: u64,
    on_progress: Box<dyn FnMut(u64) + Send>,
    pub(super) cancel: CancellationToken,
}

enum Origin {
    /// A regular file, in which the body begins at `start`.
    File { file: File, start: u64, size: u64 },
    /// Can be read only once.
    Stream(Box<dyn AsyncRead + Send + Unpin>),
}

impl BodySource {
    /// Opens the file at `path`. See [`Self::file`].
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::file(fs::File::open(path)?)
    }

    /// The rest of `file`. A regular file is read again if the connection to the node breaks.
    pub fn file(mut file: fs::File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(Self::stream(File::from_std(file)));
        }
        let start = file.stream_position()?;
        let size = metadata.len().saturating_sub(start);
        Ok(Self::new(Origin::File { file: File::from_std(file), start, size }))
    }

    /// A stream, which cannot be read again. If the connection to the node breaks before the
    /// message is stored, the send fails.
    pub fn stream(reader: impl AsyncRead + Send + Unpin + 'static) -> Self {
        Self::new(Origin::Stream(Box::new(reader)))
    }

    fn new(origin: Origin) -> Self {
        Self { origin, offset: 0, on_progress: Box::new(drop), cancel: CancellationToken::new() }
    }

    /// Calls `report` with the number of bytes read so far. The number falls to 0 when a file is
    /// read again.
    #[must_use]
    pub fn on_progress(self, report: impl FnMut(u64) + Send + 'static) -> Self {
        Self { on_progress: Box::new(report), ..self }
    }

    /// Lets `token` end the send while nothing can be stored yet. Once the message is on its way
    /// to being committed the token is ignored, so that the result always tells what happened.
    #[must_use]
    pub fn cancelled_by(self, token: CancellationToken) -> Self {
        Self { cancel: token, ..self }
    }

    /// The body's size when the file was opened. `None` for a stream.
    pub fn size(&self) -> Option<u64> {
        match self.origin {
            Origin::File { size, .. } => Some(size),
            Origin::Stream(_) => None,
        }
    }

    /// The next `bytes` of the body. The result is shorter only at the body's end.
    pub(super) async fn read(&mut self, bytes: usize) -> Result<Bytes> {
        let reader: &mut (dyn AsyncRead + Send + Unpin) = match &mut self.origin {
            Origin::File { file, .. } => file,
            Origin::Stream(reader) => reader,
        };
        let mut piece = Vec::with_capacity(bytes).limit(bytes);
        while piece.has_remaining_mut() && reader.read_buf(&mut piece).await.map_err(unread)? > 0 {}
        let mut piece = piece.into_inner();
        piece.shrink_to_fit();
        self.offset += piece.len() as u64;
        (self.on_progress)(self.offset);
        Ok(piece.into())
    }

    /// Goes back to the body's first byte. Returns `false` if the source is a stream.
    pub(super) async fn rewind(&mut self) -> Result<bool> {
        let Origin::File { file, start, .. } = &mut self.origin else { return Ok(false) };
        file.seek(SeekFrom::Start(*start)).await.map_err(unread)?;
        self.offset = 0;
        Ok(true)
    }
}

fn unread(cause: io::Error) -> Error {
    Error::refused(
        ErrorCode::Invalid,
        format!("cannot read the body, so nothing was stored: {cause}"),
    )
}

impl fmt::Debug for BodySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodySource").field("size", &self.size()).finish_non_exhaustive()
    }
}
