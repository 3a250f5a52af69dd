//! The same two nodes, with typed JSON calls into a service host whose handler only passes them on.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use waypost_client::{Address, Client, ServiceHost};

use super::waypost::{ADDRESS, Confirmation, QUEUE, confirmation, left_over, start_nodes};
use crate::route::{Consumer, Producer, Route};
use crate::workload::Workload;

#[waypost_client::contract]
pub trait Sink {
    async fn take(&self, text: String);
}

/// Hands each text to the check that all systems get.
struct Forwarder(mpsc::UnboundedSender<String>);

impl Sink for Forwarder {
    async fn take(&self, text: String) {
        // The run has failed already if nobody listens.
        let _ = self.0.send(text);
    }
}

pub async fn start(
    program: &Path,
    folder: &Path,
    workload: &Workload,
) -> anyhow::Result<Route<SinkClient, Hosting>> {
    let (servers, [sender, client]) = start_nodes(program, folder).await?;
    let producers = vec![SinkClient::new(sender, ADDRESS.parse::<Address>()?); workload.senders];
    let ((forward, texts), stop) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
    let sink = SinkDispatcher(Forwarder(forward));
    let host = ServiceHost::new(client.clone()).serve(QUEUE.parse::<Address>()?, sink);
    let host = tokio::spawn(host.run_until(stop.clone().notified_owned()));
    Ok(Route {
        producers,
        consumer: Hosting { client, texts, stop, host },
        servers: servers.into(),
    })
}

impl Producer for SinkClient {
    type Confirmation = Confirmation;

    async fn send(&mut self, body: Bytes) -> anyhow::Result<Self::Confirmation> {
        Ok(confirmation(self.take(String::from_utf8(body.into())?)))
    }
}

pub struct Hosting {
    client: Client,
    texts: mpsc::UnboundedReceiver<String>,
    stop: Arc<Notify>,
    host: JoinHandle<waypost_client::Result<()>>,
}

impl Consumer for Hosting {
    async fn next(
        &mut self,
        check: impl FnOnce(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        check(self.texts.recv().await.context("the host has stopped")?.as_bytes())
    }

    async fn finish(&mut self) -> anyhow::Result<()> {
        self.stop.notify_one();
        Ok((&mut self.host).await??)
    }

    async fn left_over(&mut self) -> anyhow::Result<u64> {
        left_over(&self.client).await
    }
}
