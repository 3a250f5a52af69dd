//! The numbers that must not be mixed up: positions in a backlog, offsets in the log, and readings
//! of the clocks.
//!
//! A node has three clocks. The wall clock is a [`Timestamp`], and may step either way. The other
//! two are [`SteadyTime`] and [`TimerTime`].

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};
use waypost_api::{Period, Priority, Timestamp};

/// Declares a number that is stored and sent like a bare `u64`.
macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// No value is lower.
            pub const MIN: Self = Self(0);
            /// No value is higher.
            pub const MAX: Self = Self(u64::MAX);
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

/// Lets a place be moved by a count, and two places be subtracted.
macro_rules! place_arithmetic {
    ($name:ident) => {
        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, count: u64) -> Self {
                Self(self.0 + count)
            }
        }

        impl AddAssign<u64> for $name {
            fn add_assign(&mut self, count: u64) {
                self.0 += count;
            }
        }

        impl Sub<u64> for $name {
            type Output = Self;

            fn sub(self, count: u64) -> Self {
                Self(self.0 - count)
            }
        }

        impl Sub for $name {
            type Output = u64;

            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }

        impl $name {
            /// The place `count` later, or the highest there is.
            pub fn saturating_add(self, count: u64) -> Self {
                Self(self.0.saturating_add(count))
            }

            /// The place `count` earlier, or the lowest there is.
            pub fn saturating_sub(self, count: u64) -> Self {
                Self(self.0.saturating_sub(count))
            }

            /// How far this lies beyond `other`, or 0 if it does not.
            pub fn beyond(self, other: Self) -> u64 {
                self.0.saturating_sub(other.0)
            }
        }
    };
}

/// Lets a clock reading be moved by a [`Period`]. The sum saturates, since periods come from users.
macro_rules! clock_arithmetic {
    ($name:ident) => {
        impl Add<Period> for $name {
            type Output = Self;

            fn add(self, period: Period) -> Self {
                Self(self.0.saturating_add(period.0))
            }
        }

        impl $name {
            /// The time from `earlier` to this reading, or zero if `earlier` is later.
            pub fn since(self, earlier: Self) -> Period {
                Period(self.0.saturating_sub(earlier.0))
            }
        }
    };
}

number! {
    /// A message's place in a backlog. The top bits hold the rank of its priority and the rest a
    /// rising number, so sorting by position gives the order of delivery.
    Position
}
place_arithmetic!(Position);

number! {
    /// A byte offset in the log, counted from the log's beginning across all segments.
    LogOffset
}
place_arithmetic!(LogOffset);

impl LogOffset {
    /// The number of the segment that holds this offset.
    pub fn segment(self, segment_bytes: u64) -> u64 {
        self.0 / segment_bytes
    }

    /// The offset of the first byte of `segment`.
    pub fn start_of_segment(segment: u64, segment_bytes: u64) -> Self {
        Self(segment * segment_bytes)
    }
}

/// Numbers the batches of reads that the store has answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReadBatch(pub(crate) u64);

number! {
    /// Milliseconds on a monotonic clock that starts anywhere. It times leases, waits and back-off,
    /// and is never stored.
    SteadyTime
}
clock_arithmetic!(SteadyTime);

number! {
    /// Milliseconds on the timer clock, which goes on across restarts and ignores steps of the wall
    /// clock. It times expiry, delays, retries and the idempotency key window.
    TimerTime
}
clock_arithmetic!(TimerTime);

impl Position {
    /// How many ranks there are: one for each priority, with the highest priority at rank 0.
    pub const RANKS: usize = 8;
    const NUMBER_BITS: u32 = 48;

    /// The position below all messages of `rank`. Their numbers start at 1.
    pub fn start_of_rank(rank: usize) -> Self {
        Self((rank as u64) << Self::NUMBER_BITS)
    }

    /// The rank of the message's priority.
    pub fn rank(self) -> usize {
        (self.0 >> Self::NUMBER_BITS) as usize % Self::RANKS
    }

    /// The message's priority.
    pub fn priority(self) -> Priority {
        Priority::from_rank(self.rank() as u8)
    }

    /// This position and all that follow it.
    pub(crate) fn onwards(self) -> impl Iterator<Item = Self> {
        (self.0..u64::MAX).map(Self)
    }

    /// The position without its rank. On a lane, this is the message's sequence number.
    pub fn number(self) -> u64 {
        self.0 & ((1 << Self::NUMBER_BITS) - 1)
    }
}

/// What to add to another node's timer clock to get this node's, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ClockShift(pub i64);

impl ClockShift {
    /// For a message that was sent on this node.
    pub const NONE: Self = Self(0);

    /// The shift that turns the reading `theirs` into the reading `ours`.
    pub fn between(theirs: TimerTime, ours: TimerTime) -> Self {
        Self(ours.0.wrapping_sub(theirs.0) as i64)
    }

    /// The other node's reading `theirs` on this node's timer clock.
    pub fn apply(self, theirs: TimerTime) -> TimerTime {
        TimerTime(theirs.0.saturating_add_signed(self.0))
    }
}

/// The operating system's clocks at one moment. Time is an input, so that it can be simulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// The time of day.
    pub wall: Timestamp,
    /// The monotonic clock.
    pub steady: SteadyTime,
    /// How long the machine has been suspended in all, which `steady` has not counted.
    pub asleep: Period,
}

impl Now {
    /// The time that has really passed since `earlier`, asleep or not.
    pub(crate) fn since(self, earlier: Self) -> Period {
        let asleep = self.asleep.0.saturating_sub(earlier.asleep.0);
        Period(self.steady.since(earlier.steady).0.saturating_add(asleep))
    }

    /// What the wall clock shows when the steady clock reads `steady`, unless it steps first.
    pub fn wall_at(self, steady: SteadyTime) -> Timestamp {
        Timestamp(self.wall.0.saturating_add(steady.0).saturating_sub(self.steady.0))
    }

    /// The steady time at which a wait of `period` from now ends.
    pub fn deadline(self, period: Period) -> SteadyTime {
        self.steady + period.min(Period::MAX)
    }
}
