//! Keeping a lane's delayed messages in order across batches.
//!
//! A delay is counted from a reading of the sender's timer clock, which is shifted onto this node's.
//! The shift is an estimate that wavers from batch to batch. Left alone, a later message could
//! therefore fall due before an earlier one.

use waypost_storage::record::Change;
use waypost_storage::record::envelope::Envelope;
use waypost_storage::state::{DelayStart, Sender};
use waypost_storage::{ClockShift, TimerTime};

use crate::cx::Cx;

/// Delayed messages may fall due this much late, in order not to overtake those of earlier batches.
const WAVER_MS: i64 = 1000;

/// Returns the shift for a batch's timers, and records where its last delay starts.
pub(super) fn keep_delays_in_order(
    from: Sender,
    lane: u32,
    envelopes: &[Envelope],
    mut shift: ClockShift,
    cx: &mut Cx,
) -> ClockShift {
    let delayed = envelopes.iter().filter(|envelope| envelope.properties().delay.is_some());
    let mut starts = delayed.map(|envelope| envelope.timers_from);
    let Some(first) = starts.next() else { return shift };
    if let Some(before) = cx.state().delay_starts.get(&(from, lane)) {
        shift = steadied(shift, first, *before);
    }
    let at_sender = starts.next_back().unwrap_or(first);
    let start = DelayStart { at_sender, here: shift.apply(at_sender) };
    cx.storage.record(Change::DelayStart { from, lane, start });
    shift
}

/// The shift for a batch whose `first` delay starts at that reading of the sender's clock, given
/// where the last delay `before` it started.
fn steadied(mut shift: ClockShift, first: TimerTime, before: DelayStart) -> ClockShift {
    if first < before.at_sender {
        return shift;
    }
    // The shift does not fall by a little, so that different delays with one end stay in order.
    let shift_before = ClockShift::between(before.at_sender, before.here);
    if (0..=WAVER_MS).contains(&shift_before.0.saturating_sub(shift.0)) {
        shift = shift_before;
    }
    // However far it falls, no delay starts before that of an earlier message.
    shift.max(ClockShift::between(first, before.here))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shift was 5000 ms.
    const BEFORE: DelayStart = DelayStart { at_sender: TimerTime(1000), here: TimerTime(6000) };

    #[test]
    fn the_shift_may_rise_but_not_fall_by_a_little() {
        assert_eq!(steadied(ClockShift(5300), TimerTime(9000), BEFORE), ClockShift(5300));
        assert_eq!(steadied(ClockShift(4000), TimerTime(9000), BEFORE), ClockShift(5000));
    }

    #[test]
    fn a_large_fall_stops_at_the_start_of_the_delay_before() {
        assert_eq!(steadied(ClockShift(100), TimerTime(9000), BEFORE), ClockShift(100));
        assert_eq!(steadied(ClockShift(100), TimerTime(1500), BEFORE), ClockShift(4500));
    }

    #[test]
    fn a_delay_that_started_earlier_at_the_sender_is_left_alone() {
        assert_eq!(steadied(ClockShift(4900), TimerTime(999), BEFORE), ClockShift(4900));
    }
}
