//! One memory budget for the requests and answers of all interfaces.
//!
//! Memory is counted as bytes arrive or as the engine answers, never by an announced length. While
//! the budget is exhausted:
//!
//! - Small requests and answers go on as usual.
//! - Large requests are read one at a time, on an overdraft. Without it, half-read requests could
//!   fill the budget and wait for each other for ever.
//! - The engine holds back large messages, unless unread answers hold only a small part.
//! - Clients that have stalled are disconnected, as [`eviction`] decides.

mod account;
mod eviction;

use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Semaphore, watch};

use self::account::Ledger;
pub(crate) use self::account::{Account, Intake, Share};

const LIMIT_BYTES: usize = 256 << 20;
/// Answers can always use this much, so that large sends cannot keep queues from draining.
const ANSWER_RESERVE_BYTES: usize = LIMIT_BYTES / 4;
/// A request or answer below this size never waits. The limit on connections bounds those.
pub(crate) const SMALL_BYTES: usize = waypost_api::limits::SMALL_BYTES;

/// The bytes that all connections hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    requests: usize,
    answers: usize,
}

impl Usage {
    fn is_exhausted(&self) -> bool {
        self.requests + self.answers >= LIMIT_BYTES
    }

    pub(crate) fn holds_back_answers(&self) -> bool {
        self.is_exhausted() && self.answers >= ANSWER_RESERVE_BYTES
    }
}

/// Clones share one budget.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Shared>);

struct Shared {
    usage: watch::Sender<Usage>,
    overdraft: Arc<Semaphore>,
    ledgers: Mutex<Vec<Weak<Ledger>>>,
}

impl Default for Shared {
    fn default() -> Self {
        let (usage, ledgers) = Default::default();
        Self { usage, overdraft: Arc::new(Semaphore::new(1)), ledgers }
    }
}

impl Budget {
    /// Opens the account of one connection.
    pub(crate) fn open_account(&self) -> Account {
        let ledger = Arc::new(Ledger::new(self.clone()));
        let mut ledgers = self.0.ledgers.lock().unwrap_or_else(PoisonError::into_inner);
        if ledgers.len() == ledgers.capacity() {
            ledgers.retain(|ledger| ledger.strong_count() > 0);
            let open = ledgers.len();
            ledgers.reserve(open);
        }
        ledgers.push(Arc::downgrade(&ledger));
        Account(ledger)
    }

    /// The receiver wakes only when one of the two conditions of [`Usage`] changes.
    pub(crate) fn watch(&self) -> watch::Receiver<Usage> {
        self.0.usage.subscribe()
    }

    pub(crate) fn usage(&self) -> Usage {
        *self.0.usage.borrow()
    }

    fn change_usage(&self, change: impl FnOnce(&mut Usage)) {
        let conditions = |usage: &Usage| (usage.is_exhausted(), usage.holds_back_answers());
        self.0.usage.send_if_modified(|usage| {
            let before = conditions(usage);
            change(usage);
            conditions(usage) != before
        });
    }

    fn open_ledgers(&self) -> Vec<Arc<Ledger>> {
        let ledgers = self.0.ledgers.lock().unwrap_or_else(PoisonError::into_inner);
        ledgers.iter().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::FutureExt;

    use super::*;

    pub(super) fn arriving(budget: &Budget, bytes: usize) -> Intake {
        let mut intake = budget.open_account().intake();
        intake.set(bytes);
        intake
    }

    fn has_room(intake: &mut Intake) -> bool {
        intake.room().now_or_never().is_some()
    }

    #[test]
    fn half_read_requests_that_fill_the_budget_finish_one_after_another() {
        let budget = Budget::default();
        let [mut first, mut second] = [(); 2].map(|()| arriving(&budget, LIMIT_BYTES));
        assert!(has_room(&mut first) && has_room(&mut first) && !has_room(&mut second));
        assert!(has_room(&mut arriving(&budget, SMALL_BYTES - 1)));

        let in_engine = first.finish(LIMIT_BYTES);
        drop(first);
        assert!(!has_room(&mut second));
        drop(in_engine);
        assert!(has_room(&mut second));
        drop(second);
        assert_eq!(budget.usage(), Usage::default());
    }

    #[test]
    fn requests_and_answers_count_together_but_answers_keep_a_reserve() {
        let budget = Budget::default();
        let account = budget.open_account();
        let _unread = account.charge_answer(ANSWER_RESERVE_BYTES - 1);
        let requests = arriving(&budget, LIMIT_BYTES - ANSWER_RESERVE_BYTES + 1);
        assert!(budget.usage().is_exhausted() && !budget.usage().holds_back_answers());
        let _more = account.charge_answer(1);
        assert!(budget.usage().holds_back_answers());
        drop(requests);
        assert!(!budget.usage().holds_back_answers());
    }

    #[test]
    fn a_body_counts_until_its_last_slice_is_dropped() {
        let budget = Budget::default();
        let body = budget.open_account().charge_body(Bytes::from(vec![7; 100]));
        let end = body.slice(99..);
        drop(body);
        assert_eq!((budget.usage().answers, &end[..]), (100, &[7][..]));
        drop(end);
        assert_eq!(budget.usage().answers, 0);
    }
}
