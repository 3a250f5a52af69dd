//! Recording where receipts may be sent on to.
//!
//! A message can name an administration queue on a third machine. Its receipts may then come back
//! to this node, which sends them on only along a route that it has recorded. So the route must be on
//! disk before the message leaves.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use waypost_api::Address;
use waypost_storage::backlog::PageId;
use waypost_storage::record::Change;
use waypost_storage::state::Sender;
use waypost_storage::{LogOffset, Position, Stall, Step};

use crate::cx::{Cx, Event, Task};
use crate::directory;

/// Knows whether all recorded routes are on disk.
#[derive(Default)]
pub(super) struct ReceiptRoutes {
    /// Where the log ended after the latest new route.
    recorded_through: LogOffset,
}

impl ReceiptRoutes {
    /// Records the routes that the messages at `positions` in a lane's loaded `page` need, and waits
    /// until they are on disk.
    pub(super) fn record(
        &mut self,
        page: PageId,
        positions: RangeInclusive<Position>,
        cx: &mut Cx,
    ) -> Step<()> {
        let admin_queues = remote_admin_queues(page, positions, cx)?;
        if admin_queues.is_empty() {
            return Ok(());
        }
        let (lane, _) = page;
        let host = directory::lane_key(lane, cx.state()).host.clone();
        for admin_queue in admin_queues {
            if !cx.state().receipt_routes.contains(&(host.clone(), admin_queue.clone())) {
                cx.storage.record(Change::ReceiptRoute { host: host.clone(), admin_queue });
                self.recorded_through = cx.storage.head();
                cx.storage.after_sync(Event::Run(Task::Lane(lane)));
            }
        }
        // A route that was already in the state may have been recorded a moment ago by another lane.
        if self.recorded_through > cx.storage.synced() { Err(Stall::Wait) } else { Ok(()) }
    }
}

/// The administration queues on other machines that this node's own messages at `positions` name.
fn remote_admin_queues(
    (lane, key): PageId,
    positions: RangeInclusive<Position>,
    cx: &mut Cx,
) -> Step<BTreeSet<Address>> {
    let mut reader = cx.storage.reader();
    let watched = reader.state.backlogs[&lane].pages[&key]
        .entries_from(*positions.start())
        .take_while(|entry| entry.position <= *positions.end())
        .filter(|entry| entry.extra().watched && entry.from == Sender::LOCAL);
    let mut admin_queues = BTreeSet::new();
    for entry in watched {
        // The batch builder meets a damaged message by itself, and ends the batch before it.
        let Ok((envelope, _)) = Stall::split_refusal(reader.envelope(entry))? else { break };
        admin_queues.extend(envelope.properties().admin_queue.clone());
    }
    admin_queues.retain(|admin_queue| !directory::is_here(&admin_queue.host, cx));
    Ok(admin_queues)
}
