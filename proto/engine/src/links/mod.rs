//! Reaching other machines: dialling them, and keeping one link to each.
//!
//! A *connection* is a transport (QUIC, TCP or a relayed tunnel) whose peer TLS has authenticated.
//! The *link* is the one connection to a peer that the handshake has accepted. Other parts see only
//! links, and learn of them by [`Event::LinkUp`](crate::cx::Event::LinkUp) and `LinkDown`.
//!
//! | module | job |
//! |---|---|
//! | [`frames`] | hands each received frame to the module that it concerns |
//! | [`handshake`] | chooses which connection becomes the link; enrols new members |
//! | [`network`] | carries out a link's beginning and a connection's end |
//! | [`dialer`] | decides when and where to dial |
//! | [`relay`] | carries tunnels between members that cannot reach each other |
//! | [`revocations`] | keeps and spreads the list of revoked keys |
//! | [`connections`], [`connection`], [`liveness`] | the open connections, their phases and pings |
//! | [`terms`] | stores, tells and enforces the terms of links |
//! | [`mux`] | shares a link's stream between lanes and calls, with flow control |
//!
//! `docs/link-protocol.md` describes the frames.

mod connection;
mod connections;
mod dialer;
mod frames;
mod handshake;
mod liveness;
mod mux;
mod network;
mod peer_records;
mod relay;
mod revocations;
mod terms;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use connection::{Close, Connection, Phase};
pub(crate) use frames::RoutedFrame;
use handshake::{Handshake, blocked_reason};
use liveness::{Sign, Watch};
use mux::{AckDue, LinkCredit};
pub(crate) use mux::{Part, ReceivedParcel};
use network::Network;
pub(crate) use peer_records::change_peer;
use peer_records::{ask_about_own_aliases, is_inviter};
use waypost_api::text::one_line;
use waypost_api::wire::Pieces;
use waypost_api::{DialFailure, Error, Host, MachineName, Period, Terms, Timestamp, WaitReason};
use waypost_storage::Step;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;

use crate::cx::{Cx, Event, Task};
use crate::directory;
use crate::io::{
    Capabilities, Capability, Config, DialId, EnrolmentEvent, LinkId, LinkOpened, Revocation,
    RevocationSource, Traffic, TunnelId, TunnelPiece,
};
use crate::wire::link::{BatchLimit, Frame, Parcel};

/// All connections to other machines. None of it survives a restart.
///
/// Any method may be given the id of a connection that has closed, and then does nothing.
pub(crate) struct Links {
    handshake: Handshake,
    network: Network,
    credit: LinkCredit,
    /// The bytes exchanged with each peer in this run.
    traffic: BTreeMap<MachineName, Traffic>,
}

impl Links {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            handshake: Handshake::new(config.claim.clone()),
            network: Network::default(),
            credit: LinkCredit::default(),
            traffic: BTreeMap::new(),
        }
    }

    /// Takes in the stored revocations and the invitation's terms, and plans a dial to each known peer.
    pub(crate) fn start(&mut self, cx: &mut Cx) {
        self.network.revocations.merge(std::mem::take(&mut cx.env.config.revocations), None);
        if let Some((inviter, _)) = cx.env.config.inviter.clone()
            && !cx.env.config.invited_terms.is_empty()
            && inviter != *cx.state().name()
            && !is_inviter(&inviter, cx.state())
        {
            self.set_terms(&inviter, cx.env.config.invited_terms, cx);
        }
        self.network.dialer.start(cx);
    }

    /// Replaces this node's terms for the link to `peer`.
    pub(crate) fn set_terms(&mut self, peer: &MachineName, own: Terms, cx: &mut Cx) {
        terms::set_own(peer, own, &mut self.network.connections, cx);
    }

    /// Says goodbye on every connection.
    pub(crate) fn stop(&mut self, cx: &mut Cx) {
        self.spread_revocations();
        let reason = format!("{} has stopped", cx.state().name());
        for id in self.network.connections.ids() {
            self.close(id, Close::Ended(reason.clone()), cx);
        }
    }

    /// Hands the frames of this turn to the network.
    pub(crate) fn flush(&mut self, cx: &mut Cx) {
        self.network.connections.flush_all(cx);
    }

    // Inputs from the node around the engine.

    /// Begins the handshake on a new connection.
    pub(crate) fn on_opened(&mut self, id: LinkId, opened: LinkOpened, cx: &mut Cx) {
        if let Some(dial) = opened.dial {
            self.network.dialer.on_dial_connected(dial);
        }
        let connection = Connection::new(opened, cx.env.now.steady);
        cx.env.schedule.at(connection.liveness.next_check(Watch::Busy), Task::Liveness(id));
        self.network.connections.insert(id, connection);
        self.handshake.greet(id, &mut self.network, cx);
    }

    /// Handles a received frame, or returns it if it concerns a lane or is a part of a parcel.
    pub(crate) fn on_frame(
        &mut self,
        id: LinkId,
        frame: Bytes,
        cx: &mut Cx,
    ) -> Option<RoutedFrame> {
        let received = frames::receive(id, frame, &mut self.handshake, &mut self.network, cx);
        received.unwrap_or_else(|error| {
            self.close_for_protocol_error(id, &error, cx);
            None
        })
    }

    /// The next frame that was held back until its connection became a link. The engine passes each
    /// to [`Self::on_frame`] when no event is pending, so that every part has heard of the link, and
    /// before any new input, so that the link's frames stay in order.
    pub(crate) fn next_held_frame(&mut self) -> Option<(LinkId, Bytes)> {
        self.handshake.next_released_frame()
    }

    /// Forgets a connection whose transport has ended.
    pub(crate) fn on_closed(&mut self, id: LinkId, cause: &str, cx: &mut Cx) {
        let why = DialFailure::NoAnswer(one_line(cause));
        self.handshake.on_closed(id, why, &mut self.network, cx);
    }

    /// Goes on sending, now that the link's last part has been compressed to `bytes`.
    pub(crate) fn on_compressed(&mut self, link: LinkId, bytes: u64, cx: &mut Cx) {
        if let Some(mux) = self.network.connections.mux(link) {
            mux.outbox.on_compressed(bytes, cx.env.now.steady);
            cx.env.schedule.now(Task::Transmit(link));
        }
    }

    pub(crate) fn on_traffic(&mut self, peer: MachineName, more: Traffic) {
        let total = self.traffic.entry(peer).or_default();
        total.sent += more.sent;
        total.received += more.received;
    }

    /// Notes the round trip that the connection's transport has measured.
    pub(crate) fn on_round_trip(&mut self, id: LinkId, round_trip: Period, cx: &mut Cx) {
        if let Some(connection) = self.network.connections.get_mut(id) {
            connection.transport_round_trip = Some(round_trip);
            cx.env.emit(Event::RoundTrip { link: id, round_trip });
        }
    }

    pub(crate) fn on_dial_failed(&mut self, dial: DialId, failure: DialFailure, cx: &mut Cx) {
        self.network.dialer.on_dial_failed(dial, failure, &self.network.connections, cx);
    }

    /// Sends a piece to the other end of a tunnel that ends in this node.
    pub(crate) fn send_piece(&mut self, tunnel: TunnelId, piece: TunnelPiece, cx: &mut Cx) {
        self.network.relay.send_piece(tunnel, piece, &mut self.network.connections, &mut cx.env);
    }

    pub(crate) fn on_enrolment(&mut self, event: EnrolmentEvent, cx: &mut Cx) {
        self.handshake.on_enrolment_event(event, &mut self.network, cx);
    }

    /// Takes in verified revocations: closes the connections that they hit, and tells the others.
    pub(crate) fn on_revocations(
        &mut self,
        entries: Vec<Revocation>,
        source: RevocationSource,
        cx: &mut Cx,
    ) {
        let names = BTreeSet::from_iter(self.network.revocations.merge(entries, source.link()));
        if names.is_empty() {
            return;
        }
        for id in self.network.connections.ids() {
            if let Some(Connection { opened, .. }) = self.network.connections.get(id)
                && names.contains(&opened.peer)
                && let Some(reason) =
                    self.network.revocations.connection_refusal(opened, cx.state())
            {
                tracing::warn!("closing the link to {}: its key is revoked", opened.peer);
                self.close(id, Close::Refused(reason), cx);
            }
        }
        match source {
            RevocationSource::Enrolment => self.spread_revocations_in_batches(cx),
            RevocationSource::Operator | RevocationSource::Peer(_) => self.spread_revocations(),
        }
        // A machine that has just joined shows itself by the revocation of its invitation's key.
        if names.into_iter().any(|name| directory::is_here(&name.into(), cx)) {
            ask_about_own_aliases(&mut self.network.connections, cx);
        }
    }

    fn spread_revocations(&mut self) {
        let Network { gossip, revocations, connections, .. } = &mut self.network;
        gossip.spread(revocations, connections);
    }

    /// Tells the peers of used invitations, now or together with those of the next moments.
    pub(crate) fn spread_revocations_in_batches(&mut self, cx: &mut Cx) {
        let Network { gossip, revocations, connections, .. } = &mut self.network;
        gossip.spread_in_batches(revocations, connections, &mut cx.env);
    }

    // Sending.

    /// Queues a frame for the end of the turn.
    pub(crate) fn send_frame(&mut self, link: LinkId, frame: &Frame) {
        self.network.connections.send(link, frame);
    }

    /// Queues a request, response or hang-up.
    pub(crate) fn send_parcel(&mut self, link: LinkId, parcel: &Parcel, cx: &mut Cx) {
        if let Some(mux) = self.network.connections.mux(link) {
            mux.outbox.push_call(parcel);
            cx.env.schedule.now(Task::Transmit(link));
        }
    }

    /// Has [`Self::transmit`] ask `lane` for a batch.
    pub(crate) fn on_lane_ready(&mut self, link: LinkId, lane: BacklogId, cx: &mut Cx) {
        if let Some(mux) = self.network.connections.mux(link) {
            mux.outbox.mark_ready(lane);
            cx.env.schedule.now(Task::Transmit(link));
        }
    }

    /// Drops the rest of the lane's partly sent batch, which may let another large batch begin.
    pub(crate) fn on_lane_closed(&mut self, link: LinkId, lane: BacklogId, cx: &mut Cx) {
        if let Some(mux) = self.network.connections.mux(link)
            && mux.outbox.drop_unfinished(lane)
        {
            cx.env.schedule.now(Task::Transmit(link));
        }
    }

    /// Fills the link's send window. `next_batch` gives a lane's next batch, if it has one.
    pub(crate) fn transmit(
        &mut self,
        link: LinkId,
        next_batch: impl FnMut(BacklogId, BatchLimit, &mut Cx) -> Step<Option<Pieces>>,
        cx: &mut Cx,
    ) -> Step<()> {
        self.network.connections.transmit(link, next_batch, cx)
    }

    // Receiving.

    /// Adds a part to its parcel, which may grow to `limit` bytes. Without a limit, the part's lane
    /// is not open and the part is dropped.
    pub(crate) fn on_part(&mut self, link: LinkId, part: Part, limit: Option<u64>, cx: &mut Cx) {
        let Some(mux) = self.network.connections.mux(link) else { return };
        match mux.inbox.on_part(part, limit) {
            Ok(()) => cx.env.schedule.now(Task::Inbox(link)),
            Err(error) => self.close_for_protocol_error(link, &error, cx),
        }
    }

    /// Drops the partly received batch of the peer's `lane`.
    pub(crate) fn on_peer_lane_closed(&mut self, link: LinkId, lane: u32) {
        if let Some(mux) = self.network.connections.mux(link) {
            mux.inbox.drop_unfinished(lane);
        }
    }

    /// The link's oldest whole parcel. It stays in the inbox until [`Self::pop_parcel`], so one that
    /// has to wait for the disk is given again. A parcel that cannot be decoded closes the link.
    pub(crate) fn next_parcel(&mut self, link: LinkId, cx: &mut Cx) -> Option<ReceivedParcel> {
        let parcel = self.network.connections.mux(link)?.inbox.peek(cx.storage.clock());
        parcel.unwrap_or_else(|error| {
            self.close_for_protocol_error(link, &error, cx);
            None
        })
    }

    /// Removes the parcel that [`Self::next_parcel`] gave, which has been handled.
    pub(crate) fn pop_parcel(&mut self, link: LinkId) {
        if let Some(mux) = self.network.connections.mux(link) {
            mux.inbox.pop();
        }
    }

    /// Arranges the ack that lets the peer send more, now that every whole parcel is handled.
    pub(crate) fn finish_inbox(&mut self, link: LinkId, cx: &mut Cx) {
        let Some(mux) = self.network.connections.mux(link) else { return };
        match mux.inbox.plan_ack(cx.env.now.steady) {
            Some(AckDue::At(at)) => self.network.connections.ack_by(link, at, &mut cx.env),
            Some(AckDue::WithCredit) => {
                self.credit.request(link);
                cx.env.schedule.now(Task::LinkCredit);
            }
            None => {}
        }
    }

    /// Acks as many of the busy links as the flow-control credit allows.
    pub(crate) fn give_credit(&mut self, cx: &mut Cx) {
        let budget = cx.env.config.tuning.link_credit;
        let ack = |link| self.network.connections.ack(link);
        if let Some(at) = self.credit.give(budget, cx.env.now.steady, ack) {
            cx.env.schedule.at(at, Task::LinkCredit);
        }
    }

    // Closing.

    /// Sends a sign of life when one is due, and closes a connection that has been silent too long.
    /// `awaits_answer` tells whether any lane waits for an answer on a link.
    pub(crate) fn check_liveness(
        &mut self,
        id: LinkId,
        awaits_answer: impl FnOnce(LinkId) -> bool,
        cx: &mut Cx,
    ) {
        self.handshake.check_probe(id, &mut self.network, cx);
        let Network { connections, dialer, .. } = &mut self.network;
        let Some(connection) = connections.get_mut(id) else { return };
        let peer = &connection.opened.peer;
        let watch = if connection.link().is_none_or(|link| link.mux.outbox.awaits_ack())
            || dialer.has_open_calls(peer)
            || awaits_answer(id)
        {
            Watch::Busy
        } else if connection.has(Capability::Terms)
            && cx.state().terms_with(peer).in_force().metered
        {
            Watch::Metered
        } else {
            Watch::Idle
        };
        let now = cx.env.now.steady;
        match connection.liveness.check(watch, now) {
            Err(silence) => {
                let reason = format!("nothing was heard for {} s", silence.0 / 1000);
                return self.close(id, Close::Ended(reason), cx);
            }
            // A claim must be the first frame after the hello, so no ping may precede it.
            Ok(_) if matches!(connection.phase, Phase::Greeting) => {}
            Ok(Some(Sign::Ping)) => connections.send(id, &Frame::Ping(now)),
            Ok(Some(Sign::Heartbeat)) => connections.send(id, &Frame::Heartbeat),
            Ok(None) => {}
        }
        cx.env.schedule.at(connections[id].liveness.next_check(watch), Task::Liveness(id));
    }

    /// Closes a connection whose peer has broken the protocol.
    pub(crate) fn close_for_protocol_error(&mut self, id: LinkId, error: &Error, cx: &mut Cx) {
        let Some(Connection { opened, .. }) = self.network.connections.get(id) else { return };
        tracing::warn!("closing the link to {} at {}: {error}", opened.peer, opened.remote);
        self.close(id, Close::Refused(error.message.clone()), cx);
    }

    /// Closes all connections to a peer that has just been blocked.
    pub(crate) fn shut_out(&mut self, peer: &MachineName, cx: &mut Cx) {
        for id in self.network.connections.ids_of(peer) {
            self.close(id, Close::Refused(blocked_reason(peer, cx.state())), cx);
        }
    }

    /// Closes all connections to a peer that has been removed, and forgets its back-off.
    pub(crate) fn forget_peer(&mut self, peer: &MachineName, cx: &mut Cx) {
        for id in self.network.connections.ids_of(peer) {
            self.close(id, Close::Ended("it has removed this peer".into()), cx);
        }
        self.network.dialer.forget(peer);
    }

    fn close(&mut self, id: LinkId, close: Close, cx: &mut Cx) {
        self.handshake.close(id, close, &mut self.network, cx);
    }

    // Dialling.

    /// Makes the tries that are due for a peer.
    pub(crate) fn dial_if_due(&mut self, peer: &MachineName, cx: &mut Cx) {
        let Network { dialer, connections, relay, .. } = &mut self.network;
        dialer.dial_if_due(peer, connections, relay, cx);
    }

    /// Has the peer dialled, because `lane` has messages for it.
    pub(crate) fn on_link_needed(&mut self, peer: MachineName, lane: BacklogId, cx: &mut Cx) {
        self.network.dialer.on_link_needed(peer, lane, &mut cx.env);
    }

    /// Forgets the peer's back-off and the tries under way, as after a change of address.
    pub(crate) fn dial_afresh(&mut self, peer: &MachineName, cx: &mut Cx) {
        self.network.dialer.dial_afresh(peer, &mut cx.env);
    }

    /// Keeps dialling the peer whenever it has no link, until the matching [`Self::on_call_ended`].
    pub(crate) fn on_call_opened(&mut self, peer: &MachineName, cx: &mut Cx) {
        self.network.dialer.demand_mut().on_call_opened(peer);
        if self.link_to(peer).is_none() {
            cx.env.schedule.now(Task::Dial(peer.clone()));
        }
    }

    pub(crate) fn on_call_ended(&mut self, peer: &MachineName) {
        self.network.dialer.demand_mut().on_call_ended(peer);
    }

    // Questions.

    pub(crate) fn link_to(&self, peer: &MachineName) -> Option<LinkId> {
        self.network.connections.link_to(peer)
    }

    /// Whether there is a link to any peer.
    pub(crate) fn has_any(&self) -> bool {
        self.network.connections.has_links()
    }

    /// Whether both ends of `link` have `capability`. The answer is false until the link is up, and
    /// does not change from then until it closes.
    pub(crate) fn link_has(&self, link: LinkId, capability: Capability) -> bool {
        self.capabilities(link).contains(capability)
    }

    /// All that [`Self::link_has`].
    pub(crate) fn capabilities(&self, link: LinkId) -> Capabilities {
        let link = self.network.connections.get(link).and_then(Connection::link);
        link.map_or(Capabilities::NONE, |link| link.capabilities)
    }

    /// The bytes exchanged with `peer` in this run, as far as the node has reported them.
    pub(crate) fn traffic(&self, peer: &MachineName) -> Traffic {
        self.traffic.get(peer).copied().unwrap_or_default()
    }

    /// The peer, address and transport of a link.
    pub(crate) fn opened(&self, link: LinkId) -> Option<&LinkOpened> {
        Some(&self.network.connections.get(link)?.opened)
    }

    /// The link's round trip, once it has been measured.
    pub(crate) fn round_trip(&self, link: LinkId) -> Option<Period> {
        self.network.connections.get(link)?.liveness.round_trip()
    }

    /// Why there is no link to the peer, or `None` if there is one.
    pub(crate) fn why_unlinked(&self, peer: &MachineName, state: &State) -> Option<WaitReason> {
        self.network.dialer.why_unlinked(peer, &self.network.connections, state)
    }

    /// When the link to the peer last came up or went down.
    pub(crate) fn since(&self, peer: &MachineName) -> Option<Timestamp> {
        self.network.dialer.since(peer)
    }

    /// When a peer without a link is dialled next. `likely_lane` may name a lane with messages for
    /// the peer, which saves a search.
    pub(crate) fn next_dial(
        &self,
        peer: &MachineName,
        likely_lane: Option<BacklogId>,
        cx: &Cx,
    ) -> Option<Timestamp> {
        if self.link_to(peer).is_some() {
            return None;
        }
        let at = self.network.dialer.next_dial(peer, likely_lane, &self.network.connections, cx)?;
        Some(cx.env.now.wall_at(at.max(cx.env.now.steady)))
    }

    /// The peers that this run has dialled, linked to, or been asked to reach.
    pub(crate) fn known_peers(&self) -> impl Iterator<Item = &MachineName> {
        self.network.dialer.known_peers()
    }

    /// Whether the peer's key of this generation has been revoked.
    pub(crate) fn is_revoked(&self, peer: &MachineName, generation: u64) -> bool {
        generation < self.network.revocations.lowest_valid_generation(peer)
    }

    /// Where a hub says the peer is.
    pub(crate) fn address_hint(&self, peer: &MachineName) -> Option<&Host> {
        self.network.dialer.hint(peer)
    }

    /// Panics if the state here is inconsistent. Costly; the simulator calls it.
    pub(crate) fn check_invariants(&self, state: &State) {
        let Network { connections, relay, revocations, gossip, .. } = &self.network;
        connections.check_invariants();
        relay.check_invariants(connections);
        revocations.check_invariants();
        gossip.check_invariants(connections);
        self.credit.check_invariants();
        for (peer, record) in &state.peers {
            assert!(!record.blocked || self.link_to(peer).is_none(), "{peer} is blocked");
        }
    }
}
