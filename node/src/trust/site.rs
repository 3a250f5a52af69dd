//! A site's own certificates, in the place of Waypost's authority.

use std::path::{Path, PathBuf};

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer};
use serde::Deserialize;
use waypost_api::{Host, MachineName, Timestamp};

use super::tls::{Credentials, Site};
use super::{Member, Tls, pem};
use crate::NodeError;

/// The table `[trust]` in the settings file. Its files are PEM, and are read at each start and reload.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteTrust {
    /// Whoever has a certificate from one of these is a member.
    pub authority: PathBuf,
    /// This machine's, and then its chain. Its first DNS name is the machine's name.
    pub certificate: PathBuf,
    /// The private key of this machine's certificate.
    pub key: PathBuf,
    /// The revocation lists of those that issue members' certificates.
    pub revoked: Option<PathBuf>,
    /// The member that this one stays connected to, as it would to an inviter.
    pub hub: Option<MachineName>,
    /// By default the hub's name.
    pub hub_address: Option<Host>,
}

impl SiteTrust {
    pub(crate) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.authority, &mut self.certificate, &mut self.key]
            .into_iter()
            .chain(&mut self.revoked)
    }

    pub(super) fn hub(&self) -> Result<Option<(MachineName, Host)>, NodeError> {
        match (self.hub.clone(), self.hub_address.clone()) {
            (Some(hub), address) => Ok(Some((hub.clone(), address.unwrap_or(hub.into())))),
            (None, None) => Ok(None),
            (None, Some(_)) => Err(NodeError::Invalid(
                "[trust] has a hub_address; add the hub's name as hub".into(),
            )),
        }
    }

    pub(super) fn read(&self) -> Result<(Credentials, Site, Member), NodeError> {
        let (authority, other_authorities) = certificates(&self.authority)?;
        let (certificate, chain) = certificates(&self.certificate)?;
        let lists: Vec<CertificateRevocationListDer<'_>> = match &self.revoked {
            Some(path) => pem::read_all(path, "revocation list")?,
            None => Vec::new(),
        };
        let revocation_lists = lists.iter().map(|list| list.to_vec()).collect();
        let site =
            Site { chain, other_authorities, revocation_lists, validity: validity(&certificate) };
        let key = pem::read_key(&self.key)?.secret_der().to_vec();
        let credentials = Credentials { authority, certificate, key };
        let tls = Tls::new(&credentials, Some(&site)).map_err(|cause| {
            let certificate = self.certificate.display();
            let authority = self.authority.display();
            NodeError::Invalid(format!(
                "cannot use the files under [trust]: {cause}; {certificate} must come from \
                 {authority}, match its key, have a DNS name, and be for both servers and clients"
            ))
        })?;
        Ok((credentials, site, tls.member))
    }
}

/// The first, and the others.
fn certificates(path: &Path) -> Result<(Vec<u8>, Vec<Vec<u8>>), NodeError> {
    let all: Vec<CertificateDer<'_>> = pem::read_all(path, "certificate")?;
    let mut all: Vec<Vec<u8>> = all.iter().map(|certificate| certificate.to_vec()).collect();
    Ok((all.remove(0), all))
}

fn validity(certificate: &[u8]) -> Option<(Timestamp, Timestamp)> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let [start, end] = [certificate.validity().not_before, certificate.validity().not_after]
        .map(|time| Timestamp(u64::try_from(time.timestamp()).unwrap_or(0) * 1000));
    Some((start, end))
}
