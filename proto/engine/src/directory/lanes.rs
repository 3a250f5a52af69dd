//! What the durable state says about an outgoing lane.

use waypost_api::MachineName;
use waypost_storage::backlog::{BacklogId, LaneKey};
use waypost_storage::state::State;

/// Where `lane` leads.
pub(crate) fn lane_key(lane: BacklogId, state: &State) -> &LaneKey {
    state.lane_key(lane).expect("a lane is never deleted")
}

/// Whether an operator has paused the lane's machine, or its queue there.
pub(crate) fn is_paused(lane: BacklogId, state: &State) -> bool {
    if state.paused.is_empty() {
        return false;
    }
    let LaneKey { host, queue, .. } = lane_key(lane, state);
    state.paused.contains(&(host.clone(), None))
        || state.paused.contains(&(host.clone(), Some(queue.clone())))
}

/// Whether the terms of the lane's link let only higher priorities pass.
fn is_below_min_priority(lane: BacklogId, state: &State) -> bool {
    if state.terms.is_empty() {
        return false;
    }
    let LaneKey { host, priority, .. } = lane_key(lane, state);
    let Ok(peer) = host.name().parse::<MachineName>() else { return false };
    Some(*priority) < state.terms_with(&peer).in_force().min_priority
}

/// Whether the lane holds messages that neither a pause nor the link's terms keep back.
pub(crate) fn wants_to_send(lane: BacklogId, state: &State) -> bool {
    state.backlogs[&lane].count > 0
        && !is_paused(lane, state)
        && !is_below_min_priority(lane, state)
}
