//! Links over TLS on TCP, for networks that block UDP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::AlertDescription;
use rustls::pki_types::ServerName;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use waypost_api::{MachineName, Transport};
use waypost_engine::wire::LINK_ALPN;

use super::Duplex;
use super::acceptor::{Acceptor, HANDSHAKE_TIME};
use super::meter::Counted;
use super::stream::{Link, canonical, member_of};
use crate::accepting::next_connection;
use crate::trust::Tls;

const PENDING_HANDSHAKES: usize = 256;

pub(super) async fn finish_call(
    stream: Box<dyn Duplex>,
    client: Arc<rustls::ClientConfig>,
    peer: &MachineName,
    remote: SocketAddr,
    tls: Arc<Tls>,
) -> io::Result<Link> {
    let name = ServerName::try_from(peer.to_string()).map_err(io::Error::other)?;
    link(TlsConnector::from(client).connect(name, Counted::new(stream)).await?.into(), remote, tls)
}

pub(super) async fn accept(acceptor: Arc<Acceptor>, listener: TcpListener, max_links: usize) {
    let descriptors = Arc::new(Semaphore::new(max_links));
    let pending = Arc::new(Semaphore::new(PENDING_HANDSHAKES));
    // Callers beyond either limit wait in the system's queue, where they cost the node nothing.
    while let (Ok(permit), Ok(descriptor)) =
        (pending.clone().acquire_owned().await, descriptors.clone().acquire_owned().await)
    {
        let (stream, remote) = next_connection(|| listener.accept()).await;
        let admitter = acceptor.clone();
        acceptor.tasks.spawn(async move {
            // A caller whose QUIC dial has won hangs up without a word, and that is no failure.
            if !matches!(timeout(HANDSHAKE_TIME, stream.peek(&mut [0])).await, Ok(Ok(1..))) {
                return;
            }
            let tls = admitter.standing.tls();
            let handshake = async move {
                stream.set_nodelay(true)?;
                let stream =
                    TlsAcceptor::from(tls.server.clone()).accept(Counted::new(stream)).await?;
                Ok(Link { _descriptor: Some(descriptor), ..link(stream.into(), remote, tls)? })
            };
            admitter.admit(remote, handshake).await;
            drop(permit);
        });
    }
}

pub(super) fn link(
    stream: TlsStream<Counted<impl Duplex + 'static>>,
    remote: SocketAddr,
    tls: Arc<Tls>,
) -> io::Result<Link> {
    let (counted, session) = stream.get_ref();
    let meter = counted.meter();
    let peer = member_of(session.peer_certificates())?;
    let chain = session.peer_certificates().unwrap_or_default().into();
    let speaks_our_protocol = session.alpn_protocol() == Some(LINK_ALPN);
    let (reader, writer) = tokio::io::split(stream);
    Ok(Link {
        peer,
        chain,
        transport: Transport::Tcp,
        remote: canonical(remote),
        tls,
        meter,
        speaks_our_protocol,
        reader: Box::new(reader),
        writer: Box::new(writer),
        quic: None,
        _descriptor: None,
    })
}

/// The TLS alert, sent or received, with which a handshake ended.
pub(super) fn alert(error: &io::Error) -> Option<AlertDescription> {
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::AlertReceived(alert) => *alert,
        rustls::Error::InvalidCertificate(cause) => cause.clone().into(),
        _ => AlertDescription::DecodeError,
    })
}
