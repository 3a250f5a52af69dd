//! When each message is due to be sent.

use std::ops::Range;
use std::time::Duration;

const BURST_MESSAGES: Range<usize> = 1..1000;
const BURST_GAP_MICROSECONDS: Range<u64> = 0..40_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Messages a second.
    Steady(u32),
    Bursts,
}

impl Pace {
    /// The time from the start, for each message without end.
    pub fn times(self, seed: u64) -> Box<dyn Iterator<Item = Duration>> {
        match self {
            Self::Steady(rate) => Box::new((0..).map(move |sent| Duration::from_secs(sent) / rate)),
            Self::Bursts => {
                let (mut random, mut due) = (fastrand::Rng::with_seed(seed), Duration::ZERO);
                let bursts = std::iter::repeat_with(move || {
                    due += Duration::from_micros(random.u64(BURST_GAP_MICROSECONDS));
                    std::iter::repeat_n(due, log_uniform(&mut random, BURST_MESSAGES))
                });
                Box::new(bursts.flatten())
            }
        }
    }
}

/// Each order of magnitude is as likely as any other.
pub fn log_uniform(random: &mut fastrand::Rng, range: Range<usize>) -> usize {
    (range.start as f64 * (range.end as f64 / range.start as f64).powf(random.f64())) as usize
}
