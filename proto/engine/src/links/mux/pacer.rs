//! Keeping what a link sends under the rate cap of its terms.

use waypost_api::{Period, Rate};
use waypost_storage::SteadyTime;

/// A part is at most what the cap allows in this time, so that lanes alternate and bursts are short.
const PART_TIME: Period = Period(500);
/// Smaller parts would consist mostly of overhead.
const MIN_PART_BYTES: u64 = 1 << 10;
/// A cap is meant for the network, so each packet's IP, UDP and QUIC headers count too.
const PACKET_OVERHEAD_BYTES: u64 = 70;
const PACKET_PAYLOAD_BYTES: u64 = 1200;

/// Spaces parts out. Time in which nothing was sent earns no burst.
#[derive(Default)]
pub(super) struct Pacer {
    rate: Option<Rate>,
    /// When the parts so far will have left at the capped rate.
    free_at: SteadyTime,
}

impl Pacer {
    /// A new rate holds at once: the pause that the old rate called for is dropped.
    pub(super) fn set_rate(&mut self, rate: Option<Rate>) {
        if rate != self.rate {
            *self = Self { rate, ..Self::default() };
        }
    }

    pub(super) fn has_cap(&self) -> bool {
        self.rate.is_some()
    }

    /// When the next part may be sent, unless that is now.
    pub(super) fn pause_until(&self, now: SteadyTime) -> Option<SteadyTime> {
        (self.free_at > now).then_some(self.free_at)
    }

    /// The largest part that the cap allows.
    pub(super) fn part_bytes(&self) -> u64 {
        let allowed = |rate: Rate| rate.bits_per_second() / 8 * PART_TIME.0 / 1000;
        self.rate.map_or(u64::MAX, allowed).max(MIN_PART_BYTES)
    }

    pub(super) fn on_sent(&mut self, bytes: u64, now: SteadyTime) {
        let Some(rate) = self.rate else { return };
        let bits = 8 * (bytes + bytes.div_ceil(PACKET_PAYLOAD_BYTES) * PACKET_OVERHEAD_BYTES);
        let takes = Period((1000 * bits).div_ceil(rate.bits_per_second()));
        self.free_at = self.free_at.max(now) + takes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: SteadyTime = SteadyTime(60_000);

    #[test]
    fn a_part_and_its_headers_take_their_time_until_the_cap_is_lifted() {
        let mut pacer = Pacer::default();
        pacer.set_rate("8kB/s".parse().ok());
        assert_eq!((pacer.pause_until(NOW), pacer.part_bytes()), (None, 4000));
        pacer.on_sent(4000, NOW);
        assert_eq!(pacer.pause_until(NOW), Some(NOW + Period(535)));
        pacer.set_rate(None);
        pacer.on_sent(4000, NOW);
        assert_eq!(pacer.pause_until(NOW), None);
    }
}
