//! Disconnects stalled clients whose memory others are waiting for.
//!
//! A slow client is left alone while there is room, and so are stalled ones that hold little.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

use super::account::Ledger;
use super::pool::{ANSWER_RESERVE_BYTES, Usage};

pub(super) const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// Stalled clients may keep this much between them. It must leave part of the answers' reserve.
const TOLERATED_BYTES: usize = ANSWER_RESERVE_BYTES / 2;

/// Counts one review for each account, and evicts stalled clients while others wait for memory.
pub(super) fn review(ledgers: Vec<Arc<Ledger>>, usage: Usage) {
    let mut stalled = Vec::new();
    let mut requests_wait = false;
    for ledger in ledgers {
        let mut balance = ledger.balance();
        let held_bytes = balance.held_by_client();
        requests_wait |= balance.waits_for_room;
        if balance.progress.review(held_bytes) && !ledger.evicted.is_cancelled() {
            stalled.push((held_bytes, balance.has_overdraft, ledger.clone()));
        }
    }
    if !requests_wait && !usage.holds_back_answers() {
        return;
    }
    stalled.sort_by_key(|(held_bytes, ..)| Reverse(*held_bytes));
    let mut stalled_bytes: usize = stalled.iter().map(|(held_bytes, ..)| held_bytes).sum();
    for (held_bytes, has_overdraft, ledger) in stalled {
        if stalled_bytes > TOLERATED_BYTES || has_overdraft && requests_wait {
            tracing::warn!(
                "disconnected a stalled program that held {} of unread answers or unfinished \
                     requests while memory was short",
                ByteSize(held_bytes as u64)
            );
            ledger.evicted.cancel();
            stalled_bytes -= held_bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::super::pool::LIMIT_BYTES;
    use super::super::progress::{PATIENCE_REVIEWS, PROGRESS_BYTES};
    use super::super::tests::arriving;
    use super::super::{Account, Budget, SMALL_BYTES};
    use super::*;

    fn is_evicted(account: &Account) -> bool {
        account.0.evicted.is_cancelled()
    }

    #[test]
    fn only_a_stalled_client_that_holds_much_is_evicted() {
        let budget = Budget::default();
        let accounts = [(); 3].map(|()| budget.open_account());
        let [stalled, reading, modest] = &accounts;
        let _unread = [
            stalled.charge_answer(LIMIT_BYTES / 2),
            reading.charge_answer(LIMIT_BYTES),
            modest.charge_answer(TOLERATED_BYTES),
        ];
        for _ in 0..PATIENCE_REVIEWS {
            assert!(!accounts.iter().any(is_evicted));
            stalled.note_progress(1000);
            reading.note_progress(PROGRESS_BYTES / 4);
            budget.review();
        }
        assert_eq!(accounts.each_ref().map(is_evicted), [true, false, false]);
    }

    #[test]
    fn a_stalled_sender_keeps_the_overdraft_only_until_another_waits_for_it() {
        let budget = Budget::default();
        let [stalled, waiting, stored] = [(); 3].map(|()| budget.open_account());
        let _on_a_slow_disk = stored.intake().finish(LIMIT_BYTES);
        let mut intakes = [stalled.intake(), waiting.intake()];
        intakes.iter_mut().for_each(|intake| intake.set(SMALL_BYTES));
        let [first, second] = &mut intakes;
        assert!(first.wait_for_room().now_or_never().is_some());
        let mut wait = pin!(second.wait_for_room());
        (0..PATIENCE_REVIEWS).for_each(|_| {
            waiting.note_progress(SMALL_BYTES);
            budget.review();
        });
        assert!(!is_evicted(&stalled));

        assert!(wait.as_mut().now_or_never().is_none());
        (0..PATIENCE_REVIEWS).for_each(|_| budget.review());
        assert_eq!([&stalled, &waiting, &stored].map(is_evicted), [true, false, false]);
    }

    #[test]
    fn nobody_is_evicted_while_there_is_room() {
        let budget = Budget::default();
        let stalled = budget.open_account();
        let _held = (stalled.charge_answer(LIMIT_BYTES / 2), arriving(&budget, LIMIT_BYTES / 4));
        (0..2 * PATIENCE_REVIEWS).for_each(|_| budget.review());
        assert!(!is_evicted(&stalled));
    }
}
