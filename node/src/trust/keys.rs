//! Commands on keys, in a running node's folder, a stopped node's, or the authority's own.

use std::path::Path;

use waypost_api::{Host, MachineName, NodeCommand, Reply, Timestamp};
use waypost_engine::io::Revocation;

use super::authority::{self, AUTHORITY, Authority, Purpose};
use super::{FolderOrigin, Identity, Invitation, revocations};
use crate::folder::Folder;
use crate::{Clock, NodeError};

/// A folder with keys, in which no node runs. It stays locked while this lives.
pub struct Keys(Folder);

impl Keys {
    /// Locks the folder of a stopped node.
    pub fn of_node(data: &Path) -> Result<Self, NodeError> {
        // Before the lock, so that a mistyped folder is left as it was.
        Identity::require(data)?;
        Folder::lock(data).map(Self)
    }

    /// Whether the node in `data` has its identity from an invitation.
    pub fn are_from_invitation(data: &Path) -> bool {
        Identity::load(data).is_ok_and(|identity| identity.is_some_and(|it| it.inviter.is_some()))
    }

    /// Locks a folder that `waypost authority` made.
    pub fn of_authority(folder: &Path) -> Result<Self, NodeError> {
        if !folder.join(AUTHORITY).exists() {
            return Err(NodeError::Invalid(format!(
                "{} holds no network's key; name the folder that `waypost authority` made",
                folder.display()
            )));
        }
        Folder::lock(folder).map(Self)
    }

    /// Makes a network whose key is only in `folder`, and returns its hub's invitation.
    pub fn create_authority(
        folder: &Path,
        hub: MachineName,
        via: Host,
    ) -> Result<Invitation, NodeError> {
        authority::found_apart(&Folder::prepare_empty(folder)?, hub, via)
    }

    /// Moves the network's key from this node to `folder`. New members will call the node at `via`.
    pub fn export_authority(&mut self, folder: &Path, via: Option<Host>) -> Result<(), NodeError> {
        let identity = Identity::require(self.0.path())?;
        let authority = Authority::of(&self.0)?;
        authority.copy_to(&Folder::prepare_empty(folder)?, via)?;
        identity.forget_authority_key(&self.0)
    }

    /// Invites, joins, renews, revokes or takes revocations, as a running node would.
    pub fn call(&mut self, command: NodeCommand) -> Result<Reply, NodeError> {
        if let NodeCommand::Join { invitation, cloned } = command {
            let invitation = Invitation::parse(&invitation)?;
            Identity::require(self.0.path())?.join(
                &self.0,
                &invitation,
                FolderOrigin::of_flag(cloned),
            )?;
            return Ok(Reply::Done);
        }
        Ok(carry_out(&self.0, command, Clock::default().now().wall)?.0)
    }
}

/// Also returns the revocations that it has added to the folder's list.
pub(crate) fn carry_out(
    folder: &Folder,
    command: NodeCommand,
    now: Timestamp,
) -> Result<(Reply, Vec<Revocation>), NodeError> {
    let (name, via, purpose) = match command {
        NodeCommand::Invite { name, via, replace: false } => (name, via, Purpose::Admit),
        NodeCommand::Invite { name, via, replace: true } => (name, via, Purpose::Replace),
        NodeCommand::Renew { name, via } => (name, via, Purpose::Renew),
        NodeCommand::Revoke(name) => {
            return Ok((Reply::Done, Authority::of(folder)?.revoke(name, now)?));
        }
        NodeCommand::TakeRevocations(text) => {
            let identity = Identity::require(folder.path())?;
            let entries = revocations::parse(identity.authority(), &text)?;
            let news = revocations::add(folder, identity.authority(), entries)?;
            return Ok((Reply::Count(news.len() as u64), news));
        }
        NodeCommand::Join { .. } | NodeCommand::Probe { .. } | NodeCommand::Reload => {
            return Err(NodeError::Invalid(format!("only a node can {command}")));
        }
    };
    let (invitation, revoked) = Authority::of(folder)?.invite(name, via, purpose, now)?;
    Ok((Reply::Invitation(invitation.to_text().into()), revoked))
}
