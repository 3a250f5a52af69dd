//! Waiting for a condition, and showing the cluster's state if it does not come.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use waypost_client::{Address, Client};

use crate::{Cluster, Error, Result};

const POLL_PAUSE: Duration = Duration::from_millis(10);
const REPORT_TIME: Duration = Duration::from_secs(5);

impl Cluster {
    /// How long each wait may take. By default 30 seconds.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// Asks until `condition` holds. An error counts as "not yet". If time runs out, the error
    /// names `what` and shows every node's queues.
    pub async fn wait_until(
        &self,
        what: &str,
        mut condition: impl AsyncFnMut() -> Result<bool>,
    ) -> Result {
        let mut last = Ok(false);
        let asking = async {
            loop {
                last = condition().await;
                if matches!(last, Ok(true)) {
                    return;
                }
                sleep(POLL_PAUSE).await;
            }
        };
        if timeout(self.patience, asking).await.is_ok() {
            return Ok(());
        }
        let cause = last.err().map(|error| format!(" ({error})")).unwrap_or_default();
        let patience = self.patience;
        let report = self.report().await;
        Err(Error(format!("waited {patience:?} in vain until {what}{cause}\n{report}")))
    }

    /// Waits until the queue, or a subqueue such as `orders;poison`, holds exactly `count`.
    pub async fn wait_for_messages(&self, name: &str, queue: &str, count: u64) -> Result {
        let (client, address): (Client, Address) = (self.client(name).await?, queue.parse()?);
        let holds_count = async || {
            let view = client.queue(address.queue.name.clone()).await?;
            let Some(wanted) = &address.queue.subqueue else { return Ok(view.messages == count) };
            let subqueue = view.subqueues.iter().find(|subqueue| subqueue.name == *wanted);
            Ok(subqueue.map_or(0, |subqueue| subqueue.messages) == count)
        };
        self.wait_until(&format!("{queue} on {name} holds {count}"), holds_count).await
    }

    /// Waits until the node has nothing left to forward.
    pub async fn wait_for_delivery(&self, name: &str) -> Result {
        let client = self.client(name).await?;
        let is_empty = async || Ok(client.status().await?.outgoing == 0);
        self.wait_until(&format!("{name} has forwarded everything"), is_empty).await
    }

    /// Each node's queues, what waits on it and why, and its problems.
    pub async fn report(&self) -> String {
        let mut lines = Vec::new();
        for name in self.names() {
            match timeout(REPORT_TIME, self.describe(name.as_str())).await {
                Ok(Ok(state)) => lines.extend(state.iter().map(|line| format!("{name}: {line}"))),
                Ok(Err(error)) => lines.push(format!("{name}: {error}")),
                Err(_) => lines.push(format!("{name}: does not answer")),
            }
        }
        lines.join("\n")
    }

    async fn describe(&self, name: &str) -> Result<Vec<String>> {
        if !self.is_running(name)? {
            return Ok(vec!["not running".into()]);
        }
        let client = self.client(name).await?;
        let mut lines = vec!["running".to_owned()];
        for queue in client.queues().await? {
            let name = &queue.name;
            let ready = queue.ready;
            let leased = queue.leased;
            if !name.is_system() {
                lines.push(format!(
                    "{name} holds {}: {ready} ready, {leased} leased",
                    queue.messages
                ));
            }
            let subqueues = queue.subqueues.iter();
            lines
                .extend(subqueues.map(|sub| format!("{name};{} holds {}", sub.name, sub.messages)));
        }
        let lanes = client.outgoing().await?.into_iter().filter(|lane| lane.messages > 0);
        lines.extend(
            lanes.map(|lane| format!("{} for {}: {}", lane.messages, lane.to, lane.reason)),
        );
        let status = client.status().await?;
        lines.extend(status.problems);
        lines.extend(status.incidents.into_iter().map(|incident| incident.text));
        Ok(lines)
    }
}
