//! The sending half of a link's multiplexer: channels send one part each, round robin.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Buf;
use waypost_api::Terms;
use waypost_api::wire::{self, Pieces};
use waypost_storage::backlog::BacklogId;
use waypost_storage::{Set, Stall, SteadyTime, Step};

use super::clocks::OwnReadings;
use super::pacer::Pacer;
use super::tally::Tally;
use super::tunnel_data::TunnelData;
use super::window::{RoundTrips, SendWindow};
use crate::cx::{Cx, Task};
use crate::io::{Capabilities, Capability, LinkId, PlainPart, TunnelPiece};
use crate::wire::link::{BATCH_OVERHEAD_BYTES, BatchLimit, CALLS, Frame, OPEN_PARCELS, Parcel};

/// After this many parts a link yields to clients' requests. On a busy node, lanes then collect
/// larger batches.
const PARTS_PER_TURN: usize = 4;
/// Each lane that waits for the disk holds a half-built batch in memory, so only this many are asked.
const MAX_STALLED_LANES: usize = OPEN_PARCELS * 8;

/// The channels that may have something to send, in the order in which they are served.
///
/// Invariant: `order` holds each of `members` exactly once.
#[derive(Default)]
struct Rotation {
    order: VecDeque<u32>,
    members: Set<u32>,
}

impl Rotation {
    fn push_back(&mut self, channel: u32) {
        if self.members.insert(channel) {
            self.order.push_back(channel);
        }
    }

    fn push_front(&mut self, channel: u32) {
        if self.members.insert(channel) {
            self.order.push_front(channel);
        }
    }

    fn pop(&mut self) -> Option<u32> {
        let channel = self.order.pop_front()?;
        self.members.swap_remove(&channel);
        Some(channel)
    }
}

/// What one link has to send in parts, and the window that paces it.
#[derive(Default)]
pub(in crate::links) struct Outbox {
    window: SendWindow,
    pacer: Pacer,
    tally: Tally,
    compresses: bool,
    /// The part that follows the output so far, and is yet to be handed over for compression.
    to_compress: Option<PlainPart>,
    pub(in crate::links) tunnel_data: TunnelData,
    /// Under a rate cap, parts and the data of tunnels take turns.
    tunnels_go_first: bool,
    rotation: Rotation,
    /// The unsent rest of each channel's current parcel.
    unfinished: BTreeMap<u32, Pieces>,
    /// Lanes that sent nothing while they were not allowed to begin a parcel of several parts.
    deferred: BTreeSet<u32>,
    /// The encoded parcels that wait on the channel of calls.
    calls: VecDeque<Pieces>,
    readings: OwnReadings,
}

impl Outbox {
    pub(super) fn new(capabilities: Capabilities) -> Self {
        Self { window: SendWindow::new(capabilities), ..Self::default() }
    }

    /// Queues a parcel on the channel of calls.
    pub(in crate::links) fn push_call(&mut self, parcel: &Parcel) {
        let mut bytes = Vec::new();
        wire::put(&mut bytes, parcel);
        self.calls.push_back(bytes.into());
        self.rotation.push_back(CALLS);
    }

    /// Notes that `lane` may have a batch to send.
    pub(in crate::links) fn mark_ready(&mut self, lane: BacklogId) {
        self.rotation.push_back(lane.0);
    }

    /// Drops the rest of the lane's partly sent batch. Returns whether there was one.
    pub(in crate::links) fn drop_unfinished(&mut self, lane: BacklogId) -> bool {
        self.unfinished.remove(&lane.0).is_some()
    }

    /// Handles a `Received` frame. Returns whether it made room in the window.
    pub(in crate::links) fn on_ack(
        &mut self,
        total: u64,
        round_trips: RoundTrips,
        now: SteadyTime,
    ) -> bool {
        self.window.on_ack(self.tally.on_ack(total), round_trips, now)
    }

    /// Keeps to `terms` from the next part on, as far as the link's capabilities allow.
    pub(in crate::links) fn set_terms(&mut self, terms: Terms, capabilities: Capabilities) {
        self.pacer.set_rate(terms.rate);
        self.compresses = terms.compresses() && capabilities.contains(Capability::Terms);
    }

    /// Whether the data of tunnels must go through [`Self::tunnel_data`].
    pub(in crate::links) fn paces_tunnels(&self) -> bool {
        self.pacer.has_cap() || !self.tunnel_data.is_empty()
    }

    /// Whether a part is on its way, and not acked yet.
    pub(in crate::links) fn awaits_ack(&self) -> bool {
        self.tally.awaits_ack()
    }

    /// The part with which [`Self::transmit`] has ended, if it is to be compressed. It must go out
    /// right after that call's output.
    pub(in crate::links) fn take_part_to_compress(&mut self) -> Option<PlainPart> {
        self.to_compress.take()
    }

    /// Counts the part that was to be compressed, now that its frame is known to have `bytes`.
    pub(in crate::links) fn on_compressed(&mut self, bytes: u64, now: SteadyTime) {
        self.tally.on_compressed(bytes);
        self.count_on_wire(bytes, now);
    }

    fn count_on_wire(&mut self, bytes: u64, now: SteadyTime) {
        self.window.on_sent(bytes, now);
        self.pacer.on_sent(bytes, now);
    }

    /// The most plain bytes that the next part may have.
    fn part_bytes(&self) -> u64 {
        let on_wire = self.window.part_bytes().min(self.pacer.part_bytes());
        if self.compresses { self.tally.plain_bytes_for(on_wire) } else { on_wire }
    }

    /// Fills the window by appending parts to `output`. `next_batch` supplies a lane's next parcel.
    ///
    /// A channel that has sent a part goes to the back of the rotation, and one that has nothing
    /// leaves it. A lane that waits for the disk does not hold up the others: it is set aside, and
    /// returns to the front at the end. The call then stalls, so that it runs again when the disk
    /// has answered.
    pub(in crate::links) fn transmit(
        &mut self,
        link: LinkId,
        capabilities: Capabilities,
        output: &mut Pieces,
        mut next_batch: impl FnMut(BacklogId, BatchLimit, &mut Cx) -> Step<Option<Pieces>>,
        cx: &mut Cx,
    ) -> Step<()> {
        let now = cx.env.now.steady;
        let sends_clock = capabilities.contains(Capability::TransitTime);
        let mut stalled = Vec::new();
        let mut parts_sent = 0;
        if self.tunnels_go_first {
            self.send_tunnel_data(link, output, cx);
        }
        while self.window.has_room()
            && self.tally.has_room(self.window.limit())
            && stalled.len() < MAX_STALLED_LANES
        {
            if let Some(until) = self.pacer.pause_until(now) {
                cx.env.schedule.at(until, Task::Transmit(link));
                break;
            }
            if parts_sent == PARTS_PER_TURN {
                cx.env.schedule.next_turn(Task::Transmit(link));
                break;
            }
            // The peer holds each unfinished parcel in memory, so their number is limited.
            let may_exceed = self.unfinished.len() < OPEN_PARCELS;
            if may_exceed {
                while let Some(lane) = self.deferred.pop_first() {
                    self.rotation.push_back(lane);
                }
            }
            let Some(channel) = self.rotation.pop() else { break };
            let parcel = match self.unfinished.remove(&channel) {
                Some(rest) => Ok(Some(rest)),
                None if channel == CALLS => Ok(self.calls.pop_front()),
                None => {
                    let bytes = self.part_bytes() - BATCH_OVERHEAD_BYTES as u64;
                    next_batch(BacklogId(channel), BatchLimit { bytes, may_exceed }, cx)
                }
            };
            match parcel {
                Ok(Some(parcel)) => {
                    if sends_clock && channel != CALLS && self.readings.take_due(now) {
                        wire::put_frame(output.end(), &Frame::Clock(cx.storage.clock()));
                    }
                    self.send_part(channel, parcel, output, now);
                    parts_sent += 1;
                }
                Ok(None) if may_exceed => {}
                Ok(None) => {
                    self.deferred.insert(channel);
                }
                Err(_) => stalled.push(channel),
            }
        }
        self.send_tunnel_data(link, output, cx);
        if stalled.is_empty() {
            return Ok(());
        }
        for channel in stalled.into_iter().rev() {
            self.rotation.push_front(channel);
        }
        Err(Stall::Wait)
    }

    /// Sends as much of the tunnels' data as the rate cap allows. Tunnels have their own flow control,
    /// so the window does not count it.
    fn send_tunnel_data(&mut self, link: LinkId, output: &mut Pieces, cx: &mut Cx) {
        let now = cx.env.now.steady;
        while self.pacer.pause_until(now).is_none()
            && let Some((number, bytes)) = self.tunnel_data.pop(self.pacer.part_bytes())
        {
            self.pacer.on_sent(bytes.len() as u64, now);
            self.tunnels_go_first = false;
            wire::put_frame(
                output.end(),
                &Frame::Piece { number, piece: TunnelPiece::Data(bytes) },
            );
        }
        if let Some(until) = self.pacer.pause_until(now).filter(|_| !self.tunnel_data.is_empty()) {
            cx.env.schedule.at(until, Task::Transmit(link));
        }
    }

    /// Sends the next part of a channel's parcel, and keeps the rest.
    fn send_part(
        &mut self,
        channel: u32,
        mut parcel: Pieces,
        output: &mut Pieces,
        now: SteadyTime,
    ) {
        let len = parcel.remaining().min(self.part_bytes() as usize);
        let last = len == parcel.remaining();
        if self.compresses {
            let mut plain = Pieces::default();
            plain.take_from(&mut parcel, len);
            self.to_compress = Some(PlainPart { channel, last, pieces: plain.into_vec() });
            self.tally.on_compressing(len as u64);
        } else {
            wire::begin_frame(output.end(), &Frame::Part { channel, last }, len);
            output.take_from(&mut parcel, len);
            self.tally.on_sent_plain(len as u64);
            self.count_on_wire(len as u64, now);
        }
        self.tunnels_go_first = true;
        if !last {
            self.unfinished.insert(channel, parcel);
        }
        self.rotation.push_back(channel);
    }

    pub(in crate::links) fn check_invariants(&self) {
        self.window.check_invariants();
        assert_eq!(self.rotation.order.len(), self.rotation.members.len());
        assert!(
            self.unfinished.keys().all(|channel| self.rotation.members.contains(channel)),
            "a partly sent parcel would never be finished"
        );
    }
}
