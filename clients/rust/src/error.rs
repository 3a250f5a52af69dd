//! What can go wrong, told apart by what became of the request.

use crate::{ErrorCode, Refusal};

/// The result of a client's methods.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a request failed, told apart by what became of the request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It was not carried out, and nothing was stored.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// It may have been carried out. A message with an idempotency key can safely be sent again.
    #[error("the outcome is unknown: {0}")]
    Unknown(String),
    /// The node could not be reached, and nothing was stored.
    #[error("{0}")]
    NotRunning(String),
}

impl Error {
    /// The reason for a refusal.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            Self::Unknown(_) | Self::NotRunning(_) => None,
        }
    }

    /// Whether the same request may succeed later, with nothing changed by the program.
    pub fn may_pass(&self) -> bool {
        use ErrorCode::{Busy, DiskFull, QueueFaulted, QueueFull, StoreFailed, Unreachable};
        self.code().is_none_or(|code| {
            matches!(code, Busy | DiskFull | QueueFaulted | QueueFull | StoreFailed | Unreachable)
        })
    }

    pub(crate) fn refused(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Refused(Refusal::new(code, message))
    }

    pub(crate) fn lease_lost() -> Self {
        let cause = "the lease has ended, so the message is delivered again unless it was removed";
        Self::refused(ErrorCode::LeaseLost, cause)
    }

    pub(crate) fn earlier_refused() -> Self {
        let cause = "an earlier send failed, and this one must not overtake it; connect again";
        Self::refused(ErrorCode::EarlierRefused, cause)
    }

    pub(crate) fn closed() -> Self {
        Self::NotRunning("the client is closed; connect again".into())
    }

    pub(crate) fn unexpected_reply() -> Self {
        Self::Unknown("the node's reply does not fit the request; use matching versions".into())
    }
}
