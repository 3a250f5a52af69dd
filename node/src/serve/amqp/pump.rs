//! Moves bytes between a connection's socket and its [`Peer`].

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};
use waypost_api::wire::Pieces;

use super::fault::Fault;
use super::frames::{FRAME_BYTES, Layer, Reader};
use super::peer::Peer;
use crate::budget::Account;

/// No more is read from a client that leaves this much unread.
const UNREAD_BYTES: usize = 4 << 20;
/// A quiet connection holds a buffer of this size, and a busy one up to the next.
const SMALLEST_READ_BYTES: usize = 4 << 10;
const LARGEST_READ_BYTES: usize = 64 << 10;
/// For the last frames to get out.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

enum Ending {
    Closed,
    Failed(Fault),
    Lost(io::Error),
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl From<io::Error> for Ending {
    fn from(cause: io::Error) -> Self {
        Self::Lost(cause)
    }
}

/// `input` is what has been read already.
pub(super) async fn run(
    stream: impl AsyncRead + AsyncWrite,
    input: BytesMut,
    mut peer: Peer,
) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let account = peer.requests.connection.account().clone();
    let relaying = relay(&mut reader, &mut writer, input, &mut peer, &account);
    let ending = match account.unless_evicted(relaying).await {
        Some(Err(ending)) => ending,
        // A client that does not read would not get a close frame either.
        None => Ending::Lost(io::Error::other("the client stalled while memory was short")),
    };
    peer.sessions.release_unseen(&mut peer.requests);
    // Messages and verdicts that have come whole still take effect.
    peer.requests.commit();
    peer.requests.send();
    match ending {
        Ending::Closed => {}
        Ending::Lost(cause) => return Err(cause),
        Ending::Failed(fault) => {
            tracing::info!(cause = fault.description, "closed an AMQP connection");
            // If even this does not fit a frame, the client only sees the connection end.
            let _ = peer.close(Some(fault));
        }
    }
    let mut last_frames = std::mem::take(&mut peer.sessions.writer.output);
    drop(peer);
    let farewell = async {
        writer.write_all_buf(&mut last_frames).await?;
        writer.shutdown().await?;
        // Closing a socket with unread bytes would reset it, and lose those frames.
        tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(FAREWELL_TIME, farewell).await?
}

async fn relay(
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
    mut input: BytesMut,
    peer: &mut Peer,
    account: &Account,
) -> Result<std::convert::Infallible, Ending> {
    let mut frames = Reader::new(Layer::Amqp, FRAME_BYTES);
    let mut read_bytes = 0;
    let mut flushed = true;
    let mut last_write = Instant::now();
    loop {
        while peer.requests.has_room()
            && let Some(frame) = frames.next(&mut input)?
        {
            peer.on_frame(frame).await?;
            if peer.is_closed() {
                return Err(Ending::Closed);
            }
        }
        peer.advance()?;
        peer.requests.intake.set(peer.sessions.partial_bytes() + input.len());
        // The codec has made room for the rest of a frame that has begun.
        if input.is_empty() || input.len() == input.capacity() {
            input.reserve((2 * read_bytes).clamp(SMALLEST_READ_BYTES, LARGEST_READ_BYTES));
        }
        let deadline = peer.next_deadline();
        let heartbeat = peer.heartbeat();
        let output = &mut peer.sessions.writer.output;
        let may_read = peer.requests.has_room() && output.remaining() < UNREAD_BYTES;
        let is_idle = flushed && !output.has_remaining();
        let heartbeat = heartbeat.filter(|_| is_idle).map(|pause| last_write + pause);
        let read = async {
            peer.requests.intake.wait_for_room().await;
            reader.read_buf(&mut input).await
        };
        tokio::select! {
            biased;
            done = write(writer, output, account), if !is_idle => {
                flushed = done?;
                last_write = Instant::now();
            }
            first = peer.requests.connection.next() => {
                peer.on_response(first)?;
                while let Some(next) = peer.requests.connection.try_next() {
                    peer.on_response(Some(next))?;
                }
            }
            () = wait_until(heartbeat) => peer.sessions.writer.put_heartbeat()?,
            () = wait_until(deadline) => {}
            count = read, if may_read => {
                read_bytes = count?;
                peer.note_read();
                account.note_progress(read_bytes);
                if read_bytes == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                }
            }
        }
    }
}

/// Writes once, or flushes if nothing is left. Returns whether it flushed. Safe to cancel.
async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    output: &mut Pieces,
    account: &Account,
) -> io::Result<bool> {
    if !output.has_remaining() {
        return writer.flush().await.map(|()| true);
    }
    match writer.write_buf(output).await? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        count => {
            account.note_progress(count);
            Ok(false)
        }
    }
}

async fn wait_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}
