//! Other machines: their names, dialling them, and the one link to each.

mod calls;
mod captured_names;
mod channel;
mod clocks;
mod dialling;
mod enrolment;
mod grants;
mod groups;
mod guests;
mod handshake;
mod hubs;
mod names;
mod ping;
mod relay;
mod revocations;
mod session;

use std::collections::{BTreeMap, BTreeSet};

use calls::Calls;
use dialling::Peer;
pub(crate) use names::Target;
use relay::Tunnels;
use revocations::Revocations;
use session::Session;

use crate::io::{DialId, LinkId};
use waypost_api::MachineName;

/// What a restart forgets about the peers.
#[derive(Default)]
pub(crate) struct Peers {
    known: BTreeMap<MachineName, Peer>,
    pub(crate) links: BTreeMap<LinkId, Session>,
    /// Links with something to hand to the network.
    grants: grants::Grants,
    unflushed: BTreeSet<LinkId>,
    dials: BTreeMap<DialId, MachineName>,
    dialled: u64,
    calls: Calls,
    guests_met: u64,
    hubs: BTreeSet<MachineName>,
    tunnels: Tunnels,
    revocations: Revocations,
}
