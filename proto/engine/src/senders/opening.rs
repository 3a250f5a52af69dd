//! Deciding when a closed lane is opened.
//!
//! A receiver keeps memory for each open lane, and closes a link with too many. And `Open` frames
//! bypass the link's window, so thousands at once would hold up everything behind them. A sender
//! therefore opens lanes a few at a time, and at the limit closes one that is idle or parked.

use waypost_api::Period;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;

use super::lane::Phase;
use super::lanes::Lanes;
use super::peer_links::PeerLinks;
use super::slots::Urgency;
use crate::cx::{Cx, Task};
use crate::directory;
use crate::io::LinkId;

/// How many open lanes one search for a lane to close looks at.
const LANES_PER_SEARCH: usize = 64;
/// The pause after a search that found none.
const SEARCH_INTERVAL: Period = Period(100);

/// Opens a closed lane on `link` now, or puts it in line.
pub(super) fn ask_for_slot(
    lane: BacklogId,
    link: LinkId,
    lanes: &mut Lanes,
    links: &mut PeerLinks,
    cx: &mut Cx,
) {
    let urgency = if lanes.sender(lane).take_has_backed_off() {
        Urgency::WasParked
    } else {
        urgency_by_record(lane, cx.state())
    };
    links.slots(link).expect("the link is up").join_line(lane, urgency);
    fill_slots(link, lanes, links, cx);
}

fn urgency_by_record(lane: BacklogId, state: &State) -> Urgency {
    if state.progress[&lane].acked.is_some() { Urgency::HasDelivered } else { Urgency::New }
}

/// Opens as many of the lanes in line as the link has slots for.
pub(super) fn fill_slots(link: LinkId, lanes: &mut Lanes, links: &mut PeerLinks, cx: &mut Cx) {
    while let Some(slots) = links.slots(link)
        && slots.has_line()
        && slots.may_send_open()
    {
        let is_full = slots.open_count() >= cx.env.config.tuning.open_lanes;
        if is_full && !free_slot(link, lanes, links, cx) {
            cx.env.schedule.at(cx.env.now.steady + SEARCH_INTERVAL, Task::Slots(link));
            return;
        }
        let lane = links.slots(link).and_then(|slots| slots.next_in_line());
        let lane = lane.expect("freeing a slot leaves the line alone");
        // While the lane stood in line, it may have been emptied, paused, or led to another peer.
        let peer = directory::member(&directory::lane_key(lane, cx.state()).host, cx);
        if peer.is_some_and(|peer| links.link_to(&peer) == Some(link))
            && matches!(lanes.sender(lane).phase(), Phase::Closed { .. })
            && lanes.needs_round(lane, link, cx.state())
        {
            lanes.sender(lane).open(link, None, links, cx);
        }
    }
}

/// Closes the oldest lane that is parked or has nothing to send. Returns whether there was one.
fn free_slot(link: LinkId, lanes: &mut Lanes, links: &mut PeerLinks, cx: &mut Cx) -> bool {
    for _ in 0..LANES_PER_SEARCH {
        let slots = links.slots(link).expect("the link is up");
        let Some(lane) = slots.next_to_consider() else { break };
        let sender = lanes.sender(lane);
        if sender.has_batches_in_flight() {
            continue;
        }
        if matches!(sender.phase(), Phase::Parked(..)) {
            let until =
                slots.begin_back_off(urgency_by_record(lane, cx.state()), cx.env.now.steady);
            sender.back_off(until, links, cx);
            return true;
        }
        if !lanes.is_next_to_send(lane, cx.state()) {
            lanes.sender(lane).end_round(links, cx);
            return true;
        }
    }
    false
}
