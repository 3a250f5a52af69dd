//! The inside of a generated client: where its calls go, and what carries them.

use std::mem;
use std::sync::Mutex;

use super::Writer;
use crate::{
    Address, Client, Destination, Endpoint, Error, ErrorCode, Message, PendingSend, Properties,
    Result, TraceContext, Transaction, lock,
};

/// Takes a generated client's calls.
pub trait Carrier {
    /// What the client's methods return.
    type Sending;

    /// `message` is an error if an argument could not be written.
    fn carry(&self, to: &Destination, message: Result<Message>) -> Self::Sending;
}

impl<C: Carrier> Carrier for &C {
    type Sending = C::Sending;

    fn carry(&self, to: &Destination, message: Result<Message>) -> Self::Sending {
        (**self).carry(to, message)
    }
}

impl Carrier for Client {
    type Sending = PendingSend;

    fn carry(&self, to: &Destination, message: Result<Message>) -> PendingSend {
        match message {
            Ok(message) => self.send(to, message),
            Err(error) => self.with_outbox(|outbox| outbox.refuse(error)),
        }
    }
}

/// Gathers calls, to one service or several, for one transaction.
#[derive(Debug, Default)]
pub struct Batch(Mutex<Vec<(Destination, Message)>>);

impl Batch {
    /// Moves the calls made so far into `transaction`.
    pub fn add_to(&self, transaction: &mut Transaction) -> Result<()> {
        self.take().into_iter().try_for_each(|(to, message)| transaction.send(&to, message))
    }

    pub(crate) fn push(&self, to: &Destination, message: Message) {
        lock(&self.0).push((to.clone(), message));
    }

    pub(crate) fn take(&self) -> Vec<(Destination, Message)> {
        mem::take(&mut lock(&self.0))
    }
}

impl Carrier for Batch {
    type Sending = Result<()>;

    fn carry(&self, to: &Destination, message: Result<Message>) -> Result<()> {
        message.map(|message| self.push(to, message))
    }
}

/// Where a client's calls go, and the properties that each gets.
#[derive(Clone, Debug)]
pub struct Target {
    /// The queue or queues of the service.
    pub to: Destination,
    /// Each call starts with these, and then gets its own label and content type.
    pub properties: Properties,
}

impl From<Destination> for Target {
    fn from(to: Destination) -> Self {
        Self { to, properties: Properties::default() }
    }
}

impl From<Address> for Target {
    fn from(address: Address) -> Self {
        Destination::One(address).into()
    }
}

impl From<Endpoint> for Target {
    fn from(endpoint: Endpoint) -> Self {
        Self { properties: endpoint.properties(), to: endpoint.address.into() }
    }
}

/// Turns the method calls of a generated client into messages, and gives them to a [`Carrier`].
#[derive(Clone, Debug)]
pub struct Proxy<C> {
    carrier: C,
    target: Target,
}

impl<C: Carrier> Proxy<C> {
    /// A proxy whose calls `carrier` takes to `target`.
    pub fn new(carrier: C, target: Target) -> Self {
        Self { carrier, target }
    }

    /// A proxy for the same target, whose calls have other properties.
    pub fn with(&self, change: impl FnOnce(&mut Properties)) -> Proxy<&C> {
        let mut target = self.target.clone();
        change(&mut target.properties);
        Proxy { carrier: &self.carrier, target }
    }

    /// Sends one call, with the operation's name as its label.
    pub fn call(&self, operation: &str, arguments: Writer) -> C::Sending {
        let message = arguments.finish().map(|(encoding, body)| {
            let mut properties = self.target.properties.clone();
            properties.label = operation.into();
            properties.content_type = Some(encoding.content_type().into());
            TraceContext::pass_on(&mut properties);
            Message::new(body).with_properties(properties)
        });
        let refusal = |cause| Error::refused(ErrorCode::Invalid, format!("{operation}: {cause}"));
        self.carrier.carry(&self.target.to, message.map_err(refusal))
    }
}
