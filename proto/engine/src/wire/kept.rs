//! What the two ends of a lane tell each other about unfinished messages. All of it needs the
//! capability `Kept`.

use serde::{Deserialize, Serialize};
use waypost_api::{Priority, QueueName};
use waypost_storage::{Epoch, Position};

/// From the receiver of a lane. Each note rests on what is on the receiver's disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ReceiverNote {
    /// Names the receiver's store until it is wiped, restored or repaired. It comes once on a link,
    /// ahead of the first `Opened`.
    Life(Epoch),
    /// A repair has lost the messages in these ranges. It comes ahead of the round's `Opened`.
    Gaps { lane: u32, round: u32, epoch: Epoch, ranges: Vec<(Position, Position)> },
    /// The messages in these ranges are finished. Each range has its first and its last position.
    Finished { lane: u32, epoch: Epoch, ranges: Vec<(Position, Position)> },
}

/// From the sender of a lane. Each note rests on what is on the sender's disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SenderNote {
    /// Answers `Finished`: no message below `below`, which lies in `epoch`, will be sent again.
    Confirmed { lane: u32, epoch: Epoch, below: Position },
    /// Answers `Gaps`: the copies are on the lane again, under new positions.
    GapsFilled { lane: u32, epoch: Epoch },
    /// The receiver has lost messages of which the sender has no copies.
    Lost(Loss),
}

/// Unfinished messages of one lane that neither machine has any more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) queue: QueueName,
    pub(crate) priority: Priority,
    pub(crate) count: u64,
    /// The sequence numbers of the first and the last of them.
    pub(crate) numbers: (u64, u64),
}

impl Loss {
    /// The incident's text, which is the same on both machines.
    pub(crate) fn describe(&self, sender: &str, receiver: &str) -> String {
        let Self { queue, priority, count, numbers: (first, last) } = self;
        let priority = priority.get();
        format!(
            "queue {queue} on {receiver} has lost {count} of the messages that it acknowledged to \
             {sender} and had not reported as finished, between numbers {first} and {last} at \
             priority {priority}. {sender} kept no copies of them, because of its keep_size or for \
             lack of room. Those sent with a journal can be resent there with `waypost resend \
             \"system$;journal\" --id ID`"
        )
    }
}

/// Neighbours in a batch that lay side by side on their lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub(crate) first: Position,
    pub(crate) count: u32,
    /// They are sent again, and their time to reach the queue no longer counts.
    pub(crate) has_reached: bool,
}
