//! The peers that this node turns to for reaching others: its inviter, and any other whose address
//! was set by hand, while their links are up. They say where a member is, and they relay.
//!
//! An address is only a hint, since TLS checks who answers there.

use waypost_api::{Host, MachineName};

use crate::engine::{Engine, Task};
use crate::io::LinkId;
use crate::wire::link::Frame;

impl Engine {
    /// To be called when the link to `name`, or its address, may have changed.
    pub(super) fn review_hub(&mut self, name: &MachineName) {
        let has_address = self.state.peers.get(name).is_some_and(|record| record.address.is_some());
        if !has_address || self.direct_link_to(name).is_none() {
            self.peers.hubs.remove(name);
        } else if self.peers.hubs.insert(name.clone()) && self.peers.hubs.len() == 1 {
            for name in self.peers.known.keys() {
                self.schedule.now(Task::Peer(name.clone()));
            }
        }
    }

    /// The hub for a peer's next try. The inviter gets every second one, and the others take turns.
    pub(super) fn hub_link(&self, tries: u32) -> Option<LinkId> {
        let (hubs, tries) = (&self.peers.hubs, tries as usize);
        let inviter = self.config.inviter.as_ref().and_then(|(name, _)| hubs.get(name));
        let in_turn = || hubs.iter().nth((tries / 2).checked_rem(hubs.len())?);
        self.direct_link_to(inviter.filter(|_| tries.is_multiple_of(2)).or_else(in_turn)?)
    }

    pub(super) fn on_where(&mut self, link: LinkId, name: MachineName) {
        let record = self.state.peers.get(&name).filter(|record| !record.blocked);
        let address = record.and_then(|record| record.address.clone().or(record.seen_at.clone()));
        // On another machine, a loopback address means something else.
        let is_near = self.peers.links[&link].opened.remote.ip().is_loopback();
        if let Some(address) = address.filter(|address| is_near || !address.is_local()) {
            self.send_frame(link, &Frame::There { name, address });
        }
    }

    pub(super) fn on_there(&mut self, link: LinkId, name: &MachineName, address: Host) {
        let is_hub = self.peers.hubs.contains(&self.peers.links[&link].opened.peer);
        if is_hub && self.is_here(&name.clone().into()) {
            self.drop_alias_of_member(name);
        }
        let Some(peer) = self.peers.known.get_mut(name).filter(|_| is_hub) else { return };
        // Only the first hint ends the back-off, since two hubs may disagree for good.
        if peer.told.replace(address).is_none() {
            self.dial_afresh(name);
        }
    }
}
