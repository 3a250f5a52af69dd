//! When and where to dial.
//!
//! QUIC is tried first. If it has not connected a moment later, TCP is tried beside it, and a link
//! over TCP goes on trying QUIC. If neither connects, a hub is asked to relay, and a relayed link
//! goes on trying both. Each transport backs off by itself.

mod addresses;
mod attempts;
mod backoff;
mod demand;
mod hubs;

use std::collections::BTreeMap;

use addresses::address_to_try;
pub(super) use addresses::answer_where;
use attempts::{Attempts, TRANSPORTS};
use backoff::JITTER_PERCENT;
use demand::Demand;
use hubs::Hubs;
use waypost_api::{DialFailure, Host, MachineName, Period, Timestamp, Transport, WaitReason};
use waypost_storage::SteadyTime;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::{PeerRecord, State};

use super::connection::Connection;
use super::connections::Connections;
use super::peer_records::{
    change_peer, drop_alias_of_member, has_set_address, is_blocked, is_inviter,
};
use super::relay::Relay;
use crate::cx::{Cx, Env, Task};
use crate::directory;
use crate::io::{DialId, LinkId, LinkOpened, Output};
use crate::wire::link::Frame;

/// The gap between the dials with which a starting node announces itself.
const ANNOUNCEMENT_GAP: Period = Period(2);
/// A link that has lasted this long has proved its address, so the back-off starts over.
const PROVEN_AFTER: Period = Period::seconds(2);

/// Decides which peers to dial, and remembers why dialling has failed.
#[derive(Default)]
pub(super) struct Dialer {
    /// The peers that this run has dialled, linked to, or been asked to reach.
    peers: BTreeMap<MachineName, Peer>,
    /// The dials for which the network has reported neither a connection nor a failure.
    pending: BTreeMap<DialId, MachineName>,
    dials_made: u64,
    hubs: Hubs,
    demand: Demand,
}

#[derive(Default)]
struct Peer {
    /// When the link last came up or went down, or else when the peer was first dialled.
    since: Option<Timestamp>,
    /// When to dial the peer once, to announce that this node has started.
    announce_at: Option<SteadyTime>,
    /// The lane that last asked for a link.
    asking_lane: Option<BacklogId>,
    /// Where a hub says the peer is.
    hint: Option<Host>,
    attempts: Attempts,
}

impl Dialer {
    /// Plans one dial to each peer with a known address, so that peers with messages for this node
    /// need not wait out their back-off.
    pub(super) fn start(&mut self, cx: &mut Cx) {
        if let Some((inviter, address)) = cx.env.config.inviter.clone()
            && inviter != *cx.state().name()
            && !is_inviter(&inviter, cx.state())
        {
            let make_inviter = |record: &mut PeerRecord| {
                record.inviter = true;
                record.address = Some(address);
            };
            change_peer(&inviter, make_inviter, cx);
        }
        let mut at = cx.env.now.steady;
        for (name, record) in &cx.storage.state().peers {
            if record.address.is_some() || record.seen_at.is_some() {
                self.peer(name).announce_at = Some(at);
                cx.env.schedule.at(at, Task::Dial(name.clone()));
                at = at + ANNOUNCEMENT_GAP;
            }
        }
    }

    fn peer(&mut self, name: &MachineName) -> &mut Peer {
        self.peers.entry(name.clone()).or_default()
    }

    pub(super) fn known_peers(&self) -> impl Iterator<Item = &MachineName> {
        self.peers.keys()
    }

    pub(super) fn since(&self, name: &MachineName) -> Option<Timestamp> {
        self.peers.get(name)?.since
    }

    pub(super) fn hint(&self, name: &MachineName) -> Option<&Host> {
        self.peers.get(name)?.hint.as_ref()
    }

    /// The hub's hint, if the last try on `transport` was made there.
    pub(super) fn hint_tried(&self, name: &MachineName, transport: Transport) -> Option<Host> {
        let peer = self.peers.get(name)?;
        peer.hint.clone().filter(|hint| peer.attempts[transport].address.as_ref() == Some(hint))
    }

    pub(super) fn forget(&mut self, name: &MachineName) {
        self.peers.remove(name);
    }

    /// Forgets the back-off and the tries under way, as after a change of address.
    pub(super) fn dial_afresh(&mut self, name: &MachineName, env: &mut Env) {
        self.peer(name).attempts = Attempts::default();
        env.schedule.now(Task::Dial(name.clone()));
    }

    pub(super) fn on_link_needed(&mut self, name: MachineName, lane: BacklogId, env: &mut Env) {
        self.peer(&name).asking_lane = Some(lane);
        env.schedule.now(Task::Dial(name));
    }

    /// Whether a remote call to the peer is unanswered.
    pub(super) fn has_open_calls(&self, name: &MachineName) -> bool {
        self.demand.has_open_calls(name)
    }

    pub(super) fn demand_mut(&mut self) -> &mut Demand {
        &mut self.demand
    }

    /// Handles a `There` frame, in which the peer `from` says that `name` is at `address`.
    pub(super) fn on_there(
        &mut self,
        from: &MachineName,
        name: &MachineName,
        address: Host,
        cx: &mut Cx,
    ) {
        if !self.hubs.contains(from) {
            return;
        }
        if directory::is_here(&name.clone().into(), cx) {
            drop_alias_of_member(name, cx);
        }
        let Some(peer) = self.peers.get_mut(name) else { return };
        // Only the first hint ends the back-off, since two hubs may disagree for good.
        if peer.hint.replace(address).is_none() {
            self.dial_afresh(name, &mut cx.env);
        }
    }

    /// Makes the tries that are due for a peer, and sets the alarm for the next.
    pub(super) fn dial_if_due(
        &mut self,
        name: &MachineName,
        connections: &mut Connections,
        relay: &mut Relay,
        cx: &mut Cx,
    ) {
        let now = cx.env.now.steady;
        self.review_hub(name, connections, cx);
        let peer = self.peer(name);
        let asking_lane = peer.asking_lane;
        let announces = peer.announce_at.take_if(|at| *at <= now).is_some();
        if let Some(at) = peer.announce_at {
            cx.env.schedule.at(at, Task::Dial(name.clone()));
        }
        if announces
            && peer.attempts[Transport::Quic].dial.is_none()
            && connections.link_to(name).is_none()
            && !is_blocked(name, cx.state())
        {
            self.dial(name, Transport::Quic, connections, relay, cx);
        }
        let longest =
            self.demand.longest_pause(name, asking_lane, self.peers.len(), connections, cx);
        let Some(longest) = longest else { return };
        for transport in TRANSPORTS {
            match self.next_try(name, transport, longest, connections) {
                Some(at) if at <= now => self.dial(name, transport, connections, relay, cx),
                Some(at) => cx.env.schedule.at(at, Task::Dial(name.clone())),
                None => {}
            }
        }
    }

    /// When the peer is dialled next, on any transport.
    pub(super) fn next_dial(
        &self,
        name: &MachineName,
        likely_lane: Option<BacklogId>,
        connections: &Connections,
        cx: &Cx,
    ) -> Option<SteadyTime> {
        let longest =
            self.demand.longest_pause(name, likely_lane, self.peers.len(), connections, cx)?;
        let next_try = |transport| self.next_try(name, transport, longest, connections);
        TRANSPORTS.into_iter().filter_map(next_try).min()
    }

    fn next_try(
        &self,
        name: &MachineName,
        transport: Transport,
        longest: Period,
        connections: &Connections,
    ) -> Option<SteadyTime> {
        let would_help = match transport {
            Transport::Quic => true,
            Transport::Tcp => connections.direct_link_to(name).is_none(),
            Transport::Relay => connections.link_to(name).is_none() && !self.hubs.is_empty(),
        };
        if !would_help {
            return None;
        }
        self.peers.get(name)?.attempts.next_try(transport, longest)
    }

    fn dial(
        &mut self,
        name: &MachineName,
        transport: Transport,
        connections: &mut Connections,
        relay: &mut Relay,
        cx: &mut Cx,
    ) {
        self.dials_made += 1;
        let dial = DialId(self.dials_made);
        self.pending.insert(dial, name.clone());

        let peer = self.peer(name);
        peer.since.get_or_insert(cx.env.now.wall);
        let attempt = &mut peer.attempts[transport];
        let failures = attempt.backoff.failures();
        let address = address_to_try(name, peer.hint.as_ref(), failures, cx.state());
        attempt.dial = Some(dial);
        attempt.address = Some(address.clone());
        attempt.backoff.record_try(cx.env.now.steady);

        let hub = self.hubs.link_for_try(failures, connections, cx);
        // A TCP try runs beside a QUIC try, which has asked the hub already.
        if let Some(hub) = hub
            && transport != Transport::Tcp
            && !has_set_address(name, cx.state())
        {
            connections.send(hub, &Frame::Where(name.clone()));
        }
        match hub {
            Some(hub) if transport == Transport::Relay => {
                if let Err(failure) = relay.dial_through(hub, dial, name, connections, cx) {
                    self.on_dial_failed(dial, failure, connections, cx);
                }
            }
            _ => cx.env.output(Output::Dial { dial, peer: name.clone(), address, transport }),
        }
    }

    /// The network has connected a dial. The try goes on until the handshake has ended.
    pub(super) fn on_dial_connected(&mut self, dial: DialId) {
        self.pending.remove(&dial);
    }

    pub(super) fn on_dial_failed(
        &mut self,
        dial: DialId,
        failure: DialFailure,
        connections: &Connections,
        cx: &mut Cx,
    ) {
        if let Some(name) = self.pending.remove(&dial) {
            self.fail_try(&name, dial, failure, connections, cx);
        }
    }

    /// Counts a try as failed, whether it never connected or closed during the handshake.
    pub(super) fn fail_try(
        &mut self,
        name: &MachineName,
        dial: DialId,
        failure: DialFailure,
        connections: &Connections,
        cx: &mut Cx,
    ) {
        if let Some(transport) = self.end_try(name, dial) {
            self.count_failure(name, transport, Some(failure), connections, cx);
            cx.env.schedule.now(Task::Dial(name.clone()));
        }
    }

    /// Returns the try's transport, unless the try has been forgotten in the meantime.
    fn end_try(&mut self, name: &MachineName, dial: DialId) -> Option<Transport> {
        let attempts = &mut self.peers.get_mut(name)?.attempts;
        let transport = attempts.transport_of(dial)?;
        attempts[transport].dial = None;
        Some(transport)
    }

    pub(super) fn on_link_up(&mut self, link: LinkId, connections: &Connections, cx: &mut Cx) {
        let LinkOpened { peer: name, dial, .. } = &connections[link].opened;
        if let Some(dial) = dial {
            self.end_try(name, *dial);
        }
        let peer = self.peer(name);
        peer.since = Some(cx.env.now.wall);
        // The back-off stays until the link has lasted, or one that breaks at once would be redialled
        // without a pause.
        peer.attempts.forget_causes();
        self.review_hub(name, connections, cx);
        cx.env.schedule.now(Task::Dial(name.clone()));
    }

    /// Starts the back-off after the link `closed`, which `connections` no longer holds.
    pub(super) fn on_link_down(
        &mut self,
        closed: &Connection,
        why: DialFailure,
        connections: &Connections,
        cx: &mut Cx,
    ) {
        let LinkOpened { peer: name, transport, .. } = &closed.opened;
        self.review_hub(name, connections, cx);
        let peer = self.peer(name);
        peer.since = Some(cx.env.now.wall);
        peer.attempts.forget_causes();
        if cx.env.now.steady >= closed.opened_at + PROVEN_AFTER {
            peer.attempts.reset_backoff();
        }
        // Only a refusal says anything about the next try.
        let refusal = matches!(why, DialFailure::Untrusted(_)).then_some(why);
        if *transport != Transport::Quic {
            self.count_failure(name, *transport, refusal.clone(), connections, cx);
        }
        self.count_failure(name, Transport::Quic, refusal, connections, cx);
        cx.env.schedule.now(Task::Dial(name.clone()));
    }

    fn count_failure(
        &mut self,
        name: &MachineName,
        transport: Transport,
        failure: Option<DialFailure>,
        connections: &Connections,
        cx: &mut Cx,
    ) {
        let was_reported = self.obstacle(name, connections, cx.state()).is_some();
        let attempt = &mut self.peer(name).attempts[transport];
        attempt.backoff.record_failure(cx.env.now.steady, cx.env.rng.u64(JITTER_PERCENT));
        attempt.failure = failure;
        if !was_reported && let Some(reason) = self.obstacle(name, connections, cx.state()) {
            tracing::warn!("{reason}");
        }
        // A client may wait for its messages to be either delivered or blocked.
        cx.env.schedule.now(Task::Watchers);
    }

    /// Why there is no link to the peer, or `None` if there is one.
    pub(super) fn why_unlinked(
        &self,
        name: &MachineName,
        connections: &Connections,
        state: &State,
    ) -> Option<WaitReason> {
        if is_blocked(name, state) {
            return Some(WaitReason::Blocked { peer: name.clone() });
        }
        if connections.link_to(name).is_some() {
            return None;
        }
        Some(match self.peers.get(name) {
            Some(peer) => peer.attempts.wait_reason(name.clone()),
            None => WaitReason::Connecting { peer: name.clone() },
        })
    }

    /// Like [`Self::why_unlinked`], but only for a reason that is more than a connection under way.
    fn obstacle(
        &self,
        name: &MachineName,
        connections: &Connections,
        state: &State,
    ) -> Option<WaitReason> {
        self.why_unlinked(name, connections, state).filter(|reason| reason.state().is_blocked())
    }

    /// Updates the hubs. The first hub makes relaying possible, so every peer is looked at again.
    fn review_hub(&mut self, name: &MachineName, connections: &Connections, cx: &mut Cx) {
        let had_none = self.hubs.is_empty();
        self.hubs.review(name, connections, cx);
        if had_none && !self.hubs.is_empty() {
            for peer in self.peers.keys() {
                cx.env.schedule.now(Task::Dial(peer.clone()));
            }
        }
    }
}
