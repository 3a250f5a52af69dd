//! Identifiers that clients see.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::text::{quoted, serde_as_text, serde_as_text_for_people, trimmed};

/// A message's identity on every machine. Written like a UUID.
///
/// Seven bytes name the sending node's run, four are drawn for each commit, and five count.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub [u8; 16]);

serde_as_text_for_people!(MessageId);

impl MessageId {
    const COUNTER_BITS: u32 = 40;

    /// Builds an id from the node's run, the commit's random salt and the message's number.
    pub fn new(run: u64, salt: u32, counter: u64) -> Self {
        let high = (u128::from(run) << 32 | u128::from(salt)) << Self::COUNTER_BITS;
        Self((high | u128::from(counter) & ((1 << Self::COUNTER_BITS) - 1)).to_be_bytes())
    }

    /// The id of the message `steps` later in the same commit.
    pub fn plus(self, steps: u64) -> Self {
        Self(self.number().wrapping_add(steps.into()).to_be_bytes())
    }

    /// The run that the id was built from, cut to seven bytes.
    pub fn run(self) -> u64 {
        (self.number() >> (32 + Self::COUNTER_BITS)) as u64
    }

    /// The message's number, which rises within a run.
    pub fn counter(self) -> u64 {
        self.number() as u64 & ((1 << Self::COUNTER_BITS) - 1)
    }

    /// Tells this id from others at the same place in a log or a lane.
    pub fn tag(self) -> u32 {
        let number = self.number();
        (number as u32).wrapping_add((number >> Self::COUNTER_BITS) as u32)
    }

    /// Shared by 1,024 ids in a row, so that one look-up row finds them all.
    pub fn block(self) -> u32 {
        let number = self.number();
        ((number >> 72) as u32).wrapping_add((number >> 10) as u32 & ((1 << 30) - 1))
    }

    fn number(self) -> u128 {
        u128::from_be_bytes(self.0)
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let n = self.number();
        let [a, b, c] = [80, 64, 48].map(|shift| (n >> shift) as u16);
        let last = n as u64 & ((1 << 48) - 1);
        write!(f, "{:08x}-{a:04x}-{b:04x}-{c:04x}-{last:012x}", n >> 96)
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits = trimmed(text).replace('-', "");
        match u128::from_str_radix(&digits, 16) {
            Ok(number) if digits.len() == 32 && !digits.starts_with('+') => {
                Ok(Self(number.to_be_bytes()))
            }
            _ => Err(Error::invalid(format!(
                "{} is not a message id; an id has 32 hexadecimal digits, as `peek` shows it",
                quoted(text)
            ))),
        }
    }
}

/// The right to settle one received message. No two deliveries share one, even across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub u64);

serde_as_text_for_people!(LeaseId);

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for LeaseId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        u64::from_str_radix(trimmed(text), 16).map(Self).map_err(|_| {
            Error::invalid(format!(
                "{} is not a lease; use the one that came with the message",
                quoted(text)
            ))
        })
    }
}

/// A place in a queue or among outgoing queues, for paging.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    /// The backlog that holds the message.
    pub backlog: u32,
    /// The message's look-up id: it rises in the order of delivery, and is below 2^53.
    pub position: u64,
}

serde_as_text!(Cursor);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.backlog, self.position)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = trimmed(text).split_once('.');
        parts
            .and_then(|(backlog, position)| {
                Some(Self { backlog: backlog.parse().ok()?, position: position.parse().ok()? })
            })
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{} is not a cursor; use one that a peek returned",
                    quoted(text)
                ))
            })
    }
}

/// Names one client's run of numbered commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub [u8; 12]);

serde_as_text_for_people!(SessionId);

impl SessionId {
    /// Builds an id from the node's current [`Self::era`] and a random number.
    pub fn new(era: u32, nonce: u64) -> Self {
        Self::from_number(u128::from(era) << 64 | u128::from(nonce))
    }

    /// The node changes its era whenever it forgets a session, so an unknown session of the
    /// current era has certainly stored nothing.
    pub fn era(self) -> u32 {
        u32::from_be_bytes([self.0[0], self.0[1], self.0[2], self.0[3]])
    }

    /// The id combined with `mask`. Applying the same mask again gives the id back.
    pub fn masked(self, mask: &[u8; 32]) -> Self {
        Self(std::array::from_fn(|index| self.0[index] ^ mask[index]))
    }

    fn from_number(number: u128) -> Self {
        Self(std::array::from_fn(|index| number.to_be_bytes()[index + 4]))
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for SessionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match u128::from_str_radix(trimmed(text), 16) {
            Ok(number) if number >> 96 == 0 => Ok(Self::from_number(number)),
            _ => Err(Error::invalid(format!("{} is not a session id", quoted(text)))),
        }
    }
}
