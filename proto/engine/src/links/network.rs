//! What follows when a link comes up or a connection closes.
//!
//! The handshake decides these things. This module carries them out, so that the table of
//! connections, the dialer and the relay always agree on which links exist.

use std::net::SocketAddr;

use waypost_api::{DialFailure, Host, MachineName, Transport};
use waypost_storage::state::PeerRecord;

use super::connection::{Close, Link};
use super::connections::Connections;
use super::dialer::Dialer;
use super::mux::Mux;
use super::peer_records::{ask_about_own_aliases, change_peer, drop_alias_of_member, is_inviter};
use super::relay::Relay;
use super::revocations::{Gossip, Revocations};
use super::terms;
use crate::cx::{Cx, Event};
use crate::io::{Capabilities, LinkId, LinkOpened, Output};
use crate::wire::link::{Frame, Hello};

/// This node's view of the other members: its connections, and all that depends on them.
#[derive(Default)]
pub(super) struct Network {
    pub(super) connections: Connections,
    pub(super) dialer: Dialer,
    pub(super) relay: Relay,
    pub(super) revocations: Revocations,
    pub(super) gossip: Gossip,
}

impl Network {
    /// Makes the connection `link` the link to its peer, which must have none.
    pub(super) fn bring_up(&mut self, link: LinkId, hello: Hello, cx: &mut Cx) {
        let opened = self.connections[link].opened.clone();
        let peer = &opened.peer;
        let seen_at = self.address_learnt(&opened, &hello);
        let remember = |record: &mut PeerRecord| {
            record.generation = opened.generation;
            record.run = hello.runs.last().map(|epoch| (hello.starts, *epoch));
            record.seen_at = seen_at.or(record.seen_at.take());
        };
        change_peer(peer, remember, cx);

        let capabilities = Capabilities(cx.env.config.capabilities.0 & hello.link.capabilities().0);
        let accepted = Link { hello, capabilities, mux: Mux::new(capabilities), probed_at: None };
        self.connections.promote(link, accepted);
        tracing::info!("linked to {peer} at {} over {}", opened.remote, opened.transport);
        self.dialer.on_link_up(link, &self.connections, cx);

        drop_alias_of_member(peer, cx);
        if is_inviter(peer, cx.state()) {
            ask_about_own_aliases(&mut self.connections, cx);
        }
        terms::on_link_up(link, &mut self.connections, cx);
        self.gossip.on_link_up(link, &self.revocations, &mut self.connections);
        self.connections.ping(link, cx.env.now.steady);
        cx.env.emit(Event::LinkUp { peer: opened.peer, link });
    }

    /// The address at which a new link shows that its peer can be dialled, if it shows one.
    fn address_learnt(&self, opened: &LinkOpened, hello: &Hello) -> Option<Host> {
        if opened.transport == Transport::Relay {
            return None;
        }
        if opened.dial.is_some() {
            return self.dialer.hint_tried(&opened.peer, opened.transport);
        }
        let listens_at = SocketAddr::new(opened.remote.ip().to_canonical(), hello.listen_port);
        listens_at.to_string().parse().ok()
    }

    /// Tells the peer why its connection is about to be closed.
    pub(super) fn say_goodbye(&mut self, id: LinkId, close: &Close) {
        let goodbye = match close {
            Close::Refused(reason) => Frame::Goodbye { refused: true, reason: reason.clone() },
            Close::Ended(reason) => Frame::Goodbye { refused: false, reason: reason.clone() },
        };
        self.connections.send(id, &goodbye);
    }

    /// Has the transport send what is queued, and close.
    pub(super) fn close_transport(&mut self, id: LinkId, cx: &mut Cx) {
        self.connections.flush(id, cx);
        cx.env.output(Output::CloseLink { link: id });
    }

    /// Forgets a connection whose transport has closed. If it was a link, returns the peer.
    pub(super) fn tear_down(
        &mut self,
        id: LinkId,
        why: DialFailure,
        cx: &mut Cx,
    ) -> Option<MachineName> {
        let closed = self.connections.remove(id)?;
        let peer = &closed.opened.peer;
        if closed.link().is_none() {
            if let Some(dial) = closed.opened.dial {
                self.dialer.fail_try(peer, dial, why, &self.connections, cx);
            }
            return None;
        }
        if let DialFailure::NoAnswer(cause) = &why {
            tracing::info!("the link to {peer} is down: {cause}");
        }
        self.gossip.on_link_down(id);
        self.relay.on_link_down(id, peer, &mut self.connections, cx);
        self.dialer.on_link_down(&closed, why, &self.connections, cx);
        cx.env.emit(Event::LinkDown { peer: peer.clone(), link: id });
        Some(closed.opened.peer)
    }
}
