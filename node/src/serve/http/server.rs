//! The state that all HTTP requests share.

use crate::handle::Handle;
use crate::serve::tokens::LocalTokens;

pub(super) struct Server {
    pub(super) node: Handle,
    pub(super) tokens: LocalTokens,
    /// Good for one thing, once: to be exchanged for a console's token.
    pub(super) tickets: LocalTokens,
    pub(super) max_connections: usize,
}
