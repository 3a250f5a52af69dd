//! Faults of the links, and the passing of time.

use std::time::Duration;

use crate::wires::Direction;
use crate::{Cluster, Conditions, Error, Result, lock};

impl Cluster {
    /// Nothing passes between the two, and neither is told.
    pub fn cut(&self, one: &str, other: &str) -> Result {
        self.shape(one, other, |link| link.cut = true)
    }

    /// Lets nothing pass from `from` to `to`, and leaves the other direction as it is.
    pub fn cut_one_way(&self, from: &str, to: &str) -> Result {
        self.shape_one_way(from, to, |link| link.cut = true)
    }

    /// Makes the link perfect again, both ways.
    pub fn heal(&self, one: &str, other: &str) -> Result {
        self.shape(one, other, |link| *link = Conditions::default())
    }

    /// Changes the conditions of both directions.
    pub fn shape(&self, one: &str, other: &str, change: impl Fn(&mut Conditions)) -> Result {
        self.shape_one_way(one, other, &change)?;
        self.shape_one_way(other, one, &change)
    }

    /// Like [`Self::shape`], for the direction from `from` to `to` only.
    pub fn shape_one_way(&self, from: &str, to: &str, change: impl Fn(&mut Conditions)) -> Result {
        let direction = self.direction(from, to)?;
        let mut wires = lock(&self.wires);
        let mut conditions = wires.conditions(&direction);
        change(&mut conditions);
        if !(0.0..=1.0).contains(&conditions.loss) {
            return Err(Error(format!("a loss of {} is not a share from 0 to 1", conditions.loss)));
        }
        *wires.conditions_mut(direction) = conditions;
        Ok(())
    }

    /// The next time that `receiver` has stored messages of `sender`, the connection breaks before
    /// `sender` hears of it.
    pub fn drop_next_ack(&self, receiver: &str, sender: &str) -> Result {
        let direction = self.direction(receiver, sender)?;
        lock(&self.wires).doomed_acks.insert(direction);
        Ok(())
    }

    /// Whether an acknowledgment is yet to be lost to [`drop_next_ack`](Self::drop_next_ack).
    pub fn has_ack_to_drop(&self) -> bool {
        !lock(&self.wires).doomed_acks.is_empty()
    }

    /// The bytes that `from` has sent to `to`, with IP headers and with the packets that were lost.
    /// Of TCP, only the segments with data count.
    pub fn bytes_sent(&self, from: &str, to: &str) -> Result<u64> {
        let direction = self.direction(from, to)?;
        Ok(lock(&self.wires).sent_bytes.get(&direction).copied().unwrap_or(0))
    }

    /// Lets `time` pass at once on every node, so that leases, delays and retries run out.
    pub fn advance(&self, time: Duration) {
        self.clock.advance(time);
    }

    fn direction(&self, from: &str, to: &str) -> Result<Direction> {
        match (self.known(from)?, self.known(to)?) {
            (from, to) if from == to => Err(Error(format!("{from} has no link to itself"))),
            direction => Ok(direction),
        }
    }
}
