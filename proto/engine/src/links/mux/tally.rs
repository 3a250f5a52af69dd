//! Counting a link's parts in two ways: as they are, and as they travel.
//!
//! The peer acks plain bytes, and holds plain bytes in memory. The send window and the rate cap
//! concern the network, and count compressed bytes. A part's compressed size is known only when the
//! node reports it, so a link has one part compressed at a time.

use std::collections::VecDeque;

use super::window::MAX_PART_BYTES;

/// A part is made up to this many times larger in the hope that it shrinks like the part before.
/// That is also how many times longer than usual it holds up other lanes if it does not.
const MAX_ENLARGEMENT: u64 = 8;

/// The totals of all parts up to some part.
#[derive(Clone, Copy, Default)]
struct Totals {
    plain: u64,
    on_wire: u64,
}

/// The two sizes of the parts in flight.
///
/// Invariant: `in_flight` rises, lies above `acked`, and ends with `sent` unless it is empty.
#[derive(Default)]
pub(super) struct Tally {
    sent: Totals,
    acked: Totals,
    in_flight: VecDeque<Totals>,
    /// The plain size of the part that is being compressed.
    compressing: Option<u64>,
    /// By what factor the last compressed part shrank.
    shrinkage: u64,
}

impl Tally {
    /// Whether another part may follow, as far as the compressor and the peer's `limit` of plain bytes go.
    pub(super) fn has_room(&self, limit: u64) -> bool {
        self.compressing.is_none() && self.sent.plain - self.acked.plain < limit
    }

    pub(super) fn awaits_ack(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// How many plain bytes are likely to compress to at most `on_wire`.
    pub(super) fn plain_bytes_for(&self, on_wire: u64) -> u64 {
        (on_wire * self.shrinkage.clamp(1, MAX_ENLARGEMENT)).min(MAX_PART_BYTES)
    }

    pub(super) fn on_sent_plain(&mut self, bytes: u64) {
        self.add(Totals { plain: bytes, on_wire: bytes });
    }

    pub(super) fn on_compressing(&mut self, plain: u64) {
        let earlier = self.compressing.replace(plain);
        assert!(earlier.is_none(), "a link has one part compressed at a time");
    }

    pub(super) fn on_compressed(&mut self, on_wire: u64) {
        let plain = self.compressing.take().expect("the node compresses only what it is given");
        self.shrinkage = plain / on_wire;
        self.add(Totals { plain, on_wire });
    }

    fn add(&mut self, part: Totals) {
        self.sent.plain += part.plain;
        self.sent.on_wire += part.on_wire;
        self.in_flight.push_back(self.sent);
    }

    /// Takes an ack of `plain` bytes in all, and returns what those bytes were on the wire. An
    /// impossible ack changes nothing.
    pub(super) fn on_ack(&mut self, plain: u64) -> u64 {
        if plain <= self.sent.plain {
            while let Some(part) = self.in_flight.pop_front_if(|part| part.plain <= plain) {
                self.acked = part;
            }
        }
        self.acked.on_wire
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: u64 = 8 << 20;

    fn compress(tally: &mut Tally, plain: u64, on_wire: u64) {
        tally.on_compressing(plain);
        assert!(!tally.has_room(LIMIT));
        tally.on_compressed(on_wire);
    }

    #[test]
    fn acks_of_plain_bytes_become_acks_of_bytes_on_the_wire() {
        let mut tally = Tally::default();
        tally.on_sent_plain(100);
        compress(&mut tally, 1000, 250);
        assert_eq!([u64::MAX, 100, 1100, 0].map(|plain| tally.on_ack(plain)), [0, 100, 350, 350]);
    }

    #[test]
    fn parts_grow_while_they_shrink_well() {
        let mut tally = Tally::default();
        let sizes = [250, 10, 1006].map(|on_wire| {
            compress(&mut tally, 1000, on_wire);
            tally.plain_bytes_for(4000)
        });
        assert_eq!(sizes, [16_000, 32_000, 4000]);
    }

    #[test]
    fn the_peer_is_sent_no_more_plain_bytes_than_it_will_hold() {
        let mut tally = Tally::default();
        compress(&mut tally, LIMIT, 100);
        assert!(!tally.has_room(LIMIT));
        tally.on_ack(LIMIT);
        assert!(tally.has_room(LIMIT));
    }
}
