//! NATS JetStream: a leaf node whose stream is sourced by a stream on the hub. Without TLS.

mod client;
mod protocol;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

pub use self::client::Client;
use self::client::Deliveries;
use self::protocol::Message;
use crate::route::{Consumer, Producer, Route};
use crate::server::{Server, free_ports};
use crate::workload::Workload;

pub const SUBJECT: &str = "out.b";
const PULL_SUBJECT: &str = "$JS.API.CONSUMER.MSG.NEXT.IN.app";
/// Well below the 64 MiB at which the server drops a consumer as slow.
const PULL_BYTES: usize = 16 << 20;
const PULL_MESSAGES: usize = 4096;
/// Where one acknowledgment covers all before it, this many share one.
const MESSAGES_PER_ACK: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Fastest,
    WorkQueue,
    Synced,
}

/// Starts a server with a JetStream domain of its own, and connects to it.
pub async fn serve(
    program: &Path,
    folder: &Path,
    mode: Mode,
    name: &str,
    port: u16,
    leaves: Value,
) -> anyhow::Result<(Server, Client)> {
    let settings = json!({
        "server_name": name,
        "listen": format!("127.0.0.1:{port}"),
        "jetstream": {
            "domain": name,
            "store_dir": folder.join(name),
            "sync_interval": if mode == Mode::Synced { "always" } else { "2m" },
            "max_buffered_size": 1 << 30,
        },
        "leafnodes": leaves,
    });
    let file = folder.join(format!("{name}.conf"));
    fs::write(&file, format!("{settings:#}"))?;
    let mut command = Command::new(program);
    command.arg("-c").arg(&file);
    let server = Server::start(command, &file.with_extension("log"), "Server is ready").await?;
    Ok((server, Client::connect(port).await?.0))
}

/// Publishes a message to the leaf's stream. The future ends when the stream has it.
pub async fn publish(
    leaf: &Client,
    body: &[u8],
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
    let reply = leaf.request(SUBJECT, body).await?;
    Ok(async {
        let reply = reply.await?;
        // A refusal begins with its error.
        ensure!(reply.starts_with(br#"{"stream":"#), "{}", String::from_utf8_lossy(&reply));
        Ok(())
    })
}

/// The leaf's stream, as a source of the hub's.
pub fn source() -> Value {
    json!({"name": "OUT", "external": {"api": "$JS.a.API"}})
}

pub async fn start(
    program: &Path,
    folder: &Path,
    mode: Mode,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let window = (PULL_BYTES / workload.body_bytes).min(PULL_MESSAGES);
    let Pair { producer, consumer, servers, .. } =
        start_pair(program, folder, mode, window).await?;
    Ok(Route { producers: vec![producer; workload.senders], consumer, servers: servers.into() })
}

/// The leaf and the hub, with a message already through them.
pub struct Pair {
    pub servers: [Server; 2],
    pub ports: [u16; 2],
    producer: Sending,
    pub consumer: Receiving,
}

pub async fn start_pair(
    program: &Path,
    folder: &Path,
    mode: Mode,
    window: usize,
) -> anyhow::Result<Pair> {
    let [port_a, port_b, leaf] = free_ports()?;
    let serve = |name, port, leaves| serve(program, folder, mode, name, port, leaves);
    let hub = json!({"listen": format!("127.0.0.1:{leaf}"), "compression": "off"});
    let (mut server_b, b) = serve("b", port_b, hub).await?;
    let remotes =
        json!({"remotes": [{"url": format!("nats://127.0.0.1:{leaf}"), "compression": "off"}]});
    let (server_a, a) = serve("a", port_a, remotes).await?;
    server_b.await_output("JetStream using domains").await?;
    create_streams(&a, &b, mode).await?;

    let (client, deliveries) = Client::connect(port_b).await?;
    let acks_all = mode == Mode::Fastest;
    let mut consumer =
        Receiving { client, deliveries, window, pulled: 0, acks_all, count: 0, last: None };
    publish(&a, b"first").await?.await?;
    let first = tokio::time::timeout(Duration::from_secs(60), consumer.next(|_| Ok(())));
    first.await.context("the servers did not connect")??;
    Ok(Pair {
        servers: [server_a, server_b],
        ports: [port_a, port_b],
        producer: Sending(a),
        consumer,
    })
}

async fn create_streams(a: &Client, b: &Client, mode: Mode) -> anyhow::Result<()> {
    let (retention, persist, ack) = match mode {
        Mode::Fastest => ("limits", "async", "all"),
        Mode::WorkQueue | Mode::Synced => ("workqueue", "default", "explicit"),
    };
    let stream = |name: &str, origin: &str, from: Value| json!({"name": name, "storage": "file", "retention": retention, "persist_mode": persist, origin: [from]});
    let consumer = json!({"durable_name": "app", "ack_policy": ack, "max_ack_pending": 20_000});
    for (server, subject, body) in [
        (a, "STREAM.CREATE.OUT", stream("OUT", "subjects", SUBJECT.into())),
        (b, "STREAM.CREATE.IN", stream("IN", "sources", source())),
        (b, "CONSUMER.CREATE.IN.app", json!({"stream_name": "IN", "config": consumer})),
    ] {
        server.call(&format!("$JS.API.{subject}"), &body).await?;
    }
    Ok(())
}

#[derive(Clone)]
pub struct Sending(Client);

impl Producer for Sending {
    type Confirmation = LocalBoxFuture<'static, anyhow::Result<()>>;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        Ok(publish(&self.0, &body).await?.boxed_local())
    }
}

pub struct Receiving {
    client: Client,
    deliveries: Deliveries,
    /// The most messages that are asked for and not yet taken.
    window: usize,
    pulled: usize,
    acks_all: bool,
    count: u64,
    last: Option<Message>,
}

impl Consumer for Receiving {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if self.pulled <= self.window / 2 {
            self.client.pull(PULL_SUBJECT, self.window - self.pulled)?;
            self.pulled = self.window;
        }
        // Yielding every 128 messages would cut the acknowledgments into small writes.
        let message = tokio::task::unconstrained(self.deliveries.recv()).await;
        let message = message.context("the consumer has ended")?;
        check(message.body()?)?;
        self.pulled -= 1;
        self.count += 1;
        if !self.acks_all || self.count.is_multiple_of(MESSAGES_PER_ACK) {
            self.client.acknowledge(&message)?;
        }
        self.last = Some(message);
        Ok(())
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        let last = self.last.take().context("nothing was received")?;
        self.client.request(last.reply_subject()?, b"").await?.await.map(drop)
    }

    async fn left_over(&mut self) -> anyhow::Result<u64> {
        let info = self.client.call("$JS.API.CONSUMER.INFO.IN.app", &Value::Null).await?;
        let count = |name: &str| info[name].as_u64().context("the consumer's state lacks a count");
        Ok(count("num_pending")? + count("num_ack_pending")?)
    }
}
