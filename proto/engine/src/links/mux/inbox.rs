//! The receiving half of a link's multiplexer: reassembles parts into parcels, and acks them.
//!
//! Bytes are acked only when every whole parcel has been handled. A slow disk therefore closes the
//! peer's send window, which is the link's backpressure and bounds the memory used here.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Bytes, BytesMut};
use waypost_api::wire::malformed;
use waypost_api::{Command, Error, Period, Reply};
use waypost_storage::{ClockShift, SteadyTime, TimerTime};

use super::clocks::PeerClock;
use super::window::{MAX_PART_BYTES, MAX_WINDOW_BYTES, MIN_WINDOW_BYTES};
use crate::wire::link::{Batch, CALLS, Frame, OPEN_PARCELS, Parcel};
use crate::wire::packing::unpack;
use crate::wire::transfer::Offer;

/// How long the ack for a few bytes waits, in order to share a packet with the `Stored` frame.
const ACK_DELAY: Period = Period(2);
/// A peer that leaves more parcels than this unfinished is breaking the protocol.
const MAX_UNFINISHED_PARCELS: usize = 10 * OPEN_PARCELS;

/// A piece of a parcel, as it came in one frame.
pub(crate) struct Part {
    pub(in crate::links) channel: u32,
    pub(in crate::links) last: bool,
    pub(in crate::links) bytes: Bytes,
}

impl Part {
    /// The peer's lane that the part belongs to, or `None` if it belongs to a remote call.
    pub(crate) fn lane(&self) -> Option<u32> {
        (self.channel != CALLS).then_some(self.channel)
    }
}

/// A whole parcel, decoded.
pub(crate) enum ReceivedParcel {
    /// Messages on the peer's `lane`. The envelopes are unpacked, but not yet checked. `shift` turns
    /// their timers into this node's timer clock.
    Batch { lane: u32, batch: Batch, envelopes: Bytes, shift: ClockShift },
    /// The peer's `lane` begins a transfer.
    Offer { lane: u32, offer: Offer },
    /// The bytes from `offset` on of the transfer on the peer's `lane`.
    Chunk { lane: u32, round: u32, offset: u64, bytes: Bytes },
    /// A request of the program that the peer numbers `client`.
    Request { client: u64, id: u64, command: Command },
    /// The answer to this node's call `id`.
    Response { id: u64, result: Result<Reply, Error> },
    /// The program that the peer numbers `client` has gone.
    Hangup { client: u64 },
}

/// When the received bytes are to be acked.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::links) enum AckDue {
    /// A few bytes: with the next frame that is sent anyway, or else at this time.
    At(SteadyTime),
    /// Many bytes: when the link is given flow-control credit.
    WithCredit,
}

/// What one link has received in parts.
///
/// Invariant: `acked <= received`.
#[derive(Default)]
pub(in crate::links) struct Inbox {
    /// The parts so far of each channel's current parcel.
    unfinished: BTreeMap<u32, BytesMut>,
    /// Whole parcels that are not yet handled, each with its channel.
    parcels: VecDeque<(u32, Bytes)>,
    received: u64,
    acked: u64,
    ack_at: Option<SteadyTime>,
    peer_clock: PeerClock,
}

impl Inbox {
    /// Adds a part to its parcel, which may grow to `limit` bytes. Without a limit the part belongs
    /// to a round that has ended, and is only counted.
    pub(in crate::links) fn on_part(
        &mut self,
        part: Part,
        limit: Option<u64>,
    ) -> Result<(), Error> {
        let Part { channel, last, bytes } = part;
        self.received += bytes.len() as u64;
        if bytes.is_empty() || self.unacked() > MAX_WINDOW_BYTES + MAX_PART_BYTES {
            return Err(malformed("a part is empty or beyond the window"));
        }
        let Some(limit) = limit else { return Ok(()) };
        let earlier = self.unfinished.remove(&channel);
        if last && earlier.is_none() {
            self.parcels.push_back((channel, bytes));
            return Ok(());
        }
        let mut parcel = earlier.unwrap_or_default();
        let is_too_large = (parcel.len() + bytes.len()) as u64 > limit;
        if is_too_large || self.unfinished.len() > MAX_UNFINISHED_PARCELS {
            return Err(malformed("a parcel is larger than was agreed, or one too many"));
        }
        parcel.extend_from_slice(&bytes);
        if last {
            self.parcels.push_back((channel, parcel.freeze()));
        } else {
            self.unfinished.insert(channel, parcel);
        }
        Ok(())
    }

    /// Drops the lane's partly received batch.
    pub(in crate::links) fn drop_unfinished(&mut self, lane: u32) {
        self.unfinished.remove(&lane);
    }

    /// Handles a `Clock` frame.
    pub(in crate::links) fn on_clock(&mut self, theirs: TimerTime, ours: TimerTime) {
        self.peer_clock.on_reading(theirs, ours);
    }

    /// Decodes the oldest whole parcel, which stays in the inbox.
    pub(in crate::links) fn peek(&self, clock: TimerTime) -> Result<Option<ReceivedParcel>, Error> {
        let Some((channel, bytes)) = self.parcels.front() else { return Ok(None) };
        let parcel = postcard::take_from_bytes(bytes).map(|(parcel, rest)| match parcel {
            Parcel::NumberedBatch(batch, stretches) => {
                (Parcel::Batch(Batch { stretches, ..batch }), rest)
            }
            other => (other, rest),
        });
        Ok(Some(match (parcel, *channel) {
            (Ok((Parcel::Batch(batch), rest)), lane) if lane != CALLS => {
                let envelopes = if batch.is_packed {
                    unpack(rest).ok_or_else(|| malformed("a batch cannot be unpacked"))?.into()
                } else {
                    bytes.slice_ref(rest)
                };
                let shift = self.peer_clock.shift(batch.clock, clock);
                ReceivedParcel::Batch { lane, batch, envelopes, shift }
            }
            (Ok((Parcel::Offer(offer), [])), lane) if lane != CALLS => {
                ReceivedParcel::Offer { lane, offer }
            }
            (Ok((Parcel::Chunk { round, offset }, rest)), lane) if lane != CALLS => {
                ReceivedParcel::Chunk { lane, round, offset, bytes: bytes.slice_ref(rest) }
            }
            (Ok((Parcel::Request { client, id, call }, [])), CALLS) => {
                ReceivedParcel::Request { client, id, command: call.into_command() }
            }
            (Ok((Parcel::Response { id, result }, [])), CALLS) => {
                ReceivedParcel::Response { id, result }
            }
            (Ok((Parcel::Hangup { client }, [])), CALLS) => ReceivedParcel::Hangup { client },
            _ => return Err(malformed("a parcel cannot be read")),
        }))
    }

    /// Removes the parcel that [`Self::peek`] gave.
    pub(in crate::links) fn pop(&mut self) {
        self.parcels.pop_front().expect("only a parcel that was handled is popped");
    }

    fn unacked(&self) -> u64 {
        self.received - self.acked
    }

    /// Whether an ack would let the peer send so much that it needs flow-control credit.
    pub(in crate::links) fn ack_needs_credit(&self) -> bool {
        self.unacked() >= MIN_WINDOW_BYTES
    }

    /// Decides when to ack, if anything is unacked. The first call after an ack starts the delay.
    pub(in crate::links) fn plan_ack(&mut self, now: SteadyTime) -> Option<AckDue> {
        if self.unacked() == 0 {
            return None;
        }
        let at = *self.ack_at.get_or_insert(now + ACK_DELAY);
        Some(if self.ack_needs_credit() { AckDue::WithCredit } else { AckDue::At(at) })
    }

    /// Appends an ack to `output`, unless a parcel is unhandled. Returns the bytes newly acked.
    pub(in crate::links) fn write_ack(&mut self, output: &mut Vec<u8>) -> u64 {
        let bytes = self.unacked();
        if bytes == 0 || !self.parcels.is_empty() {
            return 0;
        }
        self.acked = self.received;
        self.ack_at = None;
        waypost_api::wire::put_frame(output, &Frame::Received(self.acked));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(channel: u32, len: usize) -> Part {
        Part { channel, last: false, bytes: vec![7; len].into() }
    }

    fn last_part(channel: u32, len: usize) -> Part {
        Part { last: true, ..part(channel, len) }
    }

    #[test]
    fn interleaved_parts_become_parcels_in_the_order_of_their_ends() {
        let mut inbox = Inbox::default();
        for part in [part(1, 10), part(2, 1), last_part(2, 2), last_part(1, 20)] {
            inbox.on_part(part, Some(30)).unwrap();
        }
        let sizes = inbox.parcels.iter().map(|(channel, bytes)| (*channel, bytes.len()));
        assert_eq!(sizes.collect::<Vec<_>>(), [(2, 3), (1, 30)]);
    }

    #[test]
    fn nothing_is_acked_while_a_parcel_is_unhandled() {
        let mut inbox = Inbox::default();
        inbox.on_part(last_part(1, 10), Some(30)).unwrap();
        assert_eq!(inbox.write_ack(&mut Vec::new()), 0);
        inbox.pop();
        assert_eq!(inbox.plan_ack(SteadyTime(5)), Some(AckDue::At(SteadyTime(7))));
        assert_eq!(inbox.write_ack(&mut Vec::new()), 10);
        assert_eq!(inbox.plan_ack(SteadyTime(7)), None);
    }

    #[test]
    fn parts_of_an_ended_round_are_counted_and_dropped() {
        let mut inbox = Inbox::default();
        inbox.on_part(last_part(1, MIN_WINDOW_BYTES as usize), None).unwrap();
        assert!(inbox.parcels.is_empty());
        assert_eq!(inbox.plan_ack(SteadyTime(0)), Some(AckDue::WithCredit));
    }

    #[test]
    fn empty_and_oversized_parts_are_refused() {
        assert!(Inbox::default().on_part(last_part(1, 0), Some(30)).is_err());
        assert!(Inbox::default().on_part(part(1, 31), Some(30)).is_err());
    }
}
