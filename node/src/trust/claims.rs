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
    #[serde(skip)]
    has_unsaved: bool,
}

impl Claims {
    pub(super) fn load(folder: &Folder, authority: &[u8]) -> Result<Self, NodeError> {
        let stored = armor::read_file::<Self>(folder, CLAIMS, KIND)?;
        let none = || Self {
            authority: authority.to_vec(),
            public_keys: BTreeMap::new(),
            has_unsaved: false,
        };
        Ok(stored.filter(|claims| claims.authority == authority).unwrap_or_else(none))
    }

    pub(super) fn holder(&self, invitation: &InvitationId) -> Option<&[u8]> {
        self.public_keys.get(invitation).map(Vec::as_slice)
    }

    /// The claim must not be acted on before [`Self::save`] has succeeded.
    pub(super) fn add(&mut self, invitation: InvitationId, public_key: &[u8]) {
        let former = self.public_keys.insert(invitation, public_key.to_vec());
        assert!(former.is_none(), "an invitation is claimed once");
        self.has_unsaved = true;
    }

    /// Returns once all claims are on disk.
    pub(super) fn save(&mut self, folder: &Folder) -> Result<(), NodeError> {
        if self.has_unsaved {
            folder.write(CLAIMS, &armor::write(KIND, self))?;
            self.has_unsaved = false;
        }
        Ok(())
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
    claims.has_unsaved = true;
    claims.save(to)
}
