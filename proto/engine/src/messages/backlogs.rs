//! Finding the backlog that a message goes to. A backlog is opened by its first message.

use waypost_api::{Priority, QueueName, QueuePath, Subqueue};
use waypost_storage::backlog::{BacklogId, LaneKey, Place};
use waypost_storage::record::Change;
use waypost_storage::state::Progress;

use super::admission;
use crate::cx::Cx;
use crate::directory::{self, Target};

/// Whether a message for a local queue can be received at once. On a lane this makes no
/// difference, because a delay is served at the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    Immediate,
    /// The message waits in the queue's `;delayed` subqueue.
    Delayed,
}

/// The backlog of a queue or subqueue on this machine. The queue must exist.
pub(crate) fn open_queue(path: QueuePath, cx: &mut Cx) -> BacklogId {
    cx.state().backlog_of(&path).unwrap_or_else(|| create_backlog(Place::Queue(path), cx))
}

/// The backlog that takes new messages of `priority` for `target`. The system queue stands for the
/// dead-letter queue.
pub(crate) fn open_target(
    target: &Target,
    priority: Priority,
    timing: Timing,
    cx: &mut Cx,
) -> BacklogId {
    match target {
        Target::Queue(name) if name.is_system() => open_queue(QueuePath::dead_letter(), cx),
        Target::Queue(name) => {
            let subqueue = (timing == Timing::Delayed).then(Subqueue::delayed);
            open_queue(QueuePath { name: name.clone(), subqueue }, cx)
        }
        Target::Lane { host, queue, port } => {
            let key = LaneKey { host: host.clone(), queue: queue.clone(), priority };
            let lane = open_lane(key, cx);
            if port.is_some() {
                change_progress(lane, |progress| progress.port = *port, cx);
            }
            lane
        }
    }
}

/// An alias can give one destination several lanes of the same priority. New messages go to the
/// last, which is also the last to send.
fn open_lane(key: LaneKey, cx: &mut Cx) -> BacklogId {
    let lanes = cx.state().lanes_beside(&key);
    match lanes.iter().rfind(|(priority, _)| *priority == key.priority) {
        Some((_, lane)) => *lane,
        None => create_backlog(Place::Lane(key), cx),
    }
}

/// Makes an empty backlog.
pub(crate) fn create_backlog(place: Place, cx: &mut Cx) -> BacklogId {
    let backlog = BacklogId(cx.state().next_backlog);
    cx.storage.record(Change::BacklogOpened { backlog, place });
    backlog
}

/// The backlog for a dead letter of `bytes`: that of the queue which its sender chose, or the
/// system's dead-letter queue if the chosen one is gone or full.
pub(super) fn dead_letter_queue(chosen: Option<QueueName>, bytes: u64, cx: &mut Cx) -> BacklogId {
    let usable = chosen.filter(|name| {
        !name.is_system()
            && directory::queue(name, cx).is_ok()
            && admission::check_quota(name, bytes, cx).is_ok()
    });
    open_queue(usable.map_or_else(QueuePath::dead_letter, QueuePath::from), cx)
}

/// Applies `change` to a lane's stored progress. Nothing is written if the progress stays the same.
pub(crate) fn change_progress(lane: BacklogId, change: impl FnOnce(&mut Progress), cx: &mut Cx) {
    let stored = &cx.state().progress[&lane];
    let mut progress = stored.clone();
    change(&mut progress);
    if progress != *stored {
        cx.storage.record(Change::Progress { lane, progress });
    }
}
