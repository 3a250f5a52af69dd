//! What the engine asks of the node about other members: tunnels, probes, keys and revocations.

use std::net::SocketAddr;

use waypost_api::{MachineName, NodeCommand, Reply};
use waypost_engine::io::{ClientId, DialId, Input, Piece, Revocation, TunnelId};

use super::run::{Report, Run};
use crate::link::tunnel;
use crate::trust::revocations;

impl Run<'_> {
    pub(super) fn node_command(&mut self, client: ClientId, id: u64, command: NodeCommand) {
        let reports = self.reports.clone();
        let answer = move |result, revoked| {
            // In this order, so that a revoked key is shut out by the time of the answer.
            let _ = reports.send(Report::Revoked(revoked));
            let _ = reports.send(Report::Answer(client, id, result));
        };
        let NodeCommand::Probe { peer, address, transport } = command else {
            return self.driver.keeper.command(command, (client, id), self.now.wall, answer);
        };
        let links = self.driver.links.clone();
        self.driver.node.tasks.spawn(async move {
            let result = links.dial(&peer, &address, transport).await;
            answer(Ok(Reply::Probed(result.map(|link| link.remote.to_string()))), Vec::new());
        });
    }

    pub(super) fn open_tunnel(
        &mut self,
        id: TunnelId,
        relay: SocketAddr,
        dial: Option<(DialId, MachineName)>,
    ) {
        let (links, reports) = (self.driver.links.clone(), self.reports.clone());
        let (mouth, end, carrying) =
            tunnel::open(move |piece| drop(reports.send(Report::Tunnel(id, piece))));
        self.tunnels.insert(id, mouth);
        let (tasks, reports) = (&self.driver.node.tasks, self.reports.clone());
        tasks.spawn(carrying);
        tasks.spawn(async move {
            let Some((dial, peer)) = dial else { return end.answer(&links, relay).await };
            let result = end.call(&links, &peer, relay).await;
            let _ = reports.send(Report::Dialled(dial, result.map(Box::new)));
        });
    }

    pub(super) fn feed_tunnel(&mut self, id: TunnelId, piece: Piece) {
        if self.tunnels.get(&id).is_some_and(|mouth| !mouth.take(piece)) {
            self.tunnels.remove(&id);
        }
    }

    /// What follows a false entry is not checked, so a forger costs one check for each frame.
    pub(super) fn check_revocations(&mut self, entries: Vec<Revocation>) -> Input {
        let tls = self.driver.node.tls();
        let is_genuine = |entry: &Revocation| revocations::is_signed_by(&tls.authority, entry);
        let genuine: Vec<_> = entries.into_iter().take_while(is_genuine).collect();
        if !genuine.is_empty() {
            self.driver.keeper.keep_revocations(genuine.clone());
        }
        self.revoke(genuine)
    }

    /// Also for the engines that follow this one.
    pub(super) fn revoke(&mut self, entries: Vec<Revocation>) -> Input {
        self.driver.config.revocations.extend(entries.iter().cloned());
        Input::Revocations(entries)
    }
}
