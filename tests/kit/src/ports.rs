//! Keeps a stopped node's port from the nodes of other tests.

use std::net::SocketAddr;

use tokio::net::TcpSocket;

/// While this lives, the system gives the port to nobody who asks for a free one. A node that names
/// the port can still listen on it, and until then callers are refused.
///
/// Only Linux can hold a port in this way. Elsewhere, and if it is taken already, nothing is held.
#[derive(Debug)]
pub struct HeldPort {
    _bound: Option<TcpSocket>,
}

impl HeldPort {
    /// Reserves the address's port until this value is dropped.
    pub fn new(address: SocketAddr) -> Self {
        let bind = || {
            let socket = TcpSocket::new_v4().ok()?;
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).ok()?;
            Some(socket)
        };
        Self { _bound: cfg!(target_os = "linux").then(bind).flatten() }
    }
}
