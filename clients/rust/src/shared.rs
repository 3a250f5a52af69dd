//! The state that all clones of a client share with their driver task.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use waypost_api::OutageReport;

use crate::Options;
use crate::outbox::Outbox;

pub(crate) struct Shared {
    pub(crate) data: PathBuf,
    pub(crate) options: Options,
    pub(crate) outbox: Mutex<Outbox>,
    /// Tells the driver that the outbox has a new entry.
    pub(crate) work: Notify,
    /// Tells tasks that wait in `Client::ready` that commits were answered.
    pub(crate) room: Notify,
    /// Counts lost connections. A lease ends with the connection that took it.
    pub(crate) generation: AtomicU64,
    pub(crate) calls_made: AtomicU64,
    /// The outages that are reported now, by id. Each new connection reports them again.
    pub(crate) outages: Mutex<BTreeMap<u64, OutageReport>>,
    pub(crate) closing: CancellationToken,
    pub(crate) closed: CancellationToken,
}
