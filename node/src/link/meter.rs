//! Counts the bytes that a connection puts on the network, and takes from it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use waypost_engine::io::Traffic;

const IPV4_AND_UDP_HEADER_BYTES: u64 = 28;
const IPV6_AND_UDP_HEADER_BYTES: u64 = 48;

/// Reads one connection's traffic since its first packet.
#[derive(Clone)]
pub(crate) enum Meter {
    /// Whole IP packets, with acks and retransmissions.
    Quic(quinn::Connection),
    /// The bytes of TLS. The packets under them are the system's or a relay's, and cannot be seen.
    Stream(Arc<StreamCounts>),
}

impl Meter {
    pub(crate) fn read(&self) -> Traffic {
        match self {
            Self::Quic(connection) => {
                let is_ipv4 = connection.remote_address().ip().to_canonical().is_ipv4();
                let header =
                    if is_ipv4 { IPV4_AND_UDP_HEADER_BYTES } else { IPV6_AND_UDP_HEADER_BYTES };
                let with_headers = |udp: quinn::UdpStats| udp.bytes + udp.datagrams * header;
                let stats = connection.stats();
                Traffic { sent: with_headers(stats.udp_tx), received: with_headers(stats.udp_rx) }
            }
            Self::Stream(counts) => Traffic {
                sent: counts.written.load(Ordering::Relaxed),
                received: counts.read.load(Ordering::Relaxed),
            },
        }
    }
}

#[derive(Default)]
pub(crate) struct StreamCounts {
    written: AtomicU64,
    read: AtomicU64,
}

/// A stream that counts what passes through it.
pub(super) struct Counted<S> {
    stream: S,
    counts: Arc<StreamCounts>,
}

impl<S> Counted<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream, counts: Arc::default() }
    }

    pub(super) fn meter(&self) -> Meter {
        Meter::Stream(self.counts.clone())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.counts.read.fetch_add((buffer.filled().len() - before) as u64, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices))?;
        self.counts.written.fetch_add(written as u64, Ordering::Relaxed);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
