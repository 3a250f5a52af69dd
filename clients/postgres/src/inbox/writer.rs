//! The transaction that stores one batch.

use std::pin::pin;
use std::time::Duration;

use futures_util::SinkExt;
use tokio_postgres::{Client as Session, Transaction};
use waypost_client::{Client, QueueName, Received};

use super::memory::Memory;
use super::rows::{self, Rows};
use crate::error::{Error, Result};
use crate::schema::LOCK_CLASS;
use crate::table::Table;

/// Rows go to the server in pieces of this size, so that it works while the next are encoded.
const PIECE_BYTES: usize = 64 << 10;
/// The longest wait for the node while the table is locked, since other hubs wait meanwhile.
const NODE_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Writer<'a> {
    pub(super) client: &'a Client,
    pub(super) queue: &'a QueueName,
    pub(super) table: &'a Table,
    pub(super) memory: &'a Memory,
}

impl Writer<'_> {
    /// Stores those of `messages` that are new, and remembers all of them.
    pub(super) async fn store(&self, session: &mut Session, messages: &[Received]) -> Result<()> {
        let transaction = session.transaction().await?;
        // One writer at a time: so two hubs cannot both find a message new, and positions become
        // visible in rising order.
        let lock = format!(
            "SELECT pg_advisory_xact_lock({LOCK_CLASS}, '{}'::regclass::oid::int)",
            self.table.sql()
        );
        transaction.batch_execute(&lock).await?;
        let new = self.memory.unknown(&transaction, messages).await?;
        // Asking for the origins proves that the leases have outlasted the look-up. Otherwise another
        // copy of the inbox might have stored, settled and forgotten the messages before it.
        let origins = patiently(self.client.origins(messages));
        let (origins, copied) = tokio::join!(origins, self.copy(&transaction, &new));
        let origins = origins?;
        copied?;
        // Repeats are recorded too. That makes the commit wait for a synchronous standby, which may
        // still lack the transaction that first stored them.
        self.memory.record(&transaction, &self.client.machine(), messages, &origins).await?;
        Ok(transaction.commit().await?)
    }

    async fn copy(&self, transaction: &Transaction<'_>, messages: &[&Received]) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let node = self.client.machine();
        let mut rows = Rows::new(node.as_str(), self.queue.as_str());
        let mut sink = pin!(transaction.copy_in(&rows::copy_statement(self.table)).await?);
        for message in messages {
            rows.begin_row(message);
            let mut reader = message.is_partial().then(|| self.client.read_body(message));
            if reader.is_none() {
                rows.add_to_body(&message.message.body);
            }
            loop {
                if let Some(piece) = rows.take_if_over(PIECE_BYTES) {
                    sink.send(piece).await?;
                }
                let Some(reader) = &mut reader else { break };
                let Some(piece) = patiently(reader.next_piece()).await? else { break };
                rows.add_to_body(&piece);
            }
        }
        sink.send(rows.end()).await?;
        sink.finish().await?;
        Ok(transaction.batch_execute(&format!("NOTIFY \"{}\"", self.table.name())).await?)
    }
}

async fn patiently<T>(call: impl Future<Output = waypost_client::Result<T>>) -> Result<T> {
    match tokio::time::timeout(NODE_PATIENCE, call).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(Error::Unavailable("the node is slow to answer".into())),
    }
}
