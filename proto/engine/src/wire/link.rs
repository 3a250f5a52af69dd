//! The protocol between two nodes. Both sides speak the same frames on one ordered stream.
//!
//! These layouts are released and never change. A field that holds a live type travels as its
//! frozen twin in [`format`]. A new frame or parcel is a new variant at the end, and is sent only on a
//! link that has its [`Capability`](crate::io::Capability).

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_api::{Error, History, Host, LaneState, MachineName, QueueName, Reply};
use waypost_storage::Epoch;
use waypost_storage::state::Mark;

use crate::format::{self, As, Call};
use crate::io::{Capabilities, Piece, Revocation};

/// The channel of requests and responses. Every other channel is a lane.
pub(crate) const CALLS: u32 = u32::MAX;
/// A transaction or message above this is announced, and sent once the receiver has room for it.
pub(crate) const UNANNOUNCED_BYTES: u64 = 1 << 20;
/// Parcels of several parts that a sender has under way at once.
pub(crate) const OPEN_PARCELS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Frame {
    /// Each side's first frame.
    Hello(Hello),
    Ping(u64),
    Pong(u64),
    /// The sender of this closes the link. With `refused`, it does not accept the other side.
    Goodbye {
        refused: bool,
        reason: String,
    },
    /// The frame's remaining bytes are the next part of the channel's [`Parcel`].
    Part {
        channel: u32,
        last: bool,
    },
    /// The bytes of parts taken in so far. It says nothing about the disk.
    Received(u64),
    /// Starts a lane, or starts it over. Frames of an earlier `round` count no more.
    Open {
        lane: u32,
        round: u32,
        queue: QueueName,
        epochs: Vec<Epoch>,
        need: Need,
    },
    /// The marks that the receiver has of those epochs, all on disk. While its answer is `Wait`, it
    /// answers again whenever that changes.
    Opened {
        lane: u32,
        round: u32,
        #[serde(with = "As::<Vec<format::Mark>>")]
        marks: Vec<Mark>,
        answer: Answer,
    },
    /// The round's next batch is on disk.
    Stored {
        lane: u32,
        round: u32,
        credit: u64,
    },
    /// A batch was not taken, nor will the round's later ones be.
    Reopen {
        lane: u32,
        round: u32,
    },
    /// The sender has ended the lane's round.
    Close {
        lane: u32,
    },
    /// Opens a tunnel to `to`, which is the receiver of this frame or a machine to relay to.
    Tunnel {
        number: u64,
        to: MachineName,
    },
    Piece {
        number: u64,
        #[serde(with = "As::<format::Piece>")]
        piece: Piece,
    },
    /// Asks for a member's address. If that is not known, there is no answer.
    Where(MachineName),
    There {
        name: MachineName,
        address: Host,
    },
    /// Of the sender's revocations. A receiver whose own differ sends them all.
    RevokedDigest(u64),
    Revoked(#[serde(with = "As::<Vec<format::Revocation>>")] Vec<Revocation>),
    /// Needs the capability `OwnKeys`.
    Enrolment(Enrolment),
    /// The timer clock of the frame's sender. Needs the capability `TransitTime`.
    Clock(u64),
}

/// The steps by which a member replaces its invitation's key with its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Enrolment {
    /// To the inviter, as the first frame after the hello.
    Claim(Bytes),
    Grant(Bytes),
    /// The member has stored the grant, or has failed to.
    Handled {
        has_own_key: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// How often the node has started.
    pub(crate) starts: u64,
    /// The epochs of its latest starts, the running one last.
    pub(crate) runs: Vec<Epoch>,
    /// What it remembers of the other side's starts and epoch.
    pub(crate) remembers: Option<(u64, Epoch)>,
    pub(crate) link: LinkWord,
    pub(crate) listen_port: u16,
}

/// A node's number for a connection in the low 40 bits, and its capabilities in the high 24.
///
/// They share a field because the base protocol refuses a longer hello and any unknown frame. A node
/// without capabilities takes the whole word for the number. It compares only numbers of one run of
/// its peer, whose high bits are equal, so it comes to the same result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LinkWord(u64);

impl LinkWord {
    const NUMBER_BITS: u32 = 40;

    pub(crate) fn new(number: u64, capabilities: Capabilities) -> Self {
        debug_assert!(capabilities.0 >> (u64::BITS - Self::NUMBER_BITS) == 0);
        Self(u64::from(capabilities.0) << Self::NUMBER_BITS | Self(number).number())
    }

    /// Of two connections, both sides keep the one that the node with the lower name numbers higher.
    pub(crate) fn number(self) -> u64 {
        self.0 & ((1 << Self::NUMBER_BITS) - 1)
    }

    pub(crate) fn capabilities(self) -> Capabilities {
        Capabilities((self.0 >> Self::NUMBER_BITS) as u32)
    }
}

/// The next transaction or message, if it may not fit. Zero otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Need {
    pub(crate) bytes: u64,
    pub(crate) largest_body: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// What was announced may come, and then up to `credit` bytes unacknowledged.
    Go { credit: u64, largest_body: u64 },
    Wait {
        #[serde(with = "As::<format::LaneState>")]
        state: LaneState,
        reason: String,
    },
    /// What was announced can never fit.
    Never { reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Parcel {
    /// The parcel's remaining bytes are envelopes.
    Batch(Batch),
    Request {
        client: u64,
        id: u64,
        call: Box<Call>,
    },
    Response {
        id: u64,
        #[serde(with = "As::<format::CallResult>")]
        result: Result<Reply, Error>,
    },
    /// The client behind earlier requests is gone.
    Hangup {
        client: u64,
    },
}

/// Whole transactions and single messages, stored together or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) round: u32,
    /// The position of the receiver's mark for this epoch. Positions that the sender has removed
    /// are simply skipped.
    pub(crate) previous: Option<u64>,
    /// The receiver's mark afterwards.
    #[serde(with = "As::<format::Mark>")]
    pub(crate) mark: Mark,
    /// The sender's timer clock, so that timers run on without the two clocks agreeing.
    pub(crate) clock: u64,
    /// By rising index among the envelopes.
    #[serde(with = "As::<Vec<(u32, format::History)>>")]
    pub(crate) histories: Vec<(u32, History)>,
    /// The envelopes come as [`super::packing`] leaves them.
    pub(crate) is_packed: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::Capability;

    #[test]
    fn a_plain_number_announces_nothing() {
        let word = LinkWord(123_456);
        assert_eq!((word.number(), word.capabilities()), (123_456, Capabilities::NONE));
    }

    #[test]
    fn unknown_capabilities_change_neither_the_number_nor_the_known_ones() {
        let unknown = Capabilities(1 << 23);
        for announced in [unknown, unknown.with(Capability::OwnKeys)] {
            let (first, second) = (LinkWord::new(9, announced), LinkWord::new(10, announced));
            assert_eq!((first.number(), first.capabilities()), (9, announced));
            assert!(first.0 < second.0, "a node without capabilities compares whole words");
        }
        assert!(!unknown.contains(Capability::OwnKeys));
    }
}
