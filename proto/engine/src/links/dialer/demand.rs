//! Whether a peer is worth dialling, and how urgently.

use std::collections::BTreeMap;

use waypost_api::{Host, MachineName, Period, Transport};
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;

use super::backoff::IDLE_PAUSE;
use crate::cx::Cx;
use crate::directory;
use crate::links::connections::Connections;
use crate::links::peer_records::{has_set_address, is_blocked, is_inviter};

/// The longest pause between tries while something waits for the peer.
const EAGER_PAUSE: Period = Period::seconds(4);
/// The longest pauses on a metered link, where a try that nobody answers costs about 10 kB.
const METERED_EAGER_PAUSE: Period = Period::seconds(60);
const METERED_IDLE_PAUSE: Period = Period::seconds(30 * 60);
/// The longest pause between tries for a better transport, while a link already does the work.
const SETTLED_PAUSE: Period = Period::seconds(60 * 60);
/// The longest pause is at least this for each peer without a connection, so that a thousand dead
/// peers cost little. One that comes back dials in by itself.
const PAUSE_PER_DEAD_PEER: Period = Period(250);

/// The reasons to dial that the stored state does not show.
///
/// Invariant: every count in `open_calls` is above zero.
#[derive(Default)]
pub(in crate::links) struct Demand {
    /// How many remote calls to each peer are unanswered.
    open_calls: BTreeMap<MachineName, usize>,
}

impl Demand {
    pub(in crate::links) fn on_call_opened(&mut self, name: &MachineName) {
        *self.open_calls.entry(name.clone()).or_default() += 1;
    }

    pub(in crate::links) fn on_call_ended(&mut self, name: &MachineName) {
        let count = self.open_calls.get_mut(name).expect("a call ends once, after it has opened");
        *count -= 1;
        if *count == 0 {
            self.open_calls.remove(name);
        }
    }

    pub(super) fn has_open_calls(&self, name: &MachineName) -> bool {
        self.open_calls.contains_key(name)
    }

    /// The longest pause between tries, or `None` if there is no reason to dial the peer.
    /// `known_peers` counts all the peers that the dialer looks after.
    pub(super) fn longest_pause(
        &self,
        name: &MachineName,
        likely_lane: Option<BacklogId>,
        known_peers: usize,
        connections: &Connections,
        cx: &Cx,
    ) -> Option<Period> {
        let state = cx.state();
        if is_blocked(name, state) {
            return None;
        }
        let terms = state.terms_with(name);
        let is_metered = terms.in_force().metered;
        if let Some(link) = connections.link_to(name) {
            let opened = &connections[link].opened;
            let seeks_better = match opened.transport {
                Transport::Quic => false,
                Transport::Tcp => opened.dial.is_some(),
                Transport::Relay => true,
            };
            let age = cx.env.now.steady.since(connections[link].opened_at);
            let pause = if is_metered { SETTLED_PAUSE } else { pause_beside_link(age) };
            return seeks_better.then_some(pause);
        }
        let dead_peers = known_peers.saturating_sub(connections.count()) as u64;
        let crowd_pause = Period(PAUSE_PER_DEAD_PEER.0 * dead_peers);
        let pause = if self.has_open_calls(name) || (is_inviter(name, state) && !is_metered) {
            EAGER_PAUSE
        } else if has_messages_for(name, likely_lane, state) {
            if is_metered { METERED_EAGER_PAUSE } else { EAGER_PAUSE }
        } else if is_inviter(name, state)
            || has_set_address(name, state)
            || awaits_reports_from(name, state)
            || terms.in_force().min_priority > terms.own.min_priority
        {
            // The peer may have messages for this machine or have lifted its lowest priority, and
            // have no way to dial.
            if is_metered { METERED_IDLE_PAUSE } else { IDLE_PAUSE }
        } else {
            return None;
        };
        Some(pause.max(crowd_pause))
    }
}

/// The longest pause between tries for a better transport than that of a link of this `age`. The
/// longer the better way has been closed, the less likely it is to open soon.
fn pause_beside_link(age: Period) -> Period {
    Period(age.0 / 4).clamp(IDLE_PAUSE, SETTLED_PAUSE)
}

/// Whether a peer that has not been removed has unfinished messages of this node. Should it come
/// back with an empty store, it would not know whom to call.
fn awaits_reports_from(name: &MachineName, state: &State) -> bool {
    let was_linked = state.peers.get(name).is_some_and(|record| record.run.is_some());
    (was_linked || state.aliases.values().any(|target| target == name))
        && state.lanes_to(&name.clone().into(), None).iter().any(|lane| state.has_unfinished(*lane))
}

/// Whether any lane to the peer wants to send. `likely_lane` is looked at first, since a peer can
/// have very many idle or paused lanes.
fn has_messages_for(name: &MachineName, likely_lane: Option<BacklogId>, state: &State) -> bool {
    let host = Host::from(name.clone());
    let likely_lane =
        likely_lane.filter(|lane| state.lane_key(*lane).is_some_and(|key| key.host == host));
    let queues = state.derived.lanes.get(&host).into_iter();
    let all = queues.flat_map(|lanes| lanes.values().flatten()).map(|(_, lane)| *lane);
    likely_lane.into_iter().chain(all).any(|lane| directory::wants_to_send(lane, state))
}
