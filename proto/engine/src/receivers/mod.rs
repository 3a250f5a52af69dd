//! The receiving end of forwarding: other machines' lanes to the queues on this node.
//! [`crate::senders`] follows a batch all the way, and says why no failure loses or doubles it.
//!
//! The receiver's share of exactly-once delivery is three rules:
//!
//! - A batch's messages and its mark are recorded in one call, and so in one log frame. A crash
//!   keeps both or neither.
//! - A batch is stored only if it continues from the stored mark. Any other batch ends the round.
//! - `Opened`, `Stored` and `Reopen` are sent only after the next fsync, and in order. The sender
//!   deletes its messages on the word of the first two, so they must never run ahead of the disk.

mod delays;
mod envelopes;
mod lane;
mod marks;
mod promises;
mod waiting;

use waypost_api::{Error, ErrorCode, LaneState, MachineName, Period, QueueName};
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;
use waypost_storage::{ClockShift, Map, Stall, Step};

pub(crate) use lane::OpenRequest;
use lane::{BatchIs, LaneReceiver};
use promises::Promises;
use waiting::{Awaited, InboundId, WaitingLanes};

use crate::cx::{Cx, Event, Task};
use crate::io::LinkId;
use crate::messages;
use crate::wire::link::{Answer, Batch, Frame};

const LANES_PER_LINK: usize = 100_000;
const ANSWERS_PER_TURN: usize = 1024;
/// Waiting lanes are answered this long after a change, and a millisecond later for every
/// [`LANES_PER_EXTRA_MS`] of them. A consumer frees a little room with each commit, and answering
/// after each would cost more than the commits do.
const ANSWER_DELAY_MS: u64 = 10;
const LANES_PER_EXTRA_MS: u64 = 50;

/// The lanes that one peer has open on its link.
struct InboundLink {
    peer: MachineName,
    lanes: Map<u32, LaneReceiver>,
}

/// All lanes that other machines have open here. Only their marks survive a restart.
///
/// Invariants: a lane in `waiting` is open and may not send. A lane in `promises` is open and may.
#[derive(Default)]
pub(crate) struct Receivers {
    links: Map<LinkId, InboundLink>,
    waiting: WaitingLanes,
    promises: Promises,
}

impl Receivers {
    /// Learns the link's peer. Must come before any of the link's frames.
    pub(crate) fn on_link_up(&mut self, peer: &MachineName, link: LinkId) {
        self.links.insert(link, InboundLink { peer: peer.clone(), lanes: Map::default() });
    }

    /// Closes the link's lanes.
    pub(crate) fn on_link_down(&mut self, link: LinkId, cx: &mut Cx) {
        let inbound = self.links.swap_remove(&link).expect("only a link that is up goes down");
        for lane in inbound.lanes.into_keys() {
            self.forget(InboundId { link, lane }, cx);
        }
    }

    /// Handles `Frame::Open`, which also ends the lane's earlier round. An error means that the peer
    /// broke the protocol, and that the link must be closed.
    pub(crate) fn on_open(
        &mut self,
        link: LinkId,
        request: OpenRequest,
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let id = InboundId { link, lane: request.lane };
        self.on_close(link, id.lane, cx);
        let Some(inbound) = self.links.get_mut(&link) else { return Ok(()) };
        if inbound.lanes.len() >= LANES_PER_LINK {
            let text = format!("over {LANES_PER_LINK} lanes are open");
            return Err(Error::new(ErrorCode::Protocol, text));
        }
        inbound.lanes.insert(id.lane, LaneReceiver::new(request));
        self.waiting.make_due(id);
        if self.answer(id, cx).is_err() {
            // The lane is still due, and the task can wait for the disk.
            cx.env.schedule.now(Task::WaitingLanes);
        }
        Ok(())
    }

    /// Handles `Frame::Close`.
    pub(crate) fn on_close(&mut self, link: LinkId, lane: u32, cx: &mut Cx) {
        if let Some(inbound) = self.links.get_mut(&link) {
            inbound.lanes.swap_remove(&lane);
            cx.env.emit(Event::PeerLaneClosed { link, lane });
        }
        self.forget(InboundId { link, lane }, cx);
    }

    fn forget(&mut self, id: InboundId, cx: &mut Cx) {
        self.waiting.remove(id);
        self.end_promise(id, cx);
    }

    fn end_promise(&mut self, id: InboundId, cx: &mut Cx) {
        if self.promises.end(id) {
            self.on_space_changed(cx);
        }
    }

    /// The longest parcel that the lane may send. `None` if it may not send, in which case its parts
    /// are left over from a round that has ended, and are to be dropped.
    pub(crate) fn parcel_limit(&self, link: LinkId, lane: u32) -> Option<u64> {
        self.links.get(&link)?.lanes.get(&lane)?.parcel_limit()
    }

    /// Stores a batch whose unpacked envelopes are `bytes`, and acks it after the fsync. `shift`
    /// turns the sender's timer clock into this node's.
    ///
    /// After a wait, the same batch must be offered again before any later one. A refusal means that
    /// the peer broke the protocol, and that the link must be closed.
    pub(crate) fn on_batch(
        &mut self,
        link: LinkId,
        lane: u32,
        batch: &Batch,
        bytes: &[u8],
        shift: ClockShift,
        cx: &mut Cx,
    ) -> Step<()> {
        let Some(InboundLink { peer, lanes }) = self.links.get_mut(&link) else { return Ok(()) };
        let round = batch.round;
        // A batch of a round that has ended is dropped. The next round's marks will ask for it.
        let Some(receiver) = lanes.get_mut(&lane).filter(|open| open.takes_batches_of(round))
        else {
            return Ok(());
        };
        let frame = match receiver.store(peer, batch, bytes, shift, cx)? {
            BatchIs::Stored { credit } => {
                self.end_promise(InboundId { link, lane }, cx);
                Frame::Stored { lane, round, credit }
            }
            BatchIs::TurnedDown => {
                self.on_close(link, lane, cx);
                Frame::Reopen { lane, round }
            }
        };
        cx.storage.after_sync(Event::Frame { link, frame });
        Ok(())
    }

    /// Messages have left a queue or an outgoing lane, which may make room for a waiting lane.
    pub(crate) fn on_shrunk(&mut self, backlog: BacklogId, cx: &mut Cx) {
        match cx.state().backlogs.get(&backlog).and_then(|backlog| backlog.path()) {
            Some(path) => self.on_queue_changed(path.name.clone(), cx),
            None => self.on_space_changed(cx),
        }
    }

    /// The queue has shrunk, or has been created, changed or deleted.
    pub(crate) fn on_queue_changed(&mut self, queue: QueueName, cx: &mut Cx) {
        self.answer_soon(Awaited::Queue(queue), cx);
        self.on_space_changed(cx);
    }

    /// The node may have more room on its disk, or for large transfers in its memory.
    pub(crate) fn on_space_changed(&mut self, cx: &mut Cx) {
        self.answer_soon(Awaited::Room, cx);
    }

    fn answer_soon(&mut self, cause: Awaited, cx: &mut Cx) {
        let count = self.waiting.note_change(cause) as u64;
        if count > 0 {
            let delay = Period(ANSWER_DELAY_MS + count / LANES_PER_EXTRA_MS);
            cx.env.schedule.at(cx.env.now.steady + delay, Task::WaitingLanes);
        }
    }

    /// Runs `Task::WaitingLanes`: answers the lanes whose answer may have changed.
    pub(crate) fn answer_waiting(&mut self, cx: &mut Cx) -> Step<()> {
        // A lane that has to wait for the disk must not hold up the others.
        let mut result = Ok(());
        for id in self.waiting.due(ANSWERS_PER_TURN) {
            result = self.answer(id, cx).and(result);
        }
        if result.is_ok() && self.waiting.has_work() {
            cx.env.schedule.next_turn(Task::WaitingLanes);
        }
        result
    }

    /// Tells a lane that is due its marks, and whether it may send.
    fn answer(&mut self, id: InboundId, cx: &mut Cx) -> Step<()> {
        let InboundLink { peer, lanes } = &mut self.links[&id.link];
        let receiver = lanes.get_mut(&id.lane).expect("a lane that is due is open");
        // If the lookup tables have failed, an old mark could be missed, and its messages would be
        // sent twice. So the lane gets no answer until the tables are back.
        receiver.find_marks(peer, cx).map_err(|_| Stall::Wait)?;
        let need = receiver.need();
        let mut answer = messages::admit_forwarded(peer, receiver.queue(), need, cx)?;
        let budget = cx.env.config.tuning.promised_bytes;
        if matches!(answer, Answer::Go { .. }) && !self.promises.try_make(id, need.bytes, budget) {
            let reason = format!("{} is taking other large messages first", cx.state().name());
            answer = Answer::Wait { state: LaneState::Sending, reason };
        }
        match answer {
            Answer::Wait {
                state: LaneState::QueueMissing | LaneState::Forbidden | LaneState::QueueFull,
                ..
            } => self.waiting.wait_for(id, Awaited::Queue(receiver.queue().clone())),
            Answer::Wait { .. } => self.waiting.wait_for(id, Awaited::Room),
            Answer::Go { .. } | Answer::Never { .. } => self.waiting.remove(id),
        }
        if let Some(frame) = receiver.tell(answer) {
            cx.storage.after_sync(Event::Frame { link: id.link, frame });
        }
        Ok(())
    }

    /// Panics if an invariant of this part is broken.
    pub(crate) fn check_invariants(&self, _state: &State) {
        let may_send = |id: InboundId| {
            let receiver = self.links.get(&id.link)?.lanes.get(&id.lane)?;
            Some(receiver.parcel_limit().is_some())
        };
        for id in self.waiting.lanes() {
            assert_eq!(may_send(id), Some(false), "a waiting lane is open and may not send");
        }
        for id in self.promises.lanes() {
            assert_eq!(may_send(id), Some(true), "memory is promised only to lanes that may send");
        }
    }
}
