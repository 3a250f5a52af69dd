//! The keys that the network's authority has revoked, which members pass on to each other.
//!
//! Each entry has its own signature, and only ever raises a name's lowest valid key generation. So
//! lists merge in any order, and an old copy of one cannot let a key back in. The node around the
//! engine checks the signatures and stores the list.
//!
//! Every used invitation adds an entry, and every member needs it, to refuse that invitation while
//! the hub is off. So a list is as long as the fleet, and [`gossip`] sends each entry only once.

mod gossip;
mod list;

pub(super) use gossip::Gossip;
pub(super) use list::{Revocations, key_remedy};
