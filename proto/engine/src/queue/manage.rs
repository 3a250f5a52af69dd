//! Creating, changing and deleting queues.

use waypost_api::{
    Address, Error, ErrorCode, QueueName, QueuePath, QueueSettings, Reply, Setting, limits,
};
use waypost_storage::record::Change;
use waypost_storage::state::Queue;

use crate::engine::{Engine, Task};

impl Engine {
    pub(crate) fn queue(&self, name: &QueueName) -> Result<&Queue, Error> {
        self.state.queues.get(name).filter(|_| !self.queues.closing.contains(name)).ok_or_else(|| {
            if name.as_str().contains("/private/") {
                let text = format!("there is no local queue {name}; for another machine's, write net.msmq://{name}");
                return Error::new(ErrorCode::QueueNotFound, text);
            }
            let (here, typed) = (self.state.name(), waypost_api::text::argument(name.as_str()));
            let text = format!("there is no queue {name} on {here}; create it there with `waypost queue create {typed}`");
            Error::new(ErrorCode::QueueNotFound, text)
        })
    }

    /// The path of an existing queue on this machine.
    pub(crate) fn local_path(&self, address: &Address) -> Result<QueuePath, Error> {
        if !self.is_here(&address.host) {
            return Err(Error::invalid(format!(
                "{address} is on another machine; run the command there"
            )));
        }
        self.queue(&address.queue.name)?;
        Ok(address.queue.canonical())
    }

    /// `None` if the queue has no quota.
    pub(crate) fn quota_left(&self, name: &QueueName) -> Option<u64> {
        let queue = self.state.queues.get(name)?;
        Some(queue.settings.quota_bytes?.saturating_sub(self.state.queue_bytes(queue)))
    }

    pub(crate) fn declare_queues(&mut self) {
        for (name, settings) in self.config.queues.clone() {
            if self.state.queues.get(&name).is_some_and(|queue| queue.settings != settings) {
                tracing::warn!(
                    "queue {name} had other settings, and now gets those of waypost.toml"
                );
            }
            if let Err(error) = self.store_settings(&name, &settings) {
                tracing::error!("queue {name} in the settings is left out: {error}");
            }
        }
    }

    pub(crate) fn create_queue(
        &mut self,
        name: &QueueName,
        settings: &QueueSettings,
        if_missing: bool,
    ) -> Result<Reply, Error> {
        if name.is_system() || self.queues.closing.contains(name) {
            let cause = if name.is_system() {
                "is the node's own; choose another name"
            } else {
                "is being deleted; try again"
            };
            return Err(Error::invalid(format!("queue {name} {cause}")));
        }
        match (self.state.queues.contains_key(name), if_missing) {
            (false, _) => {
                // A caller that would take the queue as it is also takes it as it is declared.
                let declared = self.config.queues.get(name).filter(|_| if_missing);
                let settings = declared.unwrap_or(settings).clone();
                self.store_settings(name, &settings).map(|()| Reply::Count(1))
            }
            (true, true) => Ok(Reply::Count(0)),
            (true, false) => {
                let text = format!(
                    "queue {name} exists; change it with `waypost queue set`, or pass --if-missing"
                );
                Err(Error::new(ErrorCode::QueueExists, text))
            }
        }
    }

    pub(crate) fn set_queue(
        &mut self,
        name: &QueueName,
        settings: &QueueSettings,
    ) -> Result<Reply, Error> {
        self.queue(name)?;
        self.store_settings(name, settings).map(|()| Reply::Done)
    }

    pub(crate) fn change_queue(
        &mut self,
        name: &QueueName,
        changes: &[Setting],
    ) -> Result<Reply, Error> {
        let present = &self.queue(name)?.settings;
        let wanted = present.clone().with(changes);
        let differs = wanted != *present;
        self.store_settings(name, &wanted).map(|()| Reply::Count(differs.into()))
    }

    fn store_settings(&mut self, name: &QueueName, settings: &QueueSettings) -> Result<(), Error> {
        settings.check()?;
        // The next start would undo the change, and could thereby open a queue that was closed.
        if self.config.queues.get(name).is_some_and(|declared| declared != settings) {
            let text = format!(
                "queue {name} is declared in the node's settings file, waypost.toml; change it \
                 there and restart the node"
            );
            return Err(Error::new(ErrorCode::Forbidden, text));
        }
        if name.is_system() && settings.quota_bytes.is_some() {
            return Err(Error::invalid(
                "dead letters must always find room, so the system queues take no quota",
            ));
        }
        if self.state.queues.get(name).is_none_or(|queue| queue.settings != *settings) {
            self.record(Change::QueueSet { name: name.clone(), settings: settings.clone() });
            self.wake_all_of(name);
            self.queue_may_admit_more(name.clone());
        }
        Ok(())
    }

    fn wake_all_of(&mut self, name: &QueueName) {
        self.wake_waiters_of(name);
        let journal = QueuePath::from(name.clone()).sibling(waypost_api::Subqueue::journal());
        self.state
            .backlog_of(&journal)
            .into_iter()
            .for_each(|journal| self.schedule.now(Task::Journal(journal)));
    }

    /// From now on the queue counts as missing, while its messages are removed.
    pub(crate) fn close_queue(&mut self, name: &QueueName) {
        for backlog in self.state.queues[name].backlogs.values().copied().collect::<Vec<_>>() {
            self.release_leases_of(backlog);
        }
        self.queues.closing.insert(name.clone());
        self.wake_all_of(name);
    }

    pub(crate) fn end_closing(&mut self, name: &QueueName, emptied: bool) {
        self.queues.closing.remove(name);
        if emptied {
            self.state.queues[name]
                .backlogs
                .values()
                .for_each(|backlog| drop(self.queues.serving.swap_remove(backlog)));
            self.record(Change::QueueDeleted(name.clone()));
        }
        self.queue_may_admit_more(name.clone());
    }

    pub(crate) fn publish_contract(
        &mut self,
        queue: &QueueName,
        contract: &str,
    ) -> Result<Reply, Error> {
        if contract.len() > limits::CONTRACT_BYTES {
            return Err(Error::new(
                ErrorCode::TooLarge,
                format!("a contract has at most {} bytes", limits::CONTRACT_BYTES),
            ));
        }
        if self.queue(queue)?.contract.as_deref() != Some(contract) {
            self.record(Change::Contract { queue: queue.clone(), contract: contract.into() });
        }
        Ok(Reply::Done)
    }

    pub(crate) fn contract(&self, queue: &QueueName) -> Result<String, Error> {
        self.queue(queue)?.contract.clone().ok_or_else(|| {
            let text = format!(
                "no service has published a contract on queue {queue} of {}; start its host once",
                self.state.name()
            );
            Error::new(ErrorCode::NotFound, text)
        })
    }
}
