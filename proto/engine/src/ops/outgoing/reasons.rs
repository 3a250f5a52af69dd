//! Why the messages on a lane wait.

use waypost_api::{
    Host, LaneState, Pause, PauseScope, QueueName, TermOrigin, Transport, WaitReason,
};
use waypost_storage::Position;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;

use crate::cx::Cx;
use crate::directory;
use crate::links::Links;
use crate::senders::Senders;

/// The first obstacle on the way from this node to the lane's queue, or that there is none.
pub(crate) fn wait_reason(
    lane: BacklogId,
    senders: &Senders,
    links: &Links,
    cx: &Cx,
) -> WaitReason {
    let state = cx.state();
    let key = directory::lane_key(lane, state);
    let host = &key.host;
    if directory::is_paused(lane, state) {
        return WaitReason::Paused(pause_over(host, Some(&key.queue), state));
    }
    if state.backlogs[&lane].count == 0 {
        return WaitReason::Idle;
    }
    let Some(peer) = directory::member(host, cx) else {
        if directory::is_here(host, cx) {
            return WaitReason::HostIsLocal { host: host.clone() };
        }
        return WaitReason::UnknownHost { host: host.clone() };
    };
    let terms = state.terms_with(&peer);
    if let Some(min_priority) = terms.in_force().min_priority.filter(|min| key.priority < *min) {
        let opened = links.link_to(&peer).and_then(|link| links.opened(link));
        let origin = if terms.own.min_priority == Some(min_priority) {
            TermOrigin::Here
        } else if terms.inherited.min_priority == Some(min_priority) {
            TermOrigin::Relay
        } else if opened.is_some_and(|opened| opened.transport == Transport::Relay) {
            TermOrigin::RelayedPeer
        } else {
            TermOrigin::Peer { here: state.name().clone() }
        };
        return WaitReason::BelowMinPriority { peer, min_priority, origin };
    }
    if let Some(reason) = links.why_unlinked(&peer, state).or_else(|| senders.obstacle(lane)) {
        return reason;
    }
    match senders.lane_ahead(lane, state) {
        Some(ahead) => wait_reason(ahead, senders, links, cx),
        None if let Some(rate) = terms.in_force().rate => WaitReason::RateCapped { peer, rate },
        None => WaitReason::Sending { peer },
    }
}

/// The pause to lift first for a host or a queue that is paused: the host's, if it has one.
pub(super) fn pause_over(host: &Host, queue: Option<&QueueName>, state: &State) -> Pause {
    // The host's own pause, which names no queue, sorts before those of its queues.
    let pauses = state.paused.range((host.clone(), None)..);
    let mut pauses = pauses.take_while(|(paused, _)| paused == host);
    let scope = match (pauses.next(), queue) {
        (Some((_, Some(_))), Some(queue)) => PauseScope::Queue(queue.clone()),
        _ if pauses.next().is_some() => PauseScope::HostOverQueues,
        _ => PauseScope::Host,
    };
    Pause { host: host.clone(), scope }
}

/// Whether the receiver is about to say what became of this message, which must not expire
/// meanwhile. False for a backlog that is no lane.
pub(crate) fn is_in_flight(
    lane: BacklogId,
    position: Position,
    senders: &Senders,
    links: &Links,
    cx: &Cx,
) -> bool {
    // After a start, the first try to connect may show that the message has arrived.
    let awaits_first_try = senders.may_have_arrived(lane, position, cx.state())
        && wait_reason(lane, senders, links, cx).state() == LaneState::Connecting;
    awaits_first_try || senders.is_in_flight(lane, position, cx.state())
}
