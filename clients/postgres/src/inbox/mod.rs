//! Moving a queue into a table, exactly once.
//!
//! | step | what happens | where |
//! |---|---|---|
//! | 1 | A batch of messages is leased. | [`batch`] |
//! | 2 | One transaction stores those that are not remembered, and remembers all. | [`writer`] |
//! | 3 | The messages are completed. | here |
//! | 4 | Once no machine can deliver them again, they are forgotten. | [`memory`] |
//!
//! After a crash between steps 2 and 3, or the loss of the node's disk, the messages come again and
//! are found in the memory.

mod batch;
mod ids;
mod memory;
mod rows;
mod writer;

use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::Client as Session;
use tokio_util::sync::CancellationToken;
use waypost_api::{Command, Reply};
use waypost_client::{Address, Client, Period, Verdict};

use self::batch::Batch;
use self::memory::Memory;
use self::rows::LARGEST_BODY_BYTES;
use self::writer::Writer;
use crate::bridge::{Bridge, Runner, Target};
use crate::error::{Error, Result};
use crate::schema::Definition;
use crate::table::Table;

const FORGET_EVERY: Duration = Duration::from_secs(1);
/// The pause between two passes over the memory is at least this many times as long as a pass.
const FORGET_PAUSE_FACTOR: u32 = 10;

/// The bridge from a queue to a table.
pub struct Inbox<'a> {
    client: &'a Client,
    queue: Address,
    table: &'a Table,
    memory: Memory,
    forget_at: Instant,
}

impl<'a> Inbox<'a> {
    /// Moves the messages of the local `queue` into the table until `stop` is cancelled. Each
    /// message is remembered for at least `remember`.
    pub async fn run(
        client: &'a Client,
        queue: Address,
        remember: Period,
        target: &'a Target,
        stop: &CancellationToken,
    ) -> Result<()> {
        let is_here = client.call(Command::IsHere(queue.host.clone())).await? == Reply::Count(1);
        if !is_here || queue.queue.subqueue.is_some() {
            let text = format!("an inbox cannot read {queue}; name a queue on this machine");
            return Err(Error::Setup(text));
        }
        client.queue(queue.queue.name.clone()).await?;
        let runner = Runner::new(target, client.outage(Some(queue.clone())), stop);
        let memory = Memory::new(&target.table, queue.queue.name.clone(), remember);
        let table = &target.table;
        runner.run(Self { client, queue, table, memory, forget_at: Instant::now() }).await
    }

    /// Stores and settles all of `batch`. A message that the table cannot take is found by halving.
    async fn store(&self, session: &mut Session, mut batch: Batch) -> Result<()> {
        let Self { client, table, memory, .. } = self;
        let writer = Writer { client, queue: &self.queue.queue.name, table, memory };
        let mut most = batch.messages().len();
        while let Some(first) = batch.messages().first() {
            let fitting = batch.messages().iter().take_while(|it| it.size <= LARGEST_BODY_BYTES);
            let count = fitting.take(most).count();
            let cause = if count == 0 {
                format!("its body is over the limit of {LARGEST_BODY_BYTES} bytes")
            } else {
                match writer.store(session, &batch.messages()[..count]).await {
                    Ok(()) => {
                        batch.settle_first(count, &Verdict::Complete);
                        most = 2 * count;
                        continue;
                    }
                    Err(error) if !error.is_fault_of_a_message() => return Err(error),
                    Err(_) if count > 1 => {
                        most = count / 2;
                        continue;
                    }
                    Err(error) => error.to_string(),
                }
            };
            let error = format!("the table {table} cannot take it: {cause}");
            tracing::warn!("message {} goes to ;poison, because {error}", first.id);
            batch.settle_first(1, &Verdict::Poison { error });
        }
        Ok(())
    }
}

impl Bridge for Inbox<'_> {
    fn definitions(&self) -> Vec<Definition> {
        vec![rows::definition(self.table), self.memory.definition()]
    }

    async fn begin(&mut self, session: &mut Session) -> Result<()> {
        // An empty queue would hide that the right to insert is missing.
        let empty = format!("INSERT INTO {} (body) SELECT NULL WHERE false", self.table.sql());
        Ok(session.batch_execute(&empty).await?)
    }

    async fn step(&mut self, session: &mut Session) -> Result<()> {
        self.store(session, Batch::take(self.client, &self.queue).await?).await?;
        let began = Instant::now();
        if began >= self.forget_at {
            self.memory.forget(session, self.client).await?;
            self.forget_at = began + FORGET_EVERY.max(began.elapsed() * FORGET_PAUSE_FACTOR);
        }
        Ok(())
    }

    async fn finish(&mut self, session: &mut Session) -> Result<()> {
        self.memory.forget(session, self.client).await
    }
}
