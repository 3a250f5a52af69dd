//! Making keys and certificates. The authority decides who gets one.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use waypost_api::MachineName;

use super::tls::{Credentials, GENERATION_OID, Member, OWN_KEY_UNIT};
use crate::NodeError;

/// Makes a network. Returns its first member's credentials and the authority's key.
pub(super) fn found_network(name: &MachineName) -> Result<(Credentials, Vec<u8>), NodeError> {
    let key = new_key()?;
    let mut params = undated(Vec::new())?;
    // With a name of its own, a stranger's certificate fails plainly as from an unknown issuer.
    let number = u64::from_le_bytes(super::random()?);
    params.distinguished_name.push(DnType::CommonName, format!("Waypost network {number:016x}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let certificate = params.self_signed(&key)?;
    let key = key.serialize_der();
    let member = Member { name: name.clone(), generation: 1, own_key: None };
    Ok((issue(certificate.der(), &key, &member)?, key))
}

/// Makes a key for `member`, and certifies it.
pub(super) fn issue(
    authority: &[u8],
    key: &[u8],
    member: &Member,
) -> Result<Credentials, rcgen::Error> {
    let new = new_key()?;
    let certificate = sign_certificate(authority, key, member, &new)?;
    Ok(Credentials { authority: authority.to_vec(), certificate, key: new.serialize_der() })
}

pub(super) fn sign_certificate(
    authority: &[u8],
    key: &[u8],
    member: &Member,
    public_key: &impl PublicKeyData,
) -> Result<Vec<u8>, rcgen::Error> {
    let issuer = Issuer::from_ca_cert_der(&authority.into(), KeyPair::try_from(key)?)?;
    let mut params = undated(vec![member.name.to_string()])?;
    params.distinguished_name.push(DnType::CommonName, member.name.as_str());
    let generation = DnType::CustomDnType(GENERATION_OID.to_vec());
    params.distinguished_name.push(generation, member.generation.to_string());
    if member.own_key.is_some() {
        params.distinguished_name.push(DnType::OrganizationalUnitName, OWN_KEY_UNIT);
    }
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params.signed_by(public_key, &issuer)?.der().to_vec())
}

/// An uncompressed P-256 point.
pub(super) struct PublicKey<'a>(pub(super) &'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

/// P-256, which revocations are checked with. rcgen's default costs a busy hub far more time.
pub(super) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Valid from 1970 to the date that RFC 5280 sets aside for "no end", so any clock will do.
fn undated(names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(9999, 12, 31) + std::time::Duration::from_secs(86_399);
    Ok(params)
}

impl From<rcgen::Error> for NodeError {
    fn from(cause: rcgen::Error) -> Self {
        Self::Failed(format!("cannot make a certificate: {cause}"))
    }
}

pub(crate) fn host_name() -> Result<MachineName, String> {
    let name = hostname::get().map_err(|cause| cause.to_string())?;
    name.to_string_lossy().parse().map_err(|error: waypost_api::Error| error.message)
}
