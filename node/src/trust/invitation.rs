//! The secret file that admits one machine.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use waypost_api::{Host, MachineName};

use super::tls::Credentials;
use super::{Member, Tls, armor};
use crate::NodeError;

const KIND: &str = "INVITATION";
const LONGEST_FILE_BYTES: u64 = 64 << 10;

/// A machine's certificate and key, the network's certificate, and where its inviter is.
#[derive(Clone, PartialEq, Eq)]
pub struct Invitation {
    pub(super) member: Member,
    pub(super) content: Content,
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
        Ok(Self { member: tls.member, content })
    }

    /// The machine that it admits.
    pub fn name(&self) -> &MachineName {
        &self.member.name
    }

    /// The machine that wrote it, and where the new member will call that machine.
    pub fn inviter(&self) -> &(MachineName, Host) {
        &self.content.inviter
    }

    /// The file's content. Whoever has it can act as the machine.
    pub fn to_text(&self) -> String {
        let (name, (inviter, address)) = (self.name(), self.inviter());
        format!(
            "This invitation admits {name} to the Waypost network of {inviter} at {address}.\n\
             It holds a private key: keep it as secret as a password.\n{}",
            armor::write(KIND, &self.content)
        )
    }
}

impl fmt::Debug for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invitation").field("name", self.name()).finish_non_exhaustive()
    }
}
