//! What both bridges do alike: connect, take steps, and after a failure say why and try again.
//!
//! A bridge may be killed at any moment. So a step may also be cancelled at any moment, which is how
//! a database that hangs is left behind.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_postgres::Client as Session;
use tokio_util::sync::CancellationToken;
use waypost_client::Outage;

use crate::database::Database;
use crate::error::{Error, Result};
use crate::schema::{self, Definition};
use crate::table::Table;

/// A step that takes longer shows in the status.
const SLOW_STEP: Duration = Duration::from_secs(5);
/// A step that takes longer is given up with its connection, since another server may be the primary
/// by now. The limit doubles each time, so that the largest message gets through in the end.
const FIRST_STEP_LIMIT: Duration = Duration::from_secs(60);
/// How long a bridge that is told to stop may take to finish its step.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// The table that a bridge works on.
pub struct Target {
    /// The database that has the table.
    pub database: Database,
    /// The table, after which its companions are named.
    pub table: Table,
    /// Whether to create the tables that are missing at the start.
    pub create: bool,
}

/// One direction between a node and a table.
pub(crate) trait Bridge {
    /// The tables that it needs.
    fn definitions(&self) -> Vec<Definition>;

    /// Readies a new session, in which the tables exist.
    async fn begin(&mut self, session: &mut Session) -> Result<()>;

    /// Moves one batch, or waits up to about a second for one.
    async fn step(&mut self, session: &mut Session) -> Result<()>;

    /// Tidies up before the bridge stops.
    async fn finish(&mut self, session: &mut Session) -> Result<()>;
}

/// Keeps a bridge running.
pub(crate) struct Runner<'a> {
    target: &'a Target,
    outage: Outage,
    stop: &'a CancellationToken,
    /// The tables have been seen, so the arguments are right.
    has_begun: bool,
    step_limit: Duration,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(target: &'a Target, outage: Outage, stop: &'a CancellationToken) -> Self {
        Self { target, outage, stop, has_begun: false, step_limit: FIRST_STEP_LIMIT }
    }

    /// Runs until it is stopped. It fails only if it needs a person before it has ever begun.
    pub(crate) async fn run(mut self, mut bridge: impl Bridge) -> Result<()> {
        let stop = self.stop;
        let overdue = async {
            stop.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        let tries = async {
            while !stop.is_cancelled() {
                match self.run_session(&mut bridge).await {
                    Ok(()) => {}
                    Err(error) if error.needs_person() && !self.has_begun => return Err(error),
                    Err(error) => {
                        self.outage.report(error);
                        stop.run_until_cancelled(self.outage.back_off()).await;
                    }
                }
            }
            Ok(())
        };
        tokio::select! {
            ended = tries => ended,
            () = overdue => Ok(()),
        }
    }

    async fn run_session(&mut self, bridge: &mut impl Bridge) -> Result<()> {
        let connecting = self.stop.run_until_cancelled(self.target.database.connect());
        let Some(mut session) = connecting.await.transpose()? else { return Ok(()) };
        // A table that vanishes later may be under repair, and an empty one would forget too much.
        let create = self.target.create && !self.has_begun;
        self.watch(schema::ensure(&mut session, &bridge.definitions(), create)).await?;
        self.watch(bridge.begin(&mut session)).await?;
        self.has_begun = true;
        while !self.stop.is_cancelled() {
            match self.watch(bridge.step(&mut session)).await {
                // The node has restarted, and the next step gets the same messages again.
                Err(error) if error.is_lost_lease() => continue,
                stepped => stepped?,
            }
            self.outage.end();
            self.step_limit = FIRST_STEP_LIMIT;
        }
        bridge.finish(&mut session).await
    }

    async fn watch(&mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let mut work = pin!(work);
        if let Ok(result) = timeout(SLOW_STEP, &mut work).await {
            return result;
        }
        let reason = "PostgreSQL is slow to answer; it may wait for a lock, or for a standby";
        self.outage.report(reason);
        timeout(self.step_limit, work).await.unwrap_or_else(|_| {
            self.step_limit *= 2;
            Err(Error::Unavailable(reason.into()))
        })
    }
}
