//! Mutual TLS 1.3, checked by rustls's standard verifiers against the network's authority alone.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::{DefaultTimeProvider, TimeProvider};
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};
use serde::{Deserialize, Serialize};
use waypost_api::{MachineName, Timestamp};
use waypost_engine::wire::LINK_ALPN;
use x509_parser::extensions::GeneralName;

/// X.520's `generationQualifier`, in a certificate's subject.
pub(super) const GENERATION_OID: [u64; 4] = [2, 5, 4, 44];
/// The organizational unit in the certificate of a key that a member has made itself.
pub(super) const OWN_KEY_UNIT: &str = "own key";
/// A site's certificate counts from here by its start. So it displaces those issued before it, and
/// every key that the machine had from an invitation.
const SITE_GENERATIONS: u64 = 1 << 40;
/// Every version offers this after its own ALPN name, so that two which share no protocol can
/// still tell each other which they speak.
const ANY_VERSION_ALPN: &[u8] = b"waypost";

/// What a machine needs to prove its name and check those of others. All in DER.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Credentials {
    pub(super) authority: Vec<u8>,
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

/// What a site's own certificate files hold beyond [`Credentials`]. All in DER.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Site {
    pub(super) chain: Vec<Vec<u8>>,
    pub(super) other_authorities: Vec<Vec<u8>>,
    pub(super) revocation_lists: Vec<Vec<u8>>,
    /// The start and the end of this machine's certificate.
    pub(super) validity: Option<(Timestamp, Timestamp)>,
}

/// What a certificate says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub(crate) name: MachineName,
    pub(crate) generation: u64,
    /// The public key, if the member has made it itself and the hub has certified it.
    pub(crate) own_key: Option<Vec<u8>>,
}

impl Member {
    pub(crate) fn of(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let names = certificate.subject_alternative_name().ok()??;
        let name = names.value.general_names.iter().find_map(|name| match name {
            GeneralName::DNSName(name) => Some(name),
            _ => None,
        })?;
        let oid = x509_parser::der_parser::Oid::from(&GENERATION_OID).ok()?;
        let generation = match certificate.subject().iter_by_oid(&oid).next() {
            Some(stated) => stated.as_str().ok()?.parse().ok()?,
            None => {
                SITE_GENERATIONS
                    + u64::try_from(certificate.validity().not_before.timestamp()).ok()?
            }
        };
        let mut units = certificate.subject().iter_organizational_unit();
        let is_own = units.any(|unit| unit.as_str().is_ok_and(|unit| unit == OWN_KEY_UNIT));
        let own_key = is_own.then(|| certificate.public_key().subject_public_key.data.to_vec());
        Some(Self { name: name.parse().ok()?, generation, own_key })
    }
}

/// The certificates that a peer has shown, its own first.
pub(crate) type Chain = Arc<[CertificateDer<'static>]>;

pub(crate) struct Tls {
    pub(crate) member: Member,
    /// The network's invitations name this node as their inviter, so it decides who may use each.
    pub(crate) is_hub: bool,
    /// The network's certificate.
    pub(crate) authority: Vec<u8>,
    pub(crate) certificate_end: Option<Timestamp>,
    pub(crate) server: Arc<ServerConfig>,
    client: ClientConfig,
    verifier: Arc<WebPkiServerVerifier>,
}

/// Filled in when a member answers a dial that was meant for another.
type WrongName = Arc<OnceLock<MachineName>>;

impl Tls {
    /// Also checks that key, certificate and authority belong together.
    pub(super) fn new(
        credentials: &Credentials,
        site: Option<&Site>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        // If P-384 is offered rustls takes it, and it costs a millisecond for each call.
        let kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
        let provider = Arc::new(CryptoProvider { kx_groups, ..provider() });
        let mut roots = RootCertStore::empty();
        roots.add(credentials.authority.clone().into())?;
        let clock: Arc<dyn TimeProvider> =
            if site.is_some() { Arc::new(DefaultTimeProvider) } else { Arc::new(SteadyDate) };
        let Site { chain, other_authorities, revocation_lists, validity } =
            site.cloned().unwrap_or_default();
        other_authorities.into_iter().try_for_each(|other| roots.add(other.into()))?;
        let roots = Arc::new(roots);
        let lists = || revocation_lists.iter().cloned().map(Into::into);
        let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let callees = WebPkiServerVerifier::builder_with_provider(roots, provider.clone());

        let certificate = CertificateDer::from(credentials.certificate.clone());
        let member = Member::of(&certificate).ok_or("its certificate names no machine")?;
        let name = ServerName::try_from(member.name.as_str())?;
        // A node whose certificate has ended or is revoked must still take its programs' messages.
        let date = validity.map_or(SteadyDate::DATE, |(start, _)| {
            UnixTime::since_unix_epoch(Duration::from_millis(start.0))
        });
        let chain: Vec<CertificateDer<'_>> = chain.into_iter().map(Into::into).collect();
        callees.clone().build()?.verify_server_cert(&certificate, &chain, &name, &[], date)?;
        callers.clone().build()?.verify_client_cert(&certificate, &chain, date)?;
        let verifier = callees.with_crls(lists()).only_check_end_entity_revocation().build()?;
        let callers = callers.with_crls(lists()).only_check_end_entity_revocation().build()?;
        let key = PrivateKeyDer::try_from(credentials.key.clone())?;
        let own = CertifiedKey::from_der([vec![certificate], chain].concat(), key, &provider)?;
        let own = Arc::new(SingleCertAndKey::from(own));
        let protocols = vec![LINK_ALPN.to_vec(), ANY_VERSION_ALPN.to_vec()];

        // No resumption: every connection shows its certificate.
        let mut server = ServerConfig::builder_with_details(provider.clone(), clock.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(callers)
            .with_cert_resolver(own.clone());
        server.alpn_protocols.clone_from(&protocols);
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_details(provider, clock)
            .with_protocol_versions(&[&TLS13])?
            .with_webpki_verifier(verifier.clone())
            .with_client_cert_resolver(own);
        client.alpn_protocols = protocols;
        client.resumption = Resumption::disabled();
        let authority = credentials.authority.clone();
        let certificate_end = validity.map(|(_, end)| end);
        Ok(Self {
            member,
            is_hub: false,
            authority,
            certificate_end,
            server: Arc::new(server),
            client,
            verifier,
        })
    }

    /// Checks a peer that linked earlier against a site's present authorities and revocation lists.
    pub(crate) fn check_again(&self, chain: &Chain) -> Result<(), Box<dyn std::error::Error>> {
        let (certificate, issuers) = chain.split_first().ok_or("it has shown no certificate")?;
        let member = Member::of(certificate).ok_or("its certificate names no machine")?;
        let name = ServerName::try_from(member.name.as_str())?;
        self.verifier.verify_server_cert(certificate, issuers, &name, &[], UnixTime::now())?;
        Ok(())
    }

    /// The settings for one dial.
    pub(crate) fn client(&self) -> (Arc<ClientConfig>, WrongName) {
        let wrong_name = WrongName::default();
        let witness = Witness { standard: self.verifier.clone(), wrong_name: wrong_name.clone() };
        let mut client = self.client.clone();
        client.dangerous().set_certificate_verifier(Arc::new(witness));
        (Arc::new(client), wrong_name)
    }
}

/// ring's ciphers, with the cheapest first.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds everywhere")]
pub(crate) fn provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    let cheapest = rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != cheapest);
    provider
}

/// Waypost's own certificates have no end, so they are checked against one date whatever the clock says.
#[derive(Debug)]
struct SteadyDate;

impl SteadyDate {
    const DATE: UnixTime = UnixTime::since_unix_epoch(Duration::from_secs(1 << 30));
}

impl TimeProvider for SteadyDate {
    fn current_time(&self) -> Option<UnixTime> {
        Some(Self::DATE)
    }
}

/// Leaves every decision to the standard verifier, and notes whose certificate it turned down.
#[derive(Debug)]
struct Witness {
    standard: Arc<WebPkiServerVerifier>,
    wrong_name: WrongName,
}

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.standard.verify_server_cert(certificate, chain, name, ocsp, now);
        // The name is checked last, so this certificate is a member's.
        if let Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })) =
            verdict
            && let Some(member) = Member::of(certificate)
        {
            self.wrong_name.get_or_init(|| member.name);
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
