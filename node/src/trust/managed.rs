//! Whether an invitation has told this node to take orders from its inviter.
//!
//! The invitation says so in a block of its own, which release 0.1.0 passes over. The folder keeps
//! that block in a file.

use waypost_api::MachineName;

use super::armor;
use crate::NodeError;
use crate::folder::Folder;

const KIND: &str = "MANAGERS";
const FILE: &str = "managed-by";

/// The machines from which an invitation's machine takes orders.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Managers(pub(super) Vec<MachineName>);

impl Managers {
    pub(super) fn of_invitation(text: &[u8]) -> Result<Self, armor::Flaw> {
        match armor::read(KIND, text) {
            Err(armor::Flaw::NoStart(_)) => Ok(Self::default()),
            block => block.map(Self),
        }
    }

    /// What an invitation's text says about them, which is nothing if there are none.
    pub(super) fn to_text(&self) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        format!("The machine takes orders from its inviter.\n{}", armor::write(KIND, &self.0))
    }

    /// Keeps them in the folder, in the place of an earlier invitation's.
    pub(super) fn save(&self, folder: &Folder) -> Result<(), NodeError> {
        if self.0.is_empty() && !folder.has(FILE) {
            return Ok(());
        }
        folder.write(FILE, &armor::write(KIND, &self.0))
    }
}

/// The machines from which the node in `folder` was invited to take orders.
pub(crate) fn invited_managers(folder: &Folder) -> Result<Vec<MachineName>, NodeError> {
    Ok(armor::read_file(folder, FILE, KIND)?.unwrap_or_default())
}
