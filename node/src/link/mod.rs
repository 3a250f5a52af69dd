//! Connections to other nodes: one ordered, mutually authenticated stream each, over QUIC, TCP
//! or a relay.
//!
//! After TLS the side that was called writes one line: its protocol's name, and then the reason if
//! it takes no links just now. TLS 1.3 lets a caller finish before its certificate is checked, so
//! only that line tells it that it was accepted.

mod dial;
mod losses;
mod network;
pub(crate) mod pump;
mod quic;
mod tcp;
pub(crate) mod tunnel;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use waypost_engine::wire::LINK_ALPN;

pub(crate) use network::Port;
pub use network::{Duplex, Network, SystemNetwork};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use waypost_api::Transport;

use crate::handle::Handle;
use crate::trust::{Member, Tls};

/// From the first answer to the greeting. Enough for several losses at a round trip of seconds.
const HANDSHAKE_TIME: Duration = Duration::from_secs(25);
/// How long a closing link may take to get its last bytes out.
const LINGER: Duration = Duration::from_secs(2);
const GREETING_BYTES: usize = 1024;
/// Anyone can fail a handshake, so the log notes only one in this time.
const REFUSAL_LOG_PAUSE: Duration = Duration::from_secs(60);

/// A connection whose far end has proved its name.
pub(crate) struct Link {
    pub(crate) peer: Member,
    pub(crate) transport: Transport,
    pub(crate) remote: SocketAddr,
    /// Who this node was when the connection was made.
    pub(crate) tls: Arc<Tls>,
    speaks_our_protocol: bool,
    reader: Box<dyn AsyncRead + Send + Unpin>,
    writer: Box<dyn pump::Outflow>,
    quic: Option<quinn::Connection>,
    _descriptor: Option<OwnedSemaphorePermit>,
}

/// The node's end of all its links.
pub(crate) struct Links {
    node: Handle,
    pub(crate) network: Arc<dyn Network>,
    /// Or why UDP cannot be used.
    quic: Result<quic::Endpoint, String>,
    /// One for each TCP connection that others may open.
    descriptors: Arc<Semaphore>,
    next_refusal_log: Mutex<Instant>,
}

pub(crate) struct LinkOptions {
    pub(crate) network: Arc<dyn Network>,
    pub(crate) reset_secret: [u8; 32],
    pub(crate) segmentation_offload: bool,
    pub(crate) max_tcp_links: usize,
}

impl Links {
    pub(crate) fn start(node: Handle, port: Port, options: LinkOptions) -> Arc<Self> {
        let quic = port.udp.and_then(|udp| quic::Endpoint::open(&node, udp, &options));
        let links = Arc::new(Self {
            quic: quic.map_err(|cause| format!("UDP port {}: {cause}", port.address.port())),
            network: options.network,
            descriptors: Arc::new(Semaphore::new(options.max_tcp_links)),
            next_refusal_log: Mutex::new(Instant::now()),
            node,
        });
        links.node.tasks.spawn(quic::accept(links.clone()));
        links.node.tasks.spawn(tcp::accept(links.clone(), port.tcp));
        links
    }

    /// Why the node has only TCP.
    pub(crate) fn problem(&self) -> Option<String> {
        let cause = self.quic.as_ref().err()?;
        Some(format!("this node cannot use {cause}; its links use TCP"))
    }

    /// Tells the peers that are still connected.
    pub(crate) async fn close(&self) {
        if let Ok(quic) = &self.quic {
            quic.close().await;
        }
    }

    /// Finishes a call from `remote`, and hands the link to the driver.
    async fn admit(&self, remote: SocketAddr, handshake: impl Future<Output = io::Result<Link>>) {
        let greeted = async { self.greet(handshake.await?).await };
        match timeout(HANDSHAKE_TIME, greeted).await.map_err(io::Error::from).flatten() {
            Ok(link) => self.node.link_accepted(link),
            Err(cause) => self.log_refusal(canonical(remote), &describe(&cause)),
        }
    }

    async fn greet(&self, mut link: Link) -> io::Result<Link> {
        let outage = self.node.outage();
        let mut line = LINK_ALPN.to_vec();
        if let Some(cause) = &outage {
            line.extend(format!(" {cause}").bytes().filter(|byte| *byte != b'\n'));
            line.truncate(GREETING_BYTES - 1);
        }
        line.push(b'\n');
        link.writer.write_all(&line).await?;
        link.writer.flush().await?;
        let cause = match outage {
            Some(cause) => cause,
            None if link.speaks_our_protocol => return link.echo().await.map(|()| link),
            None => format!("{} does not speak {}", link.peer.name, LINK_ALPN.escape_ascii()),
        };
        let _ = timeout(LINGER, link.finish()).await;
        Err(io::Error::other(cause))
    }

    fn log_refusal(&self, remote: SocketAddr, cause: &str) {
        let now = Instant::now();
        match self.next_refusal_log.lock() {
            Ok(mut next) if *next <= now => {
                *next = now + REFUSAL_LOG_PAUSE;
                tracing::warn!(%remote, cause, "a call to this node failed");
            }
            _ => tracing::debug!(%remote, cause, "a call to this node failed"),
        }
    }
}

impl Link {
    /// Some firewalls pass QUIC's handshake and then only one direction. Such a link must not
    /// displace a TCP link that works, so the caller first has one byte sent back.
    async fn probe(&mut self) -> io::Result<()> {
        if self.transport == Transport::Quic {
            self.writer.write_u8(b'\n').await?;
            self.reader.read_u8().await?;
        }
        Ok(())
    }

    /// The other side of [`Self::probe`].
    async fn echo(&mut self) -> io::Result<()> {
        if self.transport == Transport::Quic {
            let byte = self.reader.read_u8().await?;
            self.writer.write_u8(byte).await?;
        }
        Ok(())
    }

    /// Ends the stream and waits for the peer to do so; closing at once could discard our last bytes.
    async fn finish(&mut self) -> io::Result<()> {
        self.writer.shutdown().await?;
        tokio::io::copy(&mut self.reader, &mut tokio::io::sink()).await.map(drop)
    }
}

fn member_of(chain: Option<&[CertificateDer<'_>]>) -> io::Result<Member> {
    let member = chain.and_then(|chain| Member::of(chain.first()?));
    member.ok_or_else(|| io::Error::other("its certificate names no machine"))
}

/// A dual-stack socket shows IPv4 addresses in IPv6 form.
fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        _ => address,
    }
}

/// The innermost cause, which is the one that says something.
fn describe(error: &io::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string().escape_debug().to_string().replace("\\'", "'")
}
