//! Puts the node's settings into force, at the start and at each reload.
//!
//! Nothing here can fail. The node has checked the whole file before, so a bad one changes nothing.
//! What the file no longer declares stays as it is.

use std::collections::BTreeMap;

use waypost_api::MachineName;

use super::peers;
use crate::cx::Cx;
use crate::directory;
use crate::io::{Config, DeclaredPeer};
use crate::links::{Links, change_peer};
use crate::queues::Queues;
use crate::receivers::Receivers;

/// Goes on under `config`. Links, clients and leases stay as they are.
pub(crate) fn reload(
    config: Config,
    queues: &mut Queues,
    receivers: &mut Receivers,
    links: &mut Links,
    cx: &mut Cx,
) {
    let former = cx.reconfigure(config);
    if let Some((hub, address)) = cx.env.config.inviter.clone()
        && former.inviter != cx.env.config.inviter
        && hub != *cx.state().name()
    {
        peers::store_address(&hub, Some(address), links, cx);
    }
    queues.declare(cx);
    declare_groups_and_peers(links, cx);
    // A limit may have been raised.
    receivers.on_space_changed(cx);
}

/// Gives the groups and the peers in the settings file what it declares for them.
pub(crate) fn declare_groups_and_peers(links: &mut Links, cx: &mut Cx) {
    directory::declare_groups(cx);
    let declared: BTreeMap<MachineName, DeclaredPeer> =
        directory::declared_peers(cx).map(|(name, peer)| (name, peer.clone())).collect();
    for (name, peer) in declared {
        declare_peer(&name, peer, links, cx);
    }
}

fn declare_peer(name: &MachineName, declared: DeclaredPeer, links: &mut Links, cx: &mut Cx) {
    change_peer(name, |_| {}, cx);
    // The terms come first, so that the dial to a new address already keeps to them.
    if let Some(terms) = declared.terms.filter(|terms| *terms != cx.state().terms_with(name).own) {
        links.set_terms(name, terms, cx);
    }
    let present = &cx.state().peers[name].address;
    if declared.address.is_some() && declared.address != *present {
        if let Some(present) = present {
            tracing::warn!(
                "peer {name} was at {present}, and now gets the address in waypost.toml"
            );
        }
        peers::store_address(name, declared.address, links, cx);
    }
}
