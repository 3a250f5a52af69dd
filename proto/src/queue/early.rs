//! Early delivery: a waiting consumer gets forwarded messages while this node is syncing them.

use super::waiters::Waiter;
use crate::backlog::BacklogId;
use crate::engine::Engine;
use crate::{QueueName, QueuePath};

impl Engine {
    /// The backlog of a queue on which a take waits, unless some of its entries are not visible.
    pub(crate) fn awaited_backlog(&self, name: &QueueName) -> Option<BacklogId> {
        let path = QueuePath::from(name.clone());
        let is_awaited = self.queues.waiters.get(&path)?.iter().any(Waiter::is_take);
        self.state.backlog_of(&path).filter(|id| {
            let backlog = &self.state.backlogs[id];
            is_awaited && backlog.visible == backlog.next
        })
    }

    /// Makes what was just added to an awaited backlog visible at once.
    pub(crate) fn deliver_early(&mut self, id: BacklogId) {
        if self.state.news.grown.remove(&id) {
            self.queues.serving.entry(id).or_default().early_through = self.tail.head();
            self.make_visible(id, self.state.backlogs[&id].next);
        }
    }

    /// A peek must wait for their sync: a crash would give their positions to other messages.
    pub(super) fn has_early_entries(&self, path: &QueuePath) -> bool {
        let serving = self.state.backlog_of(path).and_then(|id| self.queues.serving.get(&id));
        serving.is_some_and(|serving| serving.early_through > self.tail.synced)
    }
}
