//! Storing the terms of links, telling them to peers, and putting them into force.
//!
//! Each end tells the terms that it asks for, and both keep to the stricter. On a new link the terms
//! precede the answer to any lane's `Open`, so no batch leaves before its sender knows them.
//!
//! A relayed link costs bytes on the link that it runs in, so each end also asks for the terms that are
//! in force between itself and the relay.

use waypost_api::{MachineName, Terms};
use waypost_storage::record::Change;
use waypost_storage::state::LinkTerms;

use super::connections::Connections;
use super::peer_records::change_peer;
use crate::cx::{Cx, Task};
use crate::io::{Capability, LinkId};
use crate::wire::link::Frame;

/// Replaces this node's terms for the link to `peer`.
pub(super) fn set_own(peer: &MachineName, own: Terms, connections: &mut Connections, cx: &mut Cx) {
    change_peer(peer, |_| {}, cx);
    let terms = LinkTerms { own, ..cx.state().terms_with(peer) };
    match connections.link_to(peer) {
        Some(link) => tell(link, terms, connections, cx),
        None => _ = store(peer, terms, cx),
    }
}

/// Tells the peer on a new link this node's terms, and puts those that are known into force.
pub(super) fn on_link_up(link: LinkId, connections: &mut Connections, cx: &mut Cx) {
    let mut terms = stored(link, connections, cx);
    let outer = connections.link_around(link);
    terms.inherited = outer.map(|it| stored(it, connections, cx).in_force()).unwrap_or_default();
    // A peer that has gone back to an older release could never take its terms back.
    if !connections[link].has(Capability::Terms) {
        terms.theirs = Terms::default();
    }
    tell(link, terms, connections, cx);
}

/// Takes in the terms that the peer on `link` asks for.
pub(super) fn on_told(link: LinkId, theirs: Terms, connections: &mut Connections, cx: &mut Cx) {
    enforce(link, LinkTerms { theirs, ..stored(link, connections, cx) }, connections, cx);
}

fn stored(link: LinkId, connections: &Connections, cx: &Cx) -> LinkTerms {
    cx.state().terms_with(&connections[link].opened.peer)
}

fn tell(link: LinkId, terms: LinkTerms, connections: &mut Connections, cx: &mut Cx) {
    if connections[link].has(Capability::Terms) {
        connections.send(link, &Frame::Terms(terms.asked()));
    }
    enforce(link, terms, connections, cx);
}

fn enforce(id: LinkId, terms: LinkTerms, connections: &mut Connections, cx: &mut Cx) {
    let link = connections[id].link_mut().expect("only a link has terms");
    link.mux.outbox.set_terms(terms.in_force(), link.capabilities);
    cx.env.schedule.now(Task::Transmit(id));
    if store(&connections[id].opened.peer, terms, cx) {
        for inner in connections.links_inside(id) {
            let inherited = terms.in_force();
            tell(inner, LinkTerms { inherited, ..stored(inner, connections, cx) }, connections, cx);
        }
    }
}

/// Returns whether the terms have changed.
fn store(peer: &MachineName, terms: LinkTerms, cx: &mut Cx) -> bool {
    if terms == cx.state().terms_with(peer) {
        return false;
    }
    cx.storage.record(Change::Terms { name: peer.clone(), terms });
    tracing::info!("the terms of the link to {peer} are now: {}", terms.in_force());
    // Lanes and the dialer read the stored terms, and only need to look again.
    for lane in cx.state().lanes_to(&peer.clone().into(), None) {
        cx.env.schedule.now(Task::Lane(lane));
    }
    cx.env.schedule.now(Task::Dial(peer.clone()));
    cx.env.schedule.now(Task::Watchers);
    true
}
