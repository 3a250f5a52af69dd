//! NATS JetStream: a leaf node whose stream is sourced by a stream on the hub. Without TLS.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use async_nats::Subject;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, Context, Message};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use crate::route::{Consumer, Producer, Route};
use crate::server::{Server, free_ports};
use crate::workload::Workload;

pub const SUBJECT: Subject = Subject::from_static("out.b");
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
) -> anyhow::Result<(Server, Context)> {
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
    let mut context = jetstream::new(async_nats::connect(format!("127.0.0.1:{port}")).await?);
    context.set_timeout(Duration::from_secs(60));
    Ok((server, context))
}

/// Calls JetStream's API, and fails if the reply is an error.
pub async fn request(
    server: &Context,
    subject: &'static str,
    body: &Value,
) -> anyhow::Result<Value> {
    let reply: Value = server.request(subject, body).await?;
    ensure!(reply["error"].is_null(), "{subject}: {}", reply["error"]);
    Ok(reply)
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
    let [port_a, port_b, leaf] = free_ports()?;
    let serve = |name, port, leaves| serve(program, folder, mode, name, port, leaves);
    let hub = json!({"listen": format!("127.0.0.1:{leaf}"), "compression": "off"});
    let (mut server_b, b) = serve("b", port_b, hub).await?;
    let remotes =
        json!({"remotes": [{"url": format!("nats://127.0.0.1:{leaf}"), "compression": "off"}]});
    let (server_a, a) = serve("a", port_a, remotes).await?;
    server_b.await_output("JetStream using domains").await?;
    create_streams(&a, &b, mode).await?;

    let consumer: PullConsumer = b.get_consumer_from_stream("app", "IN").await?;
    let batch = (PULL_BYTES / workload.body_bytes).min(PULL_MESSAGES);
    let messages = consumer.stream().max_messages_per_batch(batch).messages().await?;
    let acks_all = mode == Mode::Fastest;
    let mut consumer = Receiving { consumer, messages, acks_all, count: 0, last: None };
    a.publish(SUBJECT, "first".into()).await?.await?;
    let first = tokio::time::timeout(Duration::from_secs(60), consumer.next(|_| Ok(())));
    first.await.context("the servers did not connect")??;
    Ok(Route {
        producers: vec![Sending(a); workload.senders],
        consumer,
        servers: vec![server_a, server_b],
    })
}

async fn create_streams(a: &Context, b: &Context, mode: Mode) -> anyhow::Result<()> {
    let (retention, persist, ack) = match mode {
        Mode::Fastest => ("limits", "async", "all"),
        Mode::WorkQueue | Mode::Synced => ("workqueue", "default", "explicit"),
    };
    let stream = |name: &str, origin: &str, from: Value| json!({"name": name, "storage": "file", "retention": retention, "persist_mode": persist, origin: [from]});
    let consumer = json!({"durable_name": "app", "ack_policy": ack, "max_ack_pending": 20_000});
    for (server, subject, body) in [
        (a, "STREAM.CREATE.OUT", stream("OUT", "subjects", SUBJECT.as_str().into())),
        (b, "STREAM.CREATE.IN", stream("IN", "sources", source())),
        (b, "CONSUMER.CREATE.IN.app", json!({"stream_name": "IN", "config": consumer})),
    ] {
        request(server, subject, &body).await?;
    }
    Ok(())
}

#[derive(Clone)]
pub struct Sending(Context);

impl Producer for Sending {
    type Confirmation = LocalBoxFuture<'static, anyhow::Result<()>>;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        let confirmation = self.0.publish(SUBJECT, body).await?;
        Ok(async { Ok(confirmation.await.map(drop)?) }.boxed_local())
    }
}

pub struct Receiving {
    consumer: PullConsumer,
    messages: pull::Stream,
    acks_all: bool,
    count: u64,
    last: Option<Message>,
}

impl Consumer for Receiving {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let message = self.messages.next().await.context("the consumer has ended")??;
        check(&message.payload)?;
        self.count += 1;
        if !self.acks_all || self.count.is_multiple_of(MESSAGES_PER_ACK) {
            message.ack().await.map_err(|cause| anyhow!(cause))?;
        }
        self.last = Some(message);
        Ok(())
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        let last = self.last.take().context("nothing was received")?;
        last.double_ack().await.map_err(|cause| anyhow!(cause))
    }

    async fn left_over(&mut self) -> anyhow::Result<u64> {
        let info = self.consumer.info().await?;
        Ok(info.num_pending + info.num_ack_pending as u64)
    }
}
