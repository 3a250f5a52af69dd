//! The same nodes and the Rust client, with many queues or with many consumers of one.

use std::path::Path;

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use waypost_client::{Client, QueueSettings, ReceiveOptions, Received, Receiver};

use super::waypost::{ADDRESS, QUEUE, Sending, left_over, start_nodes};
use crate::route::{Consumer, Producer, Route};
use crate::workload::Workload;

/// Each of the `queues` gets this many `consumers`, no two of them on the same connection.
pub async fn start(
    program: &Path,
    folder: &Path,
    workload: &Workload,
    queues: usize,
    consumers: usize,
) -> anyhow::Result<Route<Sending, Receiving>> {
    let (servers, [sender, owner]) = start_nodes(program, folder).await?;
    let (mut names, mut destinations) = (Vec::new(), Vec::new());
    for number in 0..queues {
        names.push(format!("{QUEUE}-{number}"));
        destinations.push(format!("{ADDRESS}-{number}").parse()?);
    }
    let create = async |name: &String| -> anyhow::Result<()> {
        Ok(owner.create_queue(name.parse()?, QueueSettings::default()).await?)
    };
    try_join_all(names.iter().map(create)).await?;

    let (forward, received) = mpsc::unbounded_channel();
    let mut consumer =
        Receiving { owner, clients: Vec::new(), received, receivers: JoinSet::new() };
    for _ in 0..consumers {
        let client = Client::connect(folder.join("b")).await?;
        for name in &names {
            let receiver = client.receiver(name.parse()?, ReceiveOptions::default());
            consumer.receivers.spawn_local(receive(receiver, forward.clone()));
        }
        consumer.clients.push(client);
    }

    let mut producer = Sending::new(sender, destinations, workload);
    let mut firsts = Vec::new();
    for _ in 0..queues {
        firsts.push(producer.send("first".into()).await?);
    }
    for first in firsts {
        first.await?;
        consumer.next(|_| Ok(())).await?;
    }
    consumer.finish().await?;
    Ok(Route { producers: vec![producer], consumer, servers: servers.into() })
}

type Outcome = waypost_client::Result<Received>;

async fn receive(mut receiver: Receiver, forward: mpsc::UnboundedSender<Outcome>) {
    loop {
        let outcome = receiver.next().await;
        let has_failed = outcome.is_err();
        if forward.send(outcome).is_err() || has_failed {
            return;
        }
    }
}

/// Gathers what all the consumers receive, for the one check.
pub struct Receiving {
    owner: Client,
    clients: Vec<Client>,
    received: mpsc::UnboundedReceiver<Outcome>,
    receivers: JoinSet<()>,
}

impl Consumer for Receiving {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Yielding every 128 messages would leave this far behind the many tasks that feed it.
        let received = tokio::task::unconstrained(self.received.recv()).await;
        let received = received.context("the consumers have ended")??;
        check(&received.message.body)?;
        received.complete();
        Ok(())
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        join_all(self.clients.iter().map(Client::flush)).await;
        Ok(())
    }

    async fn left_over(&mut self) -> anyhow::Result<u64> {
        left_over(&self.owner).await
    }
}
