//! Creating, changing and deleting queues, and their contracts.

use waypost_api::{
    Error, ErrorCode, QueueName, QueuePath, QueueSettings, Reply, Setting, Subqueue, limits,
};
use waypost_storage::record::Change;

use super::consumption::ConsumptionTable;
use super::wait_list::WaitList;
use super::wakeups;
use crate::cx::{Cx, Event, Task};
use crate::directory;

/// What creating a queue does if the queue exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfExists {
    /// Fail with [`ErrorCode::QueueExists`].
    Refuse,
    /// Succeed, and leave the queue as it is.
    Keep,
}

/// How the removal of a closed queue's messages has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deletion {
    /// The queue is empty, and is deleted.
    Emptied,
    /// Messages are left, so the queue opens again.
    Failed,
}

/// Gives the queues in the node's settings file their declared settings.
pub(super) fn declare_queues(waiters: &mut WaitList, cx: &mut Cx) {
    for (name, settings) in cx.env.config.queues.clone() {
        if cx.state().queues.get(&name).is_some_and(|queue| *queue.settings != settings) {
            tracing::warn!("queue {name} had other settings, and now gets those of waypost.toml");
        }
        if let Err(error) = store_settings(&name, &settings, waiters, cx) {
            tracing::error!("queue {name} in the settings is left out: {error}");
        }
    }
}

pub(super) fn create_queue(
    name: &QueueName,
    settings: &QueueSettings,
    if_exists: IfExists,
    waiters: &mut WaitList,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    if name.is_system() {
        return Err(Error::invalid(format!("queue {name} is the node's own; choose another name")));
    }
    if cx.state().is_being_deleted(name) {
        return Err(Error::invalid(format!("queue {name} is being deleted; try again")));
    }
    if cx.state().queues.contains_key(name) {
        if if_exists == IfExists::Keep {
            return Ok(Reply::Count(0));
        }
        let text = format!(
            "queue {name} exists; change it with `waypost queue set`, or pass --if-missing"
        );
        return Err(Error::new(ErrorCode::QueueExists, text));
    }
    // A caller that would take the queue as it is also takes it as it is declared.
    let settings = match cx.env.config.queues.get(name) {
        Some(declared) if if_exists == IfExists::Keep => declared.clone(),
        _ => settings.clone(),
    };
    store_settings(name, &settings, waiters, cx)?;
    Ok(Reply::Count(1))
}

pub(super) fn set_queue(
    name: &QueueName,
    settings: &QueueSettings,
    waiters: &mut WaitList,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    directory::queue(name, cx)?;
    store_settings(name, settings, waiters, cx)?;
    Ok(Reply::Done)
}

pub(super) fn change_queue(
    name: &QueueName,
    changes: &[Setting],
    waiters: &mut WaitList,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    let present = &*directory::queue(name, cx)?.settings;
    let wanted = present.clone().with(changes);
    let differs = wanted != *present;
    store_settings(name, &wanted, waiters, cx)?;
    Ok(Reply::Count(differs.into()))
}

fn store_settings(
    name: &QueueName,
    settings: &QueueSettings,
    waiters: &mut WaitList,
    cx: &mut Cx,
) -> Result<(), Error> {
    settings.check()?;
    if cx.env.config.queues.get(name).is_some_and(|declared| declared != settings) {
        return Err(directory::refuse_declared(format!("queue {name}")));
    }
    if name.is_system() && settings.quota_bytes.is_some() {
        return Err(Error::invalid(
            "dead letters must always find room, so the system queues take no quota",
        ));
    }
    if cx.state().queues.get(name).is_none_or(|queue| *queue.settings != *settings) {
        cx.storage.record(Change::QueueSet { name: name.clone(), settings: settings.clone() });
        wake_waiters_and_journal(name, waiters, cx);
        cx.env.emit(Event::QueueChanged(name.clone()));
    }
    Ok(())
}

/// Waiters may have lost a right or their queue, and the journal may have new limits.
fn wake_waiters_and_journal(name: &QueueName, waiters: &mut WaitList, cx: &mut Cx) {
    wakeups::for_whole_queue(waiters, name, cx);
    let journal = QueuePath::from(name.clone()).sibling(Subqueue::journal());
    if let Some(journal) = cx.state().backlog_of(&journal) {
        cx.env.schedule.now(Task::Journal(journal));
    }
}

/// Makes a queue without leases count as missing, so that its waiters are refused.
pub(super) fn begin_deleting(name: &QueueName, waiters: &mut WaitList, cx: &mut Cx) {
    cx.storage.begin_deleting(name);
    wake_waiters_and_journal(name, waiters, cx);
}

pub(super) fn end_deleting(
    name: &QueueName,
    deletion: Deletion,
    consumption: &mut ConsumptionTable,
    cx: &mut Cx,
) {
    cx.storage.end_deleting(name);
    if deletion == Deletion::Emptied {
        for backlog in cx.state().queues[name].backlogs.values() {
            consumption.forget(*backlog);
        }
        cx.storage.record(Change::QueueDeleted(name.clone()));
    }
    cx.env.emit(Event::QueueChanged(name.clone()));
}

/// Stores the description of the service that consumes `queue`.
pub(crate) fn publish_contract(
    queue: &QueueName,
    contract: &str,
    cx: &mut Cx,
) -> Result<Reply, Error> {
    if contract.len() > limits::CONTRACT_BYTES {
        let text = format!("a contract has at most {} bytes", limits::CONTRACT_BYTES);
        return Err(Error::new(ErrorCode::TooLarge, text));
    }
    if directory::queue(queue, cx)?.contract.as_deref() != Some(contract) {
        cx.storage.record(Change::Contract { queue: queue.clone(), contract: contract.into() });
    }
    Ok(Reply::Done)
}

/// The contract that was last published on `queue`.
pub(crate) fn contract(queue: &QueueName, cx: &Cx) -> Result<String, Error> {
    directory::queue(queue, cx)?.contract.clone().ok_or_else(|| {
        let text = format!(
            "no service has published a contract on queue {queue} of {}; start its host once",
            cx.state().name()
        );
        Error::new(ErrorCode::NotFound, text)
    })
}
