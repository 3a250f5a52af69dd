//! The send window of one link: how many bytes of parts may be in flight.
//!
//! The window moves towards what the link delivers within a tolerated delay. A part is a fraction of
//! the window, so on a slow link each channel's share stays short, and a large message delays the
//! other queues by little.

use std::collections::VecDeque;

use waypost_api::Period;
use waypost_storage::SteadyTime;

use crate::io::{Capabilities, Capability};
use crate::wire::link::{MOST_WIDENING, widening};

const INITIAL_BYTES: u64 = 32 << 10;
pub(super) const MIN_WINDOW_BYTES: u64 = 8 << 10;
/// The limit on a short link, and with a peer that lacks [`Capability::WideWindow`].
const USUAL_LIMIT_BYTES: u64 = 8 << 20;
pub(super) const MAX_WINDOW_BYTES: u64 = MOST_WIDENING * USUAL_LIMIT_BYTES;
pub(super) const MAX_PART_BYTES: u64 = 320 << 10;
/// An ack may take this many round trips, plus the delay. The stream is ordered, so a packet that is
/// lost twice holds up every ack behind it for two more round trips, and the link must stay busy.
const TOLERATED_ROUND_TRIPS: u64 = 3;
const TOLERATED_DELAY: Period = Period(250);
/// The most that the window grows for each byte that is acked. It must outgrow the transport's
/// window, which doubles with each round trip.
const GROWTH: u64 = 2;
/// A window up to this size tolerates more delay, and is cut into fewer parts. At a busy hub the
/// delay comes from other machines' parts, and smaller batches would only slow the hub further.
const SMALL_WINDOW_BYTES: u64 = 128 << 10;
const SMALL_WINDOW_TOLERATED_DELAY: Period = Period(1500);

/// What is known of a link's round trip.
#[derive(Clone, Copy)]
pub(in crate::links) struct RoundTrips {
    /// Includes the wait behind this window's parts, and the wait for a busy peer.
    pub(in crate::links) ping: Period,
    /// Includes neither. `None` if the transport does not tell.
    pub(in crate::links) transport: Option<Period>,
}

/// Counts the bytes of parts that were sent and acked. Here an ack is a `Received` frame, which
/// says nothing about the peer's disk.
///
/// Invariants: `size` is within its limits, `acked <= sent`, and `in_flight` lists exactly the
/// parts that end after `acked`, in order.
pub(super) struct SendWindow {
    size: u64,
    sent: u64,
    acked: u64,
    /// The link's round trip, without the queue that a large window adds to it.
    round_trip: Period,
    may_widen: bool,
    /// No ack has been late yet, so the link's rate is probably still rising.
    is_starting: bool,
    in_flight: VecDeque<SentPart>,
}

struct SentPart {
    /// The total of bytes sent, up to and including this part.
    end: u64,
    sent_at: SteadyTime,
    /// The total of bytes that had been acked by then.
    acked_before: u64,
}

impl Default for SendWindow {
    fn default() -> Self {
        Self {
            size: INITIAL_BYTES,
            sent: 0,
            acked: 0,
            round_trip: Period(0),
            may_widen: false,
            is_starting: true,
            in_flight: VecDeque::new(),
        }
    }
}

impl SendWindow {
    pub(super) fn new(capabilities: Capabilities) -> Self {
        Self { may_widen: capabilities.contains(Capability::WideWindow), ..Self::default() }
    }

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
        self.in_flight.push_back(SentPart {
            end: self.sent,
            sent_at: now,
            acked_before: self.acked,
        });
    }

    /// The peer has received `total` bytes in all. Returns whether the ack was news; a repeated or
    /// impossible one changes nothing.
    pub(super) fn on_ack(&mut self, total: u64, round_trips: RoundTrips, now: SteadyTime) -> bool {
        if total <= self.acked || total > self.sent {
            return false;
        }
        let newly_acked = total - self.acked;
        // A window that was mostly unused has not shown that the path can carry more.
        let was_in_use = 2 * (self.sent - self.acked) >= self.size;
        let (mut sent_at, mut acked_before) = (now, self.acked);
        while let Some(part) = self.in_flight.pop_front_if(|part| part.end <= total) {
            (sent_at, acked_before) = (part.sent_at, part.acked_before);
        }
        self.note(round_trips);
        // What the link delivered while the newest part was on its way, scaled to the tolerated delay.
        let delay = now.since(sent_at).0;
        let tolerated = self.tolerated_delay(round_trips.ping);
        let target = (total - acked_before).saturating_mul(tolerated) / delay.max(1);
        if delay > tolerated {
            let least = self.size.saturating_sub(newly_acked / 2).max(MIN_WINDOW_BYTES);
            (self.size, self.is_starting) = (target.clamp(least, self.size), false);
        } else if was_in_use {
            let target = if self.is_starting { target.saturating_mul(GROWTH) } else { target };
            self.size = target.clamp(self.size, self.size + GROWTH * newly_acked).min(self.limit());
        }
        self.acked = total;
        true
    }

    fn is_small(&self) -> bool {
        self.size <= SMALL_WINDOW_BYTES
    }

    fn note(&mut self, RoundTrips { ping, transport }: RoundTrips) {
        // If a large window believed its pings' longer round trips, it would tolerate more delay,
        // lengthen them further, and so grow without end.
        let by_ping = if self.is_small() { ping } else { self.round_trip.min(ping) };
        self.round_trip = transport.unwrap_or(by_ping);
    }

    /// The most that the window may grow to, and the most plain bytes that the peer will hold.
    pub(super) fn limit(&self) -> u64 {
        USUAL_LIMIT_BYTES * if self.may_widen { widening(self.round_trip) } else { 1 }
    }

    /// In milliseconds.
    fn tolerated_delay(&self, ping: Period) -> u64 {
        let usual = TOLERATED_ROUND_TRIPS * self.round_trip.0 + TOLERATED_DELAY.0;
        if self.is_small() { usual.max(2 * ping.0 + SMALL_WINDOW_TOLERATED_DELAY.0) } else { usual }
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
    const BY_PING: RoundTrips = RoundTrips { ping: ROUND_TRIP, transport: None };
    const START: SteadyTime = SteadyTime(1000);

    /// Fills the window, and has all of it acked after `delay`.
    fn exchange(window: &mut SendWindow, delay: Period) {
        while window.has_room() {
            window.on_sent(window.part_bytes(), START);
        }
        assert!(window.on_ack(window.sent, BY_PING, START + delay));
        window.check_invariants();
    }

    fn window_of(size: u64) -> SendWindow {
        SendWindow { size, round_trip: ROUND_TRIP, is_starting: false, ..SendWindow::default() }
    }

    #[test]
    fn quick_acks_triple_the_window_up_to_its_limit() {
        let mut window = SendWindow::default();
        exchange(&mut window, ROUND_TRIP);
        assert_eq!(window.size, 3 * INITIAL_BYTES);
        (0..10).for_each(|_| exchange(&mut window, ROUND_TRIP));
        assert_eq!(window.size, USUAL_LIMIT_BYTES);
    }

    #[test]
    fn only_a_long_link_to_a_peer_that_allows_it_gets_a_wider_window() {
        let largest_mib = |capabilities, round_trip| {
            let mut window = SendWindow::new(capabilities);
            for _ in 0..10 {
                window.on_sent(window.size, START);
                let round_trips = RoundTrips { ping: round_trip, transport: None };
                window.on_ack(window.sent, round_trips, START + round_trip);
                window.check_invariants();
            }
            window.size >> 20
        };
        let round_trips = [1, 250, 600, 5000].map(Period);
        assert_eq!(round_trips.map(|it| largest_mib(Capabilities::ALL, it)), [8, 16, 32, 32]);
        assert_eq!(round_trips.map(|it| largest_mib(Capabilities::NONE, it)), [8; 4]);
    }

    #[test]
    fn very_late_acks_halve_the_window_down_to_its_limit() {
        let mut window = window_of(1 << 20);
        exchange(&mut window, Period(5000));
        assert_eq!(window.size, 512 << 10);
        (0..10).for_each(|_| exchange(&mut window, Period(5000)));
        assert_eq!(window.size, MIN_WINDOW_BYTES);
    }

    #[test]
    fn the_window_settles_at_what_the_link_delivers_in_the_tolerated_delay() {
        const BYTES_PER_MS: u64 = 1000;
        for size in [200_000, 4_000_000] {
            let mut window = window_of(size);
            let (mut now, mut arrivals) = (START, VecDeque::new());
            for round in 0..200 {
                while window.has_room() {
                    let bytes = window.part_bytes();
                    window.on_sent(bytes, now);
                    let free_at = arrivals.back().map_or(now, |(at, _)| *at);
                    arrivals.push_back((free_at + Period(bytes / BYTES_PER_MS), window.sent));
                }
                let (at, total) = arrivals.pop_front().unwrap();
                now = at;
                window.on_ack(total, BY_PING, now);
                let delay = window.size / BYTES_PER_MS;
                assert!(round < 100 || (500..600).contains(&delay), "{delay} ms");
            }
        }
    }

    #[test]
    fn a_large_window_believes_a_longer_round_trip_only_from_the_transport() {
        let ping = Period(600);
        let kib_after = |transport| {
            let mut window = window_of(1 << 20);
            window.on_sent(1 << 20, START);
            window.on_ack(1 << 20, RoundTrips { ping, transport }, START + Period(1100));
            window.size >> 10
        };
        assert_eq!([None, Some(ping)].map(kib_after), [512, 1908]);
    }

    #[test]
    fn a_small_window_tolerates_more_delay() {
        let mut window = window_of(SMALL_WINDOW_BYTES);
        exchange(&mut window, Period(850));
        assert_eq!(window.size, 2 * SMALL_WINDOW_BYTES);
    }

    #[test]
    fn a_mostly_unused_window_does_not_grow() {
        let mut window = SendWindow::default();
        window.on_sent(100, START);
        assert!(window.on_ack(100, BY_PING, START));
        assert_eq!(window.size, INITIAL_BYTES);
    }

    #[test]
    fn repeated_and_impossible_acks_are_ignored() {
        let mut window = SendWindow::default();
        window.on_sent(100, START);
        assert!(window.on_ack(40, BY_PING, START));
        for total in [0, 40, 101, u64::MAX] {
            assert!(!window.on_ack(total, BY_PING, START));
        }
        window.check_invariants();
    }

    #[test]
    fn a_part_is_half_of_a_small_window_and_a_quarter_of_a_larger_one() {
        let kib_of_part = |kib: u64| window_of(kib << 10).part_bytes() >> 10;
        assert_eq!([8, 128, 256, 1024, 8192].map(kib_of_part), [4, 64, 64, 256, 320]);
    }
}
