//! A lane at its receiver: whether it may send, and storing its batches with their marks.

use bytes::Bytes;
use bytesize::ByteSize;

use crate::api::{EventKind, History, LaneState, limits};
use crate::backlog::{Entry, Stage};
use crate::engine::{Engine, Stall, Step, Target, Task};
use crate::ids::Epoch;
use crate::io::{LinkId, Span};
use crate::log::{AfterSync, Purpose};
use crate::record::Change;
use crate::record::envelope::Envelope;
use crate::state::{Fact, FactKey, Mark, Sender};
use crate::text::argument;
use crate::wire::link::{Answer, Batch, Frame, Need, UNANNOUNCED_BYTES};
use crate::{Class, Error, ErrorCode, MachineName, Priority, QueueName, wire};

/// Announced transfers are gathered in memory. Beyond the first, they share this much.
const PROMISED_BYTES: u64 = 128 << 20;
const LANES_PER_LINK: usize = 100_000;
const ROOM_DELAY_MS: u64 = 10;

pub(crate) struct Inbound {
    round: u32,
    queue: QueueName,
    need: Need,
    /// Those whose marks are still to be looked up.
    epochs: Vec<Epoch>,
    marks: Vec<Mark>,
    said: Option<Answer>,
}

impl Inbound {
    /// The longest parcel that it may send.
    pub(crate) fn parcel_limit(&self) -> Option<u64> {
        matches!(self.said, Some(Answer::Go { .. }))
            .then(|| 2 * self.need.bytes.max(UNANNOUNCED_BYTES))
    }
}

fn wait(state: LaneState, reason: String) -> Answer {
    Answer::Wait { state, reason }
}

fn old_mark(from: Sender, lane: u32, epoch: Epoch) -> FactKey {
    FactKey::of(&("mark", from, lane, epoch))
}

impl Engine {
    pub(crate) fn on_open(
        &mut self,
        link: LinkId,
        lane: u32,
        round: u32,
        queue: QueueName,
        epochs: Vec<Epoch>,
        need: Need,
    ) -> Result<(), Error> {
        self.on_close(link, lane);
        let Some(session) = self.peers.links.get_mut(&link) else { return Ok(()) };
        if session.inbound.len() >= LANES_PER_LINK {
            return Err(Error::new(
                ErrorCode::Protocol,
                format!("over {LANES_PER_LINK} lanes are open"),
            ));
        }
        session
            .inbound
            .insert(lane, Inbound { round, queue, need, epochs, marks: Vec::new(), said: None });
        self.lanes.parked.insert((link, lane));
        if self.answer_lane(link, lane).is_err() {
            self.schedule.now(Task::Parked);
        }
        Ok(())
    }

    pub(crate) fn on_close(&mut self, link: LinkId, lane: u32) {
        if let Some(session) = self.peers.links.get_mut(&link) {
            session.inbound.swap_remove(&lane);
            session.channel.drop_assembly(lane);
        }
        self.lanes.parked.remove(&(link, lane));
        self.end_promise(link, lane);
    }

    fn end_promise(&mut self, link: LinkId, lane: u32) {
        if self.lanes.promised.remove(&(link, lane)).is_some() {
            self.room_may_have_come();
        }
    }

    /// Soon, not now: a consumer frees a little more with each commit.
    pub(crate) fn room_may_have_come(&mut self) {
        if !self.lanes.parked.is_empty() {
            self.schedule.at(
                self.now.steady + ROOM_DELAY_MS + self.lanes.parked.len() as u64 / 50,
                Task::Parked,
            );
        }
    }

    pub(crate) fn answer_parked(&mut self) -> Step<()> {
        let parked: Vec<(LinkId, u32)> = self.lanes.parked.iter().copied().collect();
        // One that has to wait must not hold up the others.
        let mut result = Ok(());
        for (link, lane) in parked {
            result = self.answer_lane(link, lane).and(result);
        }
        result
    }

    fn inbound(&mut self, link: LinkId, lane: u32) -> Option<(MachineName, &mut Inbound)> {
        let session = self.peers.links.get_mut(&link)?;
        Some((session.opened.peer.clone(), session.inbound.get_mut(&lane)?))
    }

    /// Tells a waiting lane its marks and whether it may send, unless it knows already.
    fn answer_lane(&mut self, link: LinkId, lane: u32) -> Step<()> {
        // Without the tables an old mark may be missed, so no answer is given until they are back.
        self.find_marks(link, lane).map_err(|_| Stall::Wait)?;
        let Some((peer, inbound)) = self.inbound(link, lane) else { return Ok(()) };
        let (queue, need) = (inbound.queue.clone(), inbound.need);
        let mut answer = self.admit(&peer, &queue, need)?;
        if matches!(answer, Answer::Go { .. }) && need.bytes > UNANNOUNCED_BYTES {
            let promised: u64 = self.lanes.promised.values().sum();
            if promised > 0 && promised + need.bytes > PROMISED_BYTES {
                answer = wait(
                    LaneState::Sending,
                    format!("{} is taking other large messages first", self.state.name()),
                );
            } else {
                self.lanes.promised.insert((link, lane), need.bytes);
            }
        }
        if !matches!(answer, Answer::Wait { .. }) {
            self.lanes.parked.remove(&(link, lane));
        }
        let Some((_, inbound)) =
            self.inbound(link, lane).filter(|(_, inbound)| inbound.said.as_ref() != Some(&answer))
        else {
            return Ok(());
        };
        inbound.said = Some(answer.clone());
        let frame =
            Frame::Opened { lane, round: inbound.round, marks: inbound.marks.clone(), answer };
        self.after_sync(AfterSync::Frame { link, frame });
        Ok(())
    }

    fn find_marks(&mut self, link: LinkId, lane: u32) -> Step<()> {
        while let Some((peer, Some(epoch))) =
            self.inbound(link, lane).map(|(peer, inbound)| (peer, inbound.epochs.last().copied()))
        {
            let from = self.state.derived.sender_numbers.get(&peer).copied();
            let known = from.and_then(|from| Some((from, self.state.marks.get(&(from, lane))?)));
            let mark = match known.map(|(from, marks)| {
                (from, marks.latest.iter().find(|mark| mark.epoch == epoch).copied(), marks.spilled)
            }) {
                Some((from, None, true)) => match self.fact(&old_mark(from, lane, epoch))? {
                    Some(Fact::Mark(mark)) => Some(mark),
                    _ => None,
                },
                other => other.and_then(|(_, mark, _)| mark),
            };
            if let Some((_, inbound)) = self.inbound(link, lane) {
                inbound.epochs.pop();
                inbound.marks.extend(mark);
            }
        }
        Ok(())
    }

    pub(crate) fn admit(
        &mut self,
        peer: &MachineName,
        name: &QueueName,
        need: Need,
    ) -> Step<Answer> {
        let here = self.state.name().clone();
        let settings = match self.queue(name) {
            Ok(queue) => &queue.settings,
            Err(missing) => return Ok(wait(LaneState::QueueMissing, missing.message)),
        };
        // A dead letter that comes back is taken whatever its size.
        let largest_body = if name.is_system() {
            limits::LARGEST_MESSAGE_BYTES
        } else {
            self.config.max_message_bytes
        };
        let largest_unit =
            settings.quota_bytes.unwrap_or(u64::MAX).min(2 * limits::COMMIT_BYTES as u64);
        let typed = || argument(name.as_str());
        if !settings.allow_send.allows(peer) {
            let reason = format!(
                "{peer} may not send to queue {name} on {here}; there, add it with `waypost queue set {} --allow-send`",
                typed()
            );
            return Ok(wait(LaneState::Forbidden, reason));
        }
        if need.largest_body > largest_body {
            let reason = format!(
                "a message of {} bytes is over {here}'s limit of {}",
                need.largest_body,
                ByteSize(largest_body)
            );
            return Ok(Answer::Never { reason });
        }
        if need.bytes > largest_unit {
            let reason = format!(
                "a message or transaction of {} bytes is over the whole quota of queue {name} on {here}, {}",
                need.bytes,
                ByteSize(largest_unit)
            );
            return Ok(Answer::Never { reason });
        }
        let store_limit = self.config.max_store_bytes.filter(|_| !name.is_system());
        if let Some(limit) = store_limit.filter(|limit| need.bytes > *limit) {
            let reason = format!(
                "a message or transaction of {} bytes is over {here}'s limit for all its messages, {}",
                need.bytes,
                ByteSize(limit)
            );
            return Ok(Answer::Never { reason });
        }
        let is_short = |left: Option<u64>| left.is_some_and(|left| left < need.bytes.max(1));
        if is_short(self.quota_left(name)) {
            let reason = format!(
                "queue {name} on {here} is full; receive from it, or raise its quota there with `waypost queue set {} --quota SIZE`",
                typed()
            );
            return Ok(wait(LaneState::QueueFull, reason));
        }
        if is_short(self.store_left()) {
            return Ok(wait(LaneState::DiskFull, self.store_full().message));
        }
        Ok(match Stall::sift(self.room(need.bytes.max(1), Purpose::Grow))? {
            Ok(()) => Answer::Go { credit: self.credit(name), largest_body },
            Err(full) => wait(LaneState::DiskFull, format!("on {here}, {full}")),
        })
    }

    fn credit(&self, queue: &QueueName) -> u64 {
        let limits = [self.quota_left(queue), self.store_left(), self.disk_left()];
        limits.into_iter().flatten().fold(self.config.tuning.lane_credit, u64::min)
    }

    /// Stores a batch whose envelopes are `bytes`. A refusal means that the peer broke the protocol.
    pub(crate) fn on_batch(
        &mut self,
        link: LinkId,
        lane: u32,
        batch: &Batch,
        bytes: &Bytes,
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
        let largest_body =
            arrivals.iter().map(|arrival| arrival.body.len() as u64).max().unwrap_or(0);
        let admitted =
            self.admit(&peer, &queue, Need { bytes: bytes.len() as u64, largest_body })?;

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
        self.store_arrivals((&peer, from), &queue, batch, bytes, arrivals);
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

    fn store_arrivals(
        &mut self,
        (peer, from): (&MachineName, Sender),
        queue: &QueueName,
        batch: &Batch,
        bytes: &Bytes,
        arrivals: Vec<Envelope>,
    ) {
        let all = self.tail.data(|buffer, _| buffer.extend_from_slice(bytes));
        let (clock, target) = (self.time.clock(), Target::Queue(queue.clone()));
        let shift = clock.wrapping_sub(batch.clock) as i64;
        let kind = |envelope: &Envelope| {
            let properties = envelope.properties();
            let due = properties.delay.map(|delay| envelope.timers_from.saturating_add(delay.0));
            (properties.priority, due.is_some_and(|due| due > batch.clock))
        };
        self.totals.arrived += arrivals.len() as u64;
        let mut histories = batch.histories.iter().peekable();
        let mut run: Option<((Priority, bool), Span)> = None;
        let mut at = all.at;
        for (envelope, index) in arrivals.iter().zip(0..) {
            let span = Span { at, len: envelope.len() as u32 };
            at = span.end();
            let history = histories.next_if(|(of, _)| *of == index).map(|(_, history)| history);
            let is_plain = history.is_none() && !queue.is_system();
            if let Some((_, joined)) =
                run.as_mut().filter(|(of, _)| is_plain && *of == kind(envelope))
            {
                joined.len += span.len;
                continue;
            }
            self.add_run(
                std::mem::replace(&mut run, is_plain.then(|| (kind(envelope), span))),
                &target,
                from,
                shift,
            );
            if queue.is_system() {
                self.take_back(peer, envelope, span, history);
            } else if let Some(history) = history {
                let (priority, delayed) = kind(envelope);
                let backlog = self.open_target(&target, priority, delayed);
                let entry = Entry::new(
                    envelope,
                    span.at,
                    from,
                    self.state.backlogs[&backlog].stage(),
                    shift,
                );
                let entry = self.with_history(Entry { arrived: self.now.wall, ..entry }, history);
                self.append_entry(backlog, priority, entry);
            }
        }
        self.add_run(run, &target, from, shift);
        for envelope in arrivals
            .into_iter()
            .filter(|envelope| envelope.properties().receipts.arrived && !queue.is_system())
        {
            let message = crate::Message { properties: envelope.properties, body: Bytes::new() };
            self.send_receipt(envelope.id, &message, Class::Arrived, false);
        }
    }

    fn add_run(
        &mut self,
        run: Option<((Priority, bool), Span)>,
        target: &Target,
        from: Sender,
        shift: i64,
    ) {
        if let Some(((priority, delayed), messages)) = run {
            let backlog = self.open_target(target, priority, delayed);
            let first = self.state.backlogs[&backlog].next_position(priority);
            self.record(Change::Add { backlog, first, messages, from, shift, unit: None });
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
        let is_open_to_peer = |name: &QueueName| {
            self.queue(name).is_ok_and(|queue| queue.settings.allow_send.allows(peer))
        };
        let chosen = envelope.properties().dead_letter_queue.clone().filter(is_open_to_peer);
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
    let mut envelopes = Vec::new();
    while !bytes.is_empty() {
        let envelope = Envelope::open(bytes)
            .filter(|_| envelopes.len() < limits::COMMIT_MESSAGES)
            .ok_or_else(malformed)?;
        bytes = &bytes[envelope.len()..];
        envelopes.push(envelope);
    }
    let ends_at_mark = envelopes.last().is_some_and(|last| last.id.tag() == batch.mark.tag);
    if ends_at_mark { Ok(envelopes) } else { Err(malformed()) }
}
