//! Finding this machine's queues.

use waypost_api::text::argument;
use waypost_api::{Address, Error, ErrorCode, MachineName, QueueName, QueuePath, Subqueue};
use waypost_storage::state::{Queue, State};

use super::hosts::is_here;
use crate::cx::Cx;

/// How many named subqueues one queue may have.
const SUBQUEUES: usize = 1000;

/// The queue `name`. A queue that is being deleted counts as missing.
pub(crate) fn queue<'a>(name: &QueueName, cx: &'a Cx) -> Result<&'a Queue, Error> {
    let state = cx.state();
    let found = state.queues.get(name).filter(|_| !state.is_being_deleted(name));
    found.ok_or_else(|| missing_queue(name, state.name()))
}

fn missing_queue(name: &QueueName, here: &MachineName) -> Error {
    let text = if name.as_str().contains("/private/") {
        format!("there is no local queue {name}; for another machine's, write net.msmq://{name}")
    } else {
        let typed = argument(name.as_str());
        format!(
            "there is no queue {name} on {here}; create it there with `waypost queue create {typed}`"
        )
    };
    Error::new(ErrorCode::QueueNotFound, text)
}

/// The path of an existing queue on this machine.
pub(crate) fn local_path(address: &Address, cx: &Cx) -> Result<QueuePath, Error> {
    if !is_here(&address.host, cx) {
        let text = format!("{address} is on another machine; run the command there");
        return Err(Error::invalid(text));
    }
    queue(&address.queue.name, cx)?;
    Ok(address.queue.canonical())
}

/// The bytes that the queue's quota still allows, or `None` if it has no quota.
pub(crate) fn quota_left(name: &QueueName, state: &State) -> Option<u64> {
    let left = quota_left_by_messages(name, state)?;
    Some(left.saturating_sub(state.body_files.partial_bytes(name)))
}

/// Like [`quota_left`], as if no transfer were on its way.
pub(crate) fn quota_left_by_messages(name: &QueueName, state: &State) -> Option<u64> {
    let queue = state.queues.get(name)?;
    Some(queue.settings.quota_bytes?.saturating_sub(state.queue_bytes(queue)))
}

/// Checks that a client may move a message to `path`.
pub(crate) fn check_move_target(path: &QueuePath, cx: &Cx) -> Result<(), Error> {
    let Some(subqueue) = &path.subqueue else { return Ok(()) };
    if [Subqueue::journal(), Subqueue::delayed()].contains(subqueue) {
        let text = format!("only the node puts messages in {path}; choose another subqueue");
        return Err(Error::invalid(text));
    }
    let is_new = cx.state().backlog_of(path).is_none();
    if queue(&path.name, cx)?.backlogs.len() > SUBQUEUES && is_new {
        let text = format!("queue {} has {SUBQUEUES} subqueues; use one of them", path.name);
        return Err(Error::invalid(text));
    }
    Ok(())
}
