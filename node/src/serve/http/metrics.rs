//! The metrics, all made from the engine's views at the moment of a scrape.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use waypost_api::{
    Address, KeptView, LaneView, LinkView, MachineView, PeerView, Priority, QueueView, StatusView,
    SubqueueView, Timestamp,
};

use super::series_limit::LeftOut;

#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) status: StatusView,
    pub(super) problem_counts: BTreeMap<String, u64>,
    pub(super) kept: Vec<KeptView>,
    pub(super) queues: Vec<QueueView>,
    pub(super) lanes: Vec<LaneView>,
    pub(super) peers: Vec<(PeerView, LinkView)>,
    pub(super) fleet: Vec<MachineView>,
    /// By the prefix of the metrics that they are left out of.
    pub(super) left_out: [(&'static str, LeftOut); 3],
}

/// Name, help, type, and how to read it off a thing at a moment.
type Metric<T> = (&'static str, &'static str, MetricType, fn(&T, Timestamp) -> u64);
/// Names cannot hold the quote, backslash or newline that a label's value would have to escape.
type Labels = Vec<(&'static str, String)>;

fn age(since: Option<Timestamp>, now: Timestamp) -> u64 {
    since.map_or(0, |since| now.0.saturating_sub(since.0) / 1000)
}

#[rustfmt::skip]
const NODE: &[Metric<StatusView>] = &[
    ("start_time_seconds", "When the node started", Gauge, |it, _| it.started_at.0 / 1000),
    ("problems", "What holds messages up, or needs a person", Gauge, |it, _| it.problems.len() as u64),
    ("incidents", "Incidents that are not dismissed", Gauge, |it, _| it.incidents.len() as u64),
    ("dead_letters", "Messages in the dead-letter queue", Gauge, |it, _| it.dead_letters),
    ("stored_bytes", "Of all stored messages", Gauge, |it, _| it.message_bytes),
    ("disk_bytes", "Of the log with its body files", Gauge, |it, _| it.disk_bytes),
    ("clients", "Connected programs", Gauge, |it, _| it.clients),
    ("messages_sent", "Accepted from programs", Counter, |it, _| it.totals.sent),
    ("messages_forwarded", "Acknowledged by other machines", Counter, |it, _| it.totals.forwarded),
    ("messages_arrived", "Stored for other machines", Counter, |it, _| it.totals.arrived),
    ("messages_settled", "Completed by consumers", Counter, |it, _| it.totals.settled),
    ("messages_failed", "Failed attempts", Counter, |it, _| it.totals.failed),
    ("messages_poisoned", "Moved to a poison subqueue", Counter, |it, _| it.totals.poisoned),
    ("messages_dead_lettered", "Made dead letters", Counter, |it, _| it.totals.dead_lettered),
    ("messages_discarded", "Purged, deleted or dropped", Counter, |it, _| it.totals.discarded),
];

#[rustfmt::skip]
const QUEUE: &[Metric<QueueView>] = &[
    ("queue_messages", "In the queue itself", Gauge, |it, _| it.messages),
    ("queue_leased_messages", "Held by consumers", Gauge, |it, _| it.leased),
    ("queue_poison_messages", "In its poison subqueue", Gauge, |it, _| it.poison),
    ("queue_bytes", "What counts against its quota", Gauge, |it, _| it.bytes),
    ("queue_quota_bytes", "Its quota, or 0", Gauge, |it, _| it.settings.quota_bytes.unwrap_or(0)),
    ("queue_oldest_age_seconds", "Of its oldest message", Gauge, |it, now| age(it.oldest_at, now)),
    ("queue_waiting_consumers", "Receives that wait", Gauge, |it, _| it.waiting_consumers.into()),
    ("queue_faulted", "1 if a failed message stops it", Gauge, |it, _| it.faulted.into()),
    ("queue_arrived", "Messages that came in", Counter, |it, _| it.arrived_total),
    ("queue_settled", "Messages that were completed", Counter, |it, _| it.settled_total),
];

const PROBLEM_KIND: &[Metric<u64>] =
    &[("problems_of_kind", "For each kind that there is now", Gauge, |count, _| *count)];

#[rustfmt::skip]
const LEFT_OUT: &[Metric<LeftOut>] = &[
    ("left_out_queues", "Beyond the scrape's limit, and so without series", Gauge, |it, _| it.count),
    ("left_out_messages", "In those queues", Gauge, |it, _| it.messages),
];

const SUBQUEUE: &[Metric<SubqueueView>] =
    &[("subqueue_messages", "In a subqueue that is not empty", Gauge, |it, _| it.messages)];

#[rustfmt::skip]
const LANE: &[Metric<LaneView>] = &[
    ("outgoing_messages", "Messages that wait", Gauge, |it, _| it.messages),
    ("outgoing_bytes", "Of the messages that wait", Gauge, |it, _| it.bytes),
    ("outgoing_oldest_age_seconds", "Of the oldest", Gauge, |it, now| age(it.oldest_at, now)),
    ("outgoing_blocked", "1 if something keeps them back", Gauge, |it, _| it.state.is_blocked().into()),
    ("outgoing_delivered", "Messages that were acknowledged", Counter, |it, _| it.delivered_total),
];

#[rustfmt::skip]
const KEPT: &[Metric<KeptView>] = &[
    ("kept_messages", "Stored by the other machine and unfinished, with a copy here", Gauge, |it, _| it.kept),
    ("kept_bytes", "What those copies count against keep_size", Gauge, |it, _| it.kept_bytes),
    ("kept_oldest_age_seconds", "Of the oldest copy", Gauge, |it, now| age(it.oldest_kept_at, now)),
    ("unprotected_messages", "Unfinished, without a copy here", Gauge, |it, _| it.unprotected),
    ("copies_given_up", "Copies that were given up or not made", Counter, |it, _| it.unprotected_total),
    ("copies_resent", "Copies sent because the other machine had lost the message", Counter, |it, _| it.resent_total),
    ("messages_lost", "Unprotected messages that the other machine has lost", Counter, |it, _| it.lost_total),
];

const LANE_STATE: &[Metric<LaneView>] = &[("outgoing_state", "1 for its state", Gauge, |_, _| 1)];

#[rustfmt::skip]
const PEER: &[Metric<(PeerView, LinkView)>] = &[
    ("peer_up", "1 while there is a link", Gauge, |(it, _), _| it.transport.is_some().into()),
    ("peer_sent_bytes", "Sent over the network", Counter, |(_, it), _| it.sent_bytes),
    ("peer_received_bytes", "Received over the network", Counter, |(_, it), _| it.received_bytes),
];

#[rustfmt::skip]
const MEMBER: &[Metric<MachineView>] = &[
    ("fleet_linked", "1 while the member has a link", Gauge, |it, _| it.linked.into()),
    ("fleet_expected_seconds", "How long it may be without one", Gauge, |it, _| it.expected_within.0 / 1000),
];

#[rustfmt::skip]
const MEMBER_SEEN: &[Metric<MachineView>] =
    &[("fleet_silent_seconds", "Since it last had a link", Gauge, |it, now| age(it.last_seen, now))];

#[rustfmt::skip]
const MEMBER_REPORT: &[Metric<MachineView>] = &[
    ("fleet_queued_messages", "In its queues", Gauge, |it, _| it.queued.unwrap_or(0)),
    ("fleet_outgoing_messages", "That wait on it", Gauge, |it, _| it.outgoing.unwrap_or(0)),
    ("fleet_outgoing_oldest_age_seconds", "Of the oldest", Gauge, |it, now| age(it.oldest_outgoing_at, now)),
    ("fleet_poison_messages", "In its poison subqueues", Gauge, |it, _| it.poison.unwrap_or(0)),
    ("fleet_dead_letters", "In its dead-letter queue", Gauge, |it, _| it.dead_letters.unwrap_or(0)),
    ("fleet_stored_bytes", "Of all its messages", Gauge, |it, _| it.message_bytes.unwrap_or(0)),
];

#[rustfmt::skip]
const MEMBER_DISK: &[Metric<MachineView>] =
    &[("fleet_free_disk_bytes", "On its volume", Gauge, |it, _| it.free_disk_bytes.unwrap_or(0))];

const MEMBER_PROBLEM: &[Metric<MachineView>] =
    &[("fleet_problem", "1 for each kind that it has", Gauge, |_, _| 1)];

fn lane_labels(lane: &LaneView) -> Labels {
    destination_labels(&lane.to, lane.priority)
}

fn destination_labels(to: &Address, priority: Priority) -> Labels {
    vec![
        ("host", to.host.to_string()),
        ("queue", to.queue.to_string()),
        ("priority", priority.get().to_string()),
    ]
}

impl Snapshot {
    pub(super) fn into_text(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("waypost");
        let mut text = String::new();
        registry.register_collector(Box::new(self));
        text::encode(&mut text, &registry).map(|()| text)
    }

    fn write<'a, T: 'a>(
        &self,
        encoder: &mut DescriptorEncoder<'_>,
        metrics: &[Metric<T>],
        things: impl Iterator<Item = (&'a T, Labels)>,
    ) -> fmt::Result {
        let things: Vec<_> = things.collect();
        for (name, help, kind, read) in metrics {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (thing, labels) in &things {
                let mut series = family.encode_family(labels)?;
                let value = read(thing, self.status.now);
                match kind {
                    Counter => series.encode_counter::<Labels, _, u64>(&value, None)?,
                    _ => series.encode_gauge(&(value as f64))?,
                }
            }
        }
        Ok(())
    }

    /// A figure that a member has not reported has no series.
    fn write_fleet(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let named = |machine: &MachineView| ("member", machine.name.to_string());
        let those = |has_figure: fn(&MachineView) -> bool| {
            let machines = self.fleet.iter().filter(move |machine| has_figure(machine));
            machines.map(move |machine| (machine, vec![named(machine)]))
        };
        self.write(encoder, MEMBER, those(|_| true))?;
        self.write(encoder, MEMBER_SEEN, those(|it| it.last_seen.is_some()))?;
        self.write(encoder, MEMBER_REPORT, those(|it| it.reported_at.is_some()))?;
        self.write(encoder, MEMBER_DISK, those(|it| it.free_disk_bytes.is_some()))?;
        let problems = self.fleet.iter().flat_map(|machine| {
            let labels = move |kind: &String| vec![named(machine), ("kind", kind.clone())];
            machine.problems.iter().map(move |kind| (machine, labels(kind)))
        });
        self.write(encoder, MEMBER_PROBLEM, problems)
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Self { status, problem_counts, kept, queues, lanes, peers, .. } = self;
        let encoder = &mut encoder;
        let named = |queue: &QueueView| ("queue", queue.name.to_string());
        let node = (status, vec![("machine", status.name.to_string())]);
        self.write(encoder, NODE, [node].into_iter())?;
        let kinds =
            problem_counts.iter().map(|(kind, count)| (count, vec![("kind", kind.clone())]));
        self.write(encoder, PROBLEM_KIND, kinds)?;
        let left_out = self.left_out.iter().map(|(of, it)| (it, vec![("of", (*of).to_owned())]));
        self.write(encoder, LEFT_OUT, left_out)?;
        let private = queues.iter().filter(|queue| !queue.name.is_system());
        self.write(encoder, QUEUE, private.map(|queue| (queue, vec![named(queue)])))?;
        let subqueues = queues.iter().flat_map(|queue| {
            let labels = |it: &SubqueueView| vec![named(queue), ("subqueue", it.name.to_string())];
            queue.subqueues.iter().map(move |subqueue| (subqueue, labels(subqueue)))
        });
        self.write(encoder, SUBQUEUE, subqueues)?;
        self.write(encoder, LANE, lanes.iter().map(|lane| (lane, lane_labels(lane))))?;
        let kept = kept.iter().map(|it| (it, destination_labels(&it.to, it.priority)));
        self.write(encoder, KEPT, kept)?;
        let states = lanes.iter().map(|lane| {
            let state = serde_json::json!(lane.state).as_str().unwrap_or_default().to_owned();
            (lane, [lane_labels(lane), vec![("state", state)]].concat())
        });
        self.write(encoder, LANE_STATE, states)?;
        let peers = peers.iter().map(|pair| (pair, vec![("peer", pair.0.name.to_string())]));
        self.write_fleet(encoder)?;
        self.write(encoder, PEER, peers)
    }
}
