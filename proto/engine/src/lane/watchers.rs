//! Clients that wait until their messages have left.

use waypost_api::{Destination, Error, LaneState, LaneView, Period, Priority, Reply};
use waypost_storage::backlog::BacklogId;

use crate::engine::{Asker, Engine, Target, Task};

/// A client that awaits delivery.
pub(super) struct Watcher {
    pub(super) asker: Asker,
    /// Each lane with the position that it has to reach.
    lanes: Vec<(BacklogId, u64)>,
    deadline: u64,
    or_blocked: bool,
}

impl Engine {
    /// Each priority has a lane of its own. With `priority`, the others are not waited for.
    pub(crate) fn watch(
        &mut self,
        asker: Asker,
        to: &Destination,
        priority: Option<Priority>,
        wait: Period,
        or_blocked: bool,
    ) -> Result<(), Error> {
        let mut lanes = Vec::new();
        for target in self.targets(to)? {
            if let Target::Lane { host, queue, .. } = target {
                let end = |lane: BacklogId| {
                    (lane, self.state.backlogs[&lane].next_position(self.key_of(lane).priority))
                };
                let is_wanted = |lane: &BacklogId| {
                    priority.is_none_or(|priority| priority == self.key_of(*lane).priority)
                };
                let to_queue = self.state.lanes_to(&host, Some(&queue)).into_iter();
                lanes.extend(to_queue.filter(is_wanted).map(end));
            }
        }
        self.lanes.watchers.push(Watcher {
            asker,
            lanes,
            deadline: self.deadline(wait),
            or_blocked,
        });
        self.wake_watchers();
        Ok(())
    }

    pub(crate) fn wake_watchers(&mut self) {
        if !self.lanes.watchers.is_empty() {
            self.schedule.now(Task::Watchers);
        }
    }

    pub(crate) fn answer_watchers(&mut self) {
        for watcher in std::mem::take(&mut self.lanes.watchers) {
            let is_behind = |(lane, end): &(BacklogId, u64)| {
                let first = self.state.backlogs[lane].pages.first_key_value();
                first.is_some_and(|(key, page)| {
                    page.entries().front().map_or(*key, |entry| entry.position) < *end
                })
            };
            let is_moving = |(lane, _): &(BacklogId, u64)| {
                !watcher.or_blocked || !self.wait_reason(*lane).state().is_blocked()
            };
            if self.now.steady < watcher.deadline
                && watcher.lanes.iter().any(|lane| is_behind(lane) && is_moving(lane))
            {
                self.schedule.at(watcher.deadline, Task::Watchers);
                self.lanes.watchers.push(watcher);
                continue;
            }
            let views = watcher.lanes.iter().filter_map(|lane| match self.lane_view(lane.0) {
                view if is_behind(lane) => Some(view),
                view => view.last_given_up.map(|_| LaneView {
                    messages: 0,
                    bytes: 0,
                    state: LaneState::Idle,
                    ..view
                }),
            });
            let views: Vec<LaneView> = views.collect();
            // A dead letter can be found only once it is on disk.
            if views.iter().any(|view| view.last_given_up.is_some()) {
                self.confirm(watcher.asker, Ok(Reply::Outgoing(views)));
            } else {
                self.answer(watcher.asker, Ok(Reply::Outgoing(views)));
            }
        }
    }
}
