//! The disk space that is kept back so that a full node can be drained.
//!
//! Removing a message also writes to the log, and space comes back only a whole segment at a time.
//! So each kind of write stops at its own distance from the end of the allocated space, and the
//! writes that free space go furthest.

/// What a write is for, which decides how much space it must leave. Earlier variants stop earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Messages from other machines. The caller adds their queue's margin to the write's size.
    Forward,
    /// Messages from local programs.
    Grow,
    /// More data about messages that are already here: histories, dead letters, and the sends of a
    /// transaction that completes less than it sends.
    Rearrange,
    /// Writes that add little or no live data: a transaction that completes at least as much as it
    /// sends, a receipt for a removed message, or a count of attempts.
    Exchange,
    /// Removals and settings.
    Drain,
    /// Copying live data out of a segment in order to free that segment.
    Reclaim,
}

/// The sizes from which the reserve follows, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reserve {
    pub(crate) segment: u64,
    /// The next checkpoint, with the index pages and keys that it must store.
    pub(crate) next_checkpoint: u64,
    /// A checkpoint that has only the state to store.
    pub(crate) bare_checkpoint: u64,
    /// What a running evacuation has still to write.
    pub(crate) evacuation: u64,
}

impl Reserve {
    /// What it can take to free one segment: a copy of its contents, and two checkpoints.
    pub(crate) fn unit(self) -> u64 {
        self.segment + 2 * self.bare_checkpoint
    }

    /// The space that a write for `purpose` must leave.
    ///
    /// Live data stops growing two units from the end. Removals then always have two whole segments
    /// to alternate between: they fill one while the other is freed.
    pub(crate) fn before(self, purpose: Purpose) -> u64 {
        let unit = self.unit();
        match purpose {
            Purpose::Forward | Purpose::Grow => self.floor() + 3 * unit,
            Purpose::Rearrange => self.floor() + 2 * unit + unit / 2,
            Purpose::Exchange => self.floor() + 2 * unit,
            Purpose::Drain => self.floor() + unit,
            Purpose::Reclaim => self.next_checkpoint + self.bare_checkpoint,
        }
    }

    /// What a removal must leave even when nothing can be reclaimed: the two checkpoints that free
    /// its segment, and one to spare.
    pub(crate) fn floor(self) -> u64 {
        self.evacuation + self.next_checkpoint + 2 * self.bare_checkpoint
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::*;
    use super::*;

    #[test]
    fn each_purpose_leaves_room_for_those_that_free_more() {
        for (segment, bare_checkpoint) in [(8 << 20, 2000), (1000, 3000)] {
            let reserve =
                Reserve { segment, next_checkpoint: 5000, bare_checkpoint, evacuation: 70 };
            let stops = [Grow, Rearrange, Exchange, Drain, Reclaim].map(|why| reserve.before(why));
            assert!(stops.is_sorted_by(|earlier, later| earlier > later), "{stops:?}");
            assert!(reserve.before(Exchange) >= reserve.floor() + 2 * segment);
            assert!(reserve.floor() >= reserve.before(Reclaim) + reserve.evacuation);
        }
    }
}
