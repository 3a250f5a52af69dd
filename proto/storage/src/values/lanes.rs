//! What the two ends of a lane store about it.

use std::ops::Range;

use crate::Few;
use crate::ids::Epoch;
use crate::units::{Position, TimerTime};

/// What a sender knows about one lane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Each epoch in which the lane holds messages, with that epoch's first position.
    pub epochs: Few<(Epoch, Position)>,
    /// The last of `epochs` is that of this run.
    pub running: bool,
    /// The last position that the receiver acknowledged.
    pub acked: Option<(Epoch, Position)>,
    /// The messages that may have been transmitted.
    pub maybe_sent: MaybeSent,
    /// Messages below this position are sent as possibly doubled.
    pub doubled_below: Position,
    /// The port in the address, to dial if the peer table has none.
    pub port: Option<u16>,
}

/// Which of a lane's messages may have been transmitted. A greater value covers more of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MaybeSent {
    /// The messages below this position.
    Below(Position),
    /// Every message, because the lane is sending and does not record each batch.
    All,
}

impl MaybeSent {
    /// No message has been transmitted.
    pub const NONE: Self = Self::Below(Position::MIN);

    /// Whether the message at `position` may have been transmitted.
    pub fn contains(self, position: Position) -> bool {
        match self {
            Self::Below(end) => position < end,
            Self::All => true,
        }
    }
}

impl Default for MaybeSent {
    fn default() -> Self {
        Self::NONE
    }
}

impl Progress {
    /// Each epoch with its positions. The last one's range has no end.
    pub fn ranges(&self) -> impl Iterator<Item = (Epoch, Range<Position>)> + '_ {
        let ends = self.epochs.iter().skip(1).map(|(_, first)| *first).chain([Position::MAX]);
        self.epochs.iter().zip(ends).map(|((epoch, first), end)| (*epoch, *first..end))
    }
}

/// The last message that a receiver has stored from one epoch of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The run of the sender in which the message was sent.
    pub epoch: Epoch,
    /// The message's position on the sender's lane.
    pub position: Position,
    /// A digest of the message's id. It detects a different message at the same position.
    pub id_digest: u32,
}

impl Mark {
    /// Puts this mark last in `marks`. Takes out and returns the earlier mark of its epoch.
    pub fn supersede_in(self, marks: &mut Few<Self>) -> Option<Self> {
        let place = marks.iter().position(|old| old.epoch == self.epoch);
        let old = place.map(|place| marks.remove(place));
        marks.push(self);
        old
    }
}

/// What a receiver has stored from one lane of one sender.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    /// The marks of the latest epochs. The most recently used one is last.
    pub latest: Few<Mark>,
    /// The marks of older epochs are look-up records.
    pub spilled: bool,
}

/// One moment on two timer clocks: where a delayed message's timers started at its sender, and
/// where this node took them to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DelayStart {
    /// On the sender's timer clock.
    pub at_sender: TimerTime,
    /// On this node's timer clock.
    pub here: TimerTime,
}
