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
mod pool;
mod progress;

use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::watch;

use self::account::Ledger;
pub(crate) use self::account::{Account, Intake, Share};
use self::pool::Pool;
pub(crate) use self::pool::{SMALL_BYTES, Usage};

/// Clones share one budget.
#[derive(Clone, Default)]
pub(crate) struct Budget {
    pool: Arc<Pool>,
    /// The open accounts, and closed ones that have not been swept out yet.
    ledgers: Arc<Mutex<Vec<Weak<Ledger>>>>,
}

impl Budget {
    /// Opens the account of one connection.
    pub(crate) fn open_account(&self) -> Account {
        let ledger = Arc::new(Ledger::new(self.pool.clone()));
        let mut ledgers = self.ledgers.lock().unwrap_or_else(PoisonError::into_inner);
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
        self.pool.watch()
    }

    pub(crate) fn usage(&self) -> Usage {
        self.pool.usage()
    }

    /// Runs for as long as the node does, and sleeps while there is room.
    pub(crate) async fn evict_stalled_clients(self) {
        let mut usage = self.watch();
        while usage.wait_for(Usage::is_exhausted).await.is_ok() {
            tokio::time::sleep(eviction::REVIEW_INTERVAL).await;
            self.review();
        }
    }

    fn review(&self) {
        eviction::review(self.open_ledgers(), self.usage());
    }

    fn open_ledgers(&self) -> Vec<Arc<Ledger>> {
        let ledgers = self.ledgers.lock().unwrap_or_else(PoisonError::into_inner);
        ledgers.iter().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::FutureExt;

    use super::pool::{ANSWER_RESERVE_BYTES, LIMIT_BYTES};
    use super::*;

    pub(super) fn arriving(budget: &Budget, bytes: usize) -> Intake {
        let mut intake = budget.open_account().intake();
        intake.set(bytes);
        intake
    }

    fn has_room(intake: &mut Intake) -> bool {
        intake.wait_for_room().now_or_never().is_some()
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
