//! Scheduling a lane's task.

use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;

use crate::cx::{Cx, Env, Task};
use crate::directory;

/// Lets the lane take its next step in this turn.
pub(super) fn wake(lane: BacklogId, env: &mut Env) {
    env.schedule.now(Task::Lane(lane));
}

/// All lanes to the same queue as `lane`, itself included, in the order in which they may send.
pub(super) fn siblings(lane: BacklogId, state: &State) -> impl Iterator<Item = BacklogId> {
    state.lanes_beside(directory::lane_key(lane, state)).iter().map(|(_, sibling)| *sibling)
}

/// Wakes the other lanes to the same queue, which may have been waiting behind `lane`.
pub(super) fn wake_siblings(lane: BacklogId, cx: &mut Cx) {
    for sibling in siblings(lane, cx.storage.state()).filter(|sibling| *sibling != lane) {
        wake(sibling, &mut cx.env);
    }
}
