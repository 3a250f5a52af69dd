//! Moves frames between one link and the driver.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncRead;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};
use waypost_api::MachineName;
use waypost_engine::wire::LINK_FRAME_BYTES;

use super::stream::{LINGER, Link, LinkWriter, describe};
use super::{Network, losses};
use crate::framing::Frames;

/// Reads that the driver has not handled yet. Beyond these the pump stops reading, which is
/// backpressure on the peer.
const WAITING_READS: usize = 16;
/// Flow control keeps far less queued; a peer that asks without reading does not.
const SEND_QUEUE_BYTES: usize = 512 << 20;
/// How often the driver hears of a frame that is still arriving.
const SIGN_OF_LIFE: Duration = Duration::from_secs(1);

pub(crate) enum Arrival {
    /// An empty frame says only that bytes are moving.
    Frames(Vec<Bytes>, OwnedSemaphorePermit),
    /// What `status` should say about the link, or with `None` that it is well again.
    Trouble(Option<String>),
    Closed(String),
}

/// The driver's end. Dropping it closes the link, after a moment for what is queued.
pub(crate) struct LinkSender {
    pieces: mpsc::UnboundedSender<Vec<Bytes>>,
    queued_bytes: Arc<AtomicUsize>,
    _open: oneshot::Sender<()>,
}

impl LinkSender {
    /// `false` if the peer has left too much unread.
    pub(crate) fn send(&self, pieces: Vec<Bytes>) -> bool {
        let bytes = pieces.iter().map(Bytes::len).sum();
        let queued_bytes = self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        // If the pump has ended, its `Closed` is on the way.
        let _ = self.pieces.send(pieces);
        queued_bytes < SEND_QUEUE_BYTES
    }
}

/// Returns the driver's end of the link, and the task that serves it.
pub(crate) fn pump(
    mut link: Link,
    network: Arc<dyn Network>,
    report: impl Fn(Arrival) + Send + Sync,
) -> (LinkSender, impl Future<Output = ()> + Send) {
    let (pieces, mut queue) = mpsc::unbounded_channel();
    let (open, closed) = oneshot::channel();
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let sender = LinkSender { pieces, queued_bytes: queued_bytes.clone(), _open: open };
    let task = async move {
        let lingered = async {
            let _ = closed.await;
            tokio::time::sleep(LINGER).await;
        };
        let trouble = |text| report(Arrival::Trouble(text));
        let ending = tokio::select! {
            result = write(&mut *link.writer, &mut queue, &queued_bytes) => result,
            result = read(&mut link.reader, &link.peer.name, &*network, &report) => result,
            () = losses::watch(link.quic.as_ref(), &link.peer.name, trouble) => return,
            () = lingered => return,
        };
        match ending {
            Ok(()) => drop(timeout(LINGER, link.finish()).await),
            Err(cause) => report(Arrival::Closed(describe(&cause))),
        }
    };
    (sender, task)
}

/// Returns `Ok` once the driver has dropped its [`LinkSender`] and everything queued is written.
async fn write(
    writer: &mut dyn LinkWriter,
    queue: &mut mpsc::UnboundedReceiver<Vec<Bytes>>,
    queued_bytes: &AtomicUsize,
) -> io::Result<()> {
    while let Some(mut pieces) = queue.recv().await {
        pieces.extend(std::iter::from_fn(|| queue.try_recv().ok()).flatten());
        let bytes = pieces.iter().map(Bytes::len).sum();
        if let Err(cause) = writer.send(&mut pieces).await {
            // A peer that has closed may have said why, and that is still to be read.
            tokio::time::sleep(LINGER).await;
            return Err(cause);
        }
        queued_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }
    Ok(())
}

/// Reports frames until the link fails or the peer closes it, so it only ever returns an error.
async fn read(
    reader: &mut (impl AsyncRead + Unpin),
    peer: &MachineName,
    network: &dyn Network,
    report: &impl Fn(Arrival),
) -> io::Result<()> {
    let room = Arc::new(Semaphore::new(WAITING_READS));
    let mut frames = Frames::default();
    let mut reported = Instant::now();
    loop {
        let permit = room.clone().acquire_owned().await.map_err(io::Error::other)?;
        match frames.fill(reader).await {
            Ok(1..) => {}
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => return Err(cause),
            _ => return Err(io::Error::other(format!("{peer} closed the connection"))),
        }
        let mut whole = Vec::new();
        while let Some(frame) = frames.next(LINK_FRAME_BYTES)? {
            if !network.passes(peer, &frame) {
                return Err(io::Error::other("the network lost a frame"));
            }
            whole.push(frame);
        }
        if whole.is_empty() && reported.elapsed() >= SIGN_OF_LIFE {
            whole.push(Bytes::new());
        }
        if !whole.is_empty() {
            reported = Instant::now();
            report(Arrival::Frames(whole, permit));
        }
    }
}
