//! The protocol between two nodes. Both sides speak the same frames on one ordered stream.
//!
//! These layouts are released and never change. A field that holds a live type travels as its
//! frozen twin in [`format`]. A new frame or parcel is a new variant at the end, and is sent only on a
//! link that has its [`Capability`](crate::io::Capability).

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waypost_api::{Error, History, Host, LaneState, MachineName, Period, QueueName, Reply, Terms};
use waypost_storage::state::Mark;
use waypost_storage::{Epoch, Position, SteadyTime, TimerTime};

use super::frozen::{self as format, As, Call};
use super::kept::{ReceiverNote, SenderNote, Stretch};
pub(crate) use super::need::Need;
use super::transfer::{Offer, OfferAnswer};
use crate::io::{Capabilities, Revocation, TunnelPiece};

/// The channel of requests and responses. Every other channel is a lane.
pub(crate) const CALLS: u32 = u32::MAX;
/// A transaction or message above this is announced, and sent once the receiver has room for it.
pub(crate) const UNANNOUNCED_BYTES: u64 = 1 << 20;
/// How many parcels of several parts a sender may have in flight at once.
pub(crate) const OPEN_PARCELS: usize = 8;
/// An upper bound for what a batch takes besides its envelopes and histories.
pub(crate) const BATCH_OVERHEAD_BYTES: usize = 128;

/// The largest result of [`widening`].
pub(crate) const MOST_WIDENING: u64 = 4;

/// How many times the usual bytes a link, and each of its lanes, may have in flight: once for each
/// 100 ms of the round trip. A long link needs that much to be full. On a short one, more would
/// only wait in the receiver's memory.
pub(crate) fn widening(round_trip: Period) -> u64 {
    (round_trip.0 / 100).clamp(1, MOST_WIDENING)
}

/// How large a link allows a lane's next batch to be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchLimit {
    /// A batch of this many bytes fits into one part.
    pub(crate) bytes: u64,
    /// Whether a single message or transaction may be larger, and so travel in several parts.
    pub(crate) may_exceed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Frame {
    /// Each side's first frame.
    Hello(Hello),
    /// Asks for a sign of life. The value is the sender's own steady clock.
    Ping(SteadyTime),
    /// Answers a ping with its value, which gives the round-trip time.
    Pong(SteadyTime),
    /// The sender of this frame closes the connection. With `refused`, it does not accept the other side.
    Goodbye {
        refused: bool,
        reason: String,
    },
    /// The frame's remaining bytes are the next part of the channel's [`Parcel`].
    Part {
        channel: u32,
        last: bool,
    },
    /// Flow control: the bytes of parts consumed so far. This is no ack of anything on disk.
    Received(u64),
    /// Opens a lane, or opens it again. Frames of an earlier `round` are ignored from now on.
    Open {
        lane: u32,
        round: u32,
        queue: QueueName,
        epochs: Vec<Epoch>,
        need: Need,
    },
    /// Answers `Open` with the receiver's marks for the named epochs, all of which are on disk. While
    /// the answer is `Wait`, the receiver sends this frame again whenever the answer changes.
    Opened {
        lane: u32,
        round: u32,
        #[serde(with = "As::<Vec<format::Mark>>")]
        marks: Vec<Mark>,
        answer: Answer,
    },
    /// The ack: the round's next batch is on the receiver's disk. `credit` is the bytes that the sender
    /// may now have in flight.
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
        #[serde(with = "As::<format::TunnelPiece>")]
        piece: TunnelPiece,
    },
    /// Asks for a member's address. If that is not known, there is no answer.
    Where(MachineName),
    There {
        name: MachineName,
        address: Host,
    },
    /// A digest of the sender's revocations. The receiver answers with those that the sender may lack.
    RevokedDigest(u64),
    Revoked(#[serde(with = "As::<Vec<format::Revocation>>")] Vec<Revocation>),
    /// Needs the capability `OwnKeys`.
    Enrolment(Enrolment),
    /// The timer clock of the frame's sender. Needs the capability `TransitTime`.
    Clock(TimerTime),
    /// Answers the lane's [`Parcel::Offer`]. Needs the capability `Transfers`.
    OfferAnswered {
        lane: u32,
        round: u32,
        answer: OfferAnswer,
    },
    /// The sender no longer holds what it last offered on the lane, so the receiver can delete its
    /// partial files. Needs the capability `Transfers`.
    Withdraw {
        lane: u32,
    },
    /// The sender's own terms, on each new link and when they change. Needs the capability `Terms`.
    Terms(#[serde(with = "As::<format::Terms>")] Terms),
    /// A `Part` of `plain_bytes`, as [`super::compression`] leaves it. Needs the capability `Terms`.
    CompressedPart {
        channel: u32,
        last: bool,
        plain_bytes: u32,
    },
    /// A sign of life that needs no answer. Needs the capability `Terms`.
    Heartbeat,
    /// What a lane's receiver has finished with or lost. Needs the capability `Kept`.
    ReceiverNote(ReceiverNote),
    /// What a lane's sender has made of that. Needs the capability `Kept`.
    SenderNote(SenderNote),
    /// Each kind names the capability that it needs.
    Fleet(super::fleet::FleetFrame),
    /// The sender's list of revocations has never had the receiver's digest. Needs the capability
    /// `RevocationCatchUp`.
    RevokedDigestUnknown,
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
    /// What the node remembers of the other side's starts and epoch.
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
    /// Begins a transfer, which the lane's next batch ends. Needs the capability `Transfers`.
    Offer(Offer),
    /// The parcel's remaining bytes are those of the offered files from `offset` on, all of one file.
    Chunk {
        round: u32,
        offset: u64,
    },
    /// A batch with its [`Batch::stretches`]. Needs the capability `Kept`.
    NumberedBatch(Batch, Vec<Stretch>),
}

/// Whole transactions and single messages, stored together or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) round: u32,
    /// The position of the receiver's mark for this epoch. Positions that the sender has removed
    /// are simply skipped.
    pub(crate) previous: Option<Position>,
    /// The receiver's mark afterwards.
    #[serde(with = "As::<format::Mark>")]
    pub(crate) mark: Mark,
    /// The sender's timer clock, so that timers run on without the two clocks agreeing.
    pub(crate) clock: TimerTime,
    /// The histories of those messages that have one, each with the message's index in the batch, rising.
    #[serde(with = "As::<Vec<(u32, format::History)>>")]
    pub(crate) histories: Vec<(u32, History)>,
    /// The envelopes come as [`super::packing`] leaves them.
    pub(crate) is_packed: bool,
    /// Where the messages lay on the lane. On a link with the capability `Kept`, an empty list means
    /// one stretch that ends at the mark.
    #[serde(skip)]
    pub(crate) stretches: Vec<Stretch>,
}

impl Batch {
    /// The parcel that carries the batch, with its stretches if it has any.
    pub(crate) fn into_parcel(mut self) -> Parcel {
        match std::mem::take(&mut self.stretches) {
            none if none.is_empty() => Parcel::Batch(self),
            stretches => Parcel::NumberedBatch(self, stretches),
        }
    }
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
