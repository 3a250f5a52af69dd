//! The interfaces through which programs reach the node. They only translate.

pub(crate) mod amqp;
pub(crate) mod http;
pub(crate) mod listener;
pub(crate) mod native;
pub(crate) mod settings;
pub(crate) mod tokens;

use waypost_api::Destination;

/// The addresses that a destination holds in memory. Only the engine knows a group's members.
fn address_count(to: &Destination) -> usize {
    if let Destination::List(list) = to { list.len().max(1) } else { 1 }
}
