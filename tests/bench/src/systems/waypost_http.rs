//! Two nodes with default settings, through the HTTP API.
//!
//! A sender that waits for each confirmation posts raw bodies on a connection of its own. One with
//! more in flight posts commits, one at a time so that they stay in order.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use waypost_client::Client;

use super::waypost::{self, ADDRESS, QUEUE};
use crate::route::{Consumer, Producer, Route};
use crate::workload::Workload;

/// As in the console's `live.js` and `messages.js`.
const CONSOLE_INTERVAL: Duration = Duration::from_secs(1);
const CONSOLE_LOOKS: [&str; 3] = ["/v1/status", "/v1/queues", "/v1/outgoing"];
const CONSOLE_PAGE: &str = "max=51&body_limit=160";

#[derive(Deserialize)]
struct Access {
    url: String,
    token: String,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    authorization: String,
}

impl Connection {
    async fn open(data: &Path) -> anyhow::Result<Self> {
        let access: Access = serde_json::from_slice(&std::fs::read(data.join("http.json"))?)?;
        let stream = TcpStream::connect(access.url.trim_start_matches("http://")).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        spawn_local(connection);
        Ok(Self { sender, authorization: format!("Bearer {}", access.token) })
    }

    async fn call(&mut self, method: Method, path: &str, body: Bytes) -> anyhow::Result<Bytes> {
        let request = Request::builder().method(method).uri(path).header("host", "localhost");
        let request = request.header("authorization", &self.authorization).body(body.into())?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{path}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }

    /// A transaction, so a success means that all of it is stored.
    async fn commit(&mut self, commit: &Commit<'_>) -> anyhow::Result<()> {
        self.call(Method::POST, "/v1/commits", serde_json::to_vec(commit)?.into()).await.map(drop)
    }
}

#[derive(Default, Serialize)]
struct Commit<'a> {
    to: Option<&'a str>,
    messages: Vec<NewMessage<'a>>,
    settles: Vec<Settle>,
}

#[derive(Serialize)]
struct NewMessage<'a> {
    body: Cow<'a, str>,
}

#[derive(Serialize)]
struct Settle {
    lease: String,
}

#[derive(Deserialize)]
struct Messages {
    messages: VecDeque<Message>,
}

#[derive(Deserialize)]
struct Message {
    lease: String,
    body: String,
}

pub async fn start(
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [_, client]) = waypost::start_nodes(program, folder).await?;
    let mut producers = Vec::new();
    for _ in 0..workload.senders {
        let connection = Connection::open(&folder.join("a")).await?;
        producers.push(if workload.in_flight == 1 {
            Sending::Single(connection)
        } else {
            let (bodies, waiting) = mpsc::unbounded_channel();
            spawn_local(send_batches(connection, waiting));
            Sending::Batches(bodies)
        });
    }
    let (leases, waiting) = mpsc::unbounded_channel();
    let settler = spawn_local(settle_batches(Connection::open(&folder.join("b")).await?, waiting));
    let connection = Connection::open(&folder.join("b")).await?;
    let (received, settling) = (VecDeque::new(), Some((leases, settler)));
    Ok(Route {
        producers,
        consumer: Receiving { client, connection, received, settling },
        servers: servers.into(),
    })
}

/// Well below the limit of a commit.
const BATCH_BYTES: usize = 8 << 20;

type Waiting = (Bytes, oneshot::Sender<Result<(), String>>);

pub enum Sending {
    #[expect(private_interfaces, reason = "only this file makes one")]
    Single(Connection),
    Batches(mpsc::UnboundedSender<Waiting>),
}

impl Producer for Sending {
    type Confirmation = LocalBoxFuture<'static, anyhow::Result<()>>;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        match self {
            Self::Single(connection) => {
                connection.call(Method::POST, &format!("/v1/messages?to={ADDRESS}"), body).await?;
                Ok(async { Ok(()) }.boxed_local())
            }
            Self::Batches(bodies) => {
                let (confirm, confirmed) = oneshot::channel();
                bodies.send((body, confirm))?;
                let confirmed = tokio::task::unconstrained(confirmed);
                Ok(async { confirmed.await?.map_err(anyhow::Error::msg) }.boxed_local())
            }
        }
    }
}

async fn send_batches(mut connection: Connection, mut waiting: mpsc::UnboundedReceiver<Waiting>) {
    let mut batch = Vec::new();
    while let Some(first) = waiting.recv().await {
        let mut bytes = first.0.len();
        batch.push(first);
        while bytes < BATCH_BYTES
            && let Ok(next) = waiting.try_recv()
        {
            bytes += next.0.len();
            batch.push(next);
        }
        let text = batch.iter().map(|(body, _)| NewMessage { body: String::from_utf8_lossy(body) });
        let commit = Commit { to: Some(ADDRESS), messages: text.collect(), ..Commit::default() };
        let result = connection.commit(&commit).await.map_err(|cause| cause.to_string());
        batch.drain(..).for_each(|(_, confirm)| drop(confirm.send(result.clone())));
    }
}

async fn settle_batches(
    mut connection: Connection,
    mut waiting: mpsc::UnboundedReceiver<Settle>,
) -> anyhow::Result<()> {
    let mut commit = Commit::default();
    while waiting.recv_many(&mut commit.settles, usize::MAX).await > 0 {
        connection.commit(&commit).await?;
        commit.settles.clear();
    }
    Ok(())
}

pub struct Receiving {
    client: Client,
    connection: Connection,
    received: VecDeque<Message>,
    settling: Option<(mpsc::UnboundedSender<Settle>, JoinHandle<anyhow::Result<()>>)>,
}

impl Consumer for Receiving {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if self.received.is_empty() {
            let path = format!("/v1/receive?queue={QUEUE}&max=8192&wait=60s");
            let answer = self.connection.call(Method::POST, &path, Bytes::new()).await?;
            self.received = serde_json::from_slice::<Messages>(&answer)?.messages;
        }
        let Message { lease, body } = self.received.pop_front().context("no message came")?;
        check(body.as_bytes())?;
        let (leases, _) = self.settling.as_ref().context("the consumer has finished")?;
        leases.send(Settle { lease }).ok().context("a settle failed")
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        let (leases, settler) = self.settling.take().context("the consumer has finished")?;
        drop(leases);
        settler.await?
    }

    async fn left_over(&mut self) -> anyhow::Result<u64> {
        waypost::left_over(&self.client).await
    }
}

/// Makes the requests of a console that is open on each node's busy queue. Ends only on a failure.
pub async fn watch(folder: &Path) -> anyhow::Error {
    let console = async |node: &str, source: String, more: &[&str]| -> anyhow::Result<()> {
        let mut connection = Connection::open(&folder.join(node)).await?;
        let page = format!("/v1/messages?{source}&{CONSOLE_PAGE}");
        loop {
            for path in CONSOLE_LOOKS.into_iter().chain([page.as_str()]).chain(more.iter().copied())
            {
                connection.call(Method::GET, path, Bytes::new()).await?;
            }
            tokio::time::sleep(CONSOLE_INTERVAL).await;
        }
    };
    let blockers = format!("/v1/queues/{QUEUE}");
    let more = [blockers.as_str()];
    let ended = tokio::try_join!(
        console("a", "outgoing=b".into(), &[]),
        console("b", format!("queue={QUEUE}"), &more)
    );
    ended.err().unwrap_or_else(|| anyhow::anyhow!("the consoles stopped"))
}
