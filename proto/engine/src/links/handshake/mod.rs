//! Which connection becomes a peer's one link.
//!
//! | the new connection's peer | what happens |
//! |---|---|
//! | is blocked, or has a replaced or revoked key | it is refused |
//! | shows an invitation's key to the hub | it is judged first; see [`enrolment`] |
//! | has a newer key than the existing link | it replaces that link |
//! | is the same run as on the existing link | both ends keep the same one of the two; see [`decision`] |
//! | is another run than on the existing link | it waits, and both are probed |
//! | has no link, and does not follow the last run seen | it waits until it answers a ping |
//!
//! Two runs under one name mean that the peer has restarted or been cloned, or that the new
//! connection is a leftover of a run that has ended. Probing tells these apart. The new connection
//! is pinged first, and a leftover never answers. Once it has answered, the existing link is pinged.
//! An answer there shows two nodes running at once, so the newcomer is refused as a clone. Silence
//! shows a restart, so the newcomer takes over.

mod decision;
mod enrolment;

use std::collections::VecDeque;

use bytes::Bytes;
use decision::{Contender, Decision, Loss, decide_alone, decide_between, follows};
pub(super) use enrolment::judge_at_first_frame;
use enrolment::{Claimant, confirm_own_key, out_of_turn};
use waypost_api::{DialFailure, Error, IncidentKind, MachineName, Period, Transport};
use waypost_storage::SteadyTime;
use waypost_storage::record::Change;
use waypost_storage::state::State;

use super::connection::{Application, Candidate, Close, Phase, Probe};
use super::connections::Connections;
use super::network::Network;
use super::peer_records::is_blocked;
use super::revocations::key_remedy;
use crate::cx::{Cx, Task};
use crate::io::{Capability, EnrolmentDecision, EnrolmentEvent, LinkId, LinkOpened};
use crate::wire::link::{Enrolment, Frame, Hello, LinkWord};

/// How long a probed link has to answer, on top of three round trips.
const PROBE_TIMEOUT: Period = Period(1500);

/// Moves connections through their phases. Every close goes through here too, since the end of a
/// link lets a waiting connection take its place.
pub(super) struct Handshake {
    claimant: Claimant,
    /// Frames that were held back on connections that have since been accepted, in order of arrival.
    released: VecDeque<(LinkId, Bytes)>,
}

impl Handshake {
    pub(super) fn new(claim: Option<Bytes>) -> Self {
        Self { claimant: Claimant::new(claim), released: VecDeque::new() }
    }

    pub(super) fn next_released_frame(&mut self) -> Option<(LinkId, Bytes)> {
        self.released.pop_front()
    }

    /// Sends the hello on a new connection, or closes it at once.
    pub(super) fn greet(&mut self, id: LinkId, network: &mut Network, cx: &mut Cx) {
        let connections = &network.connections;
        let opened = &connections[id].opened;
        if let Some(reason) = refusal(opened, network, cx.state()) {
            return self.close(id, Close::Refused(reason), network, cx);
        }
        let link = connections.link_to(&opened.peer);
        let has_quic =
            link.is_some_and(|link| connections[link].opened.transport == Transport::Quic);
        if has_quic && opened.transport == Transport::Tcp && opened.dial.is_some() {
            return self.close(id, Close::Ended("QUIC has connected".into()), network, cx);
        }
        let state = cx.state();
        let hello = Hello {
            starts: state.starts,
            runs: state.runs.clone(),
            remembers: state.peers.get(&opened.peer).and_then(|record| record.run),
            link: LinkWord::new(id.0, cx.env.config.capabilities),
            listen_port: cx.env.config.listen_port,
        };
        network.connections.send(id, &Frame::Hello(hello));
    }

    pub(super) fn on_hello(
        &mut self,
        id: LinkId,
        hello: Hello,
        network: &mut Network,
        cx: &mut Cx,
    ) {
        self.claimant.send_claim(id, &hello, &mut network.connections, &cx.env);
        let candidate = Candidate::new(hello);
        let connection = &mut network.connections[id];
        if connection.opened.needs_admission {
            connection.phase = Phase::Applying(candidate, Application::FirstFrame);
        } else {
            self.decide(id, candidate, network, cx);
        }
    }

    /// Looks a connection up in the decision table, and acts on the result.
    fn decide(&mut self, id: LinkId, candidate: Candidate, network: &mut Network, cx: &mut Cx) {
        let connections = &mut network.connections;
        let peer = connections[id].opened.peer.clone();
        let old = connections.link_to(&peer);
        let decision = match old {
            Some(old) => {
                let old_link = connections[old].link().expect("`link_to` names only links");
                decide_between(
                    contender(id, &candidate.hello, connections, cx.state()),
                    contender(old, &old_link.hello, connections, cx.state()),
                )
            }
            None => {
                let last_seen = cx.state().peers.get(&peer).and_then(|record| record.run);
                decide_alone(&candidate.hello, last_seen)
            }
        };
        match decision {
            Decision::Accept => self.accept(id, candidate, network, cx),
            Decision::Probe => {
                let now = cx.env.now.steady;
                connections[id].phase =
                    Phase::Waiting(candidate, Probe::Candidate { pinged_at: now });
                connections.ping(id, now);
            }
            Decision::Reject(loss) => self.close(id, close_of_loser(loss, &peer), network, cx),
            Decision::Replace(loss) => {
                let old = old.expect("only an existing link is replaced");
                self.close(old, close_of_loser(loss, &peer), network, cx);
                // Closing the old link may have let a waiting connection in.
                if network.connections.link_to(&peer).is_some() {
                    self.decide(id, candidate, network, cx);
                } else {
                    self.accept(id, candidate, network, cx);
                }
            }
        }
    }

    /// Makes a connection the link to its peer, which must have none.
    fn accept(&mut self, id: LinkId, candidate: Candidate, network: &mut Network, cx: &mut Cx) {
        let opened = &network.connections[id].opened;
        // Since the greeting, the peer may have been blocked, or its key replaced.
        if let Some(reason) = refusal(opened, network, cx.state()) {
            return self.close(id, Close::Refused(reason), network, cx);
        }
        let peer = opened.peer.clone();
        report_rollbacks(&peer, &candidate.hello, cx);
        network.bring_up(id, candidate.hello, cx);
        self.released.extend(candidate.held_frames.into_iter().map(|frame| (id, frame)));
        // Connections that were waiting alone must now be compared with this link.
        self.review_waiting(&peer, network, cx);
    }

    /// Decides again on the waiting connections of a peer whose link has changed, newest first.
    fn review_waiting(&mut self, peer: &MachineName, network: &mut Network, cx: &mut Cx) {
        for id in network.connections.ids_of(peer).into_iter().rev() {
            // The decision on a newer connection may have accepted or closed this one.
            if let Some(connection) = network.connections.get_mut(id)
                && matches!(connection.phase, Phase::Waiting(..))
            {
                let candidate = connection.take_candidate();
                self.decide(id, candidate, network, cx);
            }
        }
    }

    /// A waiting connection has answered the ping sent at `sent_at`, so its peer is running. Now the
    /// existing link, if there is one, has to show that it is alive too.
    pub(super) fn on_candidate_pong(
        &mut self,
        id: LinkId,
        sent_at: SteadyTime,
        network: &mut Network,
        cx: &mut Cx,
    ) {
        let connections = &mut network.connections;
        let Some(old) = connections.link_to(&connections[id].opened.peer) else {
            let candidate = connections[id].take_candidate();
            return self.accept(id, candidate, network, cx);
        };
        let now = cx.env.now.steady;
        let round_trip = connections[old].liveness.round_trip().unwrap_or_default();
        let deadline = now + PROBE_TIMEOUT + Period(3 * round_trip.0);
        let Phase::Waiting(_, probe) = &mut connections[id].phase else { return };
        if !matches!(*probe, Probe::Candidate { pinged_at } if pinged_at <= sent_at) {
            return;
        }
        *probe = Probe::OldLink { pinged_at: now, deadline };
        connections[old].link_mut().expect("`link_to` names only links").probed_at = Some(now);
        connections.ping(old, now);
        cx.env.schedule.at(deadline, Task::Liveness(id));
    }

    /// A link has answered the ping sent at `sent_at`. A waiting connection that had already
    /// answered by then belongs to a second running node, and is refused as a clone.
    pub(super) fn on_link_pong(
        &mut self,
        link: LinkId,
        sent_at: SteadyTime,
        network: &mut Network,
        cx: &mut Cx,
    ) {
        let connection = &network.connections[link];
        // Most pongs answer a routine ping, and a hub must not search its connections for each.
        let probed_at = connection.link().and_then(|link| link.probed_at);
        if probed_at.is_none_or(|probed_at| sent_at > probed_at) {
            return;
        }
        let name = connection.opened.peer.clone();
        let first = connection.opened.remote.ip();
        for id in network.connections.ids_of(&name) {
            let other = &network.connections[id];
            if let Phase::Waiting(_, Probe::OldLink { pinged_at, .. }) = other.phase
                && pinged_at <= sent_at
            {
                let second = other.opened.remote.ip();
                let text = format!(
                    "two running nodes are both {name}, at {first} and {second}; the second is \
                     held back with its messages until it gets its own identity (`waypost invite`, \
                     then `waypost join --clone FILE` there)"
                );
                self.close(id, Close::Refused(text.clone()), network, cx);
                cx.storage.report_incident(IncidentKind::Clone, text);
            }
        }
    }

    /// If the link that was probed for the connection `id` has stayed silent, closes that link.
    pub(super) fn check_probe(&mut self, id: LinkId, network: &mut Network, cx: &mut Cx) {
        let Some(connection) = network.connections.get(id) else { return };
        let Phase::Waiting(_, Probe::OldLink { deadline, .. }) = connection.phase else { return };
        if cx.env.now.steady < deadline {
            return cx.env.schedule.at(deadline, Task::Liveness(id));
        }
        let peer = connection.opened.peer.clone();
        match network.connections.link_to(&peer) {
            Some(old) => {
                self.close(old, Close::Ended(format!("{peer} has restarted")), network, cx)
            }
            None => self.review_waiting(&peer, network, cx),
        }
    }

    pub(super) fn on_enrolment_frame(
        &mut self,
        id: LinkId,
        step: Enrolment,
        network: &mut Network,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        match step {
            // `judge_at_first_frame` has already read the claim, if the hub needed one.
            Enrolment::Claim(_) if cx.env.config.capabilities.contains(Capability::OwnKeys) => {}
            Enrolment::Claim(_) => return Err(out_of_turn()),
            Enrolment::Grant(grant) => self.claimant.on_grant(id, grant, &mut cx.env)?,
            Enrolment::Handled { has_own_key } => {
                let connection = &mut network.connections[id];
                match connection.phase {
                    Phase::Applying(_, Application::CertificateHandled) if has_own_key => {
                        confirm_own_key(connection, &mut cx.env);
                    }
                    Phase::Applying(_, Application::CertificateHandled) => {}
                    Phase::Applying(_, Application::VoucherHandled) => {}
                    _ => return Err(out_of_turn()),
                }
                self.admit(id, network, cx);
            }
        }
        Ok(())
    }

    pub(super) fn on_enrolment_event(
        &mut self,
        event: EnrolmentEvent,
        network: &mut Network,
        cx: &mut Cx,
    ) {
        match event {
            EnrolmentEvent::Judged(id, admission) => self.on_judged(id, admission, network, cx),
            EnrolmentEvent::GrantHandled { claim } => {
                for id in self.claimant.on_grant_stored(claim, &mut network.connections) {
                    let reason = format!("{} connects again with its own key", cx.state().name());
                    self.close(id, Close::Ended(reason), network, cx);
                }
            }
        }
    }

    fn on_judged(
        &mut self,
        id: LinkId,
        admission: EnrolmentDecision,
        network: &mut Network,
        cx: &mut Cx,
    ) {
        let Some(connection) = network.connections.get_mut(id) else { return };
        let Phase::Applying(_, awaited @ Application::Judgement) = &mut connection.phase else {
            return;
        };
        match admission {
            EnrolmentDecision::Admit => self.admit(id, network, cx),
            EnrolmentDecision::Grant { grant, is_certificate } => {
                *awaited = if is_certificate {
                    Application::CertificateHandled
                } else {
                    Application::VoucherHandled
                };
                network.connections.send(id, &Frame::Enrolment(Enrolment::Grant(grant)));
            }
            EnrolmentDecision::Refuse => {
                let LinkOpened { peer, generation, .. } = &connection.opened;
                let refusal = network.revocations.key_refusal(peer, *generation, cx.state());
                let reason = refusal.unwrap_or_else(|| {
                    format!("the invitation of {peer} has been used before; {}", key_remedy(peer))
                });
                self.close(id, Close::Refused(reason), network, cx);
            }
            EnrolmentDecision::Undecided(cause) => self.close(id, Close::Ended(cause), network, cx),
        }
    }

    /// Lets an applicant go on as an ordinary connection, if the key that it now has is valid.
    fn admit(&mut self, id: LinkId, network: &mut Network, cx: &mut Cx) {
        let connection = &mut network.connections[id];
        connection.opened.needs_admission = false;
        let candidate = connection.take_candidate();
        match network.revocations.connection_refusal(&connection.opened, cx.state()) {
            Some(reason) => self.close(id, Close::Refused(reason), network, cx),
            None => self.decide(id, candidate, network, cx),
        }
    }

    /// Closes a connection from this end, and tells the peer why.
    pub(super) fn close(&mut self, id: LinkId, close: Close, network: &mut Network, cx: &mut Cx) {
        if network.connections.get(id).is_some() {
            network.say_goodbye(id, &close);
            network.close_transport(id, cx);
            self.on_closed(id, close.into(), network, cx);
        }
    }

    /// Forgets a closed connection. If it was a link, a waiting connection may take its place.
    pub(super) fn on_closed(
        &mut self,
        id: LinkId,
        why: DialFailure,
        network: &mut Network,
        cx: &mut Cx,
    ) {
        self.claimant.on_closed(id);
        if let Some(peer) = network.tear_down(id, why, cx) {
            self.review_waiting(&peer, network, cx);
        }
    }
}

/// Why this node accepts no link on a connection, whatever its hello says.
fn refusal(opened: &LinkOpened, network: &Network, state: &State) -> Option<String> {
    let here = state.name();
    if opened.peer == *here {
        Some(format!("both ends of this link are named {here}"))
    } else if is_blocked(&opened.peer, state) {
        Some(blocked_reason(&opened.peer, state))
    } else {
        network.revocations.connection_refusal(opened, state)
    }
}

/// What a blocked peer is told.
pub(super) fn blocked_reason(peer: &MachineName, state: &State) -> String {
    format!("{} has blocked {peer}; there, run `waypost peer unblock {peer}`", state.name())
}

fn contender(id: LinkId, hello: &Hello, connections: &Connections, state: &State) -> Contender {
    let opened = &connections[id].opened;
    Contender {
        generation: opened.generation,
        run: hello.runs.last().copied(),
        transport: opened.transport,
        number: if *state.name() < opened.peer { id.0 } else { hello.link.number() },
    }
}

fn close_of_loser(loss: Loss, peer: &MachineName) -> Close {
    match loss {
        Loss::OlderKey => Close::Refused(format!(
            "this key has been replaced by a newer one; {}",
            key_remedy(peer)
        )),
        Loss::Duplicate => Close::Ended("another connection has taken its place".into()),
    }
}

/// Reports an incident if either end is not the node that the other remembers.
fn report_rollbacks(peer: &MachineName, hello: &Hello, cx: &mut Cx) {
    const CAUSES: &str = "was wiped, put back from a copy, cloned or replaced; messages that it had \
                          received may be missing, and those it had settled may come again";
    let last_seen = cx.state().peers.get(peer).and_then(|record| record.run);
    if !follows(hello.starts, &hello.runs, last_seen) {
        let text = format!("{peer} is not the node that was last connected: it {CAUSES}");
        cx.storage.report_incident(IncidentKind::Rollback, text);
    }
    let state = cx.state();
    if !follows(state.starts, &state.runs, hello.remembers) {
        let text = format!("{peer} knew another run of {}: this node {CAUSES}", state.name());
        cx.storage.record(Change::KeysLost);
        cx.storage.report_incident(IncidentKind::Rollback, text);
    }
}
