//! The authority's record of the names that it has given a key.

use std::collections::BTreeMap;

use waypost_api::MachineName;

use super::identity::FIRST_PEER;
use crate::NodeError;
use crate::folder::Folder;

const INVITED: &str = "invited";
/// An empty file, there for good once the record has been lost or put back from a backup.
pub(crate) const INVITED_INCOMPLETE: &str = "invited.incomplete";
const SECONDS_IN_A_YEAR: u64 = 365 * 86_400;

pub(super) struct Invited {
    /// The generation last given to each name.
    pub(super) generations: BTreeMap<MachineName, u64>,
    /// Later keys may have been given. A folder that was put back by hand cannot tell.
    is_incomplete: bool,
}

impl Invited {
    pub(super) fn load(folder: &Folder) -> Result<Self, NodeError> {
        let text = folder.read(INVITED)?;
        let is_lost = text.is_none() && folder.has(FIRST_PEER);
        let generations = toml::from_str(&text.unwrap_or_default()).map_err(|_| {
            let path = folder.path().join(INVITED);
            NodeError::Invalid(format!("{} is damaged; restore or delete it", path.display()))
        })?;
        Ok(Self { generations, is_incomplete: is_lost || folder.has(INVITED_INCOMPLETE) })
    }

    /// How far beyond the next generation a revocation must reach. Generations count seconds, and
    /// a forgotten key may be ahead of the clock.
    pub(super) fn margin(&self) -> u64 {
        if self.is_incomplete { SECONDS_IN_A_YEAR } else { 0 }
    }

    pub(super) fn save(&self, folder: &Folder) -> Result<(), NodeError> {
        if self.is_incomplete && !folder.has(INVITED_INCOMPLETE) {
            folder.write(INVITED_INCOMPLETE, "")?;
        }
        let text = toml::to_string(&self.generations);
        folder.write(INVITED, &text.map_err(|cause| NodeError::Failed(cause.to_string()))?)
    }
}

/// The machines that the folder's authority has invited, each with the generation of its latest key.
pub(crate) fn invited_machines(folder: &Folder) -> Result<Vec<(MachineName, u64)>, NodeError> {
    Ok(Invited::load(folder)?.generations.into_iter().collect())
}
