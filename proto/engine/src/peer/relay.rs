//! Tunnels: a stream between two members, inside their links to a third.
//!
//! The two ends run TLS through it and use it like any other connection, so the relay sees only
//! ciphertext and stores nothing. Each end gives the other room for what it has taken in. The relay
//! holds both to that, which bounds what a slow end can make it keep.

use std::collections::BTreeMap;

use waypost_api::text::one_line;
use waypost_api::wire::malformed;
use waypost_api::{DialFailure, Error, MachineName, Transport};

use crate::engine::Engine;
use crate::io::{DialId, LinkId, Output, Piece, TUNNEL_WINDOW_BYTES, TunnelId};
use crate::wire::link::Frame;

const TUNNELS_PER_LINK: usize = 1024;

#[derive(Default)]
pub(super) struct Tunnels {
    open: BTreeMap<TunnelId, Tunnel>,
    opened: u64,
}

#[derive(Default)]
struct Tunnel {
    /// Where it goes on, unless it ends in this node.
    onward: Option<TunnelId>,
    /// Bytes that came over its link, and that went, for which no room has been given back.
    came: u64,
    went: u64,
}

impl Tunnels {
    fn on(&self, link: LinkId) -> impl Iterator<Item = TunnelId> {
        let [first, last] = [0, u64::MAX].map(|number| TunnelId { link, number });
        self.open.range(first..=last).map(|(id, _)| *id)
    }
}

impl Engine {
    /// Of the two sides of a link, the lower name numbers its tunnels odd and the other even.
    fn own_parity(&self, link: LinkId) -> u64 {
        u64::from(*self.state.name() < self.peers.links[&link].opened.peer)
    }

    fn is_direct(&self, link: LinkId) -> bool {
        self.peers.links[&link].opened.transport != Transport::Relay
    }

    pub(super) fn direct_link_to(&self, name: &MachineName) -> Option<LinkId> {
        self.link_to(name).filter(|link| self.is_direct(*link))
    }

    fn has_room_for_tunnel(&self, link: LinkId) -> bool {
        self.peers.tunnels.on(link).count() < TUNNELS_PER_LINK
    }

    fn new_tunnel(&mut self, link: LinkId, onward: Option<TunnelId>) -> TunnelId {
        self.peers.tunnels.opened += 1;
        let id = TunnelId { link, number: 2 * self.peers.tunnels.opened + self.own_parity(link) };
        self.peers.tunnels.open.insert(id, Tunnel { onward, ..Tunnel::default() });
        id
    }

    /// Asks the peer on `link` for a tunnel to `to`.
    pub(super) fn dial_through(&mut self, link: LinkId, dial: DialId, to: &MachineName) {
        if !self.has_room_for_tunnel(link) {
            return self.on_dial_failed(dial, DialFailure::NoAnswer(too_many(self.state.name())));
        }
        let tunnel = self.new_tunnel(link, None);
        self.send_frame(link, &Frame::Tunnel { number: tunnel.number, to: to.clone() });
        let (relay, dial) = (self.peers.links[&link].opened.remote, Some((dial, to.clone())));
        self.outputs.push_back(Output::TunnelOpened { tunnel, relay, dial });
    }

    pub(super) fn on_tunnel(&mut self, id: TunnelId, to: MachineName) -> Result<(), Error> {
        if id.number % 2 == self.own_parity(id.link) || self.peers.tunnels.open.contains_key(&id) {
            return Err(malformed("a tunnel has a number that is not free"));
        }
        let here = self.state.name().clone();
        let way_on = self.direct_link_to(&to).filter(|link| *link != id.link);
        let refusal = match way_on {
            _ if !self.is_direct(id.link) => "a tunnel cannot run inside another".into(),
            _ if !self.has_room_for_tunnel(id.link) => too_many(&here),
            _ if to == here => {
                self.peers.tunnels.open.insert(id, Tunnel::default());
                let relay = self.peers.links[&id.link].opened.remote;
                self.outputs.push_back(Output::TunnelOpened { tunnel: id, relay, dial: None });
                return Ok(());
            }
            _ if !self.config.relays => format!("{here} does not relay"),
            None => format!("{here} has no link to {to}"),
            Some(link) if !self.has_room_for_tunnel(link) => too_many(&to),
            Some(link) => {
                let onward = self.new_tunnel(link, Some(id));
                let tunnel = Tunnel { onward: Some(onward), ..Tunnel::default() };
                self.peers.tunnels.open.insert(id, tunnel);
                self.send_frame(link, &Frame::Tunnel { number: onward.number, to });
                return Ok(());
            }
        };
        self.send_frame(id.link, &Frame::Piece { number: id.number, piece: Piece::End(refusal) });
        Ok(())
    }

    /// A piece has come over the tunnel's link.
    pub(super) fn on_piece(&mut self, id: TunnelId, mut piece: Piece) -> Result<(), Error> {
        // It may have crossed the tunnel's end.
        let Some(tunnel) = self.peers.tunnels.open.get_mut(&id) else { return Ok(()) };
        let onward = tunnel.onward;
        match &mut piece {
            Piece::Data(bytes) => {
                tunnel.came += bytes.len() as u64;
                if bytes.is_empty() || tunnel.came > TUNNEL_WINDOW_BYTES as u64 {
                    return Err(malformed("a tunnel's data is empty or beyond its window"));
                }
            }
            Piece::Room(bytes) => {
                let left = tunnel.went.checked_sub(u64::from(*bytes)).filter(|_| *bytes > 0);
                tunnel.went = left.ok_or_else(|| malformed("room for bytes that were not sent"))?;
            }
            Piece::End(cause) => {
                *cause = one_line(cause);
                self.peers.tunnels.open.remove(&id);
            }
        }
        match onward {
            Some(onward) => self.send_piece(onward, piece),
            None => self.outputs.push_back(Output::Tunnel { tunnel: id, piece }),
        }
        Ok(())
    }

    pub(crate) fn send_piece(&mut self, id: TunnelId, piece: Piece) {
        let Some(tunnel) = self.peers.tunnels.open.get_mut(&id) else { return };
        match &piece {
            Piece::Data(bytes) => tunnel.went += bytes.len() as u64,
            Piece::Room(bytes) => tunnel.came = tunnel.came.saturating_sub(u64::from(*bytes)),
            Piece::End(_) => drop(self.peers.tunnels.open.remove(&id)),
        }
        self.send_frame(id.link, &Frame::Piece { number: id.number, piece });
    }

    /// The link to `peer` has ended, and with it every tunnel inside.
    pub(super) fn end_tunnels(&mut self, link: LinkId, peer: &MachineName) {
        for id in self.peers.tunnels.on(link).collect::<Vec<_>>() {
            let cause = format!("the link between {} and {peer} is down", self.state.name());
            // An end is never refused.
            let _ = self.on_piece(id, Piece::End(cause));
        }
    }
}

fn too_many(name: &MachineName) -> String {
    format!("{name} has {TUNNELS_PER_LINK} relayed links already")
}
