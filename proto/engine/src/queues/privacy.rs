//! Who may read a handler's error. Such a text often holds a connection string or a part of the
//! body, so it is shown only on its own machine, and only to those who may read the message too.

use waypost_api::{Caller, Delivery, QueueName};

use crate::access;
use crate::cx::Cx;

pub(crate) fn may_read_errors(caller: &Caller, queue: &QueueName, cx: &Cx) -> bool {
    !matches!(caller, Caller::Machine(_)) && access::may_receive(caller, queue, cx).is_ok()
}

/// Replaces the texts of failures in `deliveries`, if `caller` is on another machine.
pub(super) fn withhold_errors(caller: &Caller, deliveries: &mut [Delivery]) {
    if matches!(caller, Caller::Machine(_)) {
        let histories = deliveries.iter_mut().filter_map(|delivery| delivery.history.as_mut());
        histories.for_each(|history| history.withhold_handler_errors());
    }
}
