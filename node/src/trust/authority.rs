//! The network's certificate authority, which the first node holds.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use waypost_proto::{Host, MachineName, PEER_PORT, Timestamp};

use super::invitation::Content;
use super::tls::{Credentials, GENERATION_OID};
use super::{Identity, Invitation, Member};
use crate::NodeError;
use crate::folder::Folder;

/// The generation last given to each name.
const INVITED: &str = "invited";

/// Makes a network. Returns its first member's credentials and the authority's key.
pub(super) fn found(name: &MachineName) -> Result<(Credentials, Vec<u8>), NodeError> {
    let key = KeyPair::generate()?;
    let mut params = undated(Vec::new())?;
    // With a name of its own, a stranger's certificate fails plainly as from an unknown issuer.
    let number = u64::from_le_bytes(super::random()?);
    params.distinguished_name.push(DnType::CommonName, format!("Waypost network {number:016x}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let certificate = params.self_signed(&key)?;
    let key = key.serialize_der();
    let member = Member { name: name.clone(), generation: 1 };
    Ok((issue(certificate.der(), &key, &member)?, key))
}

fn issue(authority: &[u8], key: &[u8], member: &Member) -> Result<Credentials, rcgen::Error> {
    let issuer = Issuer::from_ca_cert_der(&authority.into(), KeyPair::try_from(key)?)?;
    let key = KeyPair::generate()?;
    let mut params = undated(vec![member.name.to_string()])?;
    params.distinguished_name.push(DnType::CommonName, member.name.as_str());
    let generation = DnType::CustomDnType(GENERATION_OID.to_vec());
    params.distinguished_name.push(generation, member.generation.to_string());
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok(Credentials {
        authority: authority.to_vec(),
        certificate: params.signed_by(&key, &issuer)?.der().to_vec(),
        key: key.serialize_der(),
    })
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

/// Admits `name`. Calls for one folder must not overlap.
pub(crate) fn invite(
    folder: &Folder,
    name: MachineName,
    via: Option<Host>,
    replace: bool,
    now: Timestamp,
) -> Result<Invitation, NodeError> {
    let identity = Identity::require(folder.path())?;
    let own_name = identity.tls()?.member.name;
    let Some(authority_key) = &identity.authority_key else {
        let founder = identity.inviter.as_ref().map_or(&own_name, |(name, _)| name);
        return Err(NodeError::Invalid(format!(
            "only {founder}, which made this network, can invite; run the command there"
        )));
    };
    if name == own_name {
        let cause = format!("{name} is this machine's own name; give the other machine's name");
        return Err(NodeError::Invalid(cause));
    }
    let mut invited = invited(folder)?;
    let last = invited.get(&name).copied();
    if last.is_some() && !replace {
        return Err(NodeError::Invalid(format!(
            "{name} has been invited before; use that invitation, or add --replace for a new key \
             that shuts out the old one"
        )));
    }
    // Starting from the time keeps generations rising after this folder is put back from a copy.
    let member = Member { name, generation: (last.unwrap_or(0) + 1).max(now.0 / 1000) };
    let content = Content {
        credentials: issue(&identity.credentials.authority, authority_key, &member)?,
        inviter: (own_name.clone(), address(folder.listen_address()?, via, own_name)?),
    };
    invited.insert(member.name.clone(), member.generation);
    let text = toml::to_string(&invited).map_err(|cause| NodeError::Failed(cause.to_string()))?;
    folder.write(INVITED, &text, false)?;
    Ok(Invitation { member, content })
}

fn invited(folder: &Folder) -> Result<BTreeMap<MachineName, u64>, NodeError> {
    toml::from_str(&folder.read(INVITED)?.unwrap_or_default()).map_err(|_| {
        let path = folder.path().join(INVITED);
        NodeError::Invalid(format!("{} is damaged; restore or delete it", path.display()))
    })
}

/// Where the new member will call this machine.
fn address(
    listen: Option<SocketAddr>,
    via: Option<Host>,
    own_name: MachineName,
) -> Result<Host, NodeError> {
    let port = listen.map_or(PEER_PORT, |listen| listen.port());
    let text = match (via, listen) {
        (Some(via), _) => format!("{}:{}", via.name(), via.port().unwrap_or(port)),
        (None, Some(listen)) if !listen.ip().is_unspecified() => listen.to_string(),
        (None, _) => format!("{}:{port}", host_name().unwrap_or(own_name)),
    };
    text.parse().map_err(|error| NodeError::Invalid(format!("{error}; give an address with --via")))
}

pub(super) fn host_name() -> Result<MachineName, String> {
    let name = hostname::get().map_err(|cause| cause.to_string())?;
    name.to_string_lossy().parse().map_err(|error: waypost_proto::Error| error.message)
}
