//! Runs a service for one message, and turns its outcome into a verdict.

use std::error::Error as StdError;
use std::iter;

use tracing::{Instrument, Span};

use crate::{
    Call, Class, Delivery, Endpoint, Handled, Poison, QueuePath, Service, TraceContext,
    Unavailable, Verdict,
};

/// Which messages a service is run for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    Calls,
    DeadLettersToo,
    /// A service without a contract looks at each message's class itself.
    AnyMessage,
}

pub(super) struct Handling<S> {
    service: S,
    takes: Takes,
    queue: QueuePath,
    max_message_bytes: u64,
}

impl<S: Service> Handling<S> {
    pub(super) fn new(service: S, endpoint: &Endpoint, takes: Takes) -> Self {
        let max_message_bytes = endpoint.effective_max_message_bytes().unwrap_or(u64::MAX);
        Self { service, takes, queue: endpoint.address.queue.clone(), max_message_bytes }
    }

    pub(super) async fn handle(&self, delivery: Delivery) -> Handled {
        let call = Call::new(delivery);
        let outcome = if let Err(refusal) = self.admit(call.delivery()) {
            Err(refusal.into())
        } else {
            let trace = call.trace();
            let span = trace.as_ref().map_or_else(
                Span::none,
                |trace| tracing::info_span!("call", trace_id = trace.trace_id(), id = %call.id()),
            );
            TraceContext::within(trace, self.service.handle(&call)).instrument(span).await
        };
        match outcome {
            Ok(()) => Handled { sends: call.sends.take(), ..Handled::complete() },
            Err(cause) if causes(&*cause).any(<dyn StdError>::is::<Unavailable>) => {
                Handled::unavailable(describe(&*cause))
            }
            Err(cause) => self.verdict_on(&call, &*cause).into(),
        }
    }

    /// Fails for a message that the service must not be run for.
    fn admit(&self, delivery: &Delivery) -> Result<(), Poison> {
        let size = delivery.size;
        let limit = self.max_message_bytes;
        let class = delivery.class();
        let is_receipt = delivery.message.properties().class != Class::Normal;
        let cause = if is_receipt && self.takes != Takes::AnyMessage {
            format!(
                "the message is a receipt ({class:?}), not a call; give receipts a queue of their own"
            )
        } else if class != Class::Normal && self.takes == Takes::Calls {
            format!(
                "the message is a dead letter ({class:?}), not a call; resend it, or host a \
                 dead-letter queue with `serve_dead_letters`"
            )
        } else if size > limit {
            format!(
                "the message has {size} bytes, and the endpoint takes {limit}; raise its \
                 maxReceivedMessageSize or max_message_size, then resend"
            )
        } else {
            return Ok(());
        };
        Err(Poison(cause))
    }

    fn verdict_on(&self, call: &Call, cause: &(dyn StdError + 'static)) -> Verdict {
        let error = describe(cause);
        let id = call.id();
        let queue = &self.queue;
        // A system queue has no subqueues.
        if !causes(cause).any(<dyn StdError>::is::<Poison>) || queue.name.is_system() {
            tracing::warn!(?error, "attempt {} at call {id} on {queue} failed", call.attempt());
            return Verdict::Fail { error };
        }
        tracing::warn!(?error, "call {id} on {queue} is set aside");
        // Whoever reads a subqueue would be given again what is moved into it.
        match queue.subqueue.as_ref().map(|subqueue| subqueue.as_str()) {
            None => Verdict::Poison { error },
            Some(UNREADABLE) => Verdict::Fail { error },
            Some(_) => Verdict::Move { subqueue: UNREADABLE.parse().ok() },
        }
    }
}

/// `error` and its sources.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&cause| cause.source())
}

fn describe(error: &(dyn StdError + 'static)) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

const UNREADABLE: &str = "unreadable";
