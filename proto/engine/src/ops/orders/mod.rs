//! Orders: giving them at the hub, and carrying them out on a member. The part `Fleet` brings them
//! from the one to the other.

mod obeying;
mod ordering;
mod permitted;

pub(crate) use obeying::{inspect, obey};
pub(crate) use ordering::OrderDesk;
