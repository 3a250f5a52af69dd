//! Lanes: the messages for one queue on another machine, at one priority.
//!
//! The sender forwards only what it has synced, and forgets a message only when the receiver has
//! said that it is on disk. The receiver stores each batch together with its mark, so whatever is
//! lost in between, the marks say where to go on.

mod arrivals;
mod batches;
mod doubt;
mod gathering;
mod inbound;
mod marks;
mod outbound;
mod parking;
mod pause_times;
mod slots;
mod steering;
mod view;
mod watchers;

use std::collections::BTreeMap;

pub(crate) use batches::BATCH_OVERHEAD_BYTES;
pub(crate) use inbound::Inbound;
use outbound::Outbound;
use parking::Parking;
use pause_times::PauseTimes;
pub(crate) use slots::Slots;
use watchers::Watcher;

use crate::io::{ClientId, LinkId};
use waypost_storage::Map;
use waypost_storage::backlog::BacklogId;

/// What a restart forgets about the lanes.
#[derive(Default)]
pub(crate) struct Lanes {
    outbound: Map<BacklogId, Outbound>,
    /// Other machines' lanes that have no `Go` yet.
    parking: Parking,
    /// The bytes of announced transfers that other machines may send now.
    promised: BTreeMap<(LinkId, u32), u64>,
    watchers: Vec<Watcher>,
    /// Where the log ended after the latest new receipt route.
    routes_recorded: u64,
    pause_times: PauseTimes,
}

impl Lanes {
    pub(crate) fn drop_watchers(&mut self, client: ClientId) {
        self.watchers.retain(|watcher| watcher.asker.client != client);
    }
}
