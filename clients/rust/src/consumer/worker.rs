//! One worker of a consumer: it runs the handler, and commits what the handler decides.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::coop;
use tokio::time::Instant;

use super::supply::{Job, Supply};
use crate::lease::returns_to_queue;
use crate::{Delivery, Error, Handled, Lease, Received, Result, Transaction, Verdict};

pub(super) async fn work<H, F>(supply: Arc<Supply>, handler: Arc<H>) -> Result<()>
where
    H: Fn(Delivery) -> F,
    F: Future<Output = Handled>,
{
    while let Some((first, permit)) = supply.await_job().await? {
        let mut worker =
            Worker { supply: &supply, handler: &*handler, handled: 0, gave_back: false };
        let begun = Instant::now();
        let mut job = Some(first);
        while let Some(current) = job {
            match current {
                Job::One(message) => worker.handle_one(message).await,
                Job::Sequence(messages) => worker.handle_in_turn(messages, Role::Usual).await,
                Job::Trial(message, _fetching) => {
                    worker.handle_in_turn(vec![message], Role::Trial).await;
                }
            }
            job = supply.next_job();
        }
        if worker.gave_back {
            supply.prefetcher.reset_batch_size();
        } else {
            supply.prefetcher.record_speed(worker.handled, begun.elapsed());
        }
        drop(permit);
    }
    Ok(())
}

/// What a run of the handler means for the consumer's breaker.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Usual,
    Trial,
}

struct Worker<'a, H> {
    supply: &'a Arc<Supply>,
    handler: &'a H,
    handled: usize,
    gave_back: bool,
}

impl<H: Fn(Delivery) -> F, F: Future<Output = Handled>> Worker<'_, H> {
    async fn handle_one(&mut self, message: Received) {
        let Some((lease, handled)) = self.run_handler(message, Role::Usual).await else { return };
        if handled.sends.is_empty() {
            lease.settle(handled.verdict);
            return;
        }
        let committing = commit(self.supply.clone(), self.transaction(lease, handled));
        match self.supply.spare_permit() {
            Some(permit) => drop(tokio::spawn(committing.map(|_| drop(permit)))),
            None => drop(committing.await),
        }
    }

    /// Once a message goes back to its queue, those behind it are released uncharged.
    async fn handle_in_turn(&mut self, messages: Vec<Received>, role: Role) {
        let mut messages = messages.into_iter();
        for message in &mut messages {
            let Some((lease, handled)) = self.run_handler(message, role).await else { break };
            let mut went_back = returns_to_queue(&handled.verdict);
            if handled.sends.is_empty() {
                lease.settle(handled.verdict);
            } else {
                went_back |= !commit(self.supply.clone(), self.transaction(lease, handled)).await;
            }
            if went_back {
                self.gave_back = true;
                drop(messages);
                self.supply.client.flush().await;
                return;
            }
        }
    }

    /// `None` if the message must not be handled any more.
    async fn run_handler(&mut self, mut message: Received, role: Role) -> Option<(Lease, Handled)> {
        // A handler that never waits must not keep settles and renewals from going out.
        coop::consume_budget().await;
        let breaker = &self.supply.breaker;
        let is_paused = role == Role::Usual && breaker.is_open();
        if is_paused || self.supply.is_stopping() || !message.lease.is_held() {
            return None;
        }
        message.hand_out();
        let Received { delivery, lease } = message;
        let handler = self.handler;
        let result = AssertUnwindSafe(async { handler(delivery).await }).catch_unwind().await;
        self.handled += 1;
        let handled = result.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
            Handled::fail(format!("the handler panicked: {}", text.unwrap_or("no message")))
        });
        if let Some(reason) = &handled.unavailable {
            breaker.open(reason);
            return Some((lease, Verdict::Release.into()));
        }
        if role == Role::Trial {
            breaker.close();
        }
        Some((lease, handled))
    }

    fn transaction(&self, lease: Lease, handled: Handled) -> Transaction {
        let mut transaction = self.supply.client.transaction();
        for (to, message) in handled.sends {
            // The commit reports a send that is too large.
            let _ = transaction.send(&to, message);
        }
        transaction.settle(lease, handled.verdict);
        transaction
    }
}

/// Returns whether the transaction is known to be stored. A lack of room is waited out, because it
/// is not the message's fault.
async fn commit(supply: Arc<Supply>, transaction: Transaction) -> bool {
    let mut has_waited = false;
    while !(has_waited && supply.is_stopping()) {
        match transaction.attempt().await {
            Err(error @ Error::Refused(_)) if error.may_pass() => {
                if !has_waited {
                    tracing::warn!("waiting to commit a handler's sends: {error}");
                }
                has_waited = true;
                supply.pause().await;
            }
            result => {
                if let Err(error) = &result {
                    tracing::warn!("could not commit a handler's sends: {error}");
                }
                transaction.conclude(&result);
                return result.is_ok();
            }
        }
    }
    transaction.abort().await;
    false
}
