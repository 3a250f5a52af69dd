//! The one task that owns the engine. It carries inputs and outputs, and decides nothing.
//!
//! After a failed write or sync, what the engine believes may not be on disk. So the engine goes,
//! with every link and client that has heard from it, and a new one is recovered from the store.

mod enrolment;
mod keeper;
mod members;
mod outage;
mod run;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use waypost_api::{IncidentKind, Reply};
use waypost_engine::io::{Config, Input};

pub(crate) use self::keeper::{Joined, Keeper};
pub(crate) use self::run::OpenStore;
use self::run::{Ending, Run};
use crate::folder::Folder;
use crate::handle::{Event, Handle};
use crate::link::Links;
use crate::store::{Store, StoreOptions};
use crate::tasks::blocking;
use crate::{Clock, NodeError};

/// With the engine's time to stop, these add up to less than 10 seconds.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
const STORE_CLOSING_TIME: Duration = Duration::from_secs(2);
/// An engine that has run for this long was not stopped by the failure before.
const STEADY_RUN: Duration = Duration::from_secs(10);

pub(crate) struct Driver {
    pub(crate) node: Handle,
    pub(crate) events: mpsc::UnboundedReceiver<Event>,
    pub(crate) links: Arc<Links>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) keeper: Keeper,
    pub(crate) clock: Clock,
    pub(crate) config: Config,
    pub(crate) store_options: StoreOptions,
}

impl Driver {
    /// Returns when the node has stopped or crashed, and has let go of its folder and port.
    pub(crate) async fn drive(mut self, store: OpenStore) -> Result<(), NodeError> {
        // Also if the engine panics.
        let _end_tasks = self.node.tasks.ended.clone().drop_guard();
        let (result, store) = self.run_engines(store).await;
        let Self { node, events, links, folder, keeper, .. } = self;
        drop(events);
        if !node.tasks.ended.is_cancelled() {
            let _ = timeout(FAREWELL_TIME, node.tasks.connections_ended()).await;
            let _ = timeout(FAREWELL_TIME / 2, links.close()).await;
        }
        drop(links);
        node.tasks.end().await;
        // A disk that hangs keeps the folder locked, but does not keep the node from stopping.
        let closed = blocking(move || drop((store, folder)));
        let _ = timeout(STORE_CLOSING_TIME, async { tokio::join!(closed, keeper.finish()) }).await;
        result
    }

    /// The next engine, and every link from now on, has the new identity.
    fn adopt(&mut self, joined: Joined) {
        self.config.name = joined.tls.member.name.clone();
        self.config.inviter = joined.inviter;
        self.config.claim = joined.claim;
        self.config.revocations = joined.revocations;
        self.config.certificate_end = joined.tls.certificate_end;
        tracing::info!(name = %self.config.name, "joined a network");
        self.node.set_tls(joined.tls);
    }

    async fn run_engines(&mut self, mut open: OpenStore) -> (Result<(), NodeError>, Option<Store>) {
        let mut news = None;
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let (ending, store) = Run::serve(self, open, news.take()).await;
            let (cause, joiner) = match ending {
                Ending::Stopped(result) => return (result, Some(store)),
                Ending::StoreFailed(cause) => {
                    tracing::error!(%cause, "the store failed; opening it again");
                    failures = if started.elapsed() < STEADY_RUN { failures + 1 } else { 1 };
                    let text = format!("the store failed and was opened again: {cause}");
                    news = Some(Input::Incident { kind: IncidentKind::StoreFailure, text });
                    (format!("its store failed: {cause}"), None)
                }
                Ending::Joined(joiner) => ("it is taking a new identity".to_owned(), joiner),
            };
            match self.reopen(store, cause, failures).await {
                Some(reopened) => open = reopened,
                None => return (Ok(()), None),
            }
            if let Some((answers, id)) = joiner {
                answers.send(id, Ok(Reply::Done));
            }
        }
    }
}
