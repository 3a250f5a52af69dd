//! The HTTP API, the console's files and the metrics.
//!
//! A request passes [`gate`], which checks its token and reads its body within the limits, and
//! then the handler that [`routes`] names, which turns it into one of the engine's commands.

mod asker;
mod bearer;
mod body;
mod console;
mod download;
mod draft;
mod extract;
mod fleet;
mod gate;
mod inputs;
mod listing;
mod local;
mod members;
mod metrics;
mod mistakes;
mod monitoring;
mod network;
mod orders;
mod outages;
mod problem;
mod queues;
mod receiving;
mod routes;
mod sending;
mod series_limit;
mod server;
mod tokens;
mod trace;
mod upload;
mod view;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

pub use self::local::{HTTP_FILE, HttpAccess};
use self::server::Server;
pub use self::view::{MessageView, SightingView};
use super::listener::{Certificate, Listener};
use super::settings::{Listen, ListenerSettings};
use crate::NodeError;
use crate::folder::Folder;
use crate::handle::Handle;
use crate::tasks::blocking;

const TABLE: &str = "http";
const DEFAULT_PORT: u16 = 18011;

/// Reads the interface's certificate. `None` if it is off, or goes without TLS.
pub(crate) fn tls(settings: &ListenerSettings) -> Result<Option<TlsAcceptor>, NodeError> {
    if settings.listen == Some(Listen::Off) { Ok(None) } else { settings.tls(TABLE) }
}

/// The interface's sockets, taken before the node is set up so that a failure leaves nothing.
pub(crate) struct Sockets {
    /// In the clear on loopback, for this machine's programs and console.
    local: Listener,
    tls: Option<Listener>,
}

impl Sockets {
    /// `None` if the interface is off.
    pub(crate) async fn bind(
        settings: &ListenerSettings,
        folder: &Folder,
    ) -> Result<Option<Self>, NodeError> {
        local::withdraw(folder.path());
        let asked = match settings.listen {
            Some(Listen::Off) => return Ok(None),
            Some(Listen::At(address)) => Some(address),
            None => None,
        };
        let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let before = local::last_port(folder);
        let (local, tls) = match (tls(settings)?, asked) {
            (None, Some(address)) => (bind_plain(address, before).await?, None),
            (None, None) => match Listener::bind(TABLE, usual, None).await {
                Ok(listener) => (listener, None),
                // Most likely another node on this machine has it.
                Err(_) => (bind_plain(any_port, before).await?, None),
            },
            (tls, asked) => {
                let tls = Listener::bind(TABLE, asked.unwrap_or(usual), tls).await?;
                (bind_plain(any_port, before).await?, Some(tls))
            }
        };
        Ok(Some(Self { local, tls }))
    }

    pub(crate) fn certificate(&self) -> Option<Certificate> {
        self.tls.as_ref()?.certificate.clone()
    }

    pub(crate) fn tls_address(&self) -> Option<SocketAddr> {
        self.tls.as_ref().map(|listener| listener.address)
    }

    pub(crate) async fn start(
        self,
        node: &Handle,
        folder: Arc<Folder>,
        max_connections: usize,
    ) -> Result<HttpAccess, NodeError> {
        let (tokens, tickets) = Default::default();
        let server = Server { node: node.clone(), tokens, tickets, max_connections };
        let token = server.tokens.issue(format!("a program that read {HTTP_FILE}"), None)?;
        let address = self.local.address;
        let access = HttpAccess { url: format!("http://{address}"), token };
        let written = access.clone();
        let file = blocking(move || local::publish(&folder, &written, address.port())).await;
        node.tasks.spawn(async move {
            let _until_the_node_ends = file;
            std::future::pending().await
        });
        let server = Arc::new(server);
        let routes = routes::Routes::new(server.clone());
        for listener in [self.local].into_iter().chain(self.tls) {
            let server = server.clone();
            let routes = routes.clone();
            listener.start(node, max_connections, move |stream, admission| {
                gate::serve(server.clone(), routes.clone(), stream, admission)
            });
        }
        Ok(access)
    }
}

/// Port 0 means the port of the last run, if that is free, so that the URL outlasts a restart.
async fn bind_plain(address: SocketAddr, before: Option<u16>) -> Result<Listener, NodeError> {
    if let (0, Some(port)) = (address.port(), before)
        && let Ok(listener) = Listener::bind(TABLE, (address.ip(), port).into(), None).await
    {
        return Ok(listener);
    }
    Listener::bind(TABLE, address, None).await
}
