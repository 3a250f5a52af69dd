//! One authenticated stream to a peer, whichever transport carries it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, WriteHalf};
use tokio::sync::OwnedSemaphorePermit;
use waypost_api::Transport;

use super::meter::Meter;
use crate::trust::{Chain, Member, Tls};

/// How long a closing link may take to get its last bytes out.
pub(super) const LINGER: Duration = Duration::from_secs(2);

/// A connection whose far end has proved its name.
pub(crate) struct Link {
    pub(crate) peer: Member,
    pub(crate) chain: Chain,
    pub(crate) transport: Transport,
    pub(crate) remote: SocketAddr,
    /// The identity that this node had when the connection was made. If the node has taken another
    /// since, the driver drops the link.
    pub(crate) tls: Arc<Tls>,
    pub(crate) meter: Meter,
    pub(super) speaks_our_protocol: bool,
    pub(super) reader: Box<dyn AsyncRead + Send + Unpin>,
    pub(super) writer: Box<dyn LinkWriter>,
    pub(super) quic: Option<quinn::Connection>,
    pub(super) _descriptor: Option<OwnedSemaphorePermit>,
}

impl Link {
    /// Some firewalls pass QUIC's handshake and then only one direction. Such a link must not
    /// displace a TCP link that works, so the caller first has one byte sent back.
    pub(super) async fn probe(&mut self) -> io::Result<()> {
        if self.transport == Transport::Quic {
            self.writer.write_u8(b'\n').await?;
            self.reader.read_u8().await?;
        }
        Ok(())
    }

    /// The other side of [`Self::probe`].
    pub(super) async fn echo(&mut self) -> io::Result<()> {
        if self.transport == Transport::Quic {
            let byte = self.reader.read_u8().await?;
            self.writer.write_u8(byte).await?;
        }
        Ok(())
    }

    /// Ends the stream and waits for the peer to do so; closing at once could discard our last bytes.
    pub(super) async fn finish(&mut self) -> io::Result<()> {
        self.writer.shutdown().await?;
        tokio::io::copy(&mut self.reader, &mut tokio::io::sink()).await.map(drop)
    }
}

/// The writing half of a link.
pub(super) trait LinkWriter: AsyncWrite + Send + Unpin {
    fn send<'a>(&'a mut self, pieces: &'a mut [Bytes]) -> BoxFuture<'a, io::Result<()>>;
}

impl<T: AsyncWrite + Send> LinkWriter for WriteHalf<T> {
    fn send<'a>(&'a mut self, pieces: &'a mut [Bytes]) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async {
            for piece in pieces {
                self.write_all(piece).await?;
            }
            self.flush().await
        })
    }
}

/// QUIC keeps the pieces until they are acknowledged, instead of a copy.
impl LinkWriter for quinn::SendStream {
    fn send<'a>(&'a mut self, pieces: &'a mut [Bytes]) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async { Ok(self.write_all_chunks(pieces).await?) })
    }
}

pub(super) fn member_of(chain: Option<&[CertificateDer<'_>]>) -> io::Result<Member> {
    let member = chain.and_then(|chain| Member::of(chain.first()?));
    member.ok_or_else(|| io::Error::other("its certificate names no machine"))
}

/// A dual-stack socket shows IPv4 addresses in IPv6 form.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        _ => address,
    }
}

/// The innermost cause, which is the one that says something.
pub(super) fn describe(error: &io::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string().escape_debug().to_string().replace("\\'", "'")
}
