//! When and where to dial.
//!
//! QUIC is tried first. If it has not connected a moment later, TCP is tried beside it, and a link
//! over TCP goes on trying QUIC. If neither connects, a hub is asked to relay, and a relayed link
//! goes on trying both. Each backs off by itself, with jitter.

use waypost_api::{DialFailure, Host, MachineName, PEER_PORT, Timestamp, Transport, WaitReason};
use waypost_storage::backlog::BacklogId;

use crate::engine::{Engine, Task};
use crate::io::{DialId, LinkId, Output};
use crate::wire::link::Frame;

const FIRST_DELAY_MS: u64 = 200;
const TCP_AFTER_MS: u64 = 300;
const RELAY_AFTER_MS: u64 = 2000;
const TRANSPORTS: [Transport; 3] = [Transport::Quic, Transport::Tcp, Transport::Relay];
/// The longest pause while something waits for the peer. It grows with the number of peers, so
/// that a thousand dead ones cost little; one that comes back calls in by itself.
const EAGER_PAUSE_MS: u64 = 4000;
const PAUSE_PER_PEER_MS: u64 = 250;
/// The longest pause when nothing waits, or a link over TCP does the work.
const IDLE_PAUSE_MS: u64 = 30_000;
/// After this many failures at the address that a peer last called from, its name is tried too.
const FAILURES_BEFORE_NAME: u32 = 12;

#[derive(Default)]
pub(super) struct Peer {
    pub(super) link: Option<LinkId>,
    pub(super) since: Option<Timestamp>,
    /// To be called once, since this node has started.
    call_at: Option<u64>,
    /// The lane that last asked for a link.
    dialled_for: Option<BacklogId>,
    /// Where a hub says it is.
    pub(super) told: Option<Host>,
    quic: Attempts,
    tcp: Attempts,
    relay: Attempts,
}

#[derive(Default)]
struct Attempts {
    /// Under way until its link has been greeted.
    dial: Option<DialId>,
    /// When the last one began, or once it has ended, when it ended.
    at: u64,
    address: Option<Host>,
    failures: u32,
    failure: Option<DialFailure>,
    /// In percent of the pause.
    jitter: u64,
}

impl Attempts {
    fn next_try(&self, longest: u64) -> Option<u64> {
        let pause = if self.failures == 0 {
            0
        } else {
            // Only a crowd of dead peers makes the longest pause longer, and each try costs CPU.
            let doublings =
                (self.failures - 1).min(20) * if longest > IDLE_PAUSE_MS { 3 } else { 1 };
            longest.min(FIRST_DELAY_MS << doublings.min(20))
        };
        self.dial.is_none().then_some(self.at + pause * self.jitter / 100)
    }
}

impl Peer {
    fn attempts(&mut self, transport: Transport) -> &mut Attempts {
        match transport {
            Transport::Quic => &mut self.quic,
            Transport::Tcp => &mut self.tcp,
            Transport::Relay => &mut self.relay,
        }
    }

    /// The hub's hint, if the last try was made there.
    pub(super) fn hint_tried(&mut self, transport: Transport) -> Option<Host> {
        self.told.clone().filter(|told| self.attempts(transport).address.as_ref() == Some(told))
    }
}

impl Engine {
    pub(crate) fn link_to(&self, name: &MachineName) -> Option<LinkId> {
        self.peers.known.get(name)?.link
    }

    pub(super) fn peer(&mut self, name: &MachineName) -> &mut Peer {
        self.peers.known.entry(name.clone()).or_default()
    }

    /// A node that starts calls those it knows, so that they need not wait for their next try.
    pub(crate) fn call_known_peers(&mut self) {
        if let Some((name, address)) =
            self.config.inviter.clone().filter(|(name, _)| name != self.state.name())
            && !self.state.peers.get(&name).is_some_and(|record| record.inviter)
        {
            self.change_peer(&name, |record| {
                (record.inviter, record.address) = (true, Some(address))
            });
        }
        let located = self
            .state
            .peers
            .iter()
            .filter(|(_, record)| record.address.is_some() || record.seen_at.is_some());
        for (name, turn) in
            located.map(|(name, _)| name.clone()).zip(0..).collect::<Vec<(_, u64)>>()
        {
            let at = self.now.steady + 2 * turn;
            self.peer(&name).call_at = Some(at);
            self.schedule.at(at, Task::Peer(name));
        }
        let filled = self.state.progress.keys().filter(|lane| self.state.backlogs[*lane].count > 0);
        filled.for_each(|lane| self.schedule.now(Task::Lane(*lane)));
    }

    /// Forgets the back-off and the tries under way, as after a change of address.
    pub(crate) fn dial_afresh(&mut self, name: &MachineName) {
        let peer = self.peer(name);
        (peer.quic, peer.tcp, peer.relay) = Default::default();
        self.schedule.now(Task::Peer(name.clone()));
    }

    pub(super) fn forget_peer(&mut self, name: &MachineName) {
        self.say_goodbye_to(name, false, "it has removed this peer");
        self.peers.known.remove(name);
    }

    /// The longest pause between tries, or `None` if there is no reason to dial.
    fn longest_pause(&self, name: &MachineName, likely: Option<BacklogId>) -> Option<u64> {
        let record = self.state.peers.get(name);
        let crowd = PAUSE_PER_PEER_MS
            * self.peers.known.len().saturating_sub(self.peers.links.len()) as u64;
        if record.is_some_and(|record| record.blocked) {
            return None;
        }
        if let Some(session) = self.link_to(name).and_then(|link| self.peers.links.get(&link)) {
            let seeks_better = match session.opened.transport {
                Transport::Quic => false,
                Transport::Tcp => session.opened.dial.is_some(),
                Transport::Relay => true,
            };
            return seeks_better.then_some(IDLE_PAUSE_MS);
        }
        if record.is_some_and(|record| record.inviter)
            || self.peers.calls.waits_for(name)
            || self.has_messages_for(name, likely)
        {
            return Some(EAGER_PAUSE_MS.max(crowd));
        }
        // The peer may have messages for this machine and no way to call it.
        record.is_some_and(|record| record.address.is_some()).then_some(IDLE_PAUSE_MS.max(crowd))
    }

    /// Looks at the lane `likely` first, since a peer can have very many idle or paused lanes.
    fn has_messages_for(&self, name: &MachineName, likely: Option<BacklogId>) -> bool {
        let host = Host::from(name.clone());
        let likely =
            likely.filter(|lane| self.state.lane_key(*lane).is_some_and(|key| key.host == host));
        let queues = self.state.derived.lanes.get(&host).into_iter();
        let all = queues.flat_map(|lanes| lanes.values().flatten()).map(|(_, lane)| *lane);
        likely.into_iter().chain(all).any(|lane| self.wants_to_send(lane))
    }

    /// Has the peer dialled, because `lane` has messages for it.
    pub(crate) fn dial_for(&mut self, name: MachineName, lane: BacklogId) {
        self.peer(&name).dialled_for = Some(lane);
        self.schedule.now(Task::Peer(name));
    }

    fn next_tries(&self, name: &MachineName, likely: Option<BacklogId>) -> [Option<u64>; 3] {
        let (Some(peer), Some(longest)) =
            (self.peers.known.get(name), self.longest_pause(name, likely))
        else {
            return [None; 3];
        };
        let quic_had_its_chance = match peer.quic.dial {
            _ if self.direct_link_to(name).is_some() => None,
            _ if peer.quic.failures > 0 => Some(0),
            Some(_) => Some(peer.quic.at + TCP_AFTER_MS),
            None => None,
        };
        let both_had_their_chance = match quic_had_its_chance {
            _ if peer.link.is_some() || self.peers.hubs.is_empty() => None,
            _ if peer.quic.failures > 0 && peer.tcp.failures > 0 => Some(0),
            started => started.map(|_| peer.quic.at + RELAY_AFTER_MS),
        };
        [
            (&peer.quic, Some(0)),
            (&peer.tcp, quic_had_its_chance),
            (&peer.relay, both_had_their_chance),
        ]
        .map(|(attempts, earliest)| Some(attempts.next_try(longest)?.max(earliest?)))
    }

    pub(crate) fn tend_peer(&mut self, name: &MachineName) {
        let now = self.now.steady;
        self.expire_calls(name);
        self.review_hub(name);
        let is_blocked = self.state.peers.get(name).is_some_and(|record| record.blocked);
        let peer = self.peer(name);
        if peer.call_at.take_if(|at| *at <= now).is_some()
            && peer.link.is_none()
            && peer.quic.dial.is_none()
            && !is_blocked
        {
            self.dial(name, Transport::Quic);
        }
        for (index, transport) in TRANSPORTS.into_iter().enumerate() {
            let likely = self.peer(name).dialled_for;
            match self.next_tries(name, likely)[index] {
                Some(at) if at <= now => self.dial(name, transport),
                Some(at) => self.schedule.at(at, Task::Peer(name.clone())),
                None => {}
            }
        }
        if let Some(at) = self.peer(name).call_at {
            self.schedule.at(at, Task::Peer(name.clone()));
        }
    }

    /// The address that was set, or else in turn all that are known.
    fn address_to_try(&self, name: &MachineName, failures: u32) -> Host {
        let (record, by_name) =
            (self.state.peers.get(name).cloned().unwrap_or_default(), Host::from(name.clone()));
        let tries_name = failures >= FAILURES_BEFORE_NAME || record.seen_at.is_none();
        let written_port = || {
            self.state
                .lanes_to(&by_name, None)
                .iter()
                .find_map(|lane| self.state.progress[lane].port)
        };
        let told = self.peers.known.get(name).and_then(|peer| peer.told.clone());
        let named = tries_name.then(|| by_name.with_port(written_port()));
        let mut known: Vec<Host> = [record.seen_at, told, named].into_iter().flatten().collect();
        known.dedup();
        let address = record.address.as_ref().unwrap_or(&known[failures as usize % known.len()]);
        address.with_port(address.port().or(Some(PEER_PORT)))
    }

    fn dial(&mut self, name: &MachineName, transport: Transport) {
        let failures = self.peer(name).attempts(transport).failures;
        let (address, hub) = (self.address_to_try(name, failures), self.hub_link(failures));
        let is_set = self.state.peers.get(name).is_some_and(|record| record.address.is_some());
        if let Some(hub) = hub.filter(|_| !is_set && transport != Transport::Tcp) {
            self.send_frame(hub, &Frame::Where(name.clone()));
        }
        self.peers.dialled += 1;
        let (dial, now) = (DialId(self.peers.dialled), self.now);
        self.peers.dials.insert(dial, name.clone());
        let peer = self.peer(name);
        peer.since.get_or_insert(now.wall);
        let attempts = peer.attempts(transport);
        (attempts.dial, attempts.at, attempts.address) =
            (Some(dial), now.steady, Some(address.clone()));
        match hub.filter(|_| transport == Transport::Relay) {
            Some(hub) => self.dial_through(hub, dial, name),
            None => self.outputs.push_back(Output::Dial {
                dial,
                peer: name.clone(),
                address,
                transport,
            }),
        }
    }

    pub(crate) fn on_dial_failed(&mut self, dial: DialId, failure: DialFailure) {
        if let Some(name) = self.peers.dials.remove(&dial) {
            self.end_dial(&name, dial, Some(failure));
        }
    }

    /// A try has ended, with a greeted link or without.
    pub(super) fn end_dial(
        &mut self,
        name: &MachineName,
        dial: DialId,
        failure: Option<DialFailure>,
    ) {
        let Some(peer) = self.peers.known.get_mut(name) else { return };
        let Some(transport) =
            TRANSPORTS.into_iter().find(|transport| peer.attempts(*transport).dial == Some(dial))
        else {
            return;
        };
        peer.attempts(transport).dial = None;
        if let Some(failure) = failure {
            self.count_failure(name, transport, Some(failure));
        }
        self.schedule.now(Task::Peer(name.clone()));
    }

    pub(super) fn count_failure(
        &mut self,
        name: &MachineName,
        transport: Transport,
        failure: Option<DialFailure>,
    ) {
        let (now, jitter) = (self.now.steady, self.rng.u64(60..=120));
        let was_known = self.why_unlinked(name).is_some_and(|reason| reason.state().is_blocked());
        let attempts = self.peer(name).attempts(transport);
        (attempts.at, attempts.failures, attempts.jitter, attempts.failure) =
            (now, attempts.failures + 1, jitter, failure);
        if let Some(reason) =
            self.why_unlinked(name).filter(|reason| reason.state().is_blocked() && !was_known)
        {
            tracing::warn!("{reason}");
        }
        self.wake_watchers();
    }

    /// The causes of earlier failures no longer hold. With `proven`, nor does the back-off.
    pub(super) fn clear_failures(&mut self, name: &MachineName, proven: bool) {
        let peer = self.peer(name);
        for attempts in [&mut peer.quic, &mut peer.tcp, &mut peer.relay] {
            attempts.failure = None;
            attempts.failures = if proven { 0 } else { attempts.failures };
        }
    }

    /// Why there is no link, unless there is one.
    pub(crate) fn why_unlinked(&self, name: &MachineName) -> Option<WaitReason> {
        if self.state.peers.get(name).is_some_and(|record| record.blocked) {
            return Some(WaitReason::Blocked { peer: name.clone() });
        }
        let connecting = || WaitReason::Connecting { peer: name.clone() };
        let Some(known) = self.peers.known.get(name) else { return Some(connecting()) };
        if known.link.is_some() {
            return None;
        }
        let peer = name.clone();
        if let Some(DialFailure::Untrusted(cause)) = &known.relay.failure {
            return Some(WaitReason::RelayedLinkRefused { peer, cause: cause.clone() });
        }
        let failed = [&known.quic, &known.tcp]
            .into_iter()
            .filter_map(|attempts| Some((attempts, attempts.failure.as_ref()?)));
        let Some((attempts, failure)) =
            failed.min_by_key(|(_, failure)| matches!(failure, DialFailure::NoAnswer(_)))
        else {
            return Some(connecting());
        };
        let address = attempts.address.clone();
        let [udp, tcp, relay] =
            [&known.quic, &known.tcp, &known.relay].map(|attempts| match &attempts.failure {
                Some(DialFailure::NoAnswer(cause)) => Some(cause.clone()),
                _ => None,
            });
        Some(match failure.clone() {
            DialFailure::Unresolved(cause) => {
                WaitReason::Unresolved { peer, address, cause, relay }
            }
            DialFailure::Untrusted(cause) => WaitReason::LinkRefused { peer, address, cause },
            DialFailure::WrongName(found) => WaitReason::WrongMachine { peer, address, found },
            DialFailure::NoAnswer(_) => WaitReason::NoAnswer { peer, address, udp, tcp, relay },
        })
    }

    /// When the link last came up or went down.
    pub(crate) fn peer_since(&self, name: &MachineName) -> Option<Timestamp> {
        self.peers.known.get(name).and_then(|peer| peer.since)
    }

    /// When a peer without a link is dialled next. `likely` is as for `has_messages_for`.
    pub(crate) fn next_dial(
        &self,
        name: &MachineName,
        likely: Option<BacklogId>,
    ) -> Option<Timestamp> {
        let next = self.next_tries(name, likely).into_iter().flatten().min();
        next.filter(|_| self.link_to(name).is_none())
            .map(|at| self.wall_at(at.max(self.now.steady)))
    }
}
