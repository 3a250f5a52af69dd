//! A link's rate, as people write it.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use crate::Error;
use crate::text::{quoted, serde_as_text, trimmed};

const PREFIXES: [(&str, u64); 4] = [("G", 1_000_000_000), ("M", 1_000_000), ("k", 1000), ("", 1)];

/// Bits per second, from 1 kbit/s to 1,000 Gbit/s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(u64);

impl Rate {
    const MIN: Self = Self(1000);
    const MAX: Self = Self(1_000_000_000_000);

    /// The nearest rate to this many bits per second that is within the range.
    pub fn clamped(bits_per_second: u64) -> Self {
        Self(bits_per_second).clamp(Self::MIN, Self::MAX)
    }

    /// The rate as a number.
    pub fn bits_per_second(self) -> u64 {
        self.0
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |cause| Error::invalid(format!("{} is no rate: {cause}", quoted(text)));
        let written = trimmed(text);
        let unit_at = written.find(char::is_alphabetic).unwrap_or(written.len());
        let (number, unit) = written.split_at(unit_at);
        let unit_bits = bits_of_unit(unit).ok_or_else(|| {
            refuse("give a number with bits or bytes per second, such as 64kbit, 2Mbit or 8kB/s")
        })?;
        // Depending on the writer's country, 1.500 and 1,500 each mean two different numbers.
        let may_be_grouped = number.split_once('.').is_some_and(|(whole, decimals)| {
            decimals.trim_end().len() == 3 && !matches!(whole, "" | "0")
        });
        let number = number.trim_end().parse::<f64>().ok().filter(|_| !may_be_grouped);
        let number = number.ok_or_else(|| {
            refuse("write the number without grouping, and decimals after a point, as in 1.5Mbit")
        })?;
        let rate = Self((number * unit_bits as f64).round() as u64);
        if !(Self::MIN..=Self::MAX).contains(&rate) {
            return Err(refuse("a rate goes from 1kbit to 1000Gbit, and `none` lifts the cap"));
        }
        Ok(rate)
    }
}

/// How many bits per second one `unit` is. Case matters only between `b` for bits and `B` for bytes.
fn bits_of_unit(unit: &str) -> Option<u64> {
    let binary = [("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
    let (factor, rest) = binary.into_iter().chain(PREFIXES).find_map(|(prefix, factor)| {
        let (start, rest) = unit.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some((factor, rest))
    })?;
    let lowercase = rest.to_ascii_lowercase();
    match (rest, lowercase.strip_suffix("/s").unwrap_or(&lowercase)) {
        ("bps" | "b/s", _) | (_, "bit" | "bits") => Some(factor),
        ("Bps" | "B/s", _) | (_, "byte" | "bytes") => Some(8 * factor),
        _ => None,
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let whole = PREFIXES.into_iter().find(|(_, factor)| self.0.is_multiple_of(*factor));
        let (prefix, factor) = whole.expect("the last factor is 1");
        write!(f, "{}{prefix}bit", self.0 / factor)
    }
}

serde_as_text!(Rate);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_mean_the_same_rate() {
        let bits = ["64kbit", " 64 Kbit/s\r\n", "64KBIT", "64kbps", "64 Kb/s", "64\u{a0}kbits/s"];
        let others = ["8kB/s", "8 KBps", "8kbytes/s", "0.064Mbit", "64000bit", "62.5Kibit"];
        for text in bits.into_iter().chain(others) {
            assert_eq!(text.parse(), Ok(Rate(64_000)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_out_of_range_is_refused() {
        let units = ["", "64", "64k", "64kb", "64KB", "64KBPS", "64kbit/h", "kbit", "64é"];
        let numbers = ["1,5Mbit", "1.500kbit", "1 000kbit", "0kbit", "-1Mbit", "1001Gbit"];
        for text in units.into_iter().chain(numbers) {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_rate_is_shown_exactly() {
        for text in ["2400bit", "64kbit", "1500kbit", "2Mbit", "1000Gbit"] {
            assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
        }
    }
}
