//! Watchers: the clients that wait until their messages have left this node.

use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;
use waypost_storage::{Position, SteadyTime};

use crate::cx::{Asker, Env, Task};
use crate::io::ClientId;

/// One request that awaits delivery.
pub(crate) struct Watcher {
    pub(crate) asker: Asker,
    pub(crate) goals: Vec<Goal>,
    pub(crate) until: Until,
    pub(crate) deadline: SteadyTime,
}

/// What ends a watcher's wait for a lane before the deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    /// Only that the messages have left.
    Delivered,
    /// Also that a reason is known why they cannot.
    DeliveredOrBlocked,
}

/// The messages on one lane that a watcher waits for.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub(crate) lane: BacklogId,
    /// Where the lane ended when the wait began. Later messages are not waited for.
    pub(crate) end: Position,
}

impl Goal {
    /// Whether all of the messages have left the lane, delivered or not.
    pub(crate) fn is_reached(&self, state: &State) -> bool {
        // An unloaded page errs towards waiting.
        state.backlogs[&self.lane].first_position().is_none_or(|first| first >= self.end)
    }
}

/// The watchers that have no answer yet.
#[derive(Default)]
pub(crate) struct Watchers(Vec<Watcher>);

impl Watchers {
    /// Adds a watcher, or puts back one that goes on waiting.
    pub(crate) fn add(&mut self, watcher: Watcher) {
        self.0.push(watcher);
    }

    /// Takes all watchers out to be looked at.
    pub(crate) fn take_all(&mut self) -> Vec<Watcher> {
        std::mem::take(&mut self.0)
    }

    /// Has the watchers looked at, because a lane has shrunk or has another reason to wait.
    pub(crate) fn wake(&self, env: &mut Env) {
        if !self.0.is_empty() {
            env.schedule.now(Task::Watchers);
        }
    }

    pub(super) fn remove_client(&mut self, client: ClientId) {
        self.0.retain(|watcher| watcher.asker.client != client);
    }
}
