//! Two `waypost serve` processes with default settings, and the Rust client.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture, Map};
use serde_json::Value;
use waypost_client::{
    Client, Destination, Message, PendingSend, QueueSettings, ReceiveOptions, Receiver, Sent,
};

use crate::route::{Consumer, Producer, Reconnect, Route};
use crate::server::{Server, output_of};
use crate::slow_link::SlowLink;
use crate::workload::{Usage, Workload};

pub const QUEUE: &str = "in";
pub const ADDRESS: &str = "net.msmq://b/private/in";

/// Builds this repository's program, and returns its path.
pub fn build() -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo.args([
        "build",
        "--release",
        "--package=waypost",
        "--message-format=json-render-diagnostics",
    ]);
    let messages = output_of(cargo.stderr(Stdio::inherit()))?;
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().find_map(executable).context("cargo built no program")
}

/// `waypost --data FOLDER/NODE`
pub fn command(program: &Path, folder: &Path, node: &str) -> Command {
    let mut command = Command::new(program);
    command.arg("--data").arg(folder.join(node));
    command
}

/// Starts a node with `FOLDER` as its working folder.
pub async fn serve(
    program: &Path,
    folder: &Path,
    node: &str,
    options: &[&str],
) -> anyhow::Result<Server> {
    let mut command = command(program, folder, node);
    command.current_dir(folder).arg("serve").args(options);
    Server::start(command, &folder.join(format!("{node}.log")), "ready: ").await
}

/// The nodes `a` and `b`, linked, and a client of each.
pub async fn start_nodes(
    program: &Path,
    folder: &Path,
) -> anyhow::Result<([Server; 2], [Client; 2])> {
    start_nodes_over(None, program, folder).await
}

async fn start_nodes_over(
    link: Option<&SlowLink>,
    program: &Path,
    folder: &Path,
) -> anyhow::Result<([Server; 2], [Client; 2])> {
    let serve = async |node: &str, [option, value]: [&str; 2]| {
        let options = ["--listen", "127.0.0.1:0", "--amqp", "127.0.0.1:0", option, value];
        serve(program, folder, node, &options).await
    };
    let mut b = serve("b", ["--name", "b"]).await?;
    let mut invite = command(program, folder, "b");
    invite.args(["invite", "a", "--out"]).arg(folder.join("a.invite"));
    if let Some(link) = link {
        let rest = b.await_output("ready: b listens on ").await?;
        let address = rest.split(' ').next().unwrap_or_default().parse()?;
        invite.args(["--via", &link.lead_to(address)?.to_string()]);
    }
    output_of(&mut invite)?;
    let a = serve("a", ["--invite", "a.invite"]).await?;

    let (sender, receiver) =
        (Client::connect(folder.join("a")).await?, Client::connect(folder.join("b")).await?);
    receiver.create_queue(QUEUE.parse()?, QueueSettings::default()).await?;
    sender.send(&ADDRESS.parse()?, Message::new("first")).await?;
    let first = receiver.receive(&QUEUE.parse()?, Duration::from_secs(30)).await?;
    first.context("the nodes did not connect")?.complete().await?;
    Ok(([a, b], [sender, receiver]))
}

/// In all of the node's queues.
pub async fn left_over(client: &Client) -> anyhow::Result<u64> {
    Ok(client.queues().await?.iter().map(|queue| queue.messages).sum())
}

pub async fn start(
    link: Option<&SlowLink>,
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [sender, _]) = start_nodes_over(link, program, folder).await?;
    let producers = vec![Sending::new(sender, vec![ADDRESS.parse()?], workload); workload.senders];
    let consumer = Receiving::connect(folder.join("b")).await?;
    Ok(Route { producers, consumer, servers: servers.into() })
}

pub type Confirmation = Map<PendingSend, fn(waypost_client::Result<Sent>) -> anyhow::Result<()>>;

pub fn confirmation(send: PendingSend) -> Confirmation {
    send.map(|sent| Ok(sent.map(drop)?))
}

#[derive(Clone)]
pub struct Sending {
    client: Client,
    /// Each gets a message in turn.
    destinations: Vec<Destination>,
    sent: usize,
    usage: Usage,
}

impl Sending {
    pub fn new(client: Client, destinations: Vec<Destination>, workload: &Workload) -> Self {
        Self { client, destinations, sent: 0, usage: workload.usage }
    }
}

impl Producer for Sending {
    type Confirmation = Either<Confirmation, LocalBoxFuture<'static, anyhow::Result<()>>>;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        let to = &self.destinations[self.sent % self.destinations.len()];
        self.sent += 1;
        let mut message = Message::new(body);
        if self.usage == Usage::Keys {
            // As long as a UUID, and in no order.
            message.properties_mut().key = Some(format!("{:036x}", fastrand::u128(..)));
        }
        if self.usage == Usage::OwnCommits {
            let mut transaction = self.client.transaction();
            transaction.send(to, message)?;
            let committed = transaction.commit().map(|sent| Ok(sent.map(drop)?));
            return Ok(Either::Right(committed.boxed_local()));
        }
        Ok(Either::Left(confirmation(self.client.send(to, message))))
    }
}

pub struct Receiving {
    data: PathBuf,
    client: Client,
    receiver: Receiver,
}

impl Receiving {
    async fn connect(data: PathBuf) -> anyhow::Result<Self> {
        let client = Client::connect(&data).await?;
        let receiver = client.receiver(QUEUE.parse()?, ReceiveOptions::default());
        Ok(Self { data, client, receiver })
    }
}

impl Reconnect for Receiving {
    fn disconnect(self) -> impl AsyncFnOnce() -> anyhow::Result<Self> {
        let data = self.data;
        async move || Self::connect(data).await
    }
}

impl Consumer for Receiving {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let received = self.receiver.next().await?;
        check(&received.message.body)?;
        received.complete();
        Ok(())
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        self.client.flush().await;
        Ok(())
    }

    async fn left_over(&mut self) -> anyhow::Result<u64> {
        left_over(&self.client).await
    }
}
