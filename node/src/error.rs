//! Why a node did not start, or did not stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use waypost_api::{Error, ErrorCode};

use crate::store::StoreError;

/// Each reads as one line with cause and remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NodeError {
    /// The store could not be opened or written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The system refused an operation on a file outside the store.
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        /// The verb for what was tried, such as "read".
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The port for other nodes could not be bound.
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen {
        /// The address that was asked for.
        address: SocketAddr,
        /// The system's error.
        cause: io::Error,
    },
    /// Settings, an invitation or an identity that cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// An invitation was asked for a name that already has a key.
    #[error(
        "{0} has been invited before; use that invitation, or add --replace for a new key that \
         shuts out the old one"
    )]
    Invited(waypost_api::MachineName),
    /// Any other failure, such as a bug that stopped the node.
    #[error("{0}")]
    Failed(String),
}

impl NodeError {
    /// For `map_err`.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |cause| Self::File { action, path, cause }
    }
}

impl From<NodeError> for Error {
    fn from(error: NodeError) -> Self {
        let code = match error {
            NodeError::Invalid(_) => ErrorCode::Invalid,
            NodeError::Invited(_) => ErrorCode::KeyConflict,
            _ => ErrorCode::StoreFailed,
        };
        Self::new(code, error.to_string())
    }
}
