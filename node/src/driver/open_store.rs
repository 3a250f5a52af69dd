//! Opening the store for one engine.

use std::sync::Arc;

use tokio::sync::mpsc;
use waypost_storage::Recovered;

use super::report::Report;
use crate::folder::Folder;
use crate::store::{Store, StoreOptions};
use crate::tasks::blocking;
use crate::{NodeError, trust};

/// A store that has been recovered, and where its answers will come.
pub(crate) struct OpenStore {
    pub(super) store: Store,
    pub(crate) recovered: Recovered,
    pub(super) seed: u64,
    pub(super) reports: mpsc::UnboundedSender<Report>,
    pub(super) inbox: mpsc::UnboundedReceiver<Report>,
}

impl OpenStore {
    pub(crate) async fn open(
        folder: Arc<Folder>,
        options: StoreOptions,
    ) -> Result<Self, NodeError> {
        let seed = u64::from_le_bytes(trust::random()?);
        let (reports, inbox) = mpsc::unbounded_channel();
        let sender = reports.clone();
        let report = move |event| drop(sender.send(Report::Store(event)));
        let (store, recovered) = blocking(move || {
            // Opening the store again after a failure must not make a new one for a deleted one.
            folder.placement.check()?;
            let opened = Store::open(folder.path(), options, report)?;
            folder.placement.note(folder.path()).map(|()| opened)
        })
        .await?;
        Ok(Self { store, recovered, seed, reports, inbox })
    }
}
