//! Where the HTTP and AMQP interfaces listen, and with which certificate.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use rustls::ServerConfig;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use crate::NodeError;
use crate::trust::{self, pem};

/// Where an interface listens. Written as `IP:PORT` or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Listen {
    /// The interface is not served.
    Off,
    /// The interface is served on this address. Port 0 asks for a free one.
    At(SocketAddr),
}

impl FromStr for Listen {
    type Err = NodeError;

    fn from_str(text: &str) -> Result<Self, NodeError> {
        match text.trim() {
            off if off.eq_ignore_ascii_case("off") => Ok(Self::Off),
            address => address.parse().map(Self::At).map_err(|_| {
                NodeError::Invalid(format!("{text:?} is no place to listen; write IP:PORT or off"))
            }),
        }
    }
}

impl TryFrom<String> for Listen {
    type Error = NodeError;

    fn try_from(text: String) -> Result<Self, NodeError> {
        text.parse()
    }
}

/// An interface's table in the settings file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerSettings {
    /// `None` leaves the interface's default.
    pub listen: Option<Listen>,
    /// A PEM file with the certificate and then its chain. With `key`, it turns TLS on.
    pub certificate: Option<PathBuf>,
    /// A PEM file with the certificate's private key.
    pub key: Option<PathBuf>,
}

impl ListenerSettings {
    pub(crate) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.certificate.iter_mut().chain(&mut self.key)
    }

    /// Refuses to go without TLS beyond loopback. `table` names these settings in messages.
    pub(crate) fn tls(&self, table: &str) -> Result<Option<TlsAcceptor>, NodeError> {
        let remedy = format!("set both certificate and key under [{table}] in the settings file");
        let cause = match (&self.certificate, &self.key, self.listen) {
            (Some(certificate), Some(key), _) => return acceptor(certificate, key).map(Some),
            (None, None, Some(Listen::At(address))) if !address.ip().is_loopback() => {
                format!("{table} on {address} would send tokens over the network in the clear")
            }
            (None, None, _) => return Ok(None),
            _ => "TLS needs a certificate and its key".into(),
        };
        Err(NodeError::Invalid(format!("{cause}; {remedy}")))
    }
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, NodeError> {
    let chain = pem::read_all(certificate, "certificate")?;
    let secret = pem::read_key(key)?;
    let config = ServerConfig::builder_with_provider(trust::provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|cause| {
            let certificate = certificate.display();
            let key = key.display();
            NodeError::Invalid(format!("cannot use {key} as the key of {certificate}: {cause}"))
        })?;
    Ok(Arc::new(config).into())
}
