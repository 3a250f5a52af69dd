//! Who has made a request, and where its reply goes.

use std::sync::Arc;

use waypost_api::Caller;

use crate::io::ClientId;

/// Identifies one request, so that it can be answered later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Asker {
    pub(crate) client: ClientId,
    /// The client's own number for the request.
    pub(crate) id: u64,
}

impl Asker {
    /// Stands for the orders that this node carries out. No client has this id: the node's own are
    /// lower, and those of guests higher.
    pub(crate) const ORDERS: ClientId = ClientId(1 << 63);
}

/// What is fixed about a client for as long as it is connected. A part that keeps work for a client
/// keeps a shared copy, so that it can check the client's rights without asking another part.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub(crate) id: ClientId,
    pub(crate) caller: Caller,
    /// Names the client in logs and listings.
    pub(crate) label: Arc<str>,
    /// The client has said that no message can crash it, so its death charges none. Work that began
    /// before that keeps the copy in which this is not set.
    pub(crate) is_blameless: bool,
}
