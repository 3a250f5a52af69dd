//! Why a store cannot be opened or written.

use std::io;
use std::path::PathBuf;

use waypost_storage::io::ReadFailure;

/// Why a store cannot be opened or written.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields mean")]
pub enum StoreError {
    #[error(
        "{} is in use by a running node; stop that node, or give another folder with --data",
        .data.display()
    )]
    Locked { data: PathBuf },
    /// The system refused. Nothing is known to be wrong with the data, so a later try may work.
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} is in store format {found}, and this program reads formats up to {known}; nothing was \
         changed; run the version of Waypost that wrote it",
        .path.display()
    )]
    UnknownVersion { path: PathBuf, found: u32, known: u32 },
    #[error(
        "the store is damaged: {}: {cause}; nothing was changed; run `waypost check --repair`, \
         or restore a backup",
        .path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "{} has neither an anchor nor an intact frame, so nothing can be saved; restore a backup, \
         or move that folder away to start empty",
        .path.display()
    )]
    NothingToSave { path: PathBuf },
    #[error("the store's {thread} thread ended on a bug in Waypost; please report the log")]
    Panicked { thread: &'static str },
}

impl StoreError {
    /// For `map_err`. The path is only made when there is an error.
    pub(super) fn io(
        action: &'static str,
        path: impl FnOnce() -> PathBuf,
    ) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path(), cause }
    }

    /// Whether a body file has failed its checksum.
    pub(super) fn is_corrupt(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::InvalidData)
    }

    /// Whether a file is gone or too short, as opposed to unreadable just now.
    pub(super) fn is_missing(&self) -> bool {
        use io::ErrorKind::{NotFound, UnexpectedEof};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), NotFound | UnexpectedEof))
    }
}

impl From<&StoreError> for ReadFailure {
    fn from(error: &StoreError) -> Self {
        if error.is_missing() {
            Self::Missing(error.to_string())
        } else if error.is_corrupt() {
            Self::Corrupt(error.to_string())
        } else {
            Self::Io(error.to_string())
        }
    }
}
