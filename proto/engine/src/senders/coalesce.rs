//! Coalescing a steady trickle of messages into bursts, because each batch costs its receiver an
//! fsync. A message that follows a pause, with nothing in flight, goes at once.

use waypost_api::Period;
use waypost_storage::backlog::BacklogId;
use waypost_storage::state::State;
use waypost_storage::{Position, SteadyTime};

use super::window::Window;
use crate::directory;

/// The time from one burst to the next.
const BURST_INTERVAL: Period = Period(4);
/// When no message has come for this long, the trickle has ended.
const SILENCE: Period = Period(2);
/// This much is sent without waiting for more.
const ENOUGH_BYTES: u64 = 128 << 10;

/// What a lane has sent, and has to send.
#[derive(Clone, Copy)]
pub(super) struct Traffic {
    next_to_send: Position,
    /// The position after the last message that is on disk.
    end: Position,
    unsent_bytes: u64,
    bytes_in_flight: u64,
}

impl Traffic {
    pub(super) fn of(lane: BacklogId, window: &Window, state: &State) -> Self {
        let backlog = &state.backlogs[&lane];
        let rank = directory::lane_key(lane, state).priority.rank();
        let bytes_in_flight = window.bytes_in_flight();
        Self {
            next_to_send: window.next_to_send(),
            end: backlog.visible[usize::from(rank)],
            // The bytes in flight include histories, which the backlog does not count.
            unsent_bytes: backlog.bytes.saturating_sub(bytes_in_flight),
            bytes_in_flight,
        }
    }
}

/// Decides for one lane whether its next batch waits for more messages.
#[derive(Default)]
pub(super) struct Coalescer {
    burst_began: SteadyTime,
    /// The messages below this position belong to the latest burst, and never wait.
    burst_end: Position,
    trickle: Trickle,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Trickle {
    /// The latest burst followed a silence.
    #[default]
    Ended,
    /// Messages kept coming until the latest burst, so more are likely.
    Steady,
    /// Messages up to `end` are being held back. The last of them was first seen at `grown_at`.
    Waiting { end: Position, grown_at: SteadyTime },
}

impl Coalescer {
    /// Returns until when the next batch should wait, or `None` if it goes now.
    pub(super) fn wait_until(&mut self, traffic: Traffic, now: SteadyTime) -> Option<SteadyTime> {
        if !(self.burst_end..traffic.end).contains(&traffic.next_to_send) {
            return None;
        }
        let grown_at = match self.trickle {
            Trickle::Waiting { end, grown_at } if end == traffic.end => grown_at,
            _ => now,
        };
        let silent_at = grown_at + SILENCE;
        let until = silent_at.min(self.burst_began + BURST_INTERVAL);
        let expects_more = traffic.bytes_in_flight > 0 || self.trickle != Trickle::Ended;
        if expects_more && traffic.unsent_bytes < ENOUGH_BYTES && now < until {
            self.trickle = Trickle::Waiting { end: traffic.end, grown_at };
            return Some(until);
        }
        let trickle = match self.trickle {
            Trickle::Waiting { .. } if now < silent_at => Trickle::Steady,
            _ => Trickle::Ended,
        };
        *self = Self { burst_began: now, burst_end: traffic.end, trickle };
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small messages at `next..end`, with nothing in flight.
    fn idle(next: u64, end: u64) -> Traffic {
        Traffic {
            next_to_send: Position(next),
            end: Position(end),
            unsent_bytes: 100,
            bytes_in_flight: 0,
        }
    }

    fn busy(next: u64, end: u64) -> Traffic {
        Traffic { bytes_in_flight: 100, ..idle(next, end) }
    }

    /// A coalescer whose burst of the positions below 5 began at 100 ms.
    fn after_a_burst() -> Coalescer {
        let mut coalescer = Coalescer::default();
        assert_eq!(coalescer.wait_until(idle(1, 5), SteadyTime(100)), None);
        coalescer
    }

    #[test]
    fn a_message_after_an_ack_goes_at_once() {
        assert_eq!(after_a_burst().wait_until(idle(5, 6), SteadyTime(100)), None);
    }

    #[test]
    fn the_rest_of_a_burst_and_enough_bytes_do_not_wait() {
        assert_eq!(after_a_burst().wait_until(busy(3, 9), SteadyTime(100)), None);
        let plenty = Traffic { unsent_bytes: ENOUGH_BYTES, ..busy(5, 9) };
        assert_eq!(after_a_burst().wait_until(plenty, SteadyTime(100)), None);
    }

    #[test]
    fn silence_ends_the_wait_and_the_trickle() {
        let mut coalescer = after_a_burst();
        assert_eq!(coalescer.wait_until(busy(5, 6), SteadyTime(100)), Some(SteadyTime(102)));
        assert_eq!(coalescer.wait_until(idle(5, 6), SteadyTime(101)), Some(SteadyTime(102)));
        assert_eq!(coalescer.wait_until(idle(5, 6), SteadyTime(102)), None);
        assert_eq!(coalescer.wait_until(idle(6, 7), SteadyTime(102)), None);
    }

    #[test]
    fn a_steady_trickle_goes_once_in_each_interval() {
        let mut coalescer = after_a_burst();
        assert_eq!(coalescer.wait_until(busy(5, 6), SteadyTime(101)), Some(SteadyTime(103)));
        assert_eq!(coalescer.wait_until(idle(5, 7), SteadyTime(103)), Some(SteadyTime(104)));
        assert_eq!(coalescer.wait_until(idle(5, 7), SteadyTime(104)), None);
        assert_eq!(coalescer.wait_until(idle(7, 8), SteadyTime(105)), Some(SteadyTime(107)));
    }
}
