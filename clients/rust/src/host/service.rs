//! The trait through which a host calls a service.

use crate::contract::Contract;
use crate::{Call, Outcome};

/// What a host runs for each message. A contract's dispatcher is one; implement it yourself for
/// messages that are not calls.
pub trait Service: Send + Sync + 'static {
    /// What the host publishes on the queue.
    fn contract(&self) -> Option<Contract> {
        None
    }

    /// Handles one message. `Ok` removes it, and commits what was sent through `call`.
    fn handle(&self, call: &Call) -> impl Future<Output = Outcome> + Send;
}
