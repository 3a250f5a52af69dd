//! Why outgoing messages wait: the listing, and the problems that the status shows.

use std::collections::BTreeMap;

use waypost_api::{
    Host, LaneState, LaneView, Outgoing, Pause, PauseScope, Period, Problem, QueueName, Timestamp,
    WaitReason,
};
use waypost_storage::backlog::BacklogId;

use super::outbound::Phase;
use crate::engine::Engine;
use crate::io::ClientId;

/// How many messages wait, since when, and when one last left.
type Tally = (u64, Option<Timestamp>, Option<Timestamp>);

impl Engine {
    /// In rising order.
    pub(crate) fn lanes_of(&self, outgoing: &Outgoing) -> Vec<BacklogId> {
        let mut lanes =
            self.state.lanes_to(&self.lane_host(&outgoing.host), outgoing.queue.as_ref());
        lanes.sort_unstable();
        lanes
    }

    pub(crate) fn wait_reason(&self, lane: BacklogId) -> WaitReason {
        let key = self.key_of(lane);
        let host = &key.host;
        if self.is_paused(lane) {
            return WaitReason::Paused(self.pause_over(host, Some(&key.queue)));
        }
        if self.state.backlogs[&lane].count == 0 {
            return WaitReason::Idle;
        }
        let Some(peer) = self.member(host) else {
            return match self.is_here(host) {
                true => WaitReason::HostIsLocal { host: host.clone() },
                false => WaitReason::UnknownHost { host: host.clone() },
            };
        };
        if let Some(reason) = self.why_unlinked(&peer) {
            return reason;
        }
        match (
            self.lanes.outbound.get(&lane).map(|outbound| &outbound.phase),
            self.lane_ahead(lane),
        ) {
            (Some(Phase::Parked(state, text)), _) => {
                WaitReason::Refused { state: *state, text: text.clone() }
            }
            (Some(Phase::Failed(error, _)), _) => {
                WaitReason::Damaged { cause: error.message.clone() }
            }
            (_, Some(ahead)) => self.wait_reason(ahead),
            (_, None) => WaitReason::Sending { peer },
        }
    }

    /// The pause to lift first for a host or a queue that is paused: the host's, if it has one.
    pub(super) fn pause_over(&self, host: &Host, queue: Option<&QueueName>) -> Pause {
        let pauses = self.state.paused.range((host.clone(), None)..);
        let mut pauses = pauses.take_while(|(paused, _)| paused == host);
        let scope = match (pauses.next(), queue) {
            (Some((_, Some(_))), Some(queue)) => PauseScope::Queue(queue.clone()),
            _ if pauses.next().is_some() => PauseScope::HostOverQueues,
            _ => PauseScope::Host,
        };
        Pause { host: host.clone(), scope }
    }

    pub(crate) fn lane_view(&self, lane: BacklogId) -> LaneView {
        let (key, backlog, outbound) =
            (self.key_of(lane), &self.state.backlogs[&lane], self.lanes.outbound.get(&lane));
        let reason = self.wait_reason(lane);
        let (state, reason) = (reason.state(), reason.to_string());
        let down = self.member(&key.host).filter(|peer| self.link_to(peer).is_none());
        let since = match &down {
            Some(peer) => self.peer_since(peer),
            None => outbound.and_then(|outbound| outbound.since),
        };
        let dialled = down.filter(|_| self.wants_to_send(lane));
        let since = match state {
            LaneState::Paused => {
                self.lanes.pause_times.since(&self.state.paused, &key.host, &key.queue)
            }
            _ => since.or(backlog.oldest()),
        };
        LaneView {
            to: key.address(),
            priority: key.priority,
            messages: backlog.count,
            bytes: backlog.bytes,
            oldest_at: backlog.oldest(),
            state,
            reason,
            since,
            next_try: dialled.and_then(|peer| self.next_dial(&peer, Some(lane))),
            last_progress: outbound.and_then(|outbound| outbound.last_progress),
            delivered_total: outbound.map_or(0, |outbound| outbound.delivered_total),
            last_given_up: outbound.and_then(|outbound| outbound.last_given_up),
        }
    }

    fn all_lanes(&self) -> impl Iterator<Item = BacklogId> {
        let mut lanes: Vec<BacklogId> = self.state.progress.keys().copied().collect();
        lanes.sort_by_cached_key(|lane| (self.key_of(*lane), *lane));
        lanes.into_iter()
    }

    /// The lanes that hold messages, are paused, or have been used since the start, each with the
    /// kind of its reason to wait.
    pub(crate) fn list_outgoing(&self, client: ClientId) -> Vec<(LaneView, String)> {
        let seen = self.all_lanes().filter(|lane| self.may_see(client, &self.key_of(*lane).queue));
        let is_news = |(view, _): &(LaneView, String)| {
            view.state != LaneState::Idle
                || view.delivered_total > 0
                || view.last_given_up.is_some()
        };
        let reports = seen.map(|lane| (self.lane_view(lane), self.wait_reason(lane).kind().into()));
        reports.filter(is_news).collect()
    }

    /// One problem for each cause that holds messages up.
    pub(crate) fn lane_problems(&self) -> impl Iterator<Item = Problem> {
        let mut causes: BTreeMap<(Host, WaitReason), Tally> = BTreeMap::new();
        for lane in self.state.progress.keys() {
            let (backlog, reason) = (&self.state.backlogs[lane], self.wait_reason(*lane));
            if backlog.count == 0 || !reason.state().is_blocked() {
                continue;
            }
            let host = self.key_of(*lane).host.clone();
            let (count, oldest, progress) = causes.entry((host, reason)).or_default();
            *count += backlog.count;
            *oldest = oldest.iter().chain(&backlog.oldest()).min().copied();
            let outbound = self.lanes.outbound.get(lane);
            *progress = outbound.and_then(|outbound| outbound.last_progress).max(*progress);
        }
        let is_empty = |(host, queue): &&(Host, Option<QueueName>)| {
            self.state
                .lanes_to(host, queue.as_ref())
                .iter()
                .all(|lane| self.state.backlogs[lane].count == 0)
        };
        let paused = self.state.paused.iter().filter(is_empty).map(|(host, queue)| {
            Problem::Paused(match queue {
                Some(queue) => {
                    Pause { host: host.clone(), scope: PauseScope::Queue(queue.clone()) }
                }
                None => self.pause_over(host, None),
            })
        });
        paused.chain(causes.into_iter().map(|((host, reason), (messages, oldest, progress))| {
            let ago =
                |then: Timestamp| Period::seconds(self.now.wall.0.saturating_sub(then.0) / 1000);
            let oldest = oldest.map_or(Period::ZERO, ago);
            Problem::Waiting { host, messages, oldest, last_delivery: progress.map(ago), reason }
        }))
    }
}
