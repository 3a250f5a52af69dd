//! The hub's side of enrolment: an invitation belongs to the first key that claims it.
//!
//! Each of the hub's records is one file with a line for every member. So the hub decides about all
//! waiting members together, and reads and writes each file once for them.

use std::collections::BTreeSet;

use ring::hmac;
use waypost_api::MachineName;
use waypost_engine::io::{Applicant, EnrolmentDecision, Revocation, own_key_generation};

use super::authority::Authority;
use super::claims::Claims;
use super::own_key::{Claim, Grant, encode};
use super::revocations::RevokedKeys;
use super::{Identity, Member};
use crate::NodeError;
use crate::folder::Folder;

/// The hub's records, for one batch of decisions.
pub(crate) struct Registry<'a> {
    folder: &'a Folder,
    identity: Identity,
    claims: Claims,
    revoked: RevokedKeys,
    /// The names for which two folders have both been accepted. Only a hub that had lost its claims
    /// can have done that, and it cannot tell which of them is the real machine.
    doubled: BTreeSet<MachineName>,
}

/// What the records say about an applicant.
enum Verdict {
    Decided(EnrolmentDecision),
    /// The applicant gets a certificate as this member, once its claim is on disk.
    Certify(Member),
    /// The applicant gets this voucher, once its claim is on disk.
    Vouch(Vec<u8>),
}

impl<'a> Registry<'a> {
    pub(crate) fn of(folder: &'a Folder) -> Result<Self, NodeError> {
        let identity = Identity::require(folder.path())?;
        let claims = Claims::load(folder, identity.authority())?;
        let revoked = RevokedKeys::load(folder, identity.authority())?;
        Ok(Self { folder, identity, claims, revoked, doubled: BTreeSet::new() })
    }

    /// Decides about members that have linked with their invitations' keys.
    ///
    /// An invitation is a file, so anyone may have a copy. To tie it to one machine, the member
    /// sends a claim: the public half of a key that it has made itself. The hub records the first
    /// claim, and from then on refuses every other holder of that invitation. The hub answers with a
    /// certificate for the member's key. If the network's key is kept elsewhere, it answers with a
    /// voucher instead, by which the member can show later that it was accepted, even to a hub that
    /// has lost its records.
    pub(crate) fn decide(&mut self, applicants: &[Applicant]) -> Vec<EnrolmentDecision> {
        let verdicts: Vec<_> = applicants.iter().map(|applicant| self.judge(applicant)).collect();
        let certificates = self.record(&verdicts).inspect_err(|cause| {
            tracing::warn!(%cause, "could not record that an invitation has been used");
        });
        let is_recorded = certificates.is_ok();
        let mut certificates = certificates.into_iter().flatten();
        let decide = |verdict| match verdict {
            Verdict::Decided(decision) => decision,
            // A hub with a full disk needs its links in order to drain. The next link tries again.
            _ if !is_recorded => EnrolmentDecision::Admit,
            Verdict::Certify(_) => {
                let grant = Grant::Certificate(certificates.next().expect("each is certified"));
                EnrolmentDecision::Grant { grant: encode(&grant), is_certificate: true }
            }
            Verdict::Vouch(voucher) => {
                let grant = Grant::Voucher(voucher);
                EnrolmentDecision::Grant { grant: encode(&grant), is_certificate: false }
            }
        };
        verdicts.into_iter().map(decide).collect()
    }

    /// A first claim is added in memory, so it already counts for the batch's later applicants.
    fn judge(&mut self, applicant: &Applicant) -> Verdict {
        let Applicant { name, generation, claim, is_too_late } = applicant;
        let invitation = (name.clone(), *generation);
        let holder = self.claims.holder(&invitation);
        let Some(claim) = claim.as_ref().and_then(|it| Claim::verified(it, name, *generation))
        else {
            // Without a valid claim, as from an older node, only an unclaimed invitation admits.
            return Verdict::Decided(if holder.is_none() {
                EnrolmentDecision::Admit
            } else {
                EnrolmentDecision::Refuse
            });
        };
        let key = self.voucher_key();
        let vouched_for = encode(&(&invitation, &claim.public_key));
        let has_voucher =
            claim.voucher.is_some_and(|voucher| hmac::verify(&key, &vouched_for, &voucher).is_ok());
        let is_revoked = *generation < self.revoked.below(name);
        match holder {
            // The recorded holder has come back.
            Some(holder) if holder == claim.public_key => {}
            // Another key is recorded, but this hub has vouched for this one too.
            Some(_) if has_voucher && !is_revoked => {
                self.doubled.insert(name.clone());
            }
            // The first claim, or one that the hub accepted before it lost its records.
            None if has_voucher || !(*is_too_late || is_revoked) => {
                self.claims.add(invitation, &claim.public_key);
            }
            _ => return Verdict::Decided(EnrolmentDecision::Refuse),
        }
        if self.identity.holds_authority_key() {
            let generation = own_key_generation(*generation);
            let own_key = Some(claim.public_key);
            Verdict::Certify(Member { name: name.clone(), generation, own_key })
        } else if has_voucher {
            Verdict::Decided(EnrolmentDecision::Admit)
        } else {
            Verdict::Vouch(hmac::sign(&key, &vouched_for).as_ref().to_vec())
        }
    }

    /// Puts the new claims on disk. Returns a certificate for each [`Verdict::Certify`], in order.
    fn record(&mut self, verdicts: &[Verdict]) -> Result<Vec<Vec<u8>>, NodeError> {
        self.claims.save(self.folder)?;
        let to_certify = verdicts.iter().filter_map(|verdict| match verdict {
            Verdict::Certify(member) => Some(member.clone()),
            Verdict::Decided(_) | Verdict::Vouch(_) => None,
        });
        match &to_certify.collect::<Vec<_>>()[..] {
            [] => Ok(Vec::new()),
            members => Authority::of(self.folder)?.certify(members),
        }
    }

    /// `members` have stored the certificates for their own keys. Returns the revocations of their
    /// invitations' keys, as far as those are new. This also mends the records of a restored hub.
    pub(crate) fn confirm(
        &mut self,
        mut members: Vec<Member>,
    ) -> Result<Vec<Revocation>, NodeError> {
        members.retain(|member| member.generation >= self.revoked.below(&member.name));
        for member in &members {
            let Some(public_key) = &member.own_key else { continue };
            let invitation = (member.name.clone(), member.generation.saturating_sub(1));
            match self.claims.holder(&invitation) {
                None => self.claims.add(invitation, public_key),
                Some(holder) if holder == public_key => {}
                Some(_) => {
                    self.doubled.insert(member.name.clone());
                }
            }
        }
        self.claims.save(self.folder)?;
        if !self.identity.holds_authority_key() {
            return Ok(Vec::new());
        }
        Authority::of(self.folder)?.revoke_invitations_of(&members, &self.revoked)
    }

    /// What a person has to know after the decisions.
    pub(crate) fn incidents(&self) -> impl Iterator<Item = String> {
        self.doubled.iter().map(|name| {
            format!(
                "two folders have used the invitation of {name}, because this node had lost its \
                 record of the first; run `waypost invite {name} --replace`, and join with that on \
                 the real {name}"
            )
        })
    }

    /// Derived from a secret that every backup of the hub has, and that a new key leaves as it is.
    fn voucher_key(&self) -> hmac::Key {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &self.identity.reset_secret);
        let derived = hmac::sign(&secret, b"waypost vouches for the claims of its members");
        hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use waypost_api::Timestamp;

    use super::super::Invitation;
    use super::super::authority::Purpose;
    use super::super::own_key::claim;
    use super::*;

    type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

    /// A new folder that starts from `invitation`.
    fn applicant(invitation: &Invitation) -> Outcome<Applicant> {
        let data = tempfile::tempdir()?;
        let folder = Folder::prepare(data.path())?;
        let identity = Identity::establish(&folder, None, Some(invitation))?;
        Ok(Applicant {
            name: invitation.name().clone(),
            generation: invitation.generation(),
            claim: claim(&folder, &identity, &identity.tls()?),
            is_too_late: false,
        })
    }

    fn certified(decision: &EnrolmentDecision) -> Option<Member> {
        let EnrolmentDecision::Grant { grant, .. } = decision else { return None };
        let Grant::Certificate(der) = waypost_api::wire::decode(grant).ok()? else { return None };
        Member::of(&der)
    }

    fn hub(data: &Path) -> Outcome<Folder> {
        let hub = Folder::prepare(data)?;
        Identity::establish(&hub, Some(&"hq".parse()?), None)?;
        Ok(hub)
    }

    fn invite(hub: &Folder, name: &str) -> Outcome<Invitation> {
        let via = Some("127.0.0.1".parse()?);
        Ok(Authority::of(hub)?.invite(name.parse()?, via, Purpose::Admit, Timestamp(0))?.0)
    }

    #[test]
    fn in_one_batch_each_invitation_goes_to_its_first_claim() -> Outcome<()> {
        let data = tempfile::tempdir()?;
        let hub = hub(data.path())?;
        let (shop, ship) = (invite(&hub, "shop")?, invite(&hub, "ship")?);
        let without_claim = Applicant { claim: None, ..applicant(&shop)? };
        let applicants = [applicant(&shop)?, applicant(&shop)?, without_claim, applicant(&ship)?];

        let decisions = Registry::of(&hub)?.decide(&applicants);
        assert_eq!(decisions[1..3], [EnrolmentDecision::Refuse, EnrolmentDecision::Refuse]);
        let members: Vec<_> = decisions.iter().filter_map(certified).collect();
        assert!(members.iter().map(|member| &member.name).eq([shop.name(), ship.name()]));

        // A new registry knows only what is on disk, like a hub that crashed before it answered.
        assert_eq!(Registry::of(&hub)?.decide(&applicants[1..2]), [EnrolmentDecision::Refuse]);
        let again = Registry::of(&hub)?.decide(&applicants[..1]);
        assert_eq!(certified(&again[0]).as_ref(), members.first());

        assert_eq!(Registry::of(&hub)?.confirm(members.clone())?.len(), 2);
        assert_eq!(Registry::of(&hub)?.confirm(members)?, []);
        Ok(())
    }

    #[test]
    fn no_key_is_certified_before_its_claim_is_on_disk() -> Outcome<()> {
        let data = tempfile::tempdir()?;
        let hub = hub(data.path())?;
        let shop = invite(&hub, "shop")?;
        let applicants = [applicant(&shop)?, applicant(&shop)?];

        // A folder in the place of the draft makes the write fail.
        let obstacle = data.path().join("claims.new");
        fs::create_dir(&obstacle)?;
        let decisions = Registry::of(&hub)?.decide(&applicants);
        assert_eq!(decisions, [EnrolmentDecision::Admit, EnrolmentDecision::Refuse]);

        fs::remove_dir(&obstacle)?;
        let decisions = Registry::of(&hub)?.decide(&applicants);
        assert!(certified(&decisions[0]).is_some());
        assert_eq!(decisions[1], EnrolmentDecision::Refuse);
        Ok(())
    }
}
