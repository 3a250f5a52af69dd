//! Queued services: contracts, the host, configurations, and their commands.

mod calls;
mod commands;
mod configurations;
#[rustfmt::skip]
#[allow(dead_code, unreachable_pub)]
mod generated;
mod generating;
mod hosting;
mod manual;
mod rebinding;

use std::sync::{Arc, Mutex};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use waypost_client::{Address, Client, Delivery, Endpoint, Service, ServiceHost};
use waypost_testkit::{Cluster, Result};

fn address(text: &str) -> Address {
    text.parse().unwrap()
}

/// What handlers have noted, in order.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    fn note(&self, text: impl ToString) {
        self.0.lock().unwrap().push(text.to_string());
    }

    fn now(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    async fn at_least(&self, count: usize) -> Vec<String> {
        let seen = self.clone();
        let enough = move || crate::node::wait_until("it is handled", || seen.now().len() >= count);
        tokio::task::spawn_blocking(enough).await.unwrap_or_else(|_| panic!("{:?}", self.now()));
        self.now()
    }
}

struct Running {
    stop: CancellationToken,
    task: JoinHandle<waypost_client::Result<()>>,
}

impl Running {
    /// Returns once the contract is published.
    async fn start(client: &Client, endpoint: impl Into<Endpoint>, service: impl Service) -> Self {
        let (endpoint, stop) = (endpoint.into(), CancellationToken::new());
        let (queue, contract) = (endpoint.address.clone(), service.contract());
        let host = ServiceHost::new(client.clone()).serve(endpoint, service);
        let task = tokio::spawn(host.run_until(stop.clone().cancelled_owned()));
        while client.contract(queue.clone()).await.ok() != contract {
            assert!(!task.is_finished(), "{:?}", task.await);
        }
        Self { stop, task }
    }

    async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap().unwrap();
    }
}

/// One node, `hq`, and a client of it.
async fn hq() -> Result<(Cluster, Client)> {
    let cluster = Cluster::start(["hq"]).await?;
    let client = cluster.client("hq").await?;
    Ok((cluster, client))
}

/// Waits for a message, and removes it.
async fn next_in(client: &Client, queue: &str) -> Result<Delivery> {
    let wait = std::time::Duration::from_secs(30);
    let received = client.receive(&address(queue), wait).await?.expect("nothing came");
    let delivery = Delivery::clone(&received);
    received.complete().await?;
    Ok(delivery)
}

fn last_error(delivery: &Delivery) -> &str {
    delivery.history.as_ref().unwrap().last_error().unwrap()
}
