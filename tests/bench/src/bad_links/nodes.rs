//! Two Waypost nodes with a shaped link between them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::try_join_all;
use waypost_client::{Client, Message, QueueSettings};

use super::backlog::Forwarder;
use super::rows::Terms;
use crate::server::{Server, output_of};
use crate::shaper::{HUB, Shape, ShapedLink};
use crate::systems::waypost::{self, ADDRESS, QUEUE};

const LONGEST_DELIVERY: Duration = Duration::from_secs(60);
/// Sends that wait for their confirmation together.
pub const SENDS_AT_ONCE: usize = 1024;

/// The nodes `a` and `b`, which have passed one message. `b` is the hub.
pub struct Nodes {
    pub servers: [Server; 2],
    /// They reconnect by themselves after a node's restart.
    pub clients: [Client; 2],
    link: ShapedLink,
    program: PathBuf,
    folder: PathBuf,
}

impl Nodes {
    pub async fn start(
        program: &Path,
        folder: &Path,
        shape: Shape,
        terms: Terms,
    ) -> anyhow::Result<Self> {
        let link = ShapedLink::new(shape)?;
        let hub = format!("{HUB}:18010");
        link.b.enter()?;
        let b = waypost::serve(program, folder, "b", &["--name", "b", "--listen", &hub]).await?;
        let mut invite = waypost::command(program, folder, "b");
        invite.args(["invite", "a", "--via", &hub, "--out"]).arg(folder.join("a.invite"));
        output_of(invite.args((terms == Terms::Metered).then_some("--metered")))?;
        link.a.enter()?;
        let a = waypost::serve(program, folder, "a", &["--invite", "a.invite"]).await?;
        let clients =
            [Client::connect(folder.join("a")).await?, Client::connect(folder.join("b")).await?];
        for client in &clients {
            client.create_queue(QUEUE.parse()?, QueueSettings::default()).await?;
        }
        pass_one(&clients[0], ADDRESS, &clients[1]).await.context("the nodes did not connect")?;
        Ok(Self { servers: [a, b], clients, link, program: program.into(), folder: folder.into() })
    }

    /// Kills the sender (0) or the hub (1), and starts it again.
    pub async fn kill_and_restart(&mut self, node: usize) -> anyhow::Result<()> {
        self.servers[node].kill();
        [&self.link.a, &self.link.b][node].enter()?;
        self.servers[node].restart().await
    }

    fn steer(&self, action: &str) -> anyhow::Result<()> {
        let mut command = waypost::command(&self.program, &self.folder, "a");
        output_of(command.args(["outgoing", action, "b"])).map(drop)
    }
}

/// Sends a message, and takes it from the other node's queue.
pub async fn pass_one(sender: &Client, address: &str, receiver: &Client) -> anyhow::Result<()> {
    sender.send(&address.parse()?, Message::new("one")).await?;
    let received = receiver.receive(&QUEUE.parse()?, LONGEST_DELIVERY).await?;
    Ok(received.context("a message did not arrive")?.complete().await?)
}

impl Forwarder for Nodes {
    fn link(&self) -> &ShapedLink {
        &self.link
    }

    async fn hold(&mut self, bodies: &[Bytes]) -> anyhow::Result<()> {
        self.steer("pause")?;
        let to = ADDRESS.parse()?;
        for bodies in bodies.chunks(SENDS_AT_ONCE) {
            let send = |body: &Bytes| self.clients[0].send(&to, Message::new(body.clone()));
            try_join_all(bodies.iter().map(send)).await?;
        }
        Ok(())
    }

    async fn release(&mut self) -> anyhow::Result<()> {
        self.steer("resume")
    }

    async fn arrived(&mut self) -> anyhow::Result<u64> {
        Ok(self.clients[1].queue(QUEUE.parse()?).await?.messages)
    }
}
