//! The memory that all connections hold together, and the one overdraft that they share.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

pub(super) const LIMIT_BYTES: usize = 256 << 20;

/// Answers can always use this much, so that large sends cannot keep queues from draining.
pub(super) const ANSWER_RESERVE_BYTES: usize = LIMIT_BYTES / 4;

/// A request or answer below this size never waits. The limit on connections bounds those.
pub(crate) const SMALL_BYTES: usize = waypost_api::limits::SMALL_BYTES;

/// The bytes that all connections hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(super) requests: usize,
    pub(super) answers: usize,
}

impl Usage {
    pub(super) fn is_exhausted(&self) -> bool {
        self.requests + self.answers >= LIMIT_BYTES
    }

    pub(crate) fn holds_back_answers(&self) -> bool {
        self.is_exhausted() && self.answers >= ANSWER_RESERVE_BYTES
    }
}

pub(super) struct Pool {
    usage: watch::Sender<Usage>,
    /// The right to read one large request although the budget is exhausted.
    pub(super) overdraft: Arc<Semaphore>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { usage: watch::Sender::default(), overdraft: Arc::new(Semaphore::new(1)) }
    }
}

impl Pool {
    pub(super) fn watch(&self) -> watch::Receiver<Usage> {
        self.usage.subscribe()
    }

    pub(super) fn usage(&self) -> Usage {
        *self.usage.borrow()
    }

    pub(super) fn change_usage(&self, change: impl FnOnce(&mut Usage)) {
        let conditions = |usage: &Usage| (usage.is_exhausted(), usage.holds_back_answers());
        self.usage.send_if_modified(|usage| {
            let before = conditions(usage);
            change(usage);
            conditions(usage) != before
        });
    }
}
