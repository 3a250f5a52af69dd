//! The sockets and name look-ups that links use.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use quinn::{AsyncUdpSocket, Runtime};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use waypost_api::{MachineName, PEER_PORT};

use crate::{NodeError, platform};

/// With less, a burst overflows the socket and QUIC takes that for congestion.
const UDP_BUFFER_BYTES: usize = 4 << 20;
const TCP_BACKLOG: i32 = 1024;
/// Tries to find a port number that is free for both TCP and UDP.
const PORT_TRIES: usize = 32;

/// An ordered stream of bytes, both ways.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// How a node reaches others. A test replaces some of the methods.
pub trait Network: Send + Sync + 'static {
    /// Takes the node's bound UDP socket into use. After an error the node goes on over TCP.
    fn udp(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        quinn::TokioRuntime.wrap_udp_socket(socket)
    }

    /// Opens a TCP connection to another node.
    fn tcp(&self, to: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Duplex>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(to).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Duplex>)
        })
    }

    /// Not called for an IP address.
    fn resolve(&self, name: String, port: u16) -> BoxFuture<'_, io::Result<Vec<SocketAddr>>> {
        // A thread of its own: a resolver that hangs must not use up the runtime's pool.
        Box::pin(async move {
            let (answer, answered) = tokio::sync::oneshot::channel();
            std::thread::Builder::new().name("waypost-resolve".into()).spawn(move || {
                let _ = answer.send((name.as_str(), port).to_socket_addrs());
            })?;
            Ok(answered.await.map_err(io::Error::other)??.collect())
        })
    }

    /// Sees each frame that arrives, decrypted. `false` loses the frame and breaks the link.
    fn passes(&self, _from: &MachineName, _frame: &[u8]) -> bool {
        true
    }
}

/// The machine's own network.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemNetwork;

impl Network for SystemNetwork {}

/// One port number, for TCP and UDP.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    pub(super) tcp: TcpListener,
    pub(super) udp: io::Result<UdpSocket>,
}

impl Port {
    /// Without `wanted`, binds where the node listened `before`, or else port 18010 of every
    /// address. Port 0 keeps the earlier port while that is free, since peers know it.
    pub(crate) fn bind(
        wanted: Option<SocketAddr>,
        before: Option<SocketAddr>,
    ) -> Result<Self, NodeError> {
        let address = wanted.or(before).unwrap_or((Ipv6Addr::UNSPECIFIED, PEER_PORT).into());
        let earlier = before.filter(|before| address.port() == 0 && before.ip() == address.ip());
        if let Some(Ok(port)) = earlier.map(Self::bind_both) {
            return Ok(port);
        }
        let mut result = Self::bind_both(address);
        for _ in 0..PORT_TRIES {
            match &result {
                Err(cause) if is_taken(cause) && address.port() == 0 => {
                    result = Self::bind_both(address);
                }
                // The machine has no IPv6.
                Err(cause) if !is_taken(cause) && address.ip() == Ipv6Addr::UNSPECIFIED => {
                    return Self::bind(
                        Some((Ipv4Addr::UNSPECIFIED, address.port()).into()),
                        before,
                    );
                }
                _ => break,
            }
        }
        result.map_err(|cause| NodeError::Listen { address, cause })
    }

    fn bind_both(address: SocketAddr) -> io::Result<Self> {
        let tcp = socket(address, Type::STREAM)?;
        tcp.set_reuse_address(platform::REUSE_TCP_ADDRESS)?;
        tcp.bind(&address.into())?;
        tcp.listen(TCP_BACKLOG)?;
        let tcp = TcpListener::from_std(tcp.into())?;
        let address = tcp.local_addr()?;
        let udp = socket(address, Type::DGRAM).and_then(|udp| {
            // The system may allow less, and the node then makes do.
            let _ = udp.set_recv_buffer_size(UDP_BUFFER_BYTES);
            let _ = udp.set_send_buffer_size(UDP_BUFFER_BYTES);
            udp.bind(&address.into())?;
            Ok(udp.into())
        });
        match udp {
            Err(cause) if is_taken(&cause) => Err(cause),
            udp => Ok(Self { address, tcp, udp }),
        }
    }
}

fn socket(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn is_taken(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::AddrInUse
}
