//! The secret file that admits one machine.
//!
//! The terms for the link to the inviter follow in a block of their own. Release 0.1.0 reads only the
//! first block, whose layout cannot grow.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use waypost_api::{Host, MachineName, Terms};
use waypost_storage::format::{self, Frozen};

use super::managed::Managers;
use super::tls::Credentials;
use super::{Member, Tls, armor};
use crate::NodeError;
use crate::folder::Folder;

const KIND: &str = "INVITATION";
const TERMS_KIND: &str = "TERMS";
/// Keeps an invitation's terms until the store has them, which for a stopped node is at its next start.
const TERMS_FILE: &str = "invited-terms";
const LONGEST_FILE_BYTES: u64 = 64 << 10;

/// A machine's certificate and key, the network's certificate, and where its inviter is.
#[derive(Clone, PartialEq, Eq)]
pub struct Invitation {
    pub(super) member: Member,
    pub(super) content: Content,
    pub(super) managers: Managers,
    pub(super) terms: Terms,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Content {
    pub(super) credentials: Credentials,
    pub(super) inviter: (MachineName, Host),
}

impl Invitation {
    /// Reads and checks a file that `waypost invite` wrote.
    pub fn read(path: &Path) -> Result<Self, NodeError> {
        let text = crate::files::read_up_to(path, LONGEST_FILE_BYTES)?;
        Self::parse(&text)
            .map_err(|error| NodeError::Invalid(format!("{}: {error}", path.display())))
    }

    /// Like [`Self::read`], for the file's content.
    pub fn parse(text: &[u8]) -> Result<Self, NodeError> {
        let unusable = |cause: &dyn fmt::Display| {
            NodeError::Invalid(format!(
                "cannot use the invitation: {cause}; copy the file that `waypost invite` wrote \
                 again, or make a new one with `waypost invite NAME --replace`"
            ))
        };
        let content: Content = armor::read(KIND, text).map_err(|flaw| unusable(&flaw))?;
        let tls = Tls::new(&content.credentials, None).map_err(|cause| unusable(&cause))?;
        let terms = match armor::read::<format::Terms>(TERMS_KIND, text) {
            Err(armor::Flaw::NoStart(_)) => Terms::default(),
            block => block.map_err(|flaw| unusable(&flaw))?.thaw(),
        };
        let managers = Managers::of_invitation(text).map_err(|flaw| unusable(&flaw))?;
        Ok(Self { member: tls.member, content, managers, terms })
    }

    /// The same invitation, for a machine that takes orders from its inviter.
    pub fn managed(mut self) -> Self {
        self.managers = Managers(vec![self.content.inviter.0.clone()]);
        self
    }

    /// The same invitation, for a machine whose link to its inviter is metered from the start.
    pub fn metered(mut self) -> Self {
        self.terms.metered = true;
        self
    }

    /// Leaves the terms in the folder for [`invited_terms`], in place of an earlier invitation's.
    pub(super) fn save_terms(&self, folder: &Folder) -> Result<(), NodeError> {
        if self.terms.is_empty() && !folder.has(TERMS_FILE) {
            return Ok(());
        }
        folder.write(TERMS_FILE, &self.terms_block())
    }

    fn terms_block(&self) -> String {
        armor::write(TERMS_KIND, &format::Terms::freeze(&self.terms))
    }

    /// The machine that it admits.
    pub fn name(&self) -> &MachineName {
        &self.member.name
    }

    /// The generation of its key.
    pub(crate) fn generation(&self) -> u64 {
        self.member.generation
    }

    /// The machine that wrote it, and where the new member will call that machine.
    pub fn inviter(&self) -> &(MachineName, Host) {
        &self.content.inviter
    }

    /// The file's content. Whoever has it can act as the machine.
    pub fn to_text(&self) -> String {
        let (name, (inviter, address)) = (self.name(), self.inviter());
        let mut text = format!(
            "This invitation admits {name} to the Waypost network of {inviter} at {address}.\n\
             It holds a private key: keep it as secret as a password.\n{}{}",
            armor::write(KIND, &self.content),
            self.managers.to_text()
        );
        if !self.terms.is_empty() {
            text += &format!("The link's terms: {}.\n{}", self.terms, self.terms_block());
        }
        text
    }
}

/// The terms in the invitation with which the node in `folder` has joined.
pub(crate) fn invited_terms(folder: &Folder) -> Result<Terms, NodeError> {
    let terms = armor::read_file::<format::Terms>(folder, TERMS_FILE, TERMS_KIND)?;
    Ok(terms.map(Frozen::thaw).unwrap_or_default())
}

impl fmt::Debug for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invitation").field("name", self.name()).finish_non_exhaustive()
    }
}
