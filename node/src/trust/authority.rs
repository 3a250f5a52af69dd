//! The network's certificate authority, which the first node holds until its key is moved away.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use waypost_api::{Host, MachineName, PEER_PORT, Terms, Timestamp};
use waypost_engine::io::Revocation;

use super::certificates::{PublicKey, found_network, host_name, issue, sign_certificate};
use super::invitation::Content;
use super::invited::Invited;
use super::managed::Managers;
use super::revocations::RevokedKeys;
use super::{Identity, Invitation, Member, armor, revocations};
use crate::NodeError;
use crate::folder::Folder;

/// The key, in a folder of its own.
pub(super) const AUTHORITY: &str = "authority";
const KIND: &str = "AUTHORITY";
const NEVER_INVITED: &str = "has never been invited; check the name. If the machine is new, or this \
    folder is an older copy that has forgotten it, run a plain `waypost invite` first";

/// The network's key, and the folder with the record of what it has signed.
pub(super) struct Authority<'a> {
    folder: &'a Folder,
    secret: Secret,
}

#[derive(Clone, Serialize, Deserialize)]
struct Secret {
    certificate: Vec<u8>,
    key: Vec<u8>,
    /// The machine that new members call.
    hub: MachineName,
    /// Where they call it. `None` while the key is on that machine.
    address: Option<Host>,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Admit,
    /// The former key works until the new one is used.
    Renew,
    /// The former keys are revoked.
    Replace,
}

impl<'a> Authority<'a> {
    /// Calls for one folder must not overlap.
    pub(super) fn of(folder: &'a Folder) -> Result<Self, NodeError> {
        if let Some(text) = folder.read(AUTHORITY)? {
            let secret = armor::read(KIND, text.as_bytes()).map_err(|flaw| {
                let path = folder.path().join(AUTHORITY);
                NodeError::Invalid(format!("cannot use {}: {flaw}; restore it", path.display()))
            })?;
            return Ok(Self { folder, secret });
        }
        let identity = Identity::require(folder.path())?;
        let hub = identity.tls()?.member.name;
        let cause = match (identity.authority_key, identity.inviter) {
            (Some(key), _) => {
                let certificate = identity.credentials.authority;
                return Ok(Self {
                    folder,
                    secret: Secret { certificate, key, hub, address: None },
                });
            }
            _ if identity.site.is_some() => {
                "this node uses the site's own certificates; issue and revoke them there".into()
            }
            (None, Some((founder, _))) if founder != hub => format!(
                "only {founder}, which made this network, can invite and revoke; run the command \
                 there, or with --authority DIR if the network's key is kept apart"
            ),
            _ => "the network's key is kept apart from this node; add --authority DIR".into(),
        };
        Err(NodeError::Invalid(cause))
    }

    /// Also gives the revocation of the name's former keys, if it makes one.
    pub(super) fn invite(
        &self,
        name: MachineName,
        via: Option<Host>,
        purpose: Purpose,
        now: Timestamp,
    ) -> Result<(Invitation, Vec<Revocation>), NodeError> {
        let Secret { certificate, key, hub, address: kept } = &self.secret;
        let mut invited = Invited::load(self.folder)?;
        let last = self.last_generation(&invited, &name);
        let refusal = match (purpose, last) {
            (Purpose::Admit | Purpose::Replace, _) if name == *hub && kept.is_none() => {
                Some("is this machine's own name; give the other machine's name")
            }
            (Purpose::Admit, Some(_)) => return Err(NodeError::Invited(name)),
            (Purpose::Renew, None) => Some("has never been invited; leave --renew out"),
            (Purpose::Renew, Some(last)) if last < self.revoked_below(&name)? => {
                Some("has been revoked; to let it in again, give it a key with --replace")
            }
            // A misspelt name would leave the stolen key working, and say that it is revoked.
            (Purpose::Replace, None) => Some(NEVER_INVITED),
            _ => None,
        };
        if let Some(refusal) = refusal {
            return Err(NodeError::Invalid(format!("{name} {refusal}")));
        }
        let margin = if matches!(purpose, Purpose::Replace) { invited.margin() } else { 0 };
        let generation = self.next_generation(&name, last, now)? + margin;
        let member = Member { name, generation, own_key: None };
        let content = Content {
            credentials: issue(certificate, key, &member)?,
            inviter: (hub.clone(), self.hub_address(via)?),
        };
        invited.generations.insert(member.name.clone(), member.generation);
        invited.save(self.folder)?;
        let revoked = match purpose {
            Purpose::Replace => self.revoke_below(member.name.clone(), member.generation)?,
            Purpose::Admit | Purpose::Renew => Vec::new(),
        };
        Ok((
            Invitation { member, content, managers: Managers::default(), terms: Terms::default() },
            revoked,
        ))
    }

    /// The certificates for members' own keys.
    pub(super) fn certify(&self, members: &[Member]) -> Result<Vec<Vec<u8>>, NodeError> {
        self.note_generations(members)?;
        let certify = |member: &Member| {
            let key = PublicKey(member.own_key.as_ref().expect("the member has its own key"));
            Ok(sign_certificate(&self.secret.certificate, &self.secret.key, member, &key)?)
        };
        members.iter().map(certify).collect()
    }

    /// Revokes the keys that `members` had before their own, unless they are `revoked` already.
    pub(super) fn revoke_invitations_of(
        &self,
        members: &[Member],
        revoked: &RevokedKeys,
    ) -> Result<Vec<Revocation>, NodeError> {
        self.note_generations(members)?;
        let entries = members
            .iter()
            .filter(|member| revoked.below(&member.name) < member.generation)
            .map(|member| {
                revocations::sign(&self.secret.key, member.name.clone(), member.generation)
            })
            .collect::<Result<_, _>>()?;
        revocations::add(self.folder, &self.secret.certificate, entries)
    }

    /// So that a name's next key, or its revocation, outranks the present one. A name that the record
    /// has lost stays unknown, since later keys may have been lost with it.
    fn note_generations(&self, members: &[Member]) -> Result<(), NodeError> {
        let mut invited = Invited::load(self.folder)?;
        let mut has_changed = false;
        for member in members {
            if let Some(last) = invited.generations.get_mut(&member.name)
                && *last < member.generation
            {
                *last = member.generation;
                has_changed = true;
            }
        }
        if has_changed { invited.save(self.folder) } else { Ok(()) }
    }

    /// Revokes every key that `name` has been given.
    pub(super) fn revoke(
        &self,
        name: MachineName,
        now: Timestamp,
    ) -> Result<Vec<Revocation>, NodeError> {
        let invited = Invited::load(self.folder)?;
        let refusal = match self.last_generation(&invited, &name) {
            _ if name == self.secret.hub && self.secret.address.is_none() => {
                "is this machine, which holds the network's key; name another"
            }
            None => NEVER_INVITED,
            last => {
                let below = self.next_generation(&name, last, now)? + invited.margin();
                return self.revoke_below(name, below);
            }
        };
        Err(NodeError::Invalid(format!("{name} {refusal}")))
    }

    fn revoke_below(&self, name: MachineName, below: u64) -> Result<Vec<Revocation>, NodeError> {
        let entry = revocations::sign(&self.secret.key, name, below)?;
        revocations::add(self.folder, &self.secret.certificate, vec![entry])
    }

    /// The hub's first key comes with the network.
    fn last_generation(&self, invited: &Invited, name: &MachineName) -> Option<u64> {
        invited.generations.get(name).copied().or((*name == self.secret.hub).then_some(1))
    }

    /// Starting from the time keeps generations rising after this folder is put back from a copy.
    fn next_generation(
        &self,
        name: &MachineName,
        last: Option<u64>,
        now: Timestamp,
    ) -> Result<u64, NodeError> {
        Ok((last.unwrap_or(0) + 1).max(now.0 / 1000).max(self.revoked_below(name)?))
    }

    fn revoked_below(&self, name: &MachineName) -> Result<u64, NodeError> {
        Ok(RevokedKeys::load(self.folder, &self.secret.certificate)?.below(name))
    }

    fn hub_address(&self, via: Option<Host>) -> Result<Host, NodeError> {
        let via = via.or(self.secret.address.clone());
        let port = self.secret.address.as_ref().and_then(Host::port);
        address(self.folder.listen_address()?, port, via, self.secret.hub.clone())
    }

    /// Copies the key and its records to `to`. `via` is where new members will call the hub.
    pub(super) fn copy_to(&self, to: &Folder, via: Option<Host>) -> Result<(), NodeError> {
        let secret = Secret { address: Some(self.hub_address(via)?), ..self.secret.clone() };
        Invited::load(self.folder)?.save(to)?;
        let revoked = revocations::load(self.folder, &secret.certificate)?;
        revocations::add(to, &secret.certificate, revoked)?;
        to.write_secret(AUTHORITY, &armor::write(KIND, &secret))
    }
}

/// Makes a network whose key has never been on a node. Returns its hub's invitation.
pub(super) fn found_apart(
    folder: &Folder,
    hub: MachineName,
    via: Host,
) -> Result<Invitation, NodeError> {
    let (credentials, key) = found_network(&hub)?;
    let at = address(None, None, Some(via), hub.clone())?;
    let certificate = credentials.authority.clone();
    let secret = Secret { certificate, key, hub: hub.clone(), address: Some(at.clone()) };
    folder.write_secret(AUTHORITY, &armor::write(KIND, &secret))?;
    let member = Member { name: hub.clone(), generation: 1, own_key: None };
    Ok(Invitation {
        member,
        content: Content { credentials, inviter: (hub, at) },
        managers: Managers::default(),
        terms: Terms::default(),
    })
}

/// Where the new member will call this machine.
fn address(
    listen: Option<SocketAddr>,
    kept_port: Option<u16>,
    via: Option<Host>,
    own_name: MachineName,
) -> Result<Host, NodeError> {
    let port = listen.map(|listen| listen.port()).or(kept_port).unwrap_or(PEER_PORT);
    let text = match (via, listen) {
        (Some(via), _) => format!("{}:{}", via.name(), via.port().unwrap_or(port)),
        (None, Some(listen)) if !listen.ip().is_unspecified() => listen.to_string(),
        (None, _) => format!("{}:{port}", host_name().unwrap_or(own_name)),
    };
    text.parse().map_err(|error| NodeError::Invalid(format!("{error}; give an address with --via")))
}
