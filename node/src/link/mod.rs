//! Connections to other nodes: one ordered, mutually authenticated stream each, over QUIC, TCP
//! or a relay.
//!
//! After TLS the side that was called writes one line: its protocol's name, and then the reason if
//! it takes no links just now. TLS 1.3 lets a caller finish before its certificate is checked, so
//! only that line tells it that it was accepted.

mod acceptor;
mod call_slots;
mod codec;
mod congestion;
mod dial;
mod losses;
mod meter;
mod network;
pub(crate) mod pump;
mod quic;
mod race;
mod round_trip;
mod stream;
mod tcp;
pub(crate) mod tunnel;
mod version_probe;

use std::sync::Arc;

pub(crate) use self::acceptor::Acceptor;
use self::dial::Dialer;
pub(crate) use self::meter::Meter;
pub(crate) use self::network::Port;
pub use self::network::{Duplex, Network, SystemNetwork};
use self::race::Races;
pub(crate) use self::stream::Link;

pub(crate) struct LinkOptions {
    pub(crate) network: Arc<dyn Network>,
    pub(crate) reset_secret: [u8; 32],
    pub(crate) segmentation_offload: bool,
    pub(crate) max_tcp_links: usize,
}

/// The node's end of all its links.
pub(crate) struct Links {
    pub(crate) dialer: Dialer,
    pub(crate) acceptor: Arc<Acceptor>,
}

impl Links {
    /// Begins to answer calls on `port`.
    pub(crate) fn start(acceptor: Acceptor, port: Port, options: LinkOptions) -> Arc<Self> {
        let LinkOptions { network, reset_secret, segmentation_offload, max_tcp_links } = options;
        let acceptor = Arc::new(acceptor);
        let quic = port.udp.and_then(|udp| {
            quic::Endpoint::open(&acceptor, network.udp(udp)?, &reset_secret, segmentation_offload)
        });
        if let Ok(endpoint) = &quic {
            acceptor.tasks.spawn(endpoint.clone().accept(acceptor.clone()));
        }
        acceptor.tasks.spawn(tcp::accept(acceptor.clone(), port.tcp, max_tcp_links));
        let quic = quic.map_err(|cause| format!("UDP port {}: {cause}", port.address.port()));
        let dialer =
            Dialer { standing: acceptor.standing.clone(), network, quic, races: Races::default() };
        Arc::new(Self { dialer, acceptor })
    }

    /// Why the node has only TCP.
    pub(crate) fn problem(&self) -> Option<String> {
        let cause = self.dialer.quic.as_ref().err()?;
        Some(format!("this node cannot use {cause}; its links use TCP"))
    }

    /// Tells the peers that are still connected.
    pub(crate) async fn close(&self) {
        if let Ok(quic) = &self.dialer.quic {
            quic.close().await;
        }
    }
}
