//! Tunnels: a stream between two members that runs inside their links to a third.
//!
//! The two ends run TLS through the tunnel and use it like any other connection, so the relay sees
//! only ciphertext and stores nothing. Each end returns credit (`TunnelPiece::Room`) for the bytes that it
//! has consumed. The relay holds both ends to that credit, which bounds what a slow end can make it
//! buffer.

use std::collections::BTreeMap;

use bytes::Bytes;
use waypost_api::text::one_line;
use waypost_api::wire::malformed;
use waypost_api::{DialFailure, Error, MachineName};
use waypost_storage::state::State;

use super::connections::Connections;
use crate::cx::{Cx, Env};
use crate::io::{DialId, LinkId, Output, TUNNEL_WINDOW_BYTES, TunnelId, TunnelPiece};
use crate::wire::link::Frame;

const TUNNELS_PER_LINK: usize = 1024;

/// The tunnels that end in this node or pass through it.
///
/// Invariant: the link of each tunnel is up. A tunnel that passes through has an entry for each of
/// its two links.
#[derive(Default)]
pub(super) struct Relay {
    tunnels: BTreeMap<TunnelId, Tunnel>,
    /// How many tunnels this node has numbered.
    numbered: u64,
}

#[derive(Default)]
struct Tunnel {
    /// The other half of a tunnel that passes through, or `None` if it ends in this node.
    onward: Option<TunnelId>,
    /// Bytes received over the tunnel's link for which no credit has gone back yet.
    unacked_in: u64,
    /// Bytes sent over the tunnel's link for which no credit has come back yet.
    unacked_out: u64,
}

impl Relay {
    /// Asks the peer on `link` for a tunnel to `to`.
    pub(super) fn dial_through(
        &mut self,
        link: LinkId,
        dial: DialId,
        to: &MachineName,
        connections: &mut Connections,
        cx: &mut Cx,
    ) -> Result<(), DialFailure> {
        if self.is_full(link) {
            return Err(DialFailure::NoAnswer(too_many(cx.state().name())));
        }
        let tunnel = self.open(link, to.clone(), None, connections, cx.state());
        let relay = connections[link].opened.remote;
        cx.env.output(Output::TunnelOpened { tunnel, relay, dial: Some((dial, to.clone())) });
        Ok(())
    }

    /// Handles a `Tunnel` frame: accepts the tunnel, extends it to `to`, or ends it with a reason.
    pub(super) fn on_tunnel(
        &mut self,
        id: TunnelId,
        to: MachineName,
        connections: &mut Connections,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let here = cx.state().name();
        let incoming = &connections[id.link];
        if id.number % 2 == parity(here, &incoming.opened.peer) || self.tunnels.contains_key(&id) {
            return Err(malformed("a tunnel has a number that is not free"));
        }
        let onward_link = connections.direct_link_to(&to).filter(|link| *link != id.link);
        let refusal = match onward_link {
            _ if !incoming.is_direct() => "a tunnel cannot run inside another".into(),
            _ if self.is_full(id.link) => too_many(here),
            _ if to == *here => {
                self.tunnels.insert(id, Tunnel::default());
                let relay = incoming.opened.remote;
                cx.env.output(Output::TunnelOpened { tunnel: id, relay, dial: None });
                return Ok(());
            }
            _ if !cx.env.config.relays => format!("{here} does not relay"),
            None => format!("{here} has no link to {to}"),
            Some(link) if self.is_full(link) => too_many(&to),
            Some(link) => {
                let onward = self.open(link, to, Some(id), connections, cx.state());
                self.tunnels.insert(id, Tunnel { onward: Some(onward), ..Tunnel::default() });
                return Ok(());
            }
        };
        connections
            .send(id.link, &Frame::Piece { number: id.number, piece: TunnelPiece::End(refusal) });
        Ok(())
    }

    /// Handles a `TunnelPiece` frame: checks it against the tunnel's credit, and passes it on.
    pub(super) fn on_piece(
        &mut self,
        id: TunnelId,
        piece: TunnelPiece,
        connections: &mut Connections,
        env: &mut Env,
    ) -> Result<(), Error> {
        // The piece may have crossed this node's `End` on the way.
        let Some(tunnel) = self.tunnels.get_mut(&id) else { return Ok(()) };
        match &piece {
            TunnelPiece::Data(bytes) => {
                tunnel.unacked_in += bytes.len() as u64;
                if bytes.is_empty() || tunnel.unacked_in > TUNNEL_WINDOW_BYTES as u64 {
                    return Err(malformed("a tunnel's data is empty or beyond its window"));
                }
            }
            TunnelPiece::Room(bytes) => {
                let bytes = u64::from(*bytes);
                let mux = connections.mux(id.link);
                let unsent = mux.map_or(0, |mux| mux.outbox.tunnel_data.bytes_of(id.number));
                if bytes == 0 || bytes + unsent > tunnel.unacked_out {
                    return Err(malformed("room for bytes that were not sent"));
                }
                tunnel.unacked_out -= bytes;
            }
            TunnelPiece::End(cause) => {
                self.end(id, cause, connections, env);
                return Ok(());
            }
        }
        let onward = tunnel.onward;
        self.pass_on(id, onward, piece, connections, env);
        Ok(())
    }

    /// Sends a piece over the tunnel's link, unless the tunnel has ended.
    pub(super) fn send_piece(
        &mut self,
        id: TunnelId,
        piece: TunnelPiece,
        connections: &mut Connections,
        env: &mut Env,
    ) {
        let Some(tunnel) = self.tunnels.get_mut(&id) else { return };
        match &piece {
            TunnelPiece::Data(bytes) => tunnel.unacked_out += bytes.len() as u64,
            TunnelPiece::Room(bytes) => {
                tunnel.unacked_in = tunnel.unacked_in.saturating_sub(u64::from(*bytes));
            }
            TunnelPiece::End(_) => {
                self.tunnels.remove(&id);
                for piece in end_waiting_data(id, connections).into_iter().map(TunnelPiece::Data) {
                    connections.send(id.link, &Frame::Piece { number: id.number, piece });
                }
            }
        }
        connections.send_piece(id, piece, env);
    }

    /// Ends every tunnel inside the link to `peer`, which has closed.
    pub(super) fn on_link_down(
        &mut self,
        link: LinkId,
        peer: &MachineName,
        connections: &mut Connections,
        cx: &mut Cx,
    ) {
        for id in self.tunnels_in(link).collect::<Vec<_>>() {
            let cause = format!("the link between {} and {peer} is down", cx.state().name());
            self.end(id, &cause, connections, &mut cx.env);
        }
    }

    /// Numbers a new tunnel inside `link`, and announces it to the peer.
    fn open(
        &mut self,
        link: LinkId,
        to: MachineName,
        onward: Option<TunnelId>,
        connections: &mut Connections,
        state: &State,
    ) -> TunnelId {
        self.numbered += 1;
        let number = 2 * self.numbered + parity(state.name(), &connections[link].opened.peer);
        let id = TunnelId { link, number };
        self.tunnels.insert(id, Tunnel { onward, ..Tunnel::default() });
        connections.send(link, &Frame::Tunnel { number, to });
        id
    }

    /// Forgets a tunnel that has ended on the side of its link, and tells the other side.
    fn end(&mut self, id: TunnelId, cause: &str, connections: &mut Connections, env: &mut Env) {
        if let Some(tunnel) = self.tunnels.remove(&id) {
            end_waiting_data(id, connections);
            self.pass_on(id, tunnel.onward, TunnelPiece::End(one_line(cause)), connections, env);
        }
    }

    /// Hands a piece to the tunnel's other half, or to this node if the tunnel ends here.
    fn pass_on(
        &mut self,
        from: TunnelId,
        onward: Option<TunnelId>,
        piece: TunnelPiece,
        connections: &mut Connections,
        env: &mut Env,
    ) {
        match onward {
            Some(onward) => self.send_piece(onward, piece, connections, env),
            None => env.output(Output::Tunnel { tunnel: from, piece }),
        }
    }

    fn tunnels_in(&self, link: LinkId) -> impl Iterator<Item = TunnelId> {
        let first = TunnelId { link, number: 0 };
        let last = TunnelId { link, number: u64::MAX };
        self.tunnels.range(first..=last).map(|(id, _)| *id)
    }

    fn is_full(&self, link: LinkId) -> bool {
        self.tunnels_in(link).count() >= TUNNELS_PER_LINK
    }

    pub(super) fn check_invariants(&self, connections: &Connections) {
        for (id, tunnel) in &self.tunnels {
            assert!(connections[id.link].link().is_some());
            if let Some(onward) = tunnel.onward {
                assert_eq!(self.tunnels[&onward].onward, Some(*id));
            }
        }
    }
}

/// Removes what an ending tunnel has waiting for the rate cap, and returns what is worth sending.
fn end_waiting_data(id: TunnelId, connections: &mut Connections) -> Vec<Bytes> {
    connections.mux(id.link).map(|mux| mux.outbox.tunnel_data.end(id.number)).unwrap_or_default()
}

/// The parity of the tunnel numbers that `here` chooses. The lower name takes the odd ones, so the
/// two ends of a link never choose the same number.
fn parity(here: &MachineName, peer: &MachineName) -> u64 {
    u64::from(here < peer)
}

fn too_many(name: &MachineName) -> String {
    format!("{name} has {TUNNELS_PER_LINK} relayed links already")
}
