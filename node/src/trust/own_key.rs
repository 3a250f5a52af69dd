//! A member's own key, which it makes at its first start and which never leaves its folder.
//!
//! Until the hub has certified that key, the member links with its invitation's key and shows the
//! hub a [`Claim`]. [`super::admission`] is the hub's side.

use bytes::Bytes;
use rcgen::{KeyPair, SigningKey};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use waypost_api::{MachineName, wire};

use super::{Identity, Tls, armor, certificates};
use crate::NodeError;
use crate::folder::Folder;

const OWN_KEY: &str = "own-key";
const KIND: &str = "KEY";

/// A member's proof that it holds a key of its own. Its layout is part of the link protocol.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    /// An uncompressed P-256 point.
    pub(super) public_key: Vec<u8>,
    signature: Vec<u8>,
    /// From an earlier [`Grant::Voucher`].
    pub(super) voucher: Option<Vec<u8>>,
}

/// The hub's answer to a claim. Its layout is part of the link protocol.
#[derive(Serialize, Deserialize)]
pub(super) enum Grant {
    /// For the claimed key, in DER.
    Certificate(Vec<u8>),
    /// From a hub that lacks the network's key. If a restore makes that hub forget the claim, the
    /// voucher shows that it had accepted it.
    Voucher(Vec<u8>),
}

fn statement(name: &MachineName, generation: u64) -> String {
    format!("waypost claims the invitation of {name} with generation {generation}")
}

impl Claim {
    /// `None` unless the holder of the key has signed it for this invitation.
    pub(super) fn verified(bytes: &[u8], name: &MachineName, generation: u64) -> Option<Self> {
        let claim: Self = wire::decode(bytes).ok()?;
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &claim.public_key)
            .verify(statement(name, generation).as_bytes(), &claim.signature)
            .ok()?;
        Some(claim)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, Vec::new()).expect("keys and signatures encode").into()
}

#[derive(Serialize, Deserialize)]
struct OwnKey {
    /// The certificate of the invitation that this key claims. Each invitation gets a new key, so
    /// that a clone which joins under another name shares none with its original.
    invitation: Vec<u8>,
    key: Vec<u8>,
    voucher: Option<Vec<u8>>,
}

impl OwnKey {
    fn load_or_make(folder: &Folder, identity: &Identity) -> Result<Self, NodeError> {
        let invitation = identity.credentials.certificate.clone();
        let stored = armor::read_file::<Self>(folder, OWN_KEY, KIND)?;
        if let Some(own) = stored.filter(|own| own.invitation == invitation) {
            return Ok(own);
        }
        Self { invitation, key: certificates::new_key()?.serialize_der(), voucher: None }
            .save(folder)
    }

    fn save(self, folder: &Folder) -> Result<Self, NodeError> {
        folder.write_secret(OWN_KEY, &armor::write(KIND, &self))?;
        Ok(self)
    }

    fn claim(self, tls: &Tls) -> Result<Bytes, NodeError> {
        let key = KeyPair::try_from(self.key)?;
        let signature = key.sign(statement(&tls.member.name, tls.member.generation).as_bytes())?;
        let public_key = key.public_key_raw().to_vec();
        Ok(encode(&Claim { public_key, signature, voucher: self.voucher }))
    }
}

/// What the node shows its hub, if it still links with an invitation's key.
///
/// A node that cannot store a key, as on a full disk, must still start so that it can be drained.
/// It then makes no claim until its next start.
pub(crate) fn claim(folder: &Folder, identity: &Identity, tls: &Tls) -> Option<Bytes> {
    if identity.site.is_some() || tls.is_hub || tls.member.own_key.is_some() {
        return None;
    }
    let claim = OwnKey::load_or_make(folder, identity).and_then(|own| own.claim(tls));
    claim.inspect_err(|cause| tracing::error!(%cause, "this node has no key of its own")).ok()
}

/// How the node links after a grant.
pub(crate) enum Granted {
    OwnKey(Box<Tls>),
    /// With the invitation's key, and this claim.
    Claim(Bytes),
}

pub(crate) fn store_grant(folder: &Folder, grant: &[u8]) -> Result<Granted, NodeError> {
    let identity = Identity::require(folder.path())?;
    let tls = identity.tls()?;
    if tls.member.own_key.is_some() {
        // The hub has answered on two links.
        return Ok(Granted::OwnKey(Box::new(tls)));
    }
    let own = OwnKey::load_or_make(folder, &identity)?;
    match wire::decode(grant).map_err(|error| NodeError::Invalid(error.message))? {
        Grant::Certificate(certificate) => {
            let tls = identity.take_certificate(folder, certificate, own.key)?;
            tracing::info!("the hub has certified this node's own key; its invitation is used up");
            Ok(Granted::OwnKey(Box::new(tls)))
        }
        Grant::Voucher(voucher) => {
            let own = OwnKey { voucher: Some(voucher), ..own }.save(folder)?;
            own.claim(&tls).map(Granted::Claim)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_holds_only_for_its_key_and_its_invitation() -> Result<(), Box<dyn std::error::Error>>
    {
        let shop = "shop".parse()?;
        let depot = "depot".parse()?;
        let key = certificates::new_key()?;
        let other = certificates::new_key()?;
        let signature = key.sign(statement(&shop, 7).as_bytes())?;
        let [genuine, borrowed] = [key, other].map(|key| {
            let public_key = key.public_key_raw().to_vec();
            encode(&Claim { public_key, signature: signature.clone(), voucher: None })
        });
        assert!(Claim::verified(&genuine, &shop, 7).is_some());
        assert!(Claim::verified(&genuine, &shop, 8).is_none());
        assert!(Claim::verified(&genuine, &depot, 7).is_none());
        assert!(Claim::verified(&borrowed, &shop, 7).is_none());
        Ok(())
    }

    #[test]
    fn claims_and_grants_keep_their_bytes() {
        let claim = Claim { public_key: vec![7], signature: vec![8], voucher: Some(vec![9]) };
        assert_eq!(encode(&claim)[..], [1, 7, 1, 8, 1, 1, 9]);
        assert_eq!(encode(&Grant::Certificate(vec![7]))[..], [0, 1, 7]);
        assert_eq!(encode(&Grant::Voucher(vec![7]))[..], [1, 1, 7]);
    }
}
