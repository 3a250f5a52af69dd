//! The plain values that links, sessions and requests pass to each other.

use std::sync::Arc;

use waypost_api::LeaseId;
use waypost_api::wire::Pieces;

use crate::budget::Share;

/// A link's channel and handle.
pub(super) type LinkId = (u16, u32);

/// A link's side of a flow frame.
#[derive(Clone, Copy)]
pub(super) struct Credit {
    pub(super) handle: u32,
    pub(super) delivery_count: u32,
    pub(super) credit: u32,
    pub(super) drain: bool,
}

/// A message that the client has sent.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) link: LinkId,
    pub(super) delivery_id: u32,
    /// The client wants no answer.
    pub(super) settled: bool,
}

/// A message on its way to the client.
pub(super) struct Departure {
    pub(super) handle: u32,
    pub(super) lease: LeaseId,
    /// The client has asked not to settle it, so it is removed before it is sent.
    pub(super) settled: bool,
    /// What is still to be sent.
    pub(super) payload: Pieces,
    /// The budget's share of the engine's answer that brought it.
    pub(super) _share: Option<Arc<Share>>,
}
