//! Moves frames between one link and the driver.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncRead;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout};
use waypost_api::{MachineName, Period};
use waypost_engine::io::PlainPart;
use waypost_engine::wire::LINK_FRAME_BYTES;
use waypost_engine::wire::compression::{Compressor, Decompressor, is_compressed};

use super::round_trip::RoundTripGauge;
use super::stream::{LINGER, Link, LinkWriter, describe};
use super::{Network, codec, losses};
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
    /// The size of the frame into which the last part was compressed.
    Compressed(u64),
    /// What `status` should say about the link, or with `None` that it is well again.
    Trouble(Option<String>),
    /// The transport has measured another round trip.
    RoundTrip(Period),
    Closed(String),
}

/// What the driver gives a link to send.
enum Outbound {
    Frames(Vec<Bytes>),
    ToCompress(PlainPart),
}

/// The driver's end. Dropping it closes the link, after a moment for what is queued.
pub(crate) struct LinkSender {
    outbound: mpsc::UnboundedSender<Outbound>,
    queued_bytes: Arc<AtomicUsize>,
    _open: oneshot::Sender<()>,
}

impl LinkSender {
    /// `false` if the peer has left too much unread.
    pub(crate) fn send(&self, pieces: Vec<Bytes>) -> bool {
        let bytes = pieces.iter().map(Bytes::len).sum();
        let queued_bytes = self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        // If the pump has ended, its `Closed` is on the way.
        let _ = self.outbound.send(Outbound::Frames(pieces));
        queued_bytes < SEND_QUEUE_BYTES
    }

    /// The engine gives one part at a time, so parts cannot pile up here.
    pub(crate) fn send_compressed(&self, part: PlainPart) {
        let _ = self.outbound.send(Outbound::ToCompress(part));
    }
}

/// Returns the driver's end of the link, and the task that serves it.
pub(crate) fn pump(
    mut link: Link,
    network: Arc<dyn Network>,
    report: impl Fn(Arrival) + Send + Sync,
) -> (LinkSender, impl Future<Output = ()> + Send) {
    let (outbound, mut queue) = mpsc::unbounded_channel();
    let (open, closed) = oneshot::channel();
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let sender = LinkSender { outbound, queued_bytes: queued_bytes.clone(), _open: open };
    let task = async move {
        let lingered = async {
            let _ = closed.await;
            tokio::time::sleep(LINGER).await;
        };
        let gauge = RoundTripGauge::new(link.quic.clone());
        let report = |arrival| {
            if let Some(round_trip) = gauge.news() {
                report(Arrival::RoundTrip(round_trip));
            }
            report(arrival);
        };
        let trouble = |text| report(Arrival::Trouble(text));
        let ending = tokio::select! {
            result = write(&mut *link.writer, &mut queue, &queued_bytes, &report) => result,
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
    queue: &mut mpsc::UnboundedReceiver<Outbound>,
    queued_bytes: &AtomicUsize,
    report: &impl Fn(Arrival),
) -> io::Result<()> {
    let mut compressor = Compressor::default();
    let mut gathered = Vec::new();
    while queue.recv_many(&mut gathered, usize::MAX).await > 0 {
        let mut pieces = Vec::new();
        let mut bytes = 0;
        for outbound in gathered.drain(..) {
            match outbound {
                Outbound::Frames(frames) => {
                    bytes += frames.iter().map(Bytes::len).sum::<usize>();
                    pieces.extend(frames);
                }
                Outbound::ToCompress(part) => {
                    let frame = codec::compress(&mut compressor, part).await;
                    // Reported before it is written, so that the engine has counted it when the ack comes.
                    report(Arrival::Compressed(frame.len() as u64));
                    pieces.push(frame);
                }
            }
        }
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
    let mut decompressor = Decompressor::default();
    let mut reported = Instant::now();
    loop {
        let mut permit = room.clone().acquire_owned().await.map_err(io::Error::other)?;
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
            if !is_compressed(&frame) {
                whole.push(frame);
                continue;
            }
            // One read can hold thousands of compressed frames. Each takes a permit of its own, which
            // bounds the memory that they expand into.
            whole.push(codec::decompress(&mut decompressor, frame).await?);
            reported = Instant::now();
            report(Arrival::Frames(std::mem::take(&mut whole), permit));
            permit = room.clone().acquire_owned().await.map_err(io::Error::other)?;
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
