//! Two `waypost serve` processes with default settings, and the Rust client.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Map;
use serde_json::Value;
use waypost_client::{
    Client, Destination, Message, PendingSend, QueueSettings, ReceiveOptions, Receiver, Sent,
};

use crate::measure::{Consumer, Producer, Route};
use crate::server::{Server, output_of};
use crate::workload::Workload;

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

/// The nodes `a` and `b`, linked, and a client of each.
pub async fn start_nodes(
    program: &Path,
    folder: &Path,
) -> anyhow::Result<([Server; 2], [Client; 2])> {
    let serve = async |node: &str, identity: [&str; 2]| -> anyhow::Result<Server> {
        let mut command = command(program, folder, node);
        command.current_dir(folder).args(["serve", "--listen", "127.0.0.1:0"]).args(identity);
        command.args(["--amqp", "127.0.0.1:0"]);
        let mut server = Server::start(&mut command, &folder.join(format!("{node}.log")))?;
        server.await_output("ready").await?;
        Ok(server)
    };
    let b = serve("b", ["--name", "b"]).await?;
    output_of(
        command(program, folder, "b").args(["invite", "a", "--out"]).arg(folder.join("a.invite")),
    )?;
    let a = serve("a", ["--invite", "a.invite"]).await?;

    let (sender, receiver) =
        (Client::connect(folder.join("a")).await?, Client::connect(folder.join("b")).await?);
    receiver.create_queue(QUEUE.parse()?, QueueSettings::default()).await?;
    sender.send(&ADDRESS.parse()?, Message::new("first")).await?;
    let first = receiver.receive(&QUEUE.parse()?, Duration::from_secs(30)).await?;
    first.context("the nodes did not connect")?.complete().await?;
    Ok(([a, b], [sender, receiver]))
}

pub async fn left_over(client: &Client) -> anyhow::Result<u64> {
    Ok(client.queue(QUEUE.parse()?).await?.messages)
}

pub async fn start(
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [sender, client]) = start_nodes(program, folder).await?;
    let producers = vec![Sending { client: sender, to: ADDRESS.parse()? }; workload.senders];
    let receiver = client.receiver(QUEUE.parse()?, ReceiveOptions::default());
    Ok(Route { producers, consumer: Receiving { client, receiver }, servers })
}

#[derive(Clone)]
pub struct Sending {
    client: Client,
    to: Destination,
}

impl Producer for Sending {
    type Confirmation = Map<PendingSend, fn(waypost_client::Result<Sent>) -> anyhow::Result<()>>;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        Ok(self.client.send(&self.to, Message::new(body)).map(|sent| Ok(sent.map(drop)?)))
    }
}

pub struct Receiving {
    client: Client,
    receiver: Receiver,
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
