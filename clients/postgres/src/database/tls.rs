//! TLS to the database. The server's certificate and name are always verified.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result};

/// The PEM files that a URL names. They are read for each connection, so they can be renewed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct TlsFiles {
    /// The authorities to trust, in place of the system's.
    pub(super) authorities: Option<PathBuf>,
    /// A certificate to log in with.
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

impl TlsFiles {
    /// The driver wants a connector even if it never uses TLS. Then the system's store is not read.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds everywhere")]
    pub(super) fn connector(&self, is_used: bool) -> Result<MakeRustlsConnect> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(path) => certificates(path)?,
            None if is_used => rustls_native_certs::load_native_certs().certs,
            None => Vec::new(),
        });
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_root_certificates(roots);
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(path)) => {
                let key = PrivateKeyDer::from_pem_file(path).map_err(|e| unusable(path, e))?;
                let chain = certificates(certificate)?;
                builder.with_client_auth_cert(chain, key).map_err(|e| unusable(path, e))?
            }
            _ => return Err(Error::Setup("the URL needs both sslcert and sslkey".into())),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: std::result::Result<Vec<_>, _> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    match all {
        Ok(all) if all.is_empty() => Err(unusable(path, "it has no certificate in PEM form")),
        all => all.map_err(|error| unusable(path, error)),
    }
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::Setup(format!("cannot use {}: {cause}", path.display()))
}
