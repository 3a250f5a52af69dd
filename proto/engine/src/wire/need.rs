//! The room that a sender asks for, when it opens a lane or offers a transfer.

use serde::{Deserialize, Serialize};

/// The size of a lane's next message or transaction, which the sender announces if it may not fit.
/// Both numbers are zero otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Need {
    pub(crate) bytes: u64,
    pub(crate) largest_body: u64,
}
