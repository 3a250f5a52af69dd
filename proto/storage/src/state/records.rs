//! The small parts of the durable state.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use waypost_api::{Committed, Error, Host, QueueSettings, Subqueue};

use crate::backlog::BacklogId;
use crate::{Epoch, Few};
use crate::{Position, TimerTime};

/// This node's number for a sending machine.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Sender(pub u32);

impl Sender {
    pub const LOCAL: Self = Self(0);
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub settings: QueueSettings,
    /// The queue itself under `None`, and its subqueues. Each is opened by its first message.
    pub backlogs: BTreeMap<Option<Subqueue>, BacklogId>,
    pub contract: Option<String>,
}

/// What a sender knows about one lane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Each epoch in which it holds messages, with that epoch's first position.
    pub epochs: Few<(Epoch, Position)>,
    /// The last of those epochs began since the node started.
    pub running: bool,
    /// The last position that the receiver acknowledged.
    pub acked: Option<(Epoch, Position)>,
    /// The messages that may have been transmitted.
    pub maybe_sent: MaybeSent,
    /// Messages below this are sent as possibly doubled.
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
    pub epoch: Epoch,
    pub position: Position,
    /// Of that message's id.
    pub id_digest: u32,
}

impl Mark {
    /// Puts it last in `marks`, and takes out the one of its epoch.
    pub fn supersede_in(self, marks: &mut Few<Self>) -> Option<Self> {
        let place = marks.iter().position(|old| old.epoch == self.epoch);
        let old = place.map(|place| marks.remove(place));
        marks.push(self);
        old
    }
}

#[derive(Clone, Debug, Default)]
pub struct Marks {
    /// The most recently used one is last.
    pub latest: Few<Mark>,
    /// Older ones are among the facts.
    pub spilled: bool,
}

/// One moment on two timer clocks: where a delayed message's timers started at its sender, and
/// where this node took them to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DelayStart {
    pub at_sender: TimerTime,
    pub here: TimerTime,
}

/// One client's numbered commits.
#[derive(Clone, Debug, Default)]
pub struct Session {
    pub last: u64,
    /// An `InOrder` send was refused, so all later ones are.
    pub halted: bool,
    /// On the timer clock.
    pub used: TimerTime,
    /// Those that the client may not have seen, by rising number.
    pub answers: VecDeque<(u64, Result<Committed, Error>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerRecord {
    /// Set by an operator or an invitation.
    pub address: Option<Host>,
    /// Where it last called from, with the port that it listens on.
    pub seen_at: Option<Host>,
    pub blocked: bool,
    /// It invited this machine.
    pub inviter: bool,
    /// The highest that its certificates have shown.
    pub generation: u64,
    /// Its count of starts and its epoch when it was last connected.
    pub run: Option<(u64, Epoch)>,
}
