//! The hub's record of which key has claimed each invitation. It lies outside the log, so that no
//! repair or loss of the store lets an invitation be used again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waypost_api::MachineName;

use super::armor;
use crate::NodeError;
use crate::folder::Folder;

const CLAIMS: &str = "claims";
const KIND: &str = "CLAIMS";

/// An invitation's name and generation.
pub(super) type InvitationId = (MachineName, u64);

#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    /// The network's certificate, so that the record is left behind with its network.
    authority: Vec<u8>,
    public_keys: BTreeMap<InvitationId, Vec<u8>>,
}

impl Claims {
    pub(super) fn load(folder: &Folder, authority: &[u8]) -> Result<Self, NodeError> {
        let stored = armor::read_file::<Self>(folder, CLAIMS, KIND)?;
        let none = || Self { authority: authority.to_vec(), public_keys: BTreeMap::new() };
        Ok(stored.filter(|claims| claims.authority == authority).unwrap_or_else(none))
    }

    pub(super) fn holder(&self, invitation: &InvitationId) -> Option<&[u8]> {
        self.public_keys.get(invitation).map(Vec::as_slice)
    }

    /// Returns once the claim is on disk.
    pub(super) fn add(
        mut self,
        folder: &Folder,
        invitation: InvitationId,
        public_key: &[u8],
    ) -> Result<(), NodeError> {
        let former = self.public_keys.insert(invitation, public_key.to_vec());
        assert!(former.is_none(), "an invitation is claimed once");
        self.save(folder)
    }

    fn save(&self, folder: &Folder) -> Result<(), NodeError> {
        folder.write(CLAIMS, &armor::write(KIND, self))
    }
}

/// For a restore: an invitation that was used after the backup must stay used.
pub(crate) fn carry_over(from: &Folder, to: &Folder, authority: &[u8]) -> Result<(), NodeError> {
    let later = Claims::load(from, authority)?.public_keys;
    if later.is_empty() {
        return Ok(());
    }
    let mut claims = Claims::load(to, authority)?;
    claims.public_keys.extend(later);
    claims.save(to)
}
