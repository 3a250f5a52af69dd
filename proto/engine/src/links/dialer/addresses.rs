//! Where a peer may be found. An address is only a hint, since TLS checks who answers there.

use waypost_api::{Host, MachineName, PEER_PORT};
use waypost_storage::state::State;

use crate::io::LinkId;
use crate::links::connections::Connections;
use crate::wire::link::Frame;

/// After this many failures at the address that a peer last called from, its name is tried too.
const FAILURES_BEFORE_NAME: u32 = 12;

/// The address for the try that follows this many `failures`, always with a port.
///
/// An address that was set is the only one tried. Otherwise the tries rotate through the address
/// that the peer last called from, a hub's `hint`, and the peer's name.
pub(super) fn address_to_try(
    peer: &MachineName,
    hint: Option<&Host>,
    failures: u32,
    state: &State,
) -> Host {
    let record = state.peers.get(peer).cloned().unwrap_or_default();
    let address = record.address.unwrap_or_else(|| {
        let tries_name = failures >= FAILURES_BEFORE_NAME || record.seen_at.is_none();
        let by_name = tries_name.then(|| name_with_written_port(peer, state));
        let mut known: Vec<Host> =
            [record.seen_at, hint.cloned(), by_name].into_iter().flatten().collect();
        known.dedup();
        known.swap_remove(failures as usize % known.len())
    });
    address.with_port(address.port().or(Some(PEER_PORT)))
}

/// The peer's name, with the port that a sender wrote into a message's address, if one did.
fn name_with_written_port(peer: &MachineName, state: &State) -> Host {
    let host = Host::from(peer.clone());
    let port = state.lanes_to(&host, None).iter().find_map(|lane| state.progress[lane].port);
    host.with_port(port)
}

/// Handles a `Where` frame: tells the peer on `link` the address of `name`, if one is known.
pub(in crate::links) fn answer_where(
    link: LinkId,
    name: MachineName,
    connections: &mut Connections,
    state: &State,
) {
    let Some(record) = state.peers.get(&name).filter(|record| !record.blocked) else { return };
    let Some(address) = record.address.as_ref().or(record.seen_at.as_ref()) else { return };
    // On another machine, a loopback address means something else.
    if !address.is_local() || connections[link].opened.remote.ip().is_loopback() {
        connections.send(link, &Frame::There { name, address: address.clone() });
    }
}
