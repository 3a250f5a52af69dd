//! Who this node is, and the rules for becoming someone else.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};
use waypost_api::{Host, MachineName};
use waypost_engine::io::own_key_generation;

use super::tls::{Credentials, Site};
use super::{Invitation, SiteTrust, Tls, armor, certificates};
use crate::NodeError;
use crate::folder::{Folder, IDENTITY, read_if_there};

const KIND: &str = "IDENTITY";
/// The identity before the first join. Those before later ones have `.2`, `.3` and so on added.
const REPLACED: &str = "identity.replaced";
/// Holds the name of the first peer, once there has been one.
pub(super) const FIRST_PEER: &str = "first-peer";

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(super) credentials: Credentials,
    /// Only the node that made the network has it.
    pub(super) authority_key: Option<Vec<u8>>,
    pub(crate) inviter: Option<(MachineName, Host)>,
    /// Lets a restarted node tell peers at once that their connections are gone.
    pub(crate) reset_secret: [u8; 32],
    /// What a site's own certificate comes with.
    pub(super) site: Option<Site>,
}

/// What the operator says about the folder that joins a network.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FolderOrigin {
    Original,
    /// A copy of another node's folder, which must become a machine of its own.
    Clone,
}

impl FolderOrigin {
    /// From the field `cloned` of a join command.
    pub(crate) fn of_flag(cloned: bool) -> Self {
        if cloned { Self::Clone } else { Self::Original }
    }
}

impl Identity {
    /// The identity for a start: the folder's own, the invitation's, or that of a new network.
    pub(crate) fn establish(
        folder: &Folder,
        name: Option<&MachineName>,
        invitation: Option<&Invitation>,
    ) -> Result<Self, NodeError> {
        check_invited_name(name, invitation)?;
        let identity = match (Self::load(folder.path())?, invitation) {
            (Some(own), Some(invitation)) if !own.outdates(invitation)? => {
                own.join(folder, invitation, FolderOrigin::Original)?
            }
            (Some(own), _) => own,
            (None, Some(invitation)) => {
                invitation.save_terms(folder)?;
                invitation.managers.save(folder)?;
                Self::invited(invitation, super::random()?).save(folder)?
            }
            (None, None) => Self::founder(name)?.save(folder)?,
        };
        identity.check_name(folder.path(), name)?;
        Ok(identity)
    }

    /// Finds what a start would refuse in these settings and files, and changes nothing.
    pub(crate) fn check(
        data: &Path,
        site: Option<&SiteTrust>,
        name: Option<&MachineName>,
        invitation: Option<&Invitation>,
    ) -> Result<(), NodeError> {
        match (site, invitation) {
            (Some(files), _) => Self::read_site(data, files, name, invitation).map(drop),
            (None, Some(_)) => check_invited_name(name, invitation),
            (None, None) => Self::load(data)?.map_or(Ok(()), |own| own.check_name(data, name)),
        }
    }

    fn check_name(&self, data: &Path, name: Option<&MachineName>) -> Result<(), NodeError> {
        let own_name = self.tls()?.member.name;
        match name {
            Some(name) if *name != own_name => Err(NodeError::Invalid(format!(
                "the node in {} is named {own_name}, not {name}; leave the name out, or use \
                 another folder",
                data.display()
            ))),
            _ => Ok(()),
        }
    }

    /// The identity that a site's files give. The folder keeps a copy, for commands and backups.
    pub(crate) fn of_site(
        folder: &Folder,
        files: &SiteTrust,
        name: Option<&MachineName>,
        invitation: Option<&Invitation>,
    ) -> Result<Self, NodeError> {
        let identity = Self::read_site(folder.path(), files, name, invitation)?;
        if let Some(former) = Self::load(folder.path())?.filter(|former| former.site.is_none()) {
            former.set_aside(folder)?;
        }
        identity.save(folder)
    }

    fn read_site(
        data: &Path,
        files: &SiteTrust,
        name: Option<&MachineName>,
        invitation: Option<&Invitation>,
    ) -> Result<Self, NodeError> {
        if invitation.is_some() {
            let cause = "[trust] in the settings takes the place of an invitation; leave one out";
            return Err(NodeError::Invalid(cause.into()));
        }
        let (credentials, site, member) = files.read()?;
        let former = Self::load(data)?;
        let known_as = former.as_ref().filter(|_| data.join(FIRST_PEER).exists()).map(Self::tls);
        let known_as = known_as.transpose()?.map(|tls| tls.member.name);
        if let Some(other) = name.into_iter().chain(&known_as).find(|name| **name != member.name) {
            return Err(NodeError::Invalid(format!(
                "the first DNS name in {} is {}, but this node is {other}; have a certificate \
                 issued for {other}, or use a new folder",
                files.certificate.display(),
                member.name
            )));
        }
        let reset_secret = former.map_or_else(super::random, |former| Ok(former.reset_secret))?;
        let inviter = files.hub()?;
        let site = Some(site);
        Ok(Self { credentials, authority_key: None, inviter, reset_secret, site })
    }

    fn founder(name: Option<&MachineName>) -> Result<Self, NodeError> {
        let name = name.cloned().map_or_else(certificates::host_name, Ok).map_err(|cause| {
            NodeError::Invalid(format!("cannot use the host's name ({cause}); give --name"))
        })?;
        let (credentials, key) = certificates::found_network(&name)?;
        let reset_secret = super::random()?;
        Ok(Self { credentials, authority_key: Some(key), inviter: None, reset_secret, site: None })
    }

    fn invited(invitation: &Invitation, reset_secret: [u8; 32]) -> Self {
        let content = invitation.content.clone();
        let credentials = content.credentials;
        let inviter = Some(content.inviter);
        Self { credentials, authority_key: None, inviter, reset_secret, site: None }
    }

    /// Takes the invitation's identity. A node that peers know under another name is refused, unless
    /// its folder is a clone.
    pub(crate) fn join(
        self,
        folder: &Folder,
        invitation: &Invitation,
        origin: FolderOrigin,
    ) -> Result<Self, NodeError> {
        if self.is_from(invitation)? {
            return Ok(self);
        }
        let name = self.tls()?.member.name;
        if self.outdates(invitation)? {
            let cause = format!("{name} already has a newer key than this invitation holds");
            return Err(NodeError::Invalid(cause));
        }
        if let Some(peer) = folder.read(FIRST_PEER)?
            && origin == FolderOrigin::Original
            && !self.is_renewed_by(invitation)?
        {
            return Err(NodeError::Invalid(format!(
                "this node is already known to {} as {name}, and the invitation would make it \
                 another machine; start a node in a new folder or, if this folder is a copy of \
                 another node's, run `waypost join --clone FILE`",
                peer.trim()
            )));
        }
        self.set_aside(folder)?;
        invitation.save_terms(folder)?;
        // A new key for the same machine does not end its management.
        if !invitation.managers.0.is_empty() || !self.is_renewed_by(invitation)? {
            invitation.managers.save(folder)?;
        }
        let mut joined = Self::invited(invitation, self.reset_secret);
        if self.is_renewed_by(invitation)? {
            joined.authority_key = self.authority_key;
        }
        joined.save(folder)
    }

    /// Never over an earlier one, which may hold the only copy of a network's key.
    fn set_aside(&self, folder: &Folder) -> Result<(), NodeError> {
        let mut file = REPLACED.to_owned();
        let mut number = 1;
        while folder.has(&file) {
            number += 1;
            file = format!("{REPLACED}.{number}");
        }
        folder.write_secret(&file, &armor::write(KIND, self))
    }

    /// Returns once no file in the folder holds the network's key.
    pub(super) fn forget_authority_key(self, folder: &Folder) -> Result<(), NodeError> {
        let entries = fs::read_dir(folder.path()).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.map_err(NodeError::file("list", folder.path()))?;
        let files = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
        for file in files.filter(|file| file.starts_with(REPLACED)) {
            let former =
                folder.read(&file)?.and_then(|text| armor::read(KIND, text.as_bytes()).ok());
            if let Some(former) = former.filter(|it: &Self| it.authority_key == self.authority_key)
            {
                let former = Self { authority_key: None, ..former };
                folder.write_secret(&file, &armor::write(KIND, &former))?;
            }
        }
        Self { authority_key: None, ..self }.save(folder).map(drop)
    }

    /// The network's certificate.
    pub(crate) fn authority(&self) -> &[u8] {
        &self.credentials.authority
    }

    pub(crate) fn holds_authority_key(&self) -> bool {
        self.authority_key.is_some()
    }

    /// Whether the node has the invitation's key, or its own key in the place of that one.
    pub(crate) fn is_from(&self, invitation: &Invitation) -> Result<bool, NodeError> {
        let member = self.tls()?.member;
        let has_replaced_it = member.own_key.is_some()
            && member.generation == own_key_generation(invitation.member.generation)
            && self.is_renewed_by(invitation)?;
        Ok(has_replaced_it || self.credentials == invitation.content.credentials)
    }

    /// Replaces the invitation's key with the node's own, for which the hub has sent `certificate`.
    pub(super) fn take_certificate(
        mut self,
        folder: &Folder,
        certificate: Vec<u8>,
        key: Vec<u8>,
    ) -> Result<Tls, NodeError> {
        let name = self.tls()?.member.name;
        self.credentials.certificate = certificate;
        self.credentials.key = key;
        let tls = self.tls()?;
        if tls.member.name != name || tls.member.own_key.is_none() {
            return Err(NodeError::Invalid(format!(
                "the certificate is not for the key of {name}"
            )));
        }
        self.save(folder)?;
        Ok(tls)
    }

    /// Whether the invitation is for the same name in the same network.
    fn is_renewed_by(&self, invitation: &Invitation) -> Result<bool, NodeError> {
        Ok(self.credentials.authority == invitation.content.credentials.authority
            && self.tls()?.member.name == *invitation.name())
    }

    fn outdates(&self, invitation: &Invitation) -> Result<bool, NodeError> {
        Ok(self.is_renewed_by(invitation)?
            && self.tls()?.member.generation > invitation.member.generation)
    }

    pub(crate) fn tls(&self) -> Result<Tls, NodeError> {
        let mut tls = Tls::new(&self.credentials, self.site.as_ref())
            .map_err(|cause| NodeError::Invalid(format!("cannot use the node's keys: {cause}")))?;
        tls.is_hub = self.site.is_none()
            && self.inviter.as_ref().is_none_or(|(inviter, _)| *inviter == tls.member.name);
        Ok(tls)
    }

    pub(crate) fn require(data: &Path) -> Result<Self, NodeError> {
        Self::load(data)?.ok_or_else(|| {
            let data = data.display();
            NodeError::Invalid(format!("there is no node in {data}; run `waypost serve` first"))
        })
    }

    pub(crate) fn load(data: &Path) -> Result<Option<Self>, NodeError> {
        let path = data.join(IDENTITY);
        let Some(text) = read_if_there(&path)? else { return Ok(None) };
        armor::read(KIND, text.as_bytes()).map(Some).map_err(|flaw| {
            NodeError::Invalid(format!(
                "cannot use {}: {flaw}; restore it from a backup, or delete it and start with \
                 --invite FILE, which keeps the messages",
                path.display()
            ))
        })
    }

    fn save(self, folder: &Folder) -> Result<Self, NodeError> {
        folder.write_secret(IDENTITY, &armor::write(KIND, &self))?;
        Ok(self)
    }
}

fn check_invited_name(
    name: Option<&MachineName>,
    invitation: Option<&Invitation>,
) -> Result<(), NodeError> {
    match name.zip(invitation.map(Invitation::name)) {
        Some((name, invited)) if name != invited => Err(NodeError::Invalid(format!(
            "the invitation is for {invited}, not {name}; leave the name out, or invite {name}"
        ))),
        _ => Ok(()),
    }
}

/// From now on the node is known to others, and a join must not change who it is by accident.
pub(crate) fn note_first_link(folder: &Folder, peer: &MachineName) -> Result<(), NodeError> {
    if folder.has(FIRST_PEER) {
        return Ok(());
    }
    folder.write(FIRST_PEER, &format!("{peer}\n"))
}
