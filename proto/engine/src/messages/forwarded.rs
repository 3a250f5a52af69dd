//! Storing the messages that another machine forwards, once their batch is admitted.

use bytes::Bytes;
use waypost_api::{
    Class, History, MachineName, Message, Period, Priority, QueueName, QueuePath, Subqueue,
};
use waypost_storage::io::Span;
use waypost_storage::record::Change;
use waypost_storage::record::envelope::Envelope;
use waypost_storage::state::Sender;
use waypost_storage::{ClockShift, InflowId, Origin, TimerTime};

use super::admission::check_sender;
use super::backlogs::{Timing, dead_letter_queue, open_target};
use super::enqueue::{EnvelopeRange, StoredEnvelope, enqueue, enqueue_dead, enqueue_range};
use super::loaded::LoadedMessage;
use super::moves::dead_letter;
use super::receipts::{onward_address, report_arrival, send_own_receipt};
use crate::cx::Cx;
use crate::directory::Target;
use crate::wire::kept::Stretch;

/// Where a batch comes from, and how its timers are read here.
#[derive(Clone, Copy)]
pub(crate) struct BatchSource<'a> {
    pub(crate) peer: &'a MachineName,
    /// This node's timer clock minus the peer's.
    pub(crate) shift: ClockShift,
    /// Set if the peer keeps copies of the messages.
    pub(crate) numbered: Option<Numbered<'a>>,
}

/// Where a batch's messages lay on their sender's lane.
#[derive(Clone, Copy)]
pub(crate) struct Numbered<'a> {
    pub(crate) inflow: InflowId,
    pub(crate) stretches: &'a [Stretch],
}

impl Numbered<'_> {
    /// Each message's origin, and whether it has reached its queue before.
    fn each(self) -> impl Iterator<Item = (Origin, bool)> {
        self.stretches.iter().flat_map(move |stretch| {
            let first = Origin { inflow: self.inflow, position: stretch.first };
            (0..stretch.count).map(move |step| (first.plus(step.into()), stretch.has_reached))
        })
    }
}

impl BatchSource<'_> {
    /// When `timer` runs out for this message, on this node's timer clock.
    fn end_of(self, envelope: &Envelope, timer: Period) -> TimerTime {
        self.shift.apply(envelope.timers_from) + timer
    }

    fn expired_in_transit(self, arrival: Arrival<'_>, clock: TimerTime) -> bool {
        let Arrival { envelope, has_reached, .. } = arrival;
        let Some(properties) = &envelope.properties else { return false };
        let to_reach = properties.time_to_reach_queue.filter(|_| !has_reached);
        let timers = [to_reach, properties.time_to_be_received];
        timers.into_iter().flatten().any(|timer| self.end_of(envelope, timer) <= clock)
    }
}

/// One message of a batch that has been written to the log.
#[derive(Clone, Copy)]
struct Arrival<'a> {
    envelope: &'a Envelope,
    span: Span,
    history: Option<&'a History>,
    origin: Option<Origin>,
    /// It is sent again, so its time to reach the queue no longer counts.
    has_reached: bool,
}

/// Neighbours in a batch that go to one backlog, and can be added with one record.
struct Neighbours {
    priority: Priority,
    timing: Timing,
    span: Span,
    /// The origins of the first, and of the message that would follow the last.
    origins: Option<(Origin, Origin)>,
}

/// This node's number for `peer`. A peer gets its number when it first forwards a batch.
pub(crate) fn sender_number(peer: &MachineName, cx: &mut Cx) -> Sender {
    if let Some(number) = cx.state().derived.sender_numbers.get(peer) {
        return *number;
    }
    cx.storage.record(Change::SenderMet(peer.clone()));
    cx.state().derived.sender_numbers[peer]
}

/// Writes a batch to the log, and adds its messages to `queue`.
///
/// `envelopes` were parsed from `bytes`, and cover them exactly. Each of `histories` has the index
/// of its message. A batch for the system queue holds what the peer returns: dead letters, and
/// receipts that this node is to send on.
pub(crate) fn store_forwarded(
    source: BatchSource<'_>,
    queue: &QueueName,
    bytes: &[u8],
    envelopes: &[Envelope],
    histories: &[(u32, History)],
    cx: &mut Cx,
) {
    let mut at = cx.storage.append_data(|buffer| buffer.extend_from_slice(bytes)).at;
    let mut histories = histories.iter().peekable();
    let mut numbered = source.numbered.into_iter().flat_map(Numbered::each);
    let arrivals = envelopes.iter().zip(0..).map(|(envelope, index)| {
        let span = Span { at, len: envelope.len() as u32 };
        at = span.end();
        let history = histories.next_if(|(of, _)| *of == index).map(|(_, history)| history);
        let (origin, has_reached) = numbered.next().unzip();
        Arrival { envelope, span, history, origin, has_reached: has_reached == Some(true) }
    });
    if queue.is_system() {
        for arrival in arrivals {
            store_returned(source.peer, arrival, cx);
        }
    } else {
        let mut intake = Intake::new(source, queue, cx);
        for arrival in arrivals {
            intake.add(arrival, cx);
        }
        intake.finish(cx);
    }
}

/// Adds one batch's messages to their queue, in order and with as few records as possible.
struct Intake<'a> {
    source: BatchSource<'a>,
    from: Sender,
    target: Target,
    clock: TimerTime,
    /// Whether `;delayed` holds a message. If so, a later message with a delay goes there too, even
    /// if its delay is over, or it would overtake the earlier one.
    others_are_delayed: bool,
    /// The latest messages, which are not yet in their backlog.
    pending: Option<Neighbours>,
    /// The messages that have arrived in time, and whose senders want a receipt for that.
    to_acknowledge: Vec<&'a Envelope>,
}

impl<'a> Intake<'a> {
    fn new(source: BatchSource<'a>, queue: &QueueName, cx: &mut Cx) -> Self {
        let delayed = QueuePath { name: queue.clone(), subqueue: Some(Subqueue::delayed()) };
        Self {
            source,
            from: sender_number(source.peer, cx),
            target: Target::Queue(queue.clone()),
            clock: cx.storage.clock(),
            others_are_delayed: cx.state().backlog_at(&delayed).is_some_and(|held| held.count > 0),
            pending: None,
            to_acknowledge: Vec::new(),
        }
    }

    fn add(&mut self, arrival: Arrival<'a>, cx: &mut Cx) {
        let Arrival { envelope, span, history, origin, has_reached } = arrival;
        let priority = envelope.properties().priority;
        let timing = self.timing_of(envelope);
        let has_expired = self.source.expired_in_transit(arrival, self.clock);
        if envelope.properties().receipts.arrived && !has_expired {
            self.to_acknowledge.push(envelope);
        }
        if history.is_none() && !has_expired {
            match &mut self.pending {
                Some(pending)
                    if pending.priority == priority
                        && pending.timing == timing
                        && pending.origins.map(|(_, next)| next) == origin =>
                {
                    pending.span.len += span.len;
                    pending.origins = pending.origins.map(|(first, next)| (first, next.plus(1)));
                }
                _ => {
                    self.flush(cx);
                    let origins = origin.map(|first| (first, first.plus(1)));
                    self.pending = Some(Neighbours { priority, timing, span, origins });
                }
            }
            return;
        }
        self.flush(cx);
        let backlog = open_target(&self.target, priority, timing, cx);
        let stored =
            StoredEnvelope { envelope, span, from: self.from, shift: self.source.shift, origin };
        let history = history.cloned().unwrap_or_default();
        let position = enqueue(backlog, stored, &history, cx);
        if has_expired {
            // The message dies like any other in its queue, so it returns to its sender.
            let entry = cx.state().backlogs[&backlog].entry(position);
            let entry = entry.expect("the entry was added just now").clone();
            let message = entry.extra().watched.then(|| (envelope.id, read_back(arrival, cx)));
            let why = format!(
                "its time ran out on the way from {} to {}",
                self.source.peer,
                cx.state().name()
            );
            let message = LoadedMessage { backlog, entry, history, message };
            let class = if has_reached { Class::ReceiveTimeout } else { Class::ReachQueueTimeout };
            dead_letter(message, class, &why, cx);
        }
    }

    fn timing_of(&mut self, envelope: &Envelope) -> Timing {
        let Some(delay) = envelope.properties().delay else { return Timing::Immediate };
        self.others_are_delayed |= self.source.end_of(envelope, delay) > self.clock;
        if self.others_are_delayed { Timing::Delayed } else { Timing::Immediate }
    }

    fn flush(&mut self, cx: &mut Cx) {
        let Some(Neighbours { priority, timing, span, origins }) = self.pending.take() else {
            return;
        };
        let backlog = open_target(&self.target, priority, timing, cx);
        let (shift, origin) = (self.source.shift, origins.map(|(first, _)| first));
        let range = EnvelopeRange {
            span,
            priority,
            from: self.from,
            shift,
            transaction_start: None,
            origin,
        };
        enqueue_range(backlog, range, cx);
    }

    /// Adds the last messages, and then sends the arrival receipts for the whole batch.
    fn finish(mut self, cx: &mut Cx) {
        self.flush(cx);
        for envelope in self.to_acknowledge {
            // An arrival receipt does not repeat the body.
            let message = Message { properties: envelope.properties.clone(), body: Bytes::new() };
            report_arrival(envelope.id, &message, self.from, cx);
        }
    }
}

/// The message of an arrival, whose batch is still in the log's open frame.
fn read_back(arrival: Arrival<'_>, cx: &Cx) -> Message {
    let bytes = cx.storage.open_frame_bytes(arrival.span);
    let body = Bytes::copy_from_slice(&bytes[arrival.envelope.body.clone()]);
    Message { properties: arrival.envelope.properties.clone(), body }
}

/// Stores a dead letter that `peer` returns, or sends on a receipt that it returns.
fn store_returned(peer: &MachineName, arrival: Arrival<'_>, cx: &mut Cx) {
    let Arrival { envelope, span, history, .. } = arrival;
    let mut stored = StoredEnvelope::local(envelope, span);
    if let Some(admin_queue) = onward_address(peer, envelope, history, cx.state()) {
        return send_own_receipt(stored, &admin_queue, cx);
    }
    let chosen = envelope.properties().dead_letter_queue.clone();
    let chosen = chosen.filter(|queue| check_sender(peer, queue, cx).is_ok());
    let size = u64::from(span.len) + envelope.file.map_or(0, |file| file.content.len);
    let backlog = dead_letter_queue(chosen, size, cx);
    let is_system = cx.state().backlogs[&backlog].path().is_some_and(|path| path.name.is_system());
    if !is_system {
        // In a private queue `from` names the peer, so that it cannot pass a message off as local.
        stored.from = sender_number(peer, cx);
    }
    enqueue_dead(backlog, stored, history.unwrap_or(&History::default()), cx);
}
