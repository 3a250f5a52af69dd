//! Links between nodes, over networks that fail, filter and relay.

mod crowds;
mod outages;
mod packets;
mod relaying;
mod resuming;
mod terms;
