//! Links over QUIC. The side that was called opens the one stream.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig};
use quinn::{
    AsyncUdpSocket, ClientConfig, Connecting, Connection, ConnectionError, EndpointConfig,
    MtuDiscoveryConfig, RecvStream, SendStream, ServerConfig, TransportConfig, TransportErrorCode,
    VarInt,
};
use quinn_proto::HashedConnectionIdGenerator;
use ring::hmac;
use rustls::AlertDescription;
use rustls::pki_types::CertificateDer;
use tokio::sync::Semaphore;
use waypost_api::{MachineName, Transport};
use waypost_engine::wire::LINK_ALPN;

use super::acceptor::Acceptor;
use super::call_slots::CallSlots;
use super::meter::Meter;
use super::stream::{Link, canonical, member_of};
use super::version_probe::ProbingSocket;
use crate::trust::Tls;

const PENDING_HANDSHAKES: usize = 512;
/// Beyond this many, a caller must first show that its address is its own.
const UNPROVEN_HANDSHAKES: usize = 64;
/// Bytes in flight, each way: as many as the engine's widest send window.
const WINDOW_BYTES: u32 = 32 << 20;
/// The engine keeps a link alive and finds a dead one. This only clears up after it.
const IDLE_TIMEOUT_MS: u32 = 60_000;
/// On a path that drops the largest packets, each search for their size costs over 10 kB. At quinn's
/// default of every ten minutes, that would be most of an idle link's traffic.
const MTU_SEARCH_INTERVAL: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone)]
pub(super) struct Endpoint {
    endpoint: quinn::Endpoint,
    segmentation_offload: bool,
    pub(super) call_slots: Arc<CallSlots>,
}

impl Endpoint {
    pub(super) fn open(
        acceptor: &Acceptor,
        socket: Arc<dyn AsyncUdpSocket>,
        reset_secret: &[u8],
        segmentation_offload: bool,
    ) -> io::Result<Self> {
        // A packet of an earlier run is answered with a reset only if both keys are the same.
        let reset_key = hmac::Key::new(hmac::HMAC_SHA256, reset_secret);
        let tag = hmac::sign(&reset_key, b"connection ids");
        let id_key = u64::from_le_bytes(std::array::from_fn(|index| tag.as_ref()[index]));
        let mut config = EndpointConfig::new(Arc::new(reset_key));
        config.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));

        let mut server = server_config(&acceptor.standing.tls())?;
        server.max_incoming(PENDING_HANDSHAKES).incoming_buffer_size_total(4 << 20);
        let tasks = Arc::new(acceptor.tasks.clone());
        let socket = Arc::new(ProbingSocket::new(socket)?);
        let call_slots = Arc::new(CallSlots::new(socket.clone()));
        let endpoint =
            quinn::Endpoint::new_with_abstract_socket(config, Some(server), socket, tasks)?;
        Ok(Self { endpoint, segmentation_offload, call_slots })
    }

    fn transport(&self) -> Arc<TransportConfig> {
        let mut mtu_discovery = MtuDiscoveryConfig::default();
        mtu_discovery.interval(MTU_SEARCH_INTERVAL);
        let mut transport = TransportConfig::default();
        transport
            .mtu_discovery_config(Some(mtu_discovery))
            .max_concurrent_bidi_streams(1u32.into())
            .max_concurrent_uni_streams(0u32.into())
            .datagram_receive_buffer_size(None)
            .stream_receive_window(WINDOW_BYTES.into())
            .receive_window(WINDOW_BYTES.into())
            .send_window(WINDOW_BYTES.into())
            .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
            .enable_segmentation_offload(self.segmentation_offload);
        super::congestion::configure(&mut transport);
        Arc::new(transport)
    }

    /// Returns once the other side has answered at all.
    pub(super) async fn call(
        &self,
        client: Arc<rustls::ClientConfig>,
        peer: &MachineName,
        to: SocketAddr,
    ) -> io::Result<Connecting> {
        let client = QuicClientConfig::try_from(client).map_err(io::Error::other)?;
        let mut config = ClientConfig::new(Arc::new(client));
        config.transport_config(self.transport());
        let mut connecting =
            self.endpoint.connect_with(config, to, peer.as_str()).map_err(io::Error::other)?;
        connecting.handshake_data().await?;
        Ok(connecting)
    }

    pub(super) async fn accept(self, acceptor: Arc<Acceptor>) {
        let pending = Arc::new(Semaphore::new(PENDING_HANDSHAKES));
        while let Some(incoming) = self.endpoint.accept().await {
            let is_busy = PENDING_HANDSHAKES - pending.available_permits() >= UNPROVEN_HANDSHAKES;
            if is_busy && !incoming.remote_address_validated() {
                let _ = incoming.retry();
                continue;
            }
            let Ok(permit) = pending.clone().try_acquire_owned() else {
                // The caller sends its packet again.
                incoming.ignore();
                continue;
            };
            let remote = incoming.remote_address();
            let tls = acceptor.standing.tls();
            let transport = self.transport();
            let handshake = async move {
                let mut config = server_config(&tls)?;
                config.transport_config(transport);
                let connection = incoming.accept_with(Arc::new(config))?.await?;
                link(&connection, connection.open_bi().await?, tls)
            };
            let admitter = acceptor.clone();
            acceptor.tasks.spawn(async move {
                admitter.admit(remote, handshake).await;
                drop(permit);
            });
        }
    }

    pub(super) async fn close(&self) {
        self.endpoint.close(0u32.into(), b"its node has stopped");
        self.endpoint.wait_idle().await;
    }
}

fn server_config(tls: &Tls) -> io::Result<ServerConfig> {
    let server = QuicServerConfig::try_from(tls.server.clone()).map_err(io::Error::other)?;
    Ok(ServerConfig::with_crypto(Arc::new(server)))
}

pub(super) async fn finish_call(connecting: Connecting, tls: Arc<Tls>) -> io::Result<Link> {
    let connection = connecting.await?;
    link(&connection, connection.accept_bi().await?, tls)
}

fn link(
    connection: &Connection,
    (writer, reader): (SendStream, RecvStream),
    tls: Arc<Tls>,
) -> io::Result<Link> {
    let chain: Option<Box<Vec<CertificateDer<'static>>>> =
        connection.peer_identity().and_then(|chain| chain.downcast().ok());
    let handshake: Option<Box<HandshakeData>> =
        connection.handshake_data().and_then(|data| data.downcast().ok());
    let protocol = handshake.and_then(|handshake| handshake.protocol);
    Ok(Link {
        peer: member_of(chain.as_deref().map(Vec::as_slice))?,
        chain: (*chain.unwrap_or_default()).into(),
        transport: Transport::Quic,
        remote: canonical(connection.remote_address()),
        tls,
        meter: Meter::Quic(connection.clone()),
        speaks_our_protocol: protocol.as_deref() == Some(LINK_ALPN),
        reader: Box::new(reader),
        writer: Box::new(writer),
        quic: Some(connection.clone()),
        _descriptor: None,
    })
}

/// The TLS alert, sent or received, with which a handshake ended.
pub(super) fn alert(error: &io::Error) -> Option<AlertDescription> {
    let inner = error.get_ref()?;
    let error = match inner.downcast_ref() {
        Some(quinn::ReadError::ConnectionLost(error)) => error,
        _ => inner.downcast_ref()?,
    };
    let code = match error {
        ConnectionError::TransportError(error) => error.code,
        ConnectionError::ConnectionClosed(close) => close.error_code,
        _ => return None,
    };
    let number = u64::from(code) as u8;
    (code == TransportErrorCode::crypto(number)).then(|| number.into())
}
