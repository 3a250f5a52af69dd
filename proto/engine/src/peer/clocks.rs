//! Comparing two nodes' timer clocks, so that a message's time in transit counts against its timers.
//!
//! A reading of the peer's clock is old by its own transit when it arrives. The gap that it shows
//! is therefore never too small, and timers that are shifted by it are never early. A small frame
//! shows a closer gap than a large batch does.

/// A sender repeats its reading after this long, since two clocks drift apart.
const TELLING_INTERVAL_MS: u64 = 10_000;

/// What one link knows about the two clocks.
#[derive(Default)]
pub(crate) struct Clocks {
    /// This node's timer clock minus the peer's, by the peer's latest reading.
    gap: Option<i64>,
    /// This node's steady clock when it last told its own reading.
    told_at: Option<u64>,
}

impl Clocks {
    /// Whether the peer needs a fresh reading now. The caller then sends one.
    pub(super) fn start_telling(&mut self, steady: u64) -> bool {
        let is_due = self.told_at.is_none_or(|at| steady >= at + TELLING_INTERVAL_MS);
        if is_due {
            self.told_at = Some(steady);
        }
        is_due
    }

    pub(super) fn on_reading(&mut self, theirs: u64, ours: u64) {
        self.gap = Some(ours.wrapping_sub(theirs) as i64);
    }

    /// What to add to the peer's clock to get this node's, for a batch that left at `theirs` and is
    /// stored at `ours`.
    pub(crate) fn shift(&self, theirs: u64, ours: u64) -> i64 {
        let with_transit = ours.wrapping_sub(theirs) as i64;
        self.gap.map_or(with_transit, |gap| gap.min(with_transit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_batch_is_shifted_by_the_gap_that_a_quick_reading_showed() {
        let mut clocks = Clocks::default();
        assert_eq!(clocks.shift(1000, 18_000), 17_000);
        clocks.on_reading(1000, 6020);
        assert_eq!(clocks.shift(1000, 18_000), 5020);
        assert_eq!(clocks.shift(2000, 7010), 5010);
    }
}
