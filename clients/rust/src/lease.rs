//! A received message, and the right to settle it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use waypost_api::{LeaseId, Settle};

use crate::answer::{Answer, Waiter};
use crate::held_leases::HeldLeases;
use crate::{Client, Delivery, Error, PendingSettle, Period, Verdict};

/// What turns the answer to a take into received messages.
#[derive(Debug)]
pub(crate) struct Taker {
    pub(crate) client: Client,
    pub(crate) lease: Period,
    /// Set when a message that was handed out goes back to its queue.
    pub(crate) returned: Arc<AtomicBool>,
}

impl Taker {
    pub(crate) fn hold(self, deliveries: Vec<Delivery>) -> (Arc<HeldLeases>, Vec<Received>) {
        let ids = deliveries.iter().map(|delivery| delivery.lease.unwrap_or(LeaseId(0)));
        let held = Arc::new(HeldLeases::new(self.lease, ids));
        let generation = self.client.generation();
        let take = Arc::new(AnsweredTake { taker: self, generation, held: held.clone() });
        let messages = deliveries.into_iter().zip(0..).map(|(delivery, index)| Received {
            delivery,
            lease: Lease { take: take.clone(), index, stage: Stage::Prefetched },
        });
        (held, messages.collect())
    }
}

/// What the messages of one take share.
#[derive(Debug)]
struct AnsweredTake {
    taker: Taker,
    /// The connection that brought the messages. Their leases end with it.
    generation: u64,
    held: Arc<HeldLeases>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Prefetched,
    HandedOut,
    Settled,
}

/// The right to settle one message. It is renewed for as long as this value lives.
///
/// Dropping it unsettled counts as a failed attempt, and the message is delivered again.
#[derive(Debug)]
pub struct Lease {
    take: Arc<AnsweredTake>,
    index: u32,
    stage: Stage,
}

impl Lease {
    /// `false` once the client knows that the lease has ended: the connection was lost, or the
    /// message was removed. A settle would be refused.
    pub fn is_held(&self) -> bool {
        self.take.held.is_held(self.index)
            && self.take.generation == self.take.taker.client.generation()
    }

    /// Queues the verdict now, to be committed with the other sends and settles of the moment.
    pub fn settle(mut self, verdict: Verdict) -> PendingSettle {
        PendingSettle { waiter: Waiter::new(self.queue(verdict)), lease: self.id() }
    }

    pub(crate) fn id(&self) -> LeaseId {
        self.take.held.id(self.index)
    }

    pub(crate) fn generation(&self) -> u64 {
        self.take.generation
    }

    /// Notes that a verdict is on its way, or stored.
    pub(crate) fn end(&mut self, verdict: &Verdict) {
        if self.stage == Stage::HandedOut && returns_to_queue(verdict) {
            self.take.taker.returned.store(true, Ordering::Relaxed);
        }
        self.stage = Stage::Settled;
        self.take.held.mark_settled(self.index);
    }

    fn queue(&mut self, verdict: Verdict) -> Arc<Answer> {
        let was_held = self.is_held();
        self.end(&verdict);
        if !was_held {
            return Answer::failed(Error::lease_lost());
        }
        let settle = Settle { lease: self.id(), verdict };
        self.take.taker.client.with_outbox(|outbox| outbox.settle(settle))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let verdict = match self.stage {
            Stage::Settled => return,
            Stage::Prefetched => Verdict::Release,
            // Charged, or a handler that always returns early would get the message for ever.
            Stage::HandedOut => {
                Verdict::Fail { error: "the consumer dropped the message unsettled".into() }
            }
        };
        self.queue(verdict);
    }
}

/// Whether the message may be the next to be delivered.
pub(crate) fn returns_to_queue(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Release | Verdict::Fail { .. })
}

/// A message that this program holds. No other consumer gets it until it is settled.
#[derive(Debug)]
pub struct Received {
    /// The message, and what the nodes know about it. `Received` dereferences to this.
    pub delivery: Delivery,
    /// The right to settle it, which can be kept apart from the message.
    pub lease: Lease,
}

impl Received {
    /// Done: removes the message.
    pub fn complete(self) -> PendingSettle {
        self.lease.settle(Verdict::Complete)
    }

    /// Not tried: puts the message back in its place, and charges no attempt.
    pub fn release(self) -> PendingSettle {
        self.lease.settle(Verdict::Release)
    }

    /// Tried and failed: the queue's retry policy decides.
    pub fn fail(self, error: impl ToString) -> PendingSettle {
        self.lease.settle(Verdict::Fail { error: error.to_string() })
    }

    /// Gives any verdict, including those that have no method of their own.
    pub fn settle(self, verdict: Verdict) -> PendingSettle {
        self.lease.settle(verdict)
    }

    pub(crate) fn hand_out(&mut self) {
        self.lease.stage = Stage::HandedOut;
    }
}

impl Deref for Received {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}
