//! A NATS leaf node and its hub with a shaped link between them: no TLS, the default syncing, and
//! the default compression, which NATS chooses by the round trip.

use std::path::Path;

use anyhow::Context as _;
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::backlog::Forwarder;
use super::nodes::SENDS_AT_ONCE;
use crate::server::Server;
use crate::shaper::{HUB, Shape, ShapedLink};
use crate::systems::nats::{Client, Mode, SUBJECT, publish, serve, source};

/// Each server has a namespace to itself, so no port is taken.
const CLIENT_PORT: u16 = 4222;
const LEAF_PORT: u16 = 7422;
/// The defaults of 1 and 2 seconds are too short for a leaf to connect over the longer links.
const CONNECT_SECONDS: u32 = 20;

pub struct Servers {
    _servers: [Server; 2],
    sender: Client,
    hub: Client,
    link: ShapedLink,
}

impl Servers {
    pub async fn start(
        program: &Path,
        folder: &Path,
        shape: Shape,
        tcp_algorithm: &str,
    ) -> anyhow::Result<Self> {
        let link = ShapedLink::new(shape)?;
        link.set_tcp_algorithm(tcp_algorithm)?;
        let serve =
            |name, leaves| serve(program, folder, Mode::WorkQueue, name, CLIENT_PORT, leaves);
        let address = format!("{HUB}:{LEAF_PORT}");
        link.b.enter()?;
        let leaves = json!({"listen": address, "authorization": {"timeout": CONNECT_SECONDS}});
        let (mut b, hub) = serve("b", leaves).await?;
        link.a.enter()?;
        let timeout = format!("{CONNECT_SECONDS}s");
        let remote = json!({"url": format!("nats://{address}"), "first_info_timeout": timeout});
        let (a, sender) = serve("a", json!({"remotes": [remote]})).await?;
        b.await_output("JetStream using domains").await.context("the leaf did not connect")?;
        // An answer from the leaf shows that the hub has learned its subscriptions.
        for _ in 0..CONNECT_SECONDS {
            if hub.call("$JS.a.API.INFO", &Value::Null).await.is_ok() {
                return Ok(Self { _servers: [a, b], sender, hub, link });
            }
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        anyhow::bail!("the hub cannot reach the leaf")
    }
}

impl Forwarder for Servers {
    fn link(&self) -> &ShapedLink {
        &self.link
    }

    async fn hold(&mut self, bodies: &[Bytes]) -> anyhow::Result<()> {
        let stream = json!({"name": "OUT", "storage": "file", "subjects": [SUBJECT]});
        self.sender.call("$JS.API.STREAM.CREATE.OUT", &stream).await?;
        for bodies in bodies.chunks(SENDS_AT_ONCE) {
            let mut confirmations = Vec::new();
            for body in bodies {
                confirmations.push(publish(&self.sender, body).await?);
            }
            try_join_all(confirmations).await?;
        }
        Ok(())
    }

    async fn release(&mut self) -> anyhow::Result<()> {
        let stream = json!({"name": "IN", "storage": "file", "sources": [source()]});
        self.hub.call("$JS.API.STREAM.CREATE.IN", &stream).await.map(drop)
    }

    async fn arrived(&mut self) -> anyhow::Result<u64> {
        let info = self.hub.call("$JS.API.STREAM.INFO.IN", &Value::Null).await?;
        Ok(serde_json::from_value(info["state"]["messages"].clone())?)
    }
}
