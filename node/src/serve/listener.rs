//! A TCP listener for an interface whose callers show a token: in the clear on loopback, and over
//! TLS anywhere else.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::accepting::next_connection;
use crate::handle::Handle;
use crate::{Duplex, NodeError};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const QUIET_TIME: Duration = Duration::from_secs(30);
/// Connections that have shown no token yet. One more displaces the oldest.
const STRANGERS: usize = 1024;
/// Connections over the limit, which are only told so.
const REFUSALS: usize = 8;

/// What a listener with TLS shows to new connections. A reload replaces it.
pub(crate) type Certificate = watch::Sender<TlsAcceptor>;

pub(crate) struct Listener {
    socket: TcpListener,
    /// `None` without TLS.
    pub(crate) certificate: Option<Certificate>,
    /// With the real port if 0 was asked for.
    pub(crate) address: SocketAddr,
}

impl Listener {
    /// `tls` comes from [`crate::ListenerSettings::tls`]. `table` is also the flag of `serve`.
    pub(crate) async fn bind(
        table: &str,
        address: SocketAddr,
        tls: Option<TlsAcceptor>,
    ) -> Result<Self, NodeError> {
        let bound = TcpListener::bind(address).await;
        let certificate = tls.map(Certificate::new);
        let listener = bound
            .and_then(|socket| Ok(Self { address: socket.local_addr()?, socket, certificate }));
        listener.map_err(|cause| {
            NodeError::Failed(format!(
                "cannot listen on {address}: {cause}; choose another address with --{table}"
            ))
        })
    }

    /// Runs `serve` on each connection, after its TLS handshake, until the node ends.
    pub(crate) fn start<Serving: Future<Output = ()> + Send + 'static>(
        self,
        node: &Handle,
        max_connections: usize,
        serve: impl Fn(Box<dyn Duplex>, Admission) -> Serving + Clone + Send + 'static,
    ) {
        let tasks = node.tasks.clone();
        let places = Arc::new(Semaphore::new(max_connections + REFUSALS));
        let strangers = Strangers::default();
        node.tasks.spawn(async move {
            for number in 0.. {
                let Ok(place) = places.clone().acquire_owned().await else { return };
                let (stream, _) = next_connection(|| self.socket.accept()).await;
                let (admission, displaced) =
                    strangers.admit(number, places.available_permits() < REFUSALS);
                let tls = self.certificate.as_ref().map(|current| current.borrow().clone());
                let serve = serve.clone();
                let connection = async move {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIME, open(stream, tls)).await {
                        serve(stream, admission).await;
                    }
                };
                tasks.spawn(async move {
                    displaced.run_until_cancelled(connection).await;
                    drop(place);
                });
            }
        });
    }
}

async fn open(stream: TcpStream, tls: Option<TlsAcceptor>) -> std::io::Result<Box<dyn Duplex>> {
    stream.set_nodelay(true)?;
    // A quiet client that has lost its power would otherwise hold its messages for good.
    let probes = TcpKeepalive::new().with_time(QUIET_TIME).with_interval(QUIET_TIME / 6);
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    Ok(match tls {
        Some(tls) => Box::new(tls.accept(stream).await?),
        None => Box::new(stream),
    })
}

/// The connections without proof, oldest first. They cannot keep out a caller who has a token.
#[derive(Clone, Default)]
struct Strangers(Arc<Mutex<BTreeMap<u64, CancellationToken>>>);

impl Strangers {
    fn all(&self) -> MutexGuard<'_, BTreeMap<u64, CancellationToken>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn admit(&self, number: u64, is_full: bool) -> (Admission, CancellationToken) {
        let mut all = self.all();
        let oldest = (is_full || all.len() >= STRANGERS).then(|| all.pop_first()).flatten();
        let over_limit = is_full && oldest.is_none();
        oldest.into_iter().for_each(|(_, displaced)| displaced.cancel());
        let displaced = CancellationToken::new();
        if !over_limit {
            all.insert(number, displaced.clone());
        }
        (Admission { over_limit, number, strangers: self.clone() }, displaced)
    }
}

/// A connection's standing with its listener. Keep it for as long as the connection lasts.
pub(crate) struct Admission {
    /// The interface should say that the node is busy, and close the connection.
    pub(crate) over_limit: bool,
    number: u64,
    strangers: Strangers,
}

impl Admission {
    /// The caller has shown a good token, so no newcomer displaces it.
    pub(crate) fn mark_authenticated(&self) {
        self.strangers.all().remove(&self.number);
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.mark_authenticated();
    }
}
