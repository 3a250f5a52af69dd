//! A lane at its receiver: its marks, and whether it may send.

use bytesize::ByteSize;
use waypost_api::text::argument;
use waypost_api::{Error, ErrorCode, LaneState, MachineName, QueueName, limits};
use waypost_storage::state::{Fact, FactKey, Mark, Sender};
use waypost_storage::{Epoch, Few};

use super::parking::Awaited;
use crate::engine::{Engine, Stall, Step, Task};
use crate::io::LinkId;
use crate::log::AfterSync;
use crate::wire::link::{Answer, Frame, Need, UNANNOUNCED_BYTES};

const LANES_PER_LINK: usize = 100_000;
const ROOM_DELAY_MS: u64 = 10;
const ANSWERS_PER_TURN: usize = 1024;

pub(crate) struct Inbound {
    pub(super) round: u32,
    pub(super) queue: QueueName,
    pub(super) need: Need,
    /// Those whose marks are still to be looked up.
    epochs: Vec<Epoch>,
    pub(super) marks: Few<Mark>,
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

pub(super) fn old_mark(from: Sender, lane: u32, epoch: Epoch) -> FactKey {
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
            .insert(lane, Inbound { round, queue, need, epochs, marks: Few::new(), said: None });
        self.lanes.parking.make_due((link, lane));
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
        self.lanes.parking.remove((link, lane));
        self.end_promise(link, lane);
    }

    pub(super) fn end_promise(&mut self, link: LinkId, lane: u32) {
        if self.lanes.promised.remove(&(link, lane)).is_some() {
            self.room_may_have_come();
        }
    }

    pub(crate) fn room_may_have_come(&mut self) {
        self.answer_soon(Awaited::Room);
    }

    /// The queue has shrunk, or has been created, changed or deleted.
    pub(crate) fn queue_may_admit_more(&mut self, queue: QueueName) {
        self.answer_soon(Awaited::Queue(queue));
        self.room_may_have_come();
    }

    /// Soon, not now: a consumer frees a little more with each commit.
    fn answer_soon(&mut self, cause: Awaited) {
        let waiting = self.lanes.parking.note_change(cause) as u64;
        if waiting > 0 {
            self.schedule.at(self.now.steady + ROOM_DELAY_MS + waiting / 50, Task::Parked);
        }
    }

    pub(crate) fn answer_parked(&mut self) -> Step<()> {
        // One that has to wait must not hold up the others.
        let mut result = Ok(());
        for (link, lane) in self.lanes.parking.due(ANSWERS_PER_TURN) {
            result = self.answer_lane(link, lane).and(result);
        }
        if result.is_ok() && self.lanes.parking.has_work() {
            self.schedule.next_turn(Task::Parked);
        }
        result
    }

    pub(super) fn inbound(
        &mut self,
        link: LinkId,
        lane: u32,
    ) -> Option<(MachineName, &mut Inbound)> {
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
            if promised > 0 && promised + need.bytes > self.config.tuning.promised_bytes {
                answer = wait(
                    LaneState::Sending,
                    format!("{} is taking other large messages first", self.state.name()),
                );
            } else {
                self.lanes.promised.insert((link, lane), need.bytes);
            }
        }
        match answer {
            Answer::Wait {
                state: LaneState::QueueMissing | LaneState::Forbidden | LaneState::QueueFull,
                ..
            } => {
                self.lanes.parking.park((link, lane), Awaited::Queue(queue));
            }
            Answer::Wait { .. } => self.lanes.parking.park((link, lane), Awaited::Room),
            Answer::Go { .. } | Answer::Never { .. } => self.lanes.parking.remove((link, lane)),
        }
        let Some((_, inbound)) =
            self.inbound(link, lane).filter(|(_, inbound)| inbound.said.as_ref() != Some(&answer))
        else {
            return Ok(());
        };
        inbound.said = Some(answer.clone());
        let frame =
            Frame::Opened { lane, round: inbound.round, marks: inbound.marks.to_vec(), answer };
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
                "{peer} may not send to queue {name} on {here}; there, run `waypost queue set {} --add-sender {peer}`",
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
        if self.quota_left(name).is_some_and(|left| left < need.bytes.max(1)) {
            let reason = format!(
                "queue {name} on {here} is full; receive from it, or raise its quota there with `waypost queue set {} --quota SIZE`",
                typed()
            );
            return Ok(wait(LaneState::QueueFull, reason));
        }
        Ok(match self.room_to_forward(name, need)? {
            Ok(()) => Answer::Go { credit: self.credit(name), largest_body },
            Err(full) => wait(LaneState::DiskFull, full.message),
        })
    }

    pub(super) fn credit(&self, queue: &QueueName) -> u64 {
        let limits = [self.quota_left(queue), self.left_to_forward(queue)];
        limits.into_iter().flatten().fold(self.config.tuning.lane_credit, u64::min)
    }
}
