//! The hub's side of enrolment: an invitation belongs to the first key that claims it.

use ring::hmac;
use waypost_api::MachineName;
use waypost_engine::io::{Applicant, EnrolmentDecision, Revocation, own_key_generation};

use super::authority::Authority;
use super::claims::Claims;
use super::own_key::{Claim, Grant, encode};
use super::{Identity, Member, revocations};
use crate::NodeError;
use crate::folder::Folder;

/// The hub's records, for one decision.
pub(crate) struct Registry<'a> {
    folder: &'a Folder,
    identity: Identity,
    /// A name for which two folders have both been accepted. Only a hub that had lost its claims
    /// can have done that, and it cannot tell which of them is the real machine.
    doubled: Option<MachineName>,
}

impl<'a> Registry<'a> {
    pub(crate) fn of(folder: &'a Folder) -> Result<Self, NodeError> {
        Ok(Self { folder, identity: Identity::require(folder.path())?, doubled: None })
    }

    /// Decides about a member that has linked with its invitation's key.
    ///
    /// An invitation is a file, so anyone may have a copy. To tie it to one machine, the member
    /// sends a claim: the public half of a key that it has made itself. The hub records the first
    /// claim, and from then on refuses every other holder of that invitation. The hub answers with a
    /// certificate for the member's key. If the network's key is kept elsewhere, it answers with a
    /// voucher instead, by which the member can show later that it was accepted, even to a hub that
    /// has lost its records.
    pub(crate) fn decide(&mut self, applicant: &Applicant) -> Result<EnrolmentDecision, NodeError> {
        let Applicant { name, generation, claim, is_too_late } = applicant;
        let invitation = (name.clone(), *generation);
        let claims = Claims::load(self.folder, self.identity.authority())?;
        let holder = claims.holder(&invitation);
        let Some(claim) = claim.as_ref().and_then(|it| Claim::verified(it, name, *generation))
        else {
            // Without a valid claim, as from an older node, only an unclaimed invitation admits.
            return Ok(if holder.is_none() {
                EnrolmentDecision::Admit
            } else {
                EnrolmentDecision::Refuse
            });
        };
        let key = self.voucher_key();
        let vouched_for = encode(&(&invitation, &claim.public_key));
        let has_voucher =
            claim.voucher.is_some_and(|voucher| hmac::verify(&key, &vouched_for, &voucher).is_ok());
        let recorded = match holder {
            // The recorded holder has come back.
            Some(holder) if holder == claim.public_key => Ok(()),
            // Another key is recorded, but this hub has vouched for this one too.
            Some(_) if has_voucher && !self.is_revoked(name, *generation)? => {
                self.doubled = Some(name.clone());
                Ok(())
            }
            // The first claim, or one that the hub accepted before it lost its records.
            None if has_voucher || !(*is_too_late || self.is_revoked(name, *generation)?) => {
                claims.add(self.folder, invitation.clone(), &claim.public_key)
            }
            _ => return Ok(EnrolmentDecision::Refuse),
        };
        let granted = recorded.and_then(|()| {
            let is_certificate = self.identity.holds_authority_key();
            let grant = if is_certificate {
                let generation = own_key_generation(*generation);
                let own_key = Some(claim.public_key);
                let member = Member { name: name.clone(), generation, own_key };
                Grant::Certificate(Authority::of(self.folder)?.certify(&member)?)
            } else if has_voucher {
                return Ok(EnrolmentDecision::Admit);
            } else {
                Grant::Voucher(hmac::sign(&key, &vouched_for).as_ref().to_vec())
            };
            Ok(EnrolmentDecision::Grant { grant: encode(&grant), is_certificate })
        });
        // A hub with a full disk needs its links in order to drain. The next link tries again.
        Ok(granted.unwrap_or_else(|cause| {
            tracing::warn!(%cause, "could not record that {name} has used its invitation");
            EnrolmentDecision::Admit
        }))
    }

    /// `member` has stored the certificate for its own key. Returns the revocation of its
    /// invitation's key, if that is new. This also mends the records of a hub that was restored.
    pub(crate) fn confirm(&mut self, member: &Member) -> Result<Vec<Revocation>, NodeError> {
        if self.is_revoked(&member.name, member.generation)? {
            return Ok(Vec::new());
        }
        if let Some(public_key) = &member.own_key {
            let invitation = (member.name.clone(), member.generation.saturating_sub(1));
            let claims = Claims::load(self.folder, self.identity.authority())?;
            match claims.holder(&invitation) {
                None => claims.add(self.folder, invitation, public_key)?,
                Some(holder) if holder != public_key => self.doubled = Some(member.name.clone()),
                Some(_) => {}
            }
        }
        if !self.identity.holds_authority_key() {
            return Ok(Vec::new());
        }
        Authority::of(self.folder)?.revoke_invitation_of(member)
    }

    /// What a person has to know after the decisions.
    pub(crate) fn incident(&self) -> Option<String> {
        let name = self.doubled.as_ref()?;
        Some(format!(
            "two folders have used the invitation of {name}, because this node had lost its record \
             of the first; run `waypost invite {name} --replace`, and join with that on the real {name}"
        ))
    }

    fn is_revoked(&self, name: &MachineName, generation: u64) -> Result<bool, NodeError> {
        Ok(generation < revocations::below(self.folder, self.identity.authority(), name)?)
    }

    /// Derived from a secret that every backup of the hub has, and that a new key leaves as it is.
    fn voucher_key(&self) -> hmac::Key {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &self.identity.reset_secret);
        let derived = hmac::sign(&secret, b"waypost vouches for the claims of its members");
        hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())
    }
}
