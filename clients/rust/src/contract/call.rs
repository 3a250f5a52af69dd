//! What a handler is given, and what it gives back.

use std::error::Error as StdError;

use super::{Batch, Carrier, Target};
use crate::{
    DateTime, Delivery, Destination, MachineName, Message, MessageId, Properties, Result,
    TraceContext,
};

/// A handler's result. An error counts as a failed attempt, unless it is a [`Poison`] or an
/// [`Unavailable`], or has one among its sources.
pub type Outcome = std::result::Result<(), Box<dyn StdError + Send + Sync>>;

/// The error of a call that can never succeed: it goes to `;poison` without further attempts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Poison(pub String);

/// The error of a call that is not to blame, because something that the service needs is down.
///
/// The call goes back uncharged, and the endpoint pauses as for [`Handled::unavailable`].
///
/// [`Handled::unavailable`]: crate::Handled::unavailable
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

/// What an operation may return.
#[diagnostic::on_unimplemented(
    message = "a queued operation cannot return `{Self}`",
    note = "its caller has gone on long before it runs; return nothing, `Outcome` or \
            `Result<(), E>`, and send the answer to a reply queue"
)]
pub trait IntoOutcome {
    /// Converts the operation's return value into what the host acts on.
    fn into_outcome(self) -> Outcome;
}

impl IntoOutcome for () {
    fn into_outcome(self) -> Outcome {
        Ok(())
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> IntoOutcome for std::result::Result<(), E> {
    fn into_outcome(self) -> Outcome {
        self.map_err(Into::into)
    }
}

/// The call that a handler is working on.
///
/// What is sent through it, also by a generated client that it carries, commits together with the
/// call's completion. If the handler fails, nothing is sent.
#[derive(Debug)]
pub struct Call {
    delivery: Delivery,
    pub(crate) sends: Batch,
}

impl Call {
    pub(crate) fn new(delivery: Delivery) -> Self {
        Self { delivery, sends: Batch::default() }
    }

    /// The same on every attempt.
    pub fn id(&self) -> MessageId {
        self.delivery.id
    }

    /// The calling machine, as its certificate names it.
    pub fn sender(&self) -> &MachineName {
        &self.delivery.from
    }

    /// By the sender's clock.
    pub fn sent_at(&self) -> DateTime {
        self.delivery.sent_at.into()
    }

    /// When this machine stored the message, by its own clock.
    pub fn arrived_at(&self) -> DateTime {
        self.delivery.arrived_at.into()
    }

    /// 1 the first time.
    pub fn attempt(&self) -> u32 {
        self.delivery.attempts
    }

    /// Whether the call may have run before, although [`Self::attempt`] does not count that run.
    pub fn is_possibly_doubled(&self) -> bool {
        self.delivery.is_possibly_doubled()
    }

    /// As the caller spelled it.
    pub fn operation(&self) -> &str {
        &self.properties().label
    }

    /// Why the latest attempt failed, or why the call is in `;poison` or a dead letter.
    pub fn last_error(&self) -> Option<&str> {
        self.delivery.history.as_ref()?.last_error()
    }

    /// The caller's trace context, if it sent a well-formed one.
    pub fn trace(&self) -> Option<TraceContext> {
        TraceContext::of(self.properties())
    }

    /// The properties of the message that carries the call.
    pub fn properties(&self) -> &Properties {
        self.delivery.message.properties()
    }

    /// The message itself, and all that the nodes know about it.
    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// The caller's reply queue. Calls to it have this call's id as their correlation id.
    pub fn reply_to(&self) -> std::result::Result<Target, Poison> {
        let address = self.properties().reply_to.clone().ok_or_else(|| {
            Poison(format!("{} needs a reply queue; set the call's reply_to", self.operation()))
        })?;
        let mut target = Target::from(address);
        target.properties.correlation_id = Some(self.id().to_string());
        Ok(target)
    }

    /// Sends a plain message when the handler succeeds.
    pub fn send(&self, to: &Destination, mut message: Message) {
        if TraceContext::current().is_some() {
            TraceContext::pass_on(message.properties_mut());
        }
        self.sends.push(to, message);
    }
}

impl Carrier for Call {
    type Sending = Result<()>;

    fn carry(&self, to: &Destination, message: Result<Message>) -> Result<()> {
        self.sends.carry(to, message)
    }
}
