//! The listing of outgoing lanes, and the problems that the status shows for them.

use std::collections::BTreeMap;

use waypost_api::{
    Caller, Host, LaneState, LaneView, Outgoing, Pause, PauseScope, Period, Problem, Timestamp,
    TransferProgress, WaitReason,
};
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;

use super::reasons::{pause_over, wait_reason};
use crate::cx::Cx;
use crate::links::Links;
use crate::senders::Senders;
use crate::{access, directory};

/// The lanes that `outgoing` names, in rising order.
pub(crate) fn lanes_of(outgoing: &Outgoing, cx: &Cx) -> Vec<BacklogId> {
    let host = directory::lane_host(&outgoing.host, cx);
    let mut lanes = cx.state().lanes_to(&host, outgoing.queue.as_ref());
    lanes.sort_unstable();
    lanes
}

pub(super) fn lane_view(lane: BacklogId, senders: &Senders, links: &Links, cx: &Cx) -> LaneView {
    let state = cx.state();
    let key = directory::lane_key(lane, state);
    let backlog = &state.backlogs[&lane];
    let activity = senders.activity(lane);
    let reason = wait_reason(lane, senders, links, cx);
    let unlinked = directory::member(&key.host, cx).filter(|peer| links.link_to(peer).is_none());
    let since = if matches!(reason, WaitReason::Paused(_)) {
        senders.pause_times().since(&state.paused, &key.host, &key.queue)
    } else {
        unlinked.as_ref().map_or(activity.since, |peer| links.since(peer)).or(backlog.oldest())
    };
    let dialled = unlinked.filter(|_| directory::wants_to_send(lane, state));
    LaneView {
        to: key.address(),
        priority: key.priority,
        messages: backlog.count,
        bytes: backlog.bytes,
        oldest_at: backlog.oldest(),
        state: reason.state(),
        reason: reason.to_string(),
        since,
        next_try: dialled.and_then(|peer| links.next_dial(&peer, Some(lane), cx)),
        last_progress: activity.last_progress,
        delivered_total: activity.delivered_total,
        last_given_up: activity.last_given_up,
    }
}

/// Every lane that `outgoing` names, idle ones included.
pub(crate) fn show(
    outgoing: &Outgoing,
    senders: &Senders,
    links: &Links,
    cx: &Cx,
) -> Vec<LaneView> {
    let lanes = lanes_of(outgoing, cx).into_iter();
    lanes.map(|lane| lane_view(lane, senders, links, cx)).collect()
}

/// The lanes that `caller` may see and that hold messages, have unfinished ones, are paused, or have
/// been used in this run. Each comes with the kind of its reason to wait, and the progress of its transfer.
pub(crate) fn list(
    caller: &Caller,
    senders: &Senders,
    links: &Links,
    cx: &Cx,
) -> Vec<(LaneView, String, Option<TransferProgress>)> {
    let state = cx.state();
    let mut lanes: Vec<BacklogId> = state.progress.keys().copied().collect();
    lanes.retain(|lane| access::may_see(caller, &directory::lane_key(*lane, state).queue, state));
    lanes.sort_by_cached_key(|lane| (directory::lane_key(*lane, state), *lane));
    let mut listed = Vec::new();
    for lane in lanes {
        let view = lane_view(lane, senders, links, cx);
        let was_used = view.delivered_total > 0 || view.last_given_up.is_some();
        if view.state != LaneState::Idle || was_used || state.has_unfinished(lane) {
            let kind = wait_reason(lane, senders, links, cx).kind();
            listed.push((view, kind.into(), senders.activity(lane).transfer));
        }
    }
    listed
}

/// The messages that one cause holds up.
#[derive(Default)]
struct HeldUp {
    messages: u64,
    oldest: Option<Timestamp>,
    last_delivery: Option<Timestamp>,
}

/// One problem for each cause that holds messages up, and for each pause that would.
///
/// Outages are normal, so a machine that cannot be reached is a problem only once a message has
/// waited for as long as that machine may be away.
pub(crate) fn problems(senders: &Senders, links: &Links, cx: &Cx) -> Vec<Problem> {
    let state = cx.state();
    let mut causes: BTreeMap<(Host, WaitReason), HeldUp> = BTreeMap::new();
    for lane in state.progress.keys().copied() {
        let backlog = &state.backlogs[&lane];
        let reason = wait_reason(lane, senders, links, cx);
        if backlog.count == 0 || !reason.state().is_blocked() {
            continue;
        }
        let host = directory::lane_key(lane, state).host.clone();
        let held_up = causes.entry((host, reason)).or_default();
        held_up.messages += backlog.count;
        held_up.oldest = held_up.oldest.into_iter().chain(backlog.oldest()).min();
        held_up.last_delivery = held_up.last_delivery.max(senders.activity(lane).last_progress);
    }
    let ago = |then: Timestamp| Period::seconds(cx.env.now.wall.0.saturating_sub(then.0) / 1000);
    causes.retain(|(host, reason), held_up| {
        let expected = directory::member(host, cx).map(|it| directory::expected_within(&it, state));
        reason.state() != LaneState::Unreachable || held_up.oldest.map(ago) >= expected
    });
    let waiting = causes.into_iter().map(|((host, reason), held_up)| Problem::Waiting {
        host,
        messages: held_up.messages,
        oldest: held_up.oldest.map_or(Period::ZERO, ago),
        last_delivery: held_up.last_delivery.map(ago),
        reason,
    });
    pauses_without_messages(state).map(Problem::Paused).chain(waiting).collect()
}

/// A pause that holds messages up is shown as their reason to wait instead.
fn pauses_without_messages(state: &State) -> impl Iterator<Item = Pause> {
    let unused = state.paused.iter().filter(|(host, queue)| {
        state.lanes_to(host, queue.as_ref()).iter().all(|lane| state.backlogs[lane].count == 0)
    });
    unused.map(|(host, queue)| match queue {
        Some(queue) => Pause { host: host.clone(), scope: PauseScope::Queue(queue.clone()) },
        None => pause_over(host, None, state),
    })
}
