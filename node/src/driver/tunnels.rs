//! The relayed streams that end at this node.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use waypost_api::MachineName;
use waypost_engine::io::{DialId, TunnelId, TunnelPiece};

use super::report::{Report, Reports};
use crate::link::Links;
use crate::link::tunnel::{self, TunnelSender};
use crate::tasks::Tasks;

pub(super) struct Tunnels {
    senders: HashMap<TunnelId, TunnelSender>,
    links: Arc<Links>,
    tasks: Tasks,
    reports: Reports,
}

impl Tunnels {
    pub(super) fn new(links: Arc<Links>, tasks: Tasks, reports: Reports) -> Self {
        Self { senders: HashMap::new(), links, tasks, reports }
    }

    /// Starts TLS in a new tunnel: as the caller if there is a `dial`, and else as the side called.
    pub(super) fn open(
        &mut self,
        id: TunnelId,
        relay: SocketAddr,
        dial: Option<(DialId, MachineName)>,
    ) {
        let reports = self.reports.clone();
        let (sender, stream, carrying) =
            tunnel::open(move |piece| drop(reports.send(Report::Tunnel(id, piece))));
        self.senders.insert(id, sender);
        self.tasks.spawn(carrying);
        let links = self.links.clone();
        let reports = self.reports.clone();
        self.tasks.spawn(async move {
            let Some((dial, peer)) = dial else {
                return stream.answer(&links.acceptor, relay).await;
            };
            let result = stream.call(&links.dialer, &peer, relay).await;
            let _ = reports.send(Report::Dialled(dial, result.map(Box::new)));
        });
    }

    /// Passes on a piece that has come from the far end.
    pub(super) fn feed(&mut self, id: TunnelId, piece: TunnelPiece) {
        if self.senders.get(&id).is_some_and(|sender| !sender.send(piece)) {
            self.close(id);
        }
    }

    pub(super) fn close(&mut self, id: TunnelId) {
        self.senders.remove(&id);
    }
}
