//! Moments and lengths of time, in milliseconds.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

use crate::Error;
use crate::text::{quoted, serde_as_text_for_people, trimmed};

/// Milliseconds since 1970 on a machine's wall clock. Written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

serde_as_text_for_people!(Timestamp);

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let moment = jiff::Timestamp::from_millisecond(self.0 as i64);
        write!(f, "{:.3}", moment.unwrap_or(jiff::Timestamp::MAX))
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let moment: Option<jiff::Timestamp> = trimmed(text).parse().ok();
        let millis = moment.and_then(|moment| u64::try_from(moment.as_millisecond()).ok());
        millis.map(Self).ok_or_else(|| {
            Error::invalid(format!("{} is not a time; write 2030-01-31T12:00:00Z", quoted(text)))
        })
    }
}

/// A length of time in milliseconds. Written as `90s`, `2h`, `1d` or `00:30:00`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub u64);

serde_as_text_for_people!(Period);

impl Period {
    /// No time at all. As a wait, it asks for an answer at once.
    pub const ZERO: Self = Self(0);
    /// A hundred years: the longest period that a node takes, and the way to wait without end.
    pub const MAX: Self = Self::seconds(100 * 365 * 86_400);

    /// A period of this many seconds.
    pub const fn seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().div_ceil(1_000_000).min(Self::MAX.0.into()) as u64)
    }
}

impl From<Period> for Duration {
    fn from(period: Period) -> Self {
        Self::from_millis(period.0)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::from_millis(self.0.min(Self::MAX.0) as i64))
    }
}

impl FromStr for Period {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let clean = trimmed(text).to_ascii_lowercase();
        if clean == "0" {
            return Ok(Self::ZERO);
        }
        let length = clean
            .parse::<Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .ok()
            .and_then(|length| Duration::try_from(length).ok())
            .filter(|length| *length <= Self::MAX.into());
        length.map(Self::from).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a duration of up to 100 years; write 90s, 2h, 1d or 00:30:00",
                quoted(text)
            ))
        })
    }
}
