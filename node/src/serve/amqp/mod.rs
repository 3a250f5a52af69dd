//! The AMQP 1.0 listener. It only translates: a link's address is a Waypost address, a transfer is
//! a send, credit is a take, and an outcome is a verdict.
//!
//! One task serves a connection with all its sessions and links, so that whatever one read brings
//! goes to the engine as one commit. From the socket inwards:
//!
//! - `pump` moves bytes, and `peer` routes each frame and each answer of the engine.
//! - `attach`, `receiving` and `delivering` handle new links, the client's sends and its receives.
//! - They work on `sessions`, which owns each `session` with its `inbound` and `outbound` links,
//!   and on `requests`, which is their one way to the engine.

mod attach;
mod delivering;
mod fault;
mod frames;
mod fuzzing;
mod inbound;
mod login;
mod message;
mod outbound;
mod peer;
mod postponed;
mod pump;
mod receiving;
mod requests;
mod sections;
mod session;
mod sessions;
mod shape;
mod suspects;
mod timers;
mod transfers;

use std::io;
use std::time::Duration;

use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub use self::fuzzing::fuzz_amqp;
use self::peer::Peer;
use super::listener::{Admission, Listener};
use super::settings::{Listen, ListenerSettings};
use crate::handle::Handle;
use crate::{Clock, Duplex, NodeError};

const TABLE: &str = "amqp";
const LOGIN_TIME: Duration = Duration::from_secs(10);

/// Reads the interface's certificate. `None` if it is off, or goes without TLS.
pub(crate) fn tls(settings: &ListenerSettings) -> Result<Option<TlsAcceptor>, NodeError> {
    if matches!(settings.listen, Some(Listen::At(_))) { settings.tls(TABLE) } else { Ok(None) }
}

/// `None` if the interface is off.
pub(crate) async fn bind(settings: &ListenerSettings) -> Result<Option<Listener>, NodeError> {
    let Some(Listen::At(address)) = settings.listen else { return Ok(None) };
    Listener::bind(TABLE, address, tls(settings)?).await.map(Some)
}

pub(crate) fn start(listener: Listener, node: &Handle, clock: Clock, max_connections: usize) {
    let handle = node.clone();
    listener.start(node, max_connections, move |stream, admission| {
        let serving = serve(handle.clone(), clock.clone(), stream, admission);
        async {
            if let Err(cause) = serving.await {
                tracing::debug!(%cause, "an AMQP connection ended");
            }
        }
    });
}

async fn serve(
    node: Handle,
    clock: Clock,
    mut stream: Box<dyn Duplex>,
    admission: Admission,
) -> io::Result<()> {
    let login = login::login(&node, admission.over_limit, &mut stream);
    let (caller, input) = timeout(LOGIN_TIME, login).await??;
    admission.mark_authenticated();
    pump::run(stream, input, Peer::new(node, caller, clock)).await
}
