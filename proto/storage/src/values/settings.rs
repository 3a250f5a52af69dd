//! What the state keeps about each queue, commit session and peer.

use std::collections::VecDeque;
use std::sync::Arc;

use waypost_api::{Committed, Error, Host, QueueSettings, Subqueue, Terms};

use crate::ids::{BacklogId, Epoch};
use crate::small_map::SmallMap;
use crate::units::TimerTime;

/// A queue on this machine.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// What its operator has set. Queues that were made one after another share equal settings.
    pub settings: Arc<QueueSettings>,
    /// The queue itself under `None`, and its subqueues. Each is opened by its first message.
    pub backlogs: SmallMap<Option<Subqueue>, BacklogId>,
    /// The description of its messages, if a service has published one.
    pub contract: Option<String>,
}

/// One client's numbered commits.
#[derive(Clone, Debug, Default)]
pub struct Session {
    /// The number of the last commit.
    pub last: u64,
    /// An `InOrder` send was refused, so all later ones are refused too.
    pub halted: bool,
    /// When the last commit was made.
    pub used: TimerTime,
    /// The answers that the client may not have seen, by rising commit number.
    pub answers: VecDeque<(u64, Result<Committed, Error>)>,
}

/// What this node knows about another machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerRecord {
    /// Its address, as an operator or an invitation has set it.
    pub address: Option<Host>,
    /// Where it last called from, with the port that it listens on.
    pub seen_at: Option<Host>,
    /// An operator has forbidden links with it.
    pub blocked: bool,
    /// It invited this machine.
    pub inviter: bool,
    /// The highest generation that its certificates have shown.
    pub generation: u64,
    /// Its count of starts and its epoch when it was last connected.
    pub run: Option<(u64, Epoch)>,
}

/// The terms that the two ends of a link have set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkTerms {
    /// This node's terms.
    pub own: Terms,
    /// The peer's terms, as it last told them. They are kept, since they also govern dialling.
    pub theirs: Terms,
    /// If the latest link was relayed: the terms in force between this node and the relay.
    pub inherited: Terms,
}

impl LinkTerms {
    /// The terms that this node asks the peer to keep to.
    pub fn asked(self) -> Terms {
        self.own.stricter(self.inherited)
    }

    /// The terms that both ends keep to.
    pub fn in_force(self) -> Terms {
        self.asked().stricter(self.theirs)
    }
}
