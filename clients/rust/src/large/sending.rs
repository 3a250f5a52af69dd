//! Sending a body from a file or a stream, exactly once.
//!
//! An upload stores no message, and ends with its connection, so it is always safe to begin again.
//! Only the commit that names the upload stores the message, and it is numbered like any other:
//! after a reconnect the driver repeats it, and the node either gives the first answer or, if it
//! never stored the commit, refuses it because the upload is gone. The body is uploaded again only
//! after that refusal. A commit whose outcome is unknown is never followed by another.

use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use waypost_api::limits;

use super::source::BodySource;
use super::upload::{PIECE_BYTES, Upload};
use crate::{Client, Destination, Error, ErrorCode, Message, Properties, Result, Sent};

/// A body up to this size travels in its commit, and needs no file at the node.
const INLINE_BYTES: usize = limits::BODY_PIECE_BYTES as usize;
/// A node that fails because of this very upload must not get it for ever.
const MOST_ATTEMPTS: u32 = 10;
/// Gives a node whose store has failed the time to open it again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A body that is ready for its commit.
enum Staged {
    Inline(Bytes),
    Uploaded(Upload),
}

/// Why one attempt at a send gave no message.
enum Failure {
    /// The upload ended with its connection, and nothing was stored.
    UploadLost(Error),
    Final(Error),
}

impl Client {
    /// Sends a body of any size without holding it in memory, and returns once it is stored.
    ///
    /// The message takes its place among this client's sends when the whole body has reached the
    /// node. If the connection breaks before the message is stored, a file is read again, and the
    /// send of a stream fails with [`Error::NotRunning`].
    pub async fn send_from(
        &self,
        to: &Destination,
        properties: Properties,
        source: BodySource,
    ) -> Result<Sent> {
        let message = Message::default().with_properties(properties);
        let result = StreamedSend { client: self, to, message, source }.run().await;
        result.inspect_err(|_| self.with_outbox(|outbox| outbox.send_failed = true))
    }
}

struct StreamedSend<'a> {
    client: &'a Client,
    to: &'a Destination,
    /// Without its body.
    message: Message,
    source: BodySource,
}

impl StreamedSend<'_> {
    async fn run(mut self) -> Result<Sent> {
        // Bad properties are refused now, and not after gigabytes have been uploaded.
        self.message.properties().check()?;
        self.check_size(self.source.size().unwrap_or(0))?;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let cause = match self.attempt().await {
                Ok(sent) => return Ok(sent),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::UploadLost(cause)) => cause,
            };
            tracing::debug!(%cause, "an upload broke off");
            if !self.source.rewind().await? {
                let text = "nothing was stored: the upload to the node broke off, and a stream \
                            cannot be read twice; send it again, or send from a file";
                return Err(Error::NotRunning(text.into()));
            }
            if attempts == MOST_ATTEMPTS {
                return Err(Error::NotRunning(format!(
                    "nothing was stored: the upload to the node broke off {attempts} times; check \
                     the node's log"
                )));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn attempt(&mut self) -> std::result::Result<Sent, Failure> {
        let client = self.client;
        let generation = client.generation();
        let upload_is_gone = |error: &Error| {
            error.code() == Some(ErrorCode::NotFound) && client.generation() != generation
        };
        let cancel = self.source.cancel.clone();
        let cancelled =
            || Error::refused(ErrorCode::Invalid, "nothing was stored: the send was cancelled");
        let staged = cancel.run_until_cancelled(self.stage()).await;
        let staged = staged.unwrap_or_else(|| Err(cancelled())).map_err(|error| {
            let broke_off = matches!(error, Error::Unknown(_))
                || error.code() == Some(ErrorCode::StoreFailed)
                || upload_is_gone(&error);
            if broke_off { Failure::UploadLost(error) } else { Failure::Final(error) }
        })?;
        let message = self.message.clone();
        let sending = match staged {
            Staged::Inline(body) => {
                return client
                    .send(self.to, Message { body, ..message })
                    .await
                    .map_err(Failure::Final);
            }
            Staged::Uploaded(upload) => {
                let queued =
                    client.with_outbox(|outbox| outbox.send_upload(self.to, message, upload.id()));
                let sending = queued.map_err(Failure::Final)?;
                upload.hand_over();
                sending
            }
        };
        sending.await.map_err(|error| {
            if upload_is_gone(&error) { Failure::UploadLost(error) } else { Failure::Final(error) }
        })
    }

    /// Reads the source to its end.
    async fn stage(&mut self) -> Result<Staged> {
        let most_inline = self.client.max_message_bytes().min(INLINE_BYTES as u64) as usize;
        let mut piece = self.source.read(most_inline + 1).await?;
        if piece.len() <= most_inline {
            return Ok(Staged::Inline(piece));
        }
        self.check_size(piece.len() as u64)?;
        // Some files, such as those in /proc, hold more than their size says.
        let size = self.source.size().filter(|size| *size >= piece.len() as u64);
        let mut upload = Upload::begin(self.client, self.to, size).await?;
        while !piece.is_empty() {
            self.check_size(upload.appended_bytes() + piece.len() as u64)?;
            upload.append(piece).await?;
            piece = self.source.read(PIECE_BYTES).await?;
        }
        upload.finish().await?;
        Ok(Staged::Uploaded(upload))
    }

    fn check_size(&self, bytes: u64) -> Result<()> {
        let limit = self.client.max_message_bytes();
        if bytes <= limit {
            return Ok(());
        }
        let cause = format!(
            "the message is over the node's limit of {} ({limit} bytes); split it, or raise \
             max_message_size in the node's settings",
            ByteSize(limit)
        );
        Err(Error::refused(ErrorCode::TooLarge, cause))
    }
}
