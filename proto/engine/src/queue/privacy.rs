//! Who may read a handler's error. Such a text often holds a connection string or a part of the
//! body, so it is shown only on its own machine, and only to those who may read the message too.

use waypost_api::{Caller, Delivery, QueueName};

use crate::engine::Engine;
use crate::io::ClientId;

impl Engine {
    pub(super) fn may_read_errors(&self, client: ClientId, queue: &QueueName) -> bool {
        !self.is_on_another_machine(client) && self.may_receive(client, queue).is_ok()
    }

    /// Replaces the texts of failures in messages that `client` reads from another machine.
    pub(super) fn withhold_errors(&self, client: ClientId, deliveries: &mut [Delivery]) {
        if !self.is_on_another_machine(client) {
            return;
        }
        let histories = deliveries.iter_mut().filter_map(|delivery| delivery.history.as_mut());
        histories.for_each(|history| history.withhold_handler_errors());
    }

    fn is_on_another_machine(&self, client: ClientId) -> bool {
        matches!(self.caller(client), Some(Caller::Machine(_)))
    }
}
