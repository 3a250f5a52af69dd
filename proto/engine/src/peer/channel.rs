//! Sharing one ordered stream between lanes and calls.
//!
//! A parcel travels in parts, and the channels take turns, so a large message holds up no other
//! queue. Only a window of bytes is on its way at a time. It grows while the peer confirms them
//! quickly and shrinks when they queue, so on a slow link the turns stay short.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, Bytes, BytesMut};
use waypost_api::wire::{Pieces, malformed};
use waypost_api::{Error, wire};
use waypost_storage::Set;
use waypost_storage::backlog::BacklogId;

use super::clocks::Clocks;
use crate::engine::{Engine, Stall, Step, Task};
use crate::io::{Capability, LinkId, Output};
use crate::lane::BATCH_OVERHEAD_BYTES;
use crate::wire::link::{CALLS, Frame, OPEN_PARCELS, Parcel};
use crate::wire::packing::unpack;

const FIRST_WINDOW: u64 = 32 << 10;
const WINDOWS: (u64, u64) = (8 << 10, 8 << 20);
const LARGEST_PART: u64 = 320 << 10;
/// Queueing beyond twice the round trip and this shrinks the window.
const QUEUEING_MS: u64 = 250;
/// A window this small bears more queueing, and is cut into fewer parts. At a busy hub the queue
/// is of other machines' parts, and smaller batches would only slow it further.
const SMALL_WINDOW: u64 = 128 << 10;
const SMALL_WINDOW_QUEUEING_MS: u64 = 1500;
/// Then the programs' requests come first. On a busy node, lanes so gather larger batches.
const PARTS_AT_ONCE: usize = 4;
/// How long the news of a few received bytes waits to share a packet with their acknowledgment.
const TELLING_MS: u64 = 2;

#[derive(Default)]
pub(crate) struct Channel {
    pub(super) round_trip: Option<u64>,
    pub(crate) clocks: Clocks,
    /// For the network.
    output: Pieces,
    /// The channels that may have something to send, in turn.
    turns: VecDeque<u32>,
    has_turn: Set<u32>,
    /// What is left of each channel's parcel.
    sending: BTreeMap<u32, Pieces>,
    /// Lanes that may have been kept from starting a parcel of several parts.
    kept_back: BTreeSet<u32>,
    calls: VecDeque<Pieces>,
    /// Beyond the first window.
    growth: i64,
    sent: u64,
    confirmed: u64,
    /// `sent` after each unconfirmed part, and when that was.
    parts: VecDeque<(u64, u64)>,
    assemblies: BTreeMap<u32, BytesMut>,
    /// Whole parcels that wait for the disk.
    inbox: VecDeque<(u32, Bytes)>,
    received: u64,
    told: u64,
    tell_at: Option<u64>,
}

impl Channel {
    fn window(&self) -> u64 {
        FIRST_WINDOW.saturating_add_signed(self.growth)
    }

    fn part_size(&self) -> u64 {
        (self.window() / 4).clamp(self.window().min(SMALL_WINDOW) / 2, LARGEST_PART)
    }

    /// Follows a longer round trip slowly, since it may be only queueing.
    pub(super) fn measured(&mut self, round_trip: u64) {
        self.round_trip =
            Some(self.round_trip.map_or(round_trip, |old| {
                round_trip.min(old + (round_trip.saturating_sub(old)) / 8)
            }));
    }

    pub(crate) fn drop_assembly(&mut self, channel: u32) {
        self.assemblies.remove(&channel);
    }

    fn give_turn(&mut self, channel: u32) {
        if self.has_turn.insert(channel) {
            self.turns.push_back(channel);
        }
    }

    fn is_owed_much(&self) -> bool {
        self.received - self.told >= WINDOWS.0
    }

    fn tell_received(&mut self) -> u64 {
        let room = if self.inbox.is_empty() { self.received - self.told } else { 0 };
        if room > 0 {
            (self.told, self.tell_at) = (self.received, None);
            wire::put_frame(self.output.end(), &Frame::Received(self.told));
        }
        room
    }

    /// Sends up to `size` bytes of a channel's parcel, and keeps the rest.
    fn send_part(&mut self, channel: u32, mut parcel: Pieces, size: u64, now: u64) {
        let len = parcel.remaining().min(size as usize);
        let last = len == parcel.remaining();
        wire::begin_frame(self.output.end(), &Frame::Part { channel, last }, len);
        self.output.take_from(&mut parcel, len);
        self.sent += len as u64;
        self.parts.push_back((self.sent, now));
        if !last {
            self.sending.insert(channel, parcel);
        }
    }
}

impl Engine {
    fn channel(&mut self, link: LinkId) -> Option<&mut Channel> {
        self.peers.links.get_mut(&link).map(|session| &mut session.channel)
    }

    pub(crate) fn send_frame(&mut self, link: LinkId, frame: &Frame) {
        if let Some(channel) = self.channel(link) {
            wire::put_frame(channel.output.end(), frame);
            self.peers.unflushed.insert(link);
        }
    }

    pub(super) fn send_parcel(&mut self, link: LinkId, parcel: &Parcel) {
        if let Some(channel) = self.channel(link) {
            let mut bytes = Vec::new();
            wire::put(&mut bytes, parcel);
            channel.calls.push_back(bytes.into());
            self.offer_turn(link, BacklogId(CALLS));
        }
    }

    pub(crate) fn offer_turn(&mut self, link: LinkId, lane: BacklogId) {
        if let Some(channel) = self.channel(link) {
            channel.give_turn(lane.0);
            self.schedule.now(Task::Transmit(link));
        }
    }

    pub(crate) fn drop_parcel(&mut self, link: LinkId, lane: BacklogId) {
        if self.channel(link).is_some_and(|channel| channel.sending.remove(&lane.0).is_some()) {
            self.schedule.now(Task::Transmit(link));
        }
    }

    /// Fills the window, a part from each channel in turn.
    pub(crate) fn transmit(&mut self, link: LinkId) -> Step<()> {
        let (now, mut stalled, mut parts) = (self.now.steady, Vec::new(), 0);
        let clock = self.link_has(link, Capability::TransitTime).then(|| self.time.clock());
        while let Some(channel) =
            self.channel(link).filter(|channel| channel.sent - channel.confirmed < channel.window())
        {
            if parts == PARTS_AT_ONCE {
                self.schedule.next_turn(Task::Transmit(link));
                break;
            }
            let may_be_large = channel.sending.len() < OPEN_PARCELS;
            while let Some(lane) = may_be_large.then(|| channel.kept_back.pop_first()).flatten() {
                channel.give_turn(lane);
            }
            let Some(turn) = channel.turns.pop_front() else { break };
            channel.has_turn.swap_remove(&turn);
            let size = channel.part_size();
            let parcel = match channel.sending.remove(&turn) {
                Some(rest) => Ok(Some(rest)),
                None if turn == CALLS => Ok(channel.calls.pop_front()),
                None => self.next_batch(
                    link,
                    BacklogId(turn),
                    size - BATCH_OVERHEAD_BYTES as u64,
                    may_be_large,
                ),
            };
            let Some(channel) = self.channel(link) else { break };
            match parcel {
                Ok(Some(parcel)) => {
                    if let Some(clock) =
                        clock.filter(|_| turn != CALLS && channel.clocks.start_telling(now))
                    {
                        wire::put_frame(channel.output.end(), &Frame::Clock(clock));
                    }
                    channel.send_part(turn, parcel, size, now);
                    channel.give_turn(turn);
                    parts += 1;
                    self.peers.unflushed.insert(link);
                }
                Ok(None) => channel.kept_back.extend((!may_be_large).then_some(turn)),
                Err(_) => stalled.push(turn),
            }
            // Each of them holds a batch in the making.
            if stalled.len() >= OPEN_PARCELS * 8 {
                break;
            }
        }
        let (Some(channel), false) = (self.channel(link), stalled.is_empty()) else {
            return Ok(());
        };
        for turn in stalled.into_iter().rev() {
            if channel.has_turn.insert(turn) {
                channel.turns.push_front(turn);
            }
        }
        Err(Stall::Wait)
    }

    pub(super) fn on_received(&mut self, link: LinkId, total: u64) {
        let now = self.now.steady;
        let Some(channel) =
            self.channel(link).filter(|channel| channel.confirmed < total && total <= channel.sent)
        else {
            return;
        };
        let (window, newly) = (channel.window(), total - channel.confirmed);
        let was_filled = 2 * (channel.sent - channel.confirmed) >= window;
        let mut sent_at = now;
        while let Some((_, at)) = channel.parts.pop_front_if(|(sent, _)| *sent <= total) {
            sent_at = at;
        }
        let borne = if window <= SMALL_WINDOW { SMALL_WINDOW_QUEUEING_MS } else { QUEUEING_MS };
        let is_queueing = now - sent_at > 2 * channel.round_trip.unwrap_or(0) + borne;
        let window = if is_queueing {
            window.saturating_sub(newly / 2)
        } else {
            window + if was_filled { newly } else { 0 }
        };
        channel.growth = window.clamp(WINDOWS.0, WINDOWS.1) as i64 - FIRST_WINDOW as i64;
        channel.confirmed = total;
        self.schedule.now(Task::Transmit(link));
    }

    pub(super) fn on_part(
        &mut self,
        link: LinkId,
        number: u32,
        last: bool,
        part: Bytes,
    ) -> Result<(), Error> {
        let call_limit = self.call_limit();
        let Some(session) = self.peers.links.get_mut(&link) else { return Ok(()) };
        let channel = &mut session.channel;
        channel.received += part.len() as u64;
        self.schedule.now(Task::Inbox(link));
        if part.is_empty() || channel.received - channel.told > WINDOWS.1 + LARGEST_PART {
            return Err(malformed("a part is empty or beyond the window"));
        }
        let limit = if number == CALLS {
            Some(call_limit)
        } else {
            session.inbound.get(&number).and_then(|lane| lane.parcel_limit())
        };
        // The rest of a round that has ended.
        let Some(limit) = limit else { return Ok(()) };
        let parcel = match (channel.assemblies.remove(&number), last) {
            (None, true) => part,
            (assembly, _) => {
                let mut assembly = assembly.unwrap_or_default();
                if (assembly.len() + part.len()) as u64 > limit
                    || channel.assemblies.len() > 10 * OPEN_PARCELS
                {
                    return Err(malformed("a parcel is larger than was agreed, or one too many"));
                }
                assembly.extend_from_slice(&part);
                if !last {
                    channel.assemblies.insert(number, assembly);
                    return Ok(());
                }
                assembly.freeze()
            }
        };
        channel.inbox.push_back((number, parcel));
        Ok(())
    }

    /// Takes in the whole parcels. The peer gets room for more only when that is done.
    pub(crate) fn empty_inbox(&mut self, link: LinkId) -> Step<()> {
        while let Some((number, bytes)) =
            self.channel(link).and_then(|channel| channel.inbox.front().cloned())
        {
            match Stall::sift(self.on_parcel(link, number, &bytes))? {
                Ok(()) => drop(self.channel(link).map(|channel| channel.inbox.pop_front())),
                Err(error) => self.turn_away(link, &error),
            }
        }
        let now = self.now.steady;
        let Some(channel) = self.channel(link).filter(|channel| channel.told < channel.received)
        else {
            return Ok(());
        };
        let at = *channel.tell_at.get_or_insert(now + TELLING_MS);
        if channel.is_owed_much() {
            self.ask_for_grant(link);
        } else if at > now {
            self.schedule.at(at, Task::Inbox(link));
        } else {
            self.peers.unflushed.insert(link);
        }
        Ok(())
    }

    /// Returns the room that this gives the peer.
    pub(super) fn tell_received(&mut self, link: LinkId) -> u64 {
        self.peers.unflushed.insert(link);
        self.channel(link).map_or(0, Channel::tell_received)
    }

    fn on_parcel(&mut self, link: LinkId, number: u32, bytes: &[u8]) -> Step<()> {
        match (postcard::take_from_bytes(bytes), number) {
            (Ok((Parcel::Batch(batch), rest)), _) if number != CALLS => {
                let envelopes = if batch.is_packed {
                    unpack(rest).ok_or_else(|| malformed("a batch cannot be unpacked"))?.into()
                } else {
                    Cow::from(rest)
                };
                return self.on_batch(link, number, &batch, &envelopes);
            }
            (Ok((Parcel::Request { client, id, call }, [])), CALLS) => {
                self.on_guest_request(link, client, id, call.into_command())
            }
            (Ok((Parcel::Response { id, result }, [])), CALLS) => {
                self.on_response(link, id, result)
            }
            (Ok((Parcel::Hangup { client }, [])), CALLS) => self.on_hangup(link, client),
            _ => return Err(malformed("a parcel cannot be read").into()),
        }
        Ok(())
    }

    pub(crate) fn flush_links(&mut self) {
        while let Some(link) =
            self.is_run_on_disk().then(|| self.peers.unflushed.pop_first()).flatten()
        {
            self.flush_link(link);
        }
    }

    pub(super) fn flush_link(&mut self, link: LinkId) {
        let is_run_on_disk = self.is_run_on_disk();
        let Some(channel) = self.channel(link).filter(|_| is_run_on_disk) else { return };
        if !channel.is_owed_much() {
            channel.tell_received();
        }
        if channel.output.has_remaining() {
            let pieces = std::mem::take(&mut channel.output).into_vec();
            self.outputs.push_back(Output::Transmit { link, pieces });
        }
    }
}
