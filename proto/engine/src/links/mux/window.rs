//! The send window of one link: how many bytes of parts may be in flight.
//!
//! The window grows while the peer acks quickly, and shrinks when parts queue on the way. A part is
//! a fraction of the window, so on a slow link each channel's share stays short, and a large message
//! delays the other queues by little.

use std::collections::VecDeque;

use waypost_api::Period;
use waypost_storage::SteadyTime;

const INITIAL_BYTES: u64 = 32 << 10;
pub(super) const MIN_WINDOW_BYTES: u64 = 8 << 10;
pub(super) const MAX_WINDOW_BYTES: u64 = 8 << 20;
pub(super) const MAX_PART_BYTES: u64 = 320 << 10;
/// An ack that takes longer than two round trips plus this delay shrinks the window.
const TOLERATED_DELAY: Period = Period(250);
/// A window up to this size tolerates more delay, and is cut into fewer parts. At a busy hub the
/// delay comes from other machines' parts, and smaller batches would only slow the hub further.
const SMALL_WINDOW_BYTES: u64 = 128 << 10;
const SMALL_WINDOW_TOLERATED_DELAY: Period = Period(1500);

/// Counts the bytes of parts that were sent and acked. Here an ack is a `Received` frame, which
/// says nothing about the peer's disk.
///
/// Invariants: `size` is within its limits, `acked <= sent`, and `in_flight` lists exactly the
/// parts that end after `acked`, in order.
pub(super) struct SendWindow {
    size: u64,
    sent: u64,
    acked: u64,
    in_flight: VecDeque<SentPart>,
}

struct SentPart {
    /// The total of bytes sent, up to and including this part.
    end: u64,
    sent_at: SteadyTime,
}

impl Default for SendWindow {
    fn default() -> Self {
        Self { size: INITIAL_BYTES, sent: 0, acked: 0, in_flight: VecDeque::new() }
    }
}

impl SendWindow {
    /// Whether another part may be sent. That part may overshoot the window.
    pub(super) fn has_room(&self) -> bool {
        self.sent - self.acked < self.size
    }

    /// The largest part to send now.
    pub(super) fn part_bytes(&self) -> u64 {
        let least = self.size.min(SMALL_WINDOW_BYTES) / 2;
        (self.size / 4).clamp(least, MAX_PART_BYTES)
    }

    pub(super) fn on_sent(&mut self, bytes: u64, now: SteadyTime) {
        self.sent += bytes;
        self.in_flight.push_back(SentPart { end: self.sent, sent_at: now });
    }

    /// The peer has received `total` bytes in all. Returns whether the ack was news; a repeated or
    /// impossible one changes nothing.
    pub(super) fn on_ack(&mut self, total: u64, round_trip: Period, now: SteadyTime) -> bool {
        if total <= self.acked || total > self.sent {
            return false;
        }
        let newly_acked = total - self.acked;
        // A window that was mostly unused has not shown that the path can carry more.
        let was_in_use = 2 * (self.sent - self.acked) >= self.size;
        let mut sent_at = now;
        while let Some(part) = self.in_flight.pop_front_if(|part| part.end <= total) {
            sent_at = part.sent_at;
        }
        if now.since(sent_at).0 > 2 * round_trip.0 + self.tolerated_delay().0 {
            self.size = self.size.saturating_sub(newly_acked / 2).max(MIN_WINDOW_BYTES);
        } else if was_in_use {
            self.size = (self.size + newly_acked).min(MAX_WINDOW_BYTES);
        }
        self.acked = total;
        true
    }

    fn tolerated_delay(&self) -> Period {
        if self.size <= SMALL_WINDOW_BYTES { SMALL_WINDOW_TOLERATED_DELAY } else { TOLERATED_DELAY }
    }

    pub(super) fn check_invariants(&self) {
        assert!((MIN_WINDOW_BYTES..=MAX_WINDOW_BYTES).contains(&self.size));
        assert!(self.in_flight.iter().all(|part| part.end > self.acked));
        assert_eq!(self.in_flight.back().map_or(self.acked, |part| part.end), self.sent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Period = Period(100);
    const START: SteadyTime = SteadyTime(1000);

    /// Fills the window, and has all of it acked after `delay`.
    fn exchange(window: &mut SendWindow, delay: Period) {
        while window.has_room() {
            window.on_sent(window.part_bytes(), START);
        }
        assert!(window.on_ack(window.sent, ROUND_TRIP, START + delay));
        window.check_invariants();
    }

    fn window_of(size: u64) -> SendWindow {
        SendWindow { size, ..SendWindow::default() }
    }

    #[test]
    fn quick_acks_double_the_window_up_to_its_limit() {
        let mut window = SendWindow::default();
        exchange(&mut window, ROUND_TRIP);
        assert_eq!(window.size, 2 * INITIAL_BYTES);
        (0..10).for_each(|_| exchange(&mut window, ROUND_TRIP));
        assert_eq!(window.size, MAX_WINDOW_BYTES);
    }

    #[test]
    fn late_acks_halve_the_window_down_to_its_limit() {
        let mut window = window_of(1 << 20);
        exchange(&mut window, Period(451));
        assert_eq!(window.size, 512 << 10);
        (0..10).for_each(|_| exchange(&mut window, Period(1701)));
        assert_eq!(window.size, MIN_WINDOW_BYTES);
    }

    #[test]
    fn a_small_window_tolerates_more_delay() {
        let mut window = window_of(SMALL_WINDOW_BYTES);
        exchange(&mut window, Period(1700));
        assert_eq!(window.size, 2 * SMALL_WINDOW_BYTES);
    }

    #[test]
    fn a_mostly_unused_window_does_not_grow() {
        let mut window = SendWindow::default();
        window.on_sent(100, START);
        assert!(window.on_ack(100, ROUND_TRIP, START));
        assert_eq!(window.size, INITIAL_BYTES);
    }

    #[test]
    fn repeated_and_impossible_acks_are_ignored() {
        let mut window = SendWindow::default();
        window.on_sent(100, START);
        assert!(window.on_ack(40, ROUND_TRIP, START));
        for total in [0, 40, 101, u64::MAX] {
            assert!(!window.on_ack(total, ROUND_TRIP, START));
        }
        window.check_invariants();
    }

    #[test]
    fn a_part_is_half_of_a_small_window_and_a_quarter_of_a_larger_one() {
        let kib_of_part = |kib: u64| window_of(kib << 10).part_bytes() >> 10;
        assert_eq!([8, 128, 256, 1024, 8192].map(kib_of_part), [4, 64, 64, 256, 320]);
    }
}
