//! What clients and operators see of the outgoing lanes, and how they control them. Why a message
//! waits depends on both its lane and the link, so this is above those two parts.

mod control;
mod kept;
mod listing;
mod reasons;
mod stalls;
mod watching;

pub(crate) use control::steer;
pub(crate) use kept::{list_kept, unprotected};
pub(crate) use listing::{lanes_of, list, problems, show};
pub(crate) use reasons::{is_in_flight, wait_reason};
pub(crate) use stalls::Stalls;
pub(crate) use watching::{AwaitDelivery, answer_watchers, watch};
