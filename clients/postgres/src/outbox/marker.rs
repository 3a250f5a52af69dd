//! The marker: the one message in a queue of the outbox's own, which lists the rows sent last.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use waypost_api::Take;
use waypost_client::{
    Address, Client, Destination, ErrorCode, Lease, Message, Period, QueueName, QueueSettings,
    Received, Result, Sent, Verdict,
};

use super::row::Row;
use crate::table::Table;

/// A marker's body, as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Marker {
    /// The marker counts only if the database names the same series.
    pub(super) series: String,
    pub(super) sent: Vec<i64>,
    /// When the newest of those rows was inserted. A later row is another one, even if it has one of
    /// the positions, as after the table's numbering was set back.
    pub(super) newest: SystemTime,
}

impl Marker {
    pub(super) fn new(series: String, sent: &[Row]) -> Self {
        let newest = sent.iter().map(|row| row.inserted_at).fold(SystemTime::UNIX_EPOCH, Ord::max);
        Self { series, sent: sent.iter().map(|row| row.position).collect(), newest }
    }

    fn to_message(&self) -> Message {
        Message::new(serde_json::to_vec(self).expect("a time since 1970 can be written"))
    }
}

/// The queue that holds the marker.
pub(super) struct MarkerQueue {
    name: QueueName,
}

impl MarkerQueue {
    /// The queue of the outbox with this `identity`.
    pub(super) fn new(identity: &str) -> Self {
        let name = format!("postgres-outbox-{:08x}", crc32fast::hash(identity.as_bytes()));
        Self { name: name.parse().expect("the name has only plain characters") }
    }

    /// Creates the queue if it is missing. Returns whether it has a marker, leased or not.
    pub(super) async fn has_marker(&self, client: &Client, table: &Table) -> Result<bool> {
        let settings = QueueSettings {
            label: format!("What the PostgreSQL outbox {table} has sent last. Leave it as it is."),
            allow_send: waypost_api::Machines::Only(Vec::new()),
            ..QueueSettings::default()
        };
        client.ensure_queue(self.name.clone(), settings).await?;
        Ok(client.queue(self.name.clone()).await?.messages > 0)
    }

    pub(super) async fn put_first(&self, client: &Client, series: String) -> Result<()> {
        client.send(&self.address().into(), Marker::new(series, &[]).to_message()).await.map(drop)
    }

    /// `None` if the marker is missing, or another copy of the outbox has held it for a second.
    pub(super) async fn take(&self, client: &Client) -> Result<Option<(Turn, Marker)>> {
        let (wait, lease) = (Period::seconds(1), Period::seconds(30));
        let taken = client.take_blameless(Take { wait, lease, ..Take::one(self.address()) }).await;
        let Received { delivery, lease } = match taken.map(|mut messages| messages.pop()) {
            Ok(Some(message)) => message,
            Err(error) if error.code() != Some(ErrorCode::QueueNotFound) => return Err(error),
            _ => return Ok(None),
        };
        let Ok(marker) = serde_json::from_slice(&delivery.message.body) else {
            let error = "only an outbox's marker belongs in this queue".into();
            return lease.settle(Verdict::Poison { error }).await.map(|()| None);
        };
        let is_restored = delivery.is_possibly_doubled();
        Ok(Some((Turn { lease: Some(lease), queue: self.address().into(), is_restored }, marker)))
    }

    fn address(&self) -> Address {
        Address::local(self.name.clone().into())
    }
}

/// The lease on the marker, and so the right to send. Dropping it puts the marker back.
pub(super) struct Turn {
    /// `None` once the marker has been replaced or discarded.
    lease: Option<Lease>,
    queue: Destination,
    /// The marker has come back from a backup of the node.
    pub(super) is_restored: bool,
}

impl Turn {
    /// Sends `rows`, and replaces the marker with one that lists them, all or nothing. After a
    /// refusal the turn goes on.
    pub(super) async fn send(
        &mut self,
        client: &Client,
        series: &str,
        rows: &[Row],
    ) -> Result<Vec<Sent>> {
        let lease = self.lease.as_mut().expect("a turn sends once");
        let marker = Marker::new(series.into(), rows).to_message();
        let sends = rows.iter().map(|row| (&row.to, row.message.clone()));
        let sent = client.exchange(lease, sends.chain([(&self.queue, marker)])).await?;
        self.lease = None;
        Ok(sent)
    }

    /// Removes a marker that no longer counts.
    pub(super) fn discard(mut self) {
        self.end(Verdict::Complete);
    }

    fn end(&mut self, verdict: Verdict) {
        if let Some(lease) = self.lease.take() {
            lease.settle(verdict);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end(Verdict::Release);
    }
}
