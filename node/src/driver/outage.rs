//! The time without an engine: opening the store again, and saying why meanwhile.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use tokio::time::sleep;
use waypost_api::{Error, ErrorCode};

use super::open_store::OpenStore;
use super::parts::NodeParts;
use crate::handle::Event;
use crate::store::Store;
use crate::tasks::blocking;

/// Clients wait this long for a new engine before they are told that there is none.
const GRACE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// `None` if the node is stopped first. `failures` in a row set the first pause.
pub(super) async fn reopen(
    parts: &mut NodeParts,
    old: Store,
    cause: String,
    mut failures: u32,
) -> Option<OpenStore> {
    let node = parts.node.clone();
    let folder = parts.folder.clone();
    let options = parts.store_options.clone();
    node.standing.set_outage(Some(cause));
    let mut opening = pin!(async {
        let locked = folder.clone();
        blocking(move || drop((old, locked))).await;
        loop {
            sleep((FIRST_PAUSE * ((1 << failures.min(10)) - 1)).min(LONGEST_PAUSE)).await;
            let cause = match OpenStore::open(folder.clone(), options.clone()).await {
                Ok(open) => return open,
                Err(cause) => Some(format!("its store cannot be opened: {cause}")),
            };
            if node.standing.outage() != cause {
                tracing::error!(cause, "the node is out of service and keeps trying");
                node.standing.set_outage(cause);
            }
            failures += 1;
        }
    });
    let mut grace = pin!(sleep(GRACE));
    // Dropped at the end: the new engine must not see a connection whose earlier requests it missed.
    let mut clients = HashMap::new();
    loop {
        let event = tokio::select! {
            () = node.tasks.ended.cancelled() => return None,
            open = &mut opening => {
                node.standing.set_outage(None);
                return Some(open);
            }
            event = async { grace.as_mut().await; parts.events.recv().await } => event?,
        };
        match event {
            Event::ClientOpened(client, _, answers) => drop(clients.insert(client, answers)),
            Event::ClientClosed(client) => drop(clients.remove(&client)),
            Event::Requests(client, requests) => {
                let Some(answers) = clients.get(&client) else { continue };
                let cause = node.standing.outage().unwrap_or_default();
                let text = format!("the node keeps trying, but is out of service: {cause}");
                for request in requests {
                    answers.send(request.id, Err(Error::new(ErrorCode::StoreFailed, &text)));
                }
            }
            Event::LinkAccepted(_) => {}
            Event::Joined(joined) => parts.adopt(*joined),
            Event::Granted(granted) => drop(parts.take_grant(granted)),
            Event::Stop => return None,
        }
    }
}
