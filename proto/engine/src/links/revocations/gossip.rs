//! Bringing each linked peer's list of revocations up to date.
//!
//! Both ends of a new link send their list's digest.
//!
//! | the peer's digest | this node sends |
//! |---|---|
//! | is one that this node's list has had | the entries that it has learnt since then |
//! | is unknown, and the peer knows this node's | nothing, since the peer is ahead |
//! | is unknown, and the peer does not know this node's, or cannot say | its whole list |
//!
//! After that it sends each new entry, except to the peer from which that came.

use std::collections::BTreeMap;

use waypost_api::Period;
use waypost_storage::SteadyTime;

use super::list::Revocations;
use crate::cx::{Env, Task};
use crate::io::{Capability, LinkId};
use crate::links::connections::Connections;
use crate::wire::link::Frame;

/// This many entries fit in a frame, even with the longest names.
const ENTRIES_PER_FRAME: usize = 1000;
/// While machines enrol, a hub tells at most a hundred members a second, as each rewrites its file.
const PAUSE_PER_LINK: Period = Period(10);
const LONGEST_PAUSE: Period = Period(30_000);

/// What each linked peer has been told.
///
/// Invariant: `peers` has exactly the links that are up.
#[derive(Default)]
pub(in crate::links) struct Gossip {
    peers: BTreeMap<LinkId, Peer>,
    /// Used invitations are gathered until this time, and then sent together.
    paused_until: Option<SteadyTime>,
}

struct Peer {
    /// The peer needs none of the list's entries before this position.
    told: usize,
    /// The peer's digest is not one that this node's list has had.
    has_unknown_digest: bool,
}

impl Gossip {
    /// Starts the comparison of lists.
    pub(in crate::links) fn on_link_up(
        &mut self,
        link: LinkId,
        list: &Revocations,
        connections: &mut Connections,
    ) {
        self.peers.insert(link, Peer { told: list.end(), has_unknown_digest: false });
        connections.send(link, &Frame::RevokedDigest(list.digest()));
    }

    pub(in crate::links) fn on_link_down(&mut self, link: LinkId) {
        self.peers.remove(&link);
    }

    pub(in crate::links) fn on_digest(
        &mut self,
        link: LinkId,
        digest: u64,
        list: &Revocations,
        connections: &mut Connections,
    ) {
        let Some(peer) = self.peers.get_mut(&link) else { return };
        match list.position_of(digest) {
            Some(position) => peer.tell_from(position, link, list, connections),
            None if connections[link].has(Capability::RevocationCatchUp) => {
                peer.has_unknown_digest = true;
                connections.send(link, &Frame::RevokedDigestUnknown);
            }
            None => peer.tell_from(0, link, list, connections),
        }
    }

    /// The peer does not know this node's digest. Its own digest has come before this frame.
    pub(in crate::links) fn on_digest_unknown(
        &mut self,
        link: LinkId,
        list: &Revocations,
        connections: &mut Connections,
    ) {
        if let Some(peer) = self.peers.get_mut(&link)
            && std::mem::take(&mut peer.has_unknown_digest)
        {
            peer.tell_from(0, link, list, connections);
        }
    }

    /// Sends every peer the entries that it has not been told.
    pub(in crate::links) fn spread(&mut self, list: &Revocations, connections: &mut Connections) {
        for (link, peer) in &mut self.peers {
            peer.tell_from(peer.told, *link, list, connections);
        }
    }

    /// Like [`Self::spread`], unless that was done a moment ago; then it is done after a pause.
    pub(in crate::links) fn spread_in_batches(
        &mut self,
        list: &Revocations,
        connections: &mut Connections,
        env: &mut Env,
    ) {
        let now = env.now.steady;
        if let Some(until) = self.paused_until.filter(|until| now < *until) {
            return env.schedule.at(until, Task::SpreadRevocations);
        }
        let pause = (PAUSE_PER_LINK.0 * self.peers.len() as u64).min(LONGEST_PAUSE.0);
        self.paused_until = Some(now + Period(pause));
        self.spread(list, connections);
    }

    pub(in crate::links) fn check_invariants(&self, connections: &Connections) {
        let links = connections.ids().into_iter().filter(|id| connections[*id].link().is_some());
        assert!(links.eq(self.peers.keys().copied()));
    }
}

impl Peer {
    /// Sends the entries from `position` on, and any earlier ones that the peer has not been told.
    fn tell_from(
        &mut self,
        position: usize,
        link: LinkId,
        list: &Revocations,
        connections: &mut Connections,
    ) {
        for entries in list.news_for(link, position.min(self.told)).chunks(ENTRIES_PER_FRAME) {
            connections.send(link, &Frame::Revoked(entries.to_vec()));
        }
        self.told = list.end();
    }
}
