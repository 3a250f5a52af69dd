//! The service host: a consumer for each endpoint, started and stopped together.

mod handling;
mod service;

use std::future;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use tokio_util::sync::CancellationToken;

use self::handling::{Handling, Takes};
pub use self::service::Service;
use crate::contract::Contract;
use crate::signals::stop_token;
use crate::{Client, ConsumeOptions, Endpoint, Error, ErrorCode, ReceiveOptions, Result};

/// Runs services at their endpoints.
#[must_use = "nothing happens until `run`"]
pub struct ServiceHost {
    client: Client,
    hosted: Vec<Hosted>,
    stop: CancellationToken,
}

struct Hosted {
    endpoint: Endpoint,
    contract: Option<Contract>,
    consumer: BoxFuture<'static, Result<()>>,
}

impl ServiceHost {
    /// A host without endpoints, which will use the node that `client` is connected to.
    pub fn new(client: Client) -> Self {
        Self { client, hosted: Vec::new(), stop: CancellationToken::new() }
    }

    /// Adds an endpoint, given as an address or taken from a configuration.
    ///
    /// A contract's operations run only for calls. A receipt or a dead letter may carry a call's
    /// name and arguments, but nobody has asked to run it, so it is set aside as poison. Only on a
    /// system queue are dead letters expected.
    pub fn serve(self, endpoint: impl Into<Endpoint>, service: impl Service) -> Self {
        let endpoint = endpoint.into();
        let is_system = endpoint.address.queue.name.is_system();
        self.add(endpoint, service, if is_system { Takes::DeadLettersToo } else { Takes::Calls })
    }

    /// Like [`Self::serve`], on a private dead-letter queue: the operations also run for calls that
    /// have come back undelivered.
    pub fn serve_dead_letters(self, endpoint: impl Into<Endpoint>, service: impl Service) -> Self {
        self.add(endpoint.into(), service, Takes::DeadLettersToo)
    }

    fn add(mut self, endpoint: Endpoint, service: impl Service, takes: Takes) -> Self {
        let contract = service.contract();
        let takes = if contract.is_some() { takes } else { Takes::AnyMessage };
        let handling = Arc::new(Handling::new(service, &endpoint, takes));
        let handler = move |delivery| {
            let handling = handling.clone();
            async move { handling.handle(delivery).await }
        };
        let receive = ReceiveOptions { ordered: endpoint.ordered, ..ReceiveOptions::default() };
        let options =
            ConsumeOptions { concurrency: endpoint.concurrency, receive, until_idle: None };
        let client = self.client.clone();
        let queue = endpoint.address.clone();
        let stop = self.stop.clone().cancelled_owned();
        let consumer = async move { client.consume(queue, options, handler, stop).await }.boxed();
        self.hosted.push(Hosted { endpoint, contract, consumer });
        self
    }

    /// Like [`Self::run_until`] Ctrl-C or SIGTERM. A second signal ends the program at once.
    pub async fn run(self) -> Result<()> {
        match stop_token() {
            Ok(signal) => self.run_until(signal.cancelled()).await,
            Err(cause) => {
                tracing::warn!("a signal will end the host without a graceful stop: {cause}");
                self.run_until(future::pending()).await
            }
        }
    }

    /// Creates the missing queues, publishes the contracts, and handles calls until `stop` ends.
    /// Running handlers then finish, and their results are stored.
    ///
    /// A node that goes away is waited for. If one endpoint cannot go on, all stop.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { client, mut hosted, stop: stopping } = self;
        // A queue gets its settings from its own endpoint, not from that of a subqueue.
        hosted.sort_by_key(|hosted| hosted.endpoint.address.queue.subqueue.is_some());
        let serving = async {
            let opening = stopping.run_until_cancelled(open(&client, &mut hosted)).await;
            opening.transpose()?;
            let consumers = hosted.into_iter().map(|hosted| hosted.consumer);
            let ended = join_all(consumers.map(|consumer| consumer.inspect(|_| stopping.cancel())));
            ended.await.into_iter().collect()
        };
        let relay = async {
            stop.await;
            stopping.cancel();
            future::pending().await
        };
        tokio::select! {
            result = serving => result,
            result = relay => result,
        }
    }
}

async fn open(client: &Client, hosted: &mut [Hosted]) -> Result<()> {
    let mut taken = Vec::new();
    for Hosted { endpoint, .. } in hosted.iter_mut() {
        let address = &endpoint.address;
        let host = (!client.is_this_machine(&address.host).await?).then(|| address.host.clone());
        let place = (host, address.queue.clone());
        if taken.contains(&place) {
            let cause = format!(
                "two endpoints listen on {address}, and each would poison the other's calls; \
                 give each contract a queue"
            );
            return Err(Error::refused(ErrorCode::Invalid, cause));
        }
        taken.push(place);
    }
    for (Hosted { endpoint, contract, .. }, (other_host, queue)) in hosted.iter_mut().zip(taken) {
        if let Some(host) = other_host {
            let here = client.machine();
            tracing::warn!("this machine is {here}, so queue {queue} is read from {host}");
        } else if !queue.name.is_system() {
            open_queue(client, endpoint).await?;
            if let Some(contract) = contract.as_ref().filter(|_| queue.subqueue.is_none()) {
                client.publish_contract(queue.name, contract).await?;
            }
        }
    }
    Ok(())
}

/// Creates the queue, or gives it the settings that the endpoint states.
async fn open_queue(client: &Client, endpoint: &Endpoint) -> Result<()> {
    let queue = &endpoint.address.queue;
    if client.ensure_queue(queue.name.clone(), endpoint.queue_settings()).await?
        || queue.subqueue.is_some()
    {
        return Ok(());
    }
    if !endpoint.ordered && client.queue(queue.name.clone()).await?.settings.ordered {
        tracing::warn!(
            "queue {queue} is ordered, so its endpoint is too; see `waypost queue set --no-ordered`"
        );
    }
    match client.change_queue(queue.name.clone(), endpoint.retry.changes()).await {
        Ok(true) => tracing::info!("queue {queue} gets its retry settings from the endpoint"),
        Ok(false) => {}
        // The node's settings file declares the queue, and wins.
        Err(error) if error.code() == Some(ErrorCode::Forbidden) => {
            tracing::warn!("the endpoint's retry settings are not applied: {error}");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
