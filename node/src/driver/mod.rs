//! The one task that owns the engine. It carries inputs and outputs, and decides nothing.
//!
//! After a failed write or fsync, the engine's state may be ahead of the disk. So that engine is
//! dropped, with every link and client that has heard from it, and a new one is recovered from the
//! store.
//!
//! A panic in the engine or in a store thread means that an invariant is broken. The node then ends
//! as in a crash: it writes no checkpoint and confirms nothing more.

mod enrolment;
mod event_loop;
mod identity_worker;
mod node_commands;
mod open_store;
mod outage;
mod parts;
mod peer_chains;
mod reload;
mod report;
mod surroundings;
mod traffic;
mod tunnels;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use waypost_api::{IncidentKind, Reply};
use waypost_engine::io::Input;

use self::event_loop::{Ending, EventLoop};
pub(crate) use self::identity_worker::IdentityWorker;
pub(crate) use self::open_store::OpenStore;
pub(crate) use self::parts::NodeParts;
pub(crate) use self::reload::Reloads;
use crate::NodeError;
use crate::store::Store;
use crate::tasks::blocking;

/// With the engine's time to stop, these add up to less than 10 seconds.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
const STORE_CLOSING_TIME: Duration = Duration::from_secs(2);
/// An engine that has run for this long was not stopped by the failure before.
const STEADY_RUN: Duration = Duration::from_secs(10);

/// Returns when the node has stopped or crashed, and has let go of its folder and port.
pub(crate) async fn drive(mut parts: NodeParts, store: OpenStore) -> Result<(), NodeError> {
    // Ends the node's other tasks even if this one is dropped.
    let _end_tasks = parts.node.tasks.ended.clone().drop_guard();
    // Unwinding drops the engine with its pending outputs, and the store with its queued jobs.
    let (result, store) =
        match AssertUnwindSafe(run_engines(&mut parts, store)).catch_unwind().await {
            Ok(ended) => ended,
            Err(panic) => (Err(crash_on_bug(&parts, &describe_panic(&*panic))), None),
        };
    let NodeParts { node, events, links, folder, identity_worker, .. } = parts;
    drop(events);
    if !node.tasks.ended.is_cancelled() {
        let _ = timeout(FAREWELL_TIME, node.tasks.connections_ended()).await;
        let _ = timeout(FAREWELL_TIME / 2, links.close()).await;
    }
    drop(links);
    node.tasks.end().await;
    // A disk that hangs keeps the folder locked, but does not keep the node from stopping.
    let closed = blocking(move || drop((store, folder)));
    let _ =
        timeout(STORE_CLOSING_TIME, async { tokio::join!(closed, identity_worker.finish()) }).await;
    result
}

/// Runs one engine after another, until the node ends. Returns the store if it is still open.
async fn run_engines(
    parts: &mut NodeParts,
    mut open: OpenStore,
) -> (Result<(), NodeError>, Option<Store>) {
    let mut incident = None;
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let (ending, store) = EventLoop::serve(parts, open, incident.take()).await;
        let (cause, joiner) = match ending {
            Ending::Stopped(result) => return (result, Some(store)),
            Ending::Bug(cause) => return (Err(crash_on_bug(parts, &cause)), Some(store)),
            Ending::StoreFailed(cause) => {
                tracing::error!(%cause, "the store failed; opening it again");
                failures = if started.elapsed() < STEADY_RUN { failures + 1 } else { 1 };
                let text = format!("the store failed and was opened again: {cause}");
                incident = Some(Input::Incident { kind: IncidentKind::StoreFailure, text });
                (format!("its store failed: {cause}"), None)
            }
            Ending::Joined(joiner) => ("it is taking a new identity".to_owned(), joiner),
        };
        match outage::reopen(parts, store, cause, failures).await {
            Some(reopened) => open = reopened,
            None => return (Ok(()), None),
        }
        if let Some((answers, id)) = joiner {
            answers.send(id, Ok(Reply::Done));
        }
    }
}

/// Ends every link and interface at once, and returns the error with which the node ends.
fn crash_on_bug(parts: &NodeParts, cause: &str) -> NodeError {
    parts.node.tasks.ended.cancel();
    tracing::error!(cause, "the node stops on a bug, and confirms nothing more");
    NodeError::Failed(format!("{cause}; start the node again to go on from what is on disk"))
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format!("the engine ended on a bug in Waypost ({text}); please report the log")
}
