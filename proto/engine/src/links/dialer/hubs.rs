//! The peers that this node turns to for reaching others. A hub says where a member is, and relays.

use std::collections::BTreeSet;

use waypost_api::MachineName;

use crate::cx::Cx;
use crate::io::LinkId;
use crate::links::connections::Connections;
use crate::links::peer_records::has_set_address;

/// The peers that have a direct link and an address that was set: the inviter, and any that an
/// operator has added.
#[derive(Default)]
pub(super) struct Hubs(BTreeSet<MachineName>);

impl Hubs {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, peer: &MachineName) -> bool {
        self.0.contains(peer)
    }

    /// Adds or removes `peer`, whose link or address may have changed.
    pub(super) fn review(&mut self, peer: &MachineName, connections: &Connections, cx: &Cx) {
        if has_set_address(peer, cx.state()) && connections.direct_link_to(peer).is_some() {
            self.0.insert(peer.clone());
        } else {
            self.0.remove(peer);
        }
    }

    /// The link to the hub for the try that follows this many `failures`. The inviter gets every
    /// second try, and all hubs share the others.
    pub(super) fn link_for_try(
        &self,
        failures: u32,
        connections: &Connections,
        cx: &Cx,
    ) -> Option<LinkId> {
        let inviter = cx.env.config.inviter.as_ref().and_then(|(name, _)| self.0.get(name));
        let hub = match inviter {
            Some(inviter) if failures.is_multiple_of(2) => inviter,
            _ => self.0.iter().nth((failures as usize / 2).checked_rem(self.0.len())?)?,
        };
        connections.direct_link_to(hub)
    }
}
