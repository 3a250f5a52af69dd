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
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: io::Error },
    /// Settings, an invitation or an identity that cannot be used.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "{0} has been invited before; use that invitation, or add --replace for a new key that \
         shuts out the old one"
    )]
    Invited(waypost_api::MachineName),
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
