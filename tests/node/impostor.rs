//! A hand-made peer, which does over TCP what no node would.

#![allow(deprecated, reason = "rustls marks all that is built on ring")]

use std::net::SocketAddr;
use std::sync::Arc;

use base64::Engine;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use waypost_client::api::{Command, NodeCommand, Reply};
use waypost_node::{Invitation, Keys};
use waypost_testkit::{Cluster, Result};

pub(crate) async fn invite(
    cluster: &Cluster,
    by: &str,
    name: &str,
    replace: bool,
) -> Result<Invitation> {
    let command = NodeCommand::Invite { name: name.parse()?, via: None, replace };
    let reply = match cluster.is_running(by)? {
        true => cluster.client(by).await?.call(Command::Node(command)).await?,
        false => Keys::of_node(&cluster.data(by)?)?.call(command)?,
    };
    let Reply::Invitation(text) = reply else { panic!("{reply:?}") };
    Ok(Invitation::parse(&text)?)
}

/// The bytes between an invitation's marker lines.
pub(crate) fn content(invitation: &Invitation) -> Vec<u8> {
    unarmored(&invitation.to_text())
}

pub(crate) fn unarmored(text: &str) -> Vec<u8> {
    let lines = text.split("-----").nth(2).unwrap().replace('\n', "");
    base64::engine::general_purpose::STANDARD.decode(lines).unwrap()
}

#[derive(Clone, serde::Deserialize)]
pub(crate) struct Impostor {
    pub(crate) authority: Vec<u8>,
    pub(crate) certificate: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

impl Impostor {
    pub(crate) fn with(invitation: &Invitation) -> Self {
        postcard::from_bytes(&content(invitation)[1..]).unwrap()
    }

    fn identity(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![self.certificate.clone().into()], PrivatePkcs8KeyDer::from(self.key.clone()).into())
    }

    /// Calls `hq`, and returns once it has been greeted. An empty certificate is not shown.
    pub(crate) async fn call(&self, hq: SocketAddr) -> Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.clone().into())?;
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let mut config = match self.identity() {
            _ if self.certificate.is_empty() => builder.with_no_client_auth(),
            (chain, key) => builder.with_client_auth_cert(chain, key)?,
        };
        config.alpn_protocols = vec![waypost_engine::wire::LINK_ALPN.to_vec()];
        let connector = TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect("hq".try_into()?, TcpStream::connect(hq).await?).await?;
        while stream.read_u8().await? != b'\n' {}
        Ok(stream)
    }

    /// Greets each caller as a node of `version`, and then neither reads nor closes.
    pub(crate) async fn listen(&self, version: &'static str) -> Result<SocketAddr> {
        let (chain, key) = self.identity();
        let mut config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = vec![version.into(), "waypost".into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            let mut held = Vec::new();
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(mut stream) = acceptor.accept(stream).await else { continue };
                let _ = stream.write_all(format!("{version}\n").as_bytes()).await;
                held.push(stream);
            }
        });
        Ok(address)
    }
}
