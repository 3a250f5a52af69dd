//! Storing a lane's batches at its receiver, each together with its mark.

use bytes::Bytes;
use waypost_api::{
    Class, Error, EventKind, History, MachineName, Message, Period, Priority, QueueName, QueuePath,
    Subqueue, limits, wire,
};
use waypost_storage::backlog::{Entry, Stage};
use waypost_storage::io::Span;
use waypost_storage::record::Change;
use waypost_storage::record::envelope::{Envelope, Parser};
use waypost_storage::state::{DelayStart, Fact, Sender};

use super::inbound::old_mark;
use crate::engine::{Engine, Fate, Stall, Step, Subject, Target};
use crate::io::LinkId;
use crate::log::{AfterSync, Purpose};
use crate::wire::link::{Answer, Batch, Frame, Need};

/// Delayed messages may fall due this much late, in order not to overtake those of earlier batches.
const WAVER_MS: i64 = 1000;

/// Where a batch's messages come from, and how their timers are read here.
#[derive(Clone, Copy)]
struct Origin<'a> {
    peer: &'a MachineName,
    from: Sender,
    /// This node's timer clock minus the sender's.
    shift: i64,
}

impl Origin<'_> {
    /// When `timer` runs out for this message, on this node's timer clock.
    fn end_of(self, envelope: &Envelope, timer: Period) -> u64 {
        envelope.timers_from.saturating_add_signed(self.shift).saturating_add(timer.0)
    }

    fn ran_out_in_transit(self, envelope: &Envelope, clock: u64) -> bool {
        let Some(properties) = &envelope.properties else { return false };
        let timers = [properties.time_to_reach_queue, properties.time_to_be_received];
        timers.into_iter().flatten().any(|timer| self.end_of(envelope, timer) <= clock)
    }
}

impl Engine {
    /// Stores a batch whose envelopes are `bytes`. A refusal means that the peer broke the protocol.
    pub(crate) fn on_batch(
        &mut self,
        link: LinkId,
        lane: u32,
        batch: &Batch,
        bytes: &[u8],
    ) -> Step<()> {
        let current = self.inbound(link, lane).filter(|(_, inbound)| {
            inbound.round == batch.round && inbound.parcel_limit().is_some()
        });
        let Some((peer, inbound)) = current else { return Ok(()) };
        let (queue, round) = (inbound.queue.clone(), inbound.round);
        let looked_up = inbound.marks.iter().find(|mark| mark.epoch == batch.mark.epoch).copied();
        if self.tail.is_backed_up() {
            return Err(Stall::Wait);
        }
        let arrivals = check_envelopes(bytes, batch)?;
        let count = arrivals.len() as u64;
        let largest_body =
            arrivals.iter().map(|arrival| arrival.body.len() as u64).max().unwrap_or(0);
        let admitted =
            self.admit(&peer, &queue, Need { bytes: bytes.len() as u64, largest_body })?;

        // Each receipt for a message that has expired on its way repeats the body. If the disk
        // has no room for those, they are dropped and counted.
        if arrivals.iter().any(|arrival| arrival.properties().receipts.not_arrived) {
            _ = Stall::sift(self.room(2 * bytes.len() as u64, Purpose::Exchange))?;
        }

        let from = self.sender_number(&peer);
        let latest =
            self.state.marks.get(&(from, lane)).into_iter().flat_map(|marks| &marks.latest);
        let mark = latest
            .copied()
            .find(|mark| mark.epoch == batch.mark.epoch)
            .or(looked_up)
            .map(|mark| mark.position);
        if !matches!(admitted, Answer::Go { .. })
            || mark != batch.previous
            || mark >= Some(batch.mark.position)
        {
            self.on_close(link, lane);
            self.after_sync(AfterSync::Frame { link, frame: Frame::Reopen { lane, round } });
            return Ok(());
        }
        if queue.is_system() {
            self.take_back_all(&peer, batch, bytes, &arrivals);
        } else {
            let shift =
                self.peers.links[&link].channel.clocks.shift(batch.clock, self.time.clock());
            let shift = self.keep_delays_in_order((from, lane), &arrivals, shift);
            self.store_arrivals(
                Origin { peer: &peer, from, shift },
                &queue,
                batch,
                bytes,
                &arrivals,
            );
        }
        self.totals.arrived += count;
        self.record(Change::Mark { from, lane, mark: batch.mark });
        if let [oldest, rest @ ..] = &self.state.marks[&(from, lane)].latest[..]
            && rest.len() >= self.config.tuning.remembered_epochs
        {
            let oldest = *oldest;
            self.record(Change::Fact {
                key: old_mark(from, lane, oldest.epoch),
                fact: Fact::Mark(oldest),
            });
            self.record(Change::MarkSpilled { from, lane, epoch: oldest.epoch });
        }
        self.end_promise(link, lane);
        if let Some((_, inbound)) = self.inbound(link, lane) {
            inbound.need = Need::default();
        }
        let frame = Frame::Stored { lane, round, credit: self.credit(&queue) };
        self.after_sync(AfterSync::Frame { link, frame });
        Ok(())
    }

    fn sender_number(&mut self, peer: &MachineName) -> Sender {
        if !self.state.derived.sender_numbers.contains_key(peer) {
            self.record(Change::SenderMet(peer.clone()));
        }
        self.state.derived.sender_numbers[peer]
    }

    /// Returns the shift for a batch's timers. The estimate of the sender's clock wavers from batch
    /// to batch, so it is raised where a delay would start before that of an earlier message.
    /// It also does not fall by a little, so that different delays with one end stay in order.
    fn keep_delays_in_order(
        &mut self,
        (from, lane): (Sender, u32),
        arrivals: &[Envelope],
        mut shift: i64,
    ) -> i64 {
        let delayed = arrivals.iter().filter(|envelope| envelope.properties().delay.is_some());
        let mut starts = delayed.map(|envelope| envelope.timers_from);
        let Some(first) = starts.next() else { return shift };
        if let Some(before) = self.state.delay_starts.get(&(from, lane))
            && before.at_sender <= first
        {
            let shift_before = before.here.wrapping_sub(before.at_sender) as i64;
            if (0..=WAVER_MS).contains(&shift_before.saturating_sub(shift)) {
                shift = shift_before;
            }
            shift = shift.max(before.here.wrapping_sub(first) as i64);
        }
        let at_sender = starts.next_back().unwrap_or(first);
        let start = DelayStart { at_sender, here: at_sender.saturating_add_signed(shift) };
        self.record(Change::DelayStart { from, lane, start });
        shift
    }

    /// Writes a batch's envelopes to the log, and yields each with its place there and its history.
    fn write_arrivals<'a>(
        &mut self,
        batch: &'a Batch,
        bytes: &[u8],
        arrivals: &'a [Envelope],
    ) -> impl Iterator<Item = (&'a Envelope, Span, Option<&'a History>)> + use<'a> {
        let mut at = self.tail.data(|buffer, _| buffer.extend_from_slice(bytes)).at;
        let mut histories = batch.histories.iter().peekable();
        arrivals.iter().zip(0..).map(move |(envelope, index)| {
            let span = Span { at, len: envelope.len() as u32 };
            at = span.end();
            let history = histories.next_if(|(of, _)| *of == index).map(|(_, history)| history);
            (envelope, span, history)
        })
    }

    fn store_arrivals(
        &mut self,
        origin: Origin<'_>,
        queue: &QueueName,
        batch: &Batch,
        bytes: &[u8],
        arrivals: &[Envelope],
    ) {
        let (clock, target) = (self.time.clock(), Target::Queue(queue.clone()));
        // A message whose delay is over must not overtake one that is still in `;delayed`.
        let delayed_path = QueuePath { name: queue.clone(), subqueue: Some(Subqueue::delayed()) };
        let mut others_are_delayed =
            self.state.backlog_at(&delayed_path).is_some_and(|backlog| backlog.count > 0);
        // Neighbours of one priority that go to one backlog are added by one change.
        let mut run: Option<((Priority, bool), Span)> = None;
        for (envelope, span, history) in self.write_arrivals(batch, bytes, arrivals) {
            let properties = envelope.properties();
            let is_delayed = properties
                .delay
                .is_some_and(|delay| others_are_delayed || origin.end_of(envelope, delay) > clock);
            others_are_delayed |= is_delayed;
            let kind = (properties.priority, is_delayed);
            let is_late = origin.ran_out_in_transit(envelope, clock);
            if history.is_none() && !is_late {
                match &mut run {
                    Some((of, joined)) if *of == kind => joined.len += span.len,
                    _ => self.add_run(run.replace((kind, span)), &target, origin),
                }
                continue;
            }
            self.add_run(run.take(), &target, origin);
            let backlog = self.open_target(&target, properties.priority, is_delayed);
            let stage = self.state.backlogs[&backlog].stage();
            let history = history.cloned().unwrap_or_default();
            let entry = Entry::new(envelope, span.at, origin.from, stage, origin.shift);
            let mut entry = self.with_history(Entry { arrived: self.now.wall, ..entry }, &history);
            entry.position = self.append_entry(backlog, properties.priority, entry.clone());
            if is_late {
                let message = entry
                    .extra()
                    .watched
                    .then(|| (envelope.id, self.written_message(envelope, span)));
                let why = format!(
                    "its time ran out on the way from {} to {}",
                    origin.peer,
                    self.state.name()
                );
                self.dead_letter(
                    Subject { backlog, entry, history, message },
                    Class::ReachQueueTimeout,
                    &why,
                );
            }
        }
        self.add_run(run, &target, origin);
        let reported = arrivals.iter().filter(|envelope| envelope.properties().receipts.arrived);
        for envelope in reported.filter(|envelope| !origin.ran_out_in_transit(envelope, clock)) {
            let message = &Message { properties: envelope.properties.clone(), body: Bytes::new() };
            let (id, sender) = (envelope.id, origin.from);
            self.report_to_sender(&Fate {
                id,
                message,
                sender,
                class: Class::Arrived,
                outcome_unknown: false,
            });
        }
    }

    /// A message that lies in the open frame, at `span`.
    fn written_message(&self, envelope: &Envelope, span: Span) -> Message {
        let bytes = self.tail.open().get(span).expect("the batch was written just now");
        let body = Bytes::copy_from_slice(&bytes[envelope.body.clone()]);
        Message { properties: envelope.properties.clone(), body }
    }

    fn add_run(
        &mut self,
        run: Option<((Priority, bool), Span)>,
        target: &Target,
        origin: Origin<'_>,
    ) {
        if let Some(((priority, delayed), messages)) = run {
            let backlog = self.open_target(target, priority, delayed);
            let first = self.state.backlogs[&backlog].next_position(priority);
            let Origin { from, shift, .. } = origin;
            self.record(Change::Add { backlog, first, messages, from, shift, unit: None });
        }
    }

    /// Stores what `peer` returns: dead letters, and receipts that this node is to send on.
    fn take_back_all(
        &mut self,
        peer: &MachineName,
        batch: &Batch,
        bytes: &[u8],
        arrivals: &[Envelope],
    ) {
        for (envelope, span, history) in self.write_arrivals(batch, bytes, arrivals) {
            match self.onward_address(peer, envelope, history) {
                Some(admin_queue) => self.send_own_receipt(envelope, span, &admin_queue),
                None => self.take_back(peer, envelope, span, history),
            }
        }
    }

    /// Stores a dead letter that `peer` returns.
    fn take_back(
        &mut self,
        peer: &MachineName,
        envelope: &Envelope,
        span: Span,
        history: Option<&History>,
    ) {
        let chosen = envelope.properties().dead_letter_queue.clone();
        let chosen = chosen.filter(|name| self.is_open_to(name, peer));
        let backlog = self.dead_letter_queue(chosen, span.len.into());
        // In a private queue `from` names the peer, so that it cannot pass a message off as local.
        let is_system =
            self.state.backlogs[&backlog].path().is_some_and(|path| path.name.is_system());
        let from = if is_system { Sender::LOCAL } else { self.sender_number(peer) };
        let mut entry = Entry::new(envelope, span.at, from, Stage::Queued, 0);
        entry.mark_dead();
        let events = history.iter().flat_map(|history| &history.events);
        entry.extra_mut().attempts =
            events.filter(|event| event.kind == EventKind::Failed).count() as u32;
        let entry = self.with_history(
            Entry { arrived: self.now.wall, ..entry },
            history.unwrap_or(&History::default()),
        );
        self.append_entry(backlog, envelope.properties().priority, entry);
    }
}

fn check_envelopes(mut bytes: &[u8], batch: &Batch) -> Result<Vec<Envelope>, Error> {
    let malformed = || wire::malformed("a batch's messages fail their checks");
    let (mut envelopes, mut parser) = (Vec::new(), Parser::default());
    while !bytes.is_empty() {
        let envelope = parser
            .open(bytes)
            .filter(|_| envelopes.len() < limits::COMMIT_MESSAGES)
            .ok_or_else(malformed)?;
        bytes = &bytes[envelope.len()..];
        envelopes.push(envelope);
    }
    let ends_at_mark = envelopes.last().is_some_and(|last| last.id.tag() == batch.mark.tag);
    if ends_at_mark { Ok(envelopes) } else { Err(malformed()) }
}
