//! Telling a consumer where its messages came from, and which of them can no longer come again.

use waypost_api::{Error, Feed, LeaseId, Origins};
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::{InflowKey, State};
use waypost_storage::{Epoch, Position};

use crate::queues::Queues;

/// The origins of the leased messages, in their order. Refused if any of the leases is lost.
pub(crate) fn of_leases(
    leases: &[LeaseId],
    queues: &Queues,
    state: &State,
) -> Result<Vec<Origins>, Error> {
    let mut all: Vec<Origins> = Vec::new();
    for lease in leases {
        let (backlog, position) = queues.place_of(*lease)?;
        let (feed, Position(position)) = origin_of(backlog, position, state);
        match all.last_mut() {
            Some(last) if last.feed == feed => {
                last.count += 1;
                last.highest = last.highest.max(position);
            }
            _ => all.push(Origins { feed, count: 1, highest: position }),
        }
    }
    Ok(all)
}

fn origin_of(backlog: BacklogId, position: Position, state: &State) -> (Feed, Position) {
    let entry = state.backlogs[&backlog].entry(position).expect("a lease has its entry");
    let kept = entry.origin.and_then(|origin| {
        let InflowKey { from, lane, epoch } = state.inflows.get(origin.inflow)?.key;
        let sender = state.sender_name(from).clone();
        Some((Feed::Lane { sender, lane, epoch: epoch.0 }, origin.position))
    });
    kept.unwrap_or((Feed::Queue { backlog: backlog.0, priority: position.priority() }, position))
}

/// No message of `feed` below this position is delivered again, once `state` is on disk.
pub(crate) fn final_below(feed: &Feed, state: &State) -> Position {
    match *feed {
        Feed::Lane { ref sender, lane, epoch } => {
            let from = state.derived.sender_numbers.get(sender);
            let key = from.map(|from| InflowKey { from: *from, lane, epoch: Epoch(epoch) });
            key.and_then(|key| confirmed_below(key, state)).unwrap_or(Position::MIN)
        }
        Feed::Queue { backlog, priority } => {
            let start = Position::start_of_rank(priority.rank().into());
            let backlog = state.backlogs.get(&BacklogId(backlog));
            let first_page = backlog.and_then(|backlog| backlog.page_from(start));
            first_page.unwrap_or(Position::MAX)
        }
    }
}

/// `None` if the sender has confirmed nothing that concerns this inflow.
fn confirmed_below(key: InflowKey, state: &State) -> Option<Position> {
    let (epoch, below) = *state.inflows.confirmed.get(&(key.from, key.lane))?;
    // An inflow ends only once all of it is finished, and the sender has confirmed that.
    let Some(inflow) = state.inflows.find(key) else { return Some(below) };
    // A sender that was told to forget its copies confirms messages that are still here.
    let first_held = inflow.held.within(Position::MIN..=below).next();
    // A sender that was wiped or restored uses the positions of another epoch again.
    (epoch == key.epoch).then(|| first_held.map_or(below, |held| *held.start()))
}
