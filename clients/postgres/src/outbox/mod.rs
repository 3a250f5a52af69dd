//! Sending a table's rows, exactly once.
//!
//! The node keeps a *marker*, a message that lists the rows which were sent last. In a *turn*:
//!
//! | step | what happens |
//! |---|---|
//! | 1 | The marker is leased. |
//! | 2 | One transaction of the database deletes the rows that it lists, and reads the next. |
//! | 3 | One commit of the node sends those, and replaces the marker with one that lists them. |
//!
//! So a row that is still in the table has been sent exactly if the marker lists it, however long ago
//! the last turn was. Copies of the outbox take turns, and one that has lost its lease cannot send.

mod holds;
mod marker;
mod queries;
mod row;
mod tables;

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Client as Session;
use tokio_util::sync::CancellationToken;
use waypost_api::limits;
use waypost_client::{Client, ErrorCode};

use self::holds::Holds;
use self::marker::{Marker, MarkerQueue, Turn};
use self::queries::Queries;
use self::row::{BadRow, Row};
use self::tables::Tables;
use crate::bridge::{Bridge, Runner, Target};
use crate::error::Result;
use crate::schema::Definition;

/// The table is polled, because a `NOTIFY` would make the application's commits wait for each other.
/// The pause doubles while there is nothing to send.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The bridge from a table to queues.
pub struct Outbox<'a> {
    client: &'a Client,
    tables: Tables,
    holds: Holds,
    /// Tells this outbox's marker from those of others. It is read from the database.
    identity: String,
    pause: Duration,
}

impl<'a> Outbox<'a> {
    /// Sends the table's rows until `stop` is cancelled.
    pub async fn run(client: &'a Client, target: &Target, stop: &CancellationToken) -> Result<()> {
        let outbox = Self {
            client,
            tables: Tables::new(&target.table),
            holds: Holds::new(client.outage(None)),
            identity: String::new(),
            pause: SHORTEST_PAUSE,
        };
        Runner::new(target, client.outage(None), stop).run(outbox).await
    }

    fn queries(&self) -> Queries<'_> {
        Queries(&self.tables)
    }

    /// Makes a marker if there is none, as at the first start. Of two that are made at once, only
    /// the later counts.
    async fn ensure_marker(&mut self, session: &mut Session) -> Result<()> {
        let transaction = session.transaction().await?;
        self.identity = self.queries().claim(&transaction, &self.client.machine()).await?.identity;
        let queue = MarkerQueue::new(&self.identity);
        if queue.has_marker(self.client, &self.tables.rows).await? {
            return Ok(transaction.commit().await?);
        }
        let series = self.queries().begin_series(&transaction).await?;
        transaction.commit().await?;
        Ok(queue.put_first(self.client, series).await?)
    }

    /// Takes the marker and deletes the rows that it lists. Returns the next rows too, unless the
    /// outbox `is_stopping`. `None` means that this copy has no turn just now.
    async fn begin_turn(
        &mut self,
        session: &mut Session,
        is_stopping: bool,
    ) -> Result<Option<(Turn, Marker, Vec<Row>)>> {
        let Some((turn, marker)) = MarkerQueue::new(&self.identity).take(self.client).await? else {
            return self.ensure_marker(session).await.map(|()| None);
        };
        let queries = self.queries();
        let transaction = session.transaction().await?;
        let claim = queries.claim(&transaction, &self.client.machine()).await?;
        let counts = claim.series.as_ref() == Some(&marker.series);
        if counts {
            queries.delete_sent(&transaction, &marker).await?;
        }
        // A restored marker would flag all that is sent as possibly doubled, the next marker included.
        if !counts || turn.is_restored {
            // What makes the marker needless must outlast a failover before the marker goes.
            transaction.commit().await?;
            turn.discard();
            return self.ensure_marker(session).await.map(|()| None);
        }
        let (mut rows, mut bad) = (Vec::new(), Vec::new());
        if !is_stopping {
            let largest_body = self.client.max_message_bytes().min(limits::LARGEST_MESSAGE_BYTES);
            for row in queries.next_rows(&transaction, &self.holds, largest_body).await? {
                match row {
                    Ok(row) => rows.push(row),
                    Err(row) => bad.push(row),
                }
            }
        }
        transaction.commit().await?;
        queries.set_aside(session, &bad).await?;
        Ok(Some((turn, marker, rows)))
    }

    /// Sends as many of `rows` as one commit can. A row that the node refuses is found by halving.
    /// Returns whether none is left for the next turn.
    async fn send(
        &mut self,
        session: &Session,
        mut turn: Turn,
        series: &str,
        mut rows: Vec<Row>,
    ) -> Result<bool> {
        let mut count = rows.len();
        while let Some(first) = rows.first() {
            let error = match turn.send(self.client, series, &rows[..count]).await {
                Ok(sent) => {
                    if sent.iter().any(|sent| sent.passed_over) {
                        tracing::warn!(
                            "the copies for machines at their max_outgoing_size are dead letters"
                        );
                    }
                    return Ok(count == rows.len());
                }
                Err(error) => error,
            };
            use ErrorCode::{BadAddress, Invalid, NotFound, QueueFull, QueueNotFound, TooLarge};
            match error.code() {
                Some(BadAddress | Invalid | TooLarge | NotFound | QueueFull | QueueNotFound)
                    if count > 1 =>
                {
                    count /= 2;
                }
                Some(BadAddress | Invalid | TooLarge) => {
                    let bad = BadRow { position: first.position, cause: error.to_string() };
                    self.queries().set_aside(session, &[bad]).await?;
                    rows.remove(0);
                }
                Some(NotFound | QueueFull | QueueNotFound) => {
                    let route = first.route.clone();
                    rows.retain(|row| row.route != route);
                    self.holds.hold(route, error.to_string());
                }
                _ => return Err(error.into()),
            }
        }
        Ok(true)
    }
}

impl Bridge for Outbox<'_> {
    fn definitions(&self) -> Vec<Definition> {
        self.tables.definitions()
    }

    async fn begin(&mut self, session: &mut Session) -> Result<()> {
        session.batch_execute(queries::SESSION_SETTINGS).await?;
        self.ensure_marker(session).await
    }

    async fn step(&mut self, session: &mut Session) -> Result<()> {
        let began = Instant::now();
        if !self.queries().has_rows(session, &self.holds).await? {
            self.holds.end_those_due(began);
            // A poll is slow if it has to pass many rows that wait.
            sleep(self.pause.max(began.elapsed().min(LONGEST_PAUSE) * 5)).await;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
            return Ok(());
        }
        self.pause = SHORTEST_PAUSE;
        let begun = match self.begin_turn(session, false).await {
            Err(error) if error.is_untranslatable() => {
                let bad = self.queries().unreadable_rows(session, &self.holds).await?;
                if bad.is_empty() {
                    return Err(error);
                }
                return self.queries().set_aside(session, &bad).await;
            }
            begun => begun?,
        };
        if let Some((turn, marker, rows)) = begun
            && self.send(session, turn, &marker.series, rows).await?
        {
            self.holds.end_those_due(began);
        }
        Ok(())
    }

    /// Leaves no sent row in the table, so that the outbox can go on without this node's marker.
    async fn finish(&mut self, session: &mut Session) -> Result<()> {
        self.begin_turn(session, true).await.map(drop)
    }
}
