//! How many messages to take at a time.
//!
//! About as many as the program gets through in a moment: a fast one gets large batches, and a
//! slow one leaves the rest of the queue to other consumers.

use std::time::Duration;

use waypost_api::limits;

const MOMENT: Duration = Duration::from_millis(50);
const FASTEST_GROWTH: u32 = 4;

#[derive(Debug)]
pub(crate) struct Pace {
    size: u32,
    largest: u32,
}

impl Pace {
    pub(crate) fn new(largest: u32) -> Self {
        Self { size: 1, largest: largest.clamp(1, limits::BATCH_MESSAGES) }
    }

    pub(crate) fn size(&self) -> u32 {
        self.size
    }

    /// The program needed `elapsed` for `count` messages.
    pub(crate) fn record(&mut self, count: usize, elapsed: Duration) {
        let in_a_moment = count as f64 * MOMENT.div_duration_f64(elapsed);
        self.size = (in_a_moment as u32).clamp(1, self.largest.min(self.size * FASTEST_GROWTH));
    }

    /// Starts again from one, so that a run of failures does not take and release whole batches.
    pub(crate) fn reset(&mut self) {
        self.size = 1;
    }
}
