//! The protocol between a program and its node, over a Unix socket or a named pipe.
//!
//! The client sends [`Hello`] and the node answers `Result<Welcome, Error>`. Then the client sends
//! [`Request`]s without waiting, and the node sends a [`Response`] to each, in any order.
//!
//! In those two, the messages' bodies are left empty. After the postcard come a list of their
//! lengths and then the bodies themselves, so that neither side has to copy them.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Pieces, begin_frame, malformed};
use crate::{Command, Error, MachineName, Reply, UploadCommit, limits};

/// The version of this protocol, which a client names in its [`Hello`].
pub const VERSION: u32 = 1;
/// The longest [`Hello`].
pub const HELLO_BYTES: usize = 1024;
/// The longest frame after it.
pub const FRAME_BYTES: usize = limits::COMMIT_BYTES + (32 << 20);

/// A client's first frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// First in every version, so that a mismatch can be named.
    pub version: u32,
    /// Names the program in logs and listings.
    pub program: String,
}

/// The node's answer to a [`Hello`] that it accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The node's name.
    pub machine: MachineName,
    /// The largest body that the node takes.
    pub max_message_bytes: u64,
}

/// One command from a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Chosen by the client, and different from that of each of its unanswered requests.
    pub id: u64,
    /// What the node is to do.
    pub command: Command,
}

/// The node's answer to one [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    /// The request's id.
    pub id: u64,
    /// The reply, or why the command was refused.
    pub result: Result<Reply, Error>,
}

/// A frame that can carry messages.
pub trait Carrier: Serialize + DeserializeOwned {
    /// The bodies of the frame's messages, in the order in which they follow the frame.
    fn bodies(&mut self) -> impl Iterator<Item = &mut Bytes>;

    /// Appends the frame, with its length before it. The value ends up as it was.
    fn put(&mut self, output: &mut Pieces) {
        let bodies: Vec<Bytes> = self.bodies().map(std::mem::take).collect();
        let lengths: Vec<usize> = bodies.iter().map(Bytes::len).collect();
        begin_frame(output.end(), &(&*self, &lengths), lengths.iter().sum());
        output.push_all(&bodies);
        self.bodies().zip(bodies).for_each(|(place, body)| *place = body);
    }

    /// Reads a frame's content, which comes without its length. The bodies share its memory.
    fn decode(frame: &Bytes) -> Result<Self, Error> {
        let ((mut value, lengths), rest): ((Self, Vec<u32>), _) =
            postcard::take_from_bytes(frame).map_err(malformed)?;
        let total: u64 = lengths.iter().copied().map(u64::from).sum();
        if total != rest.len() as u64 || lengths.len() != value.bodies().count() {
            return Err(malformed("its bodies do not fit their lengths"));
        }
        let mut rest = frame.slice_ref(rest);
        value
            .bodies()
            .zip(lengths)
            .for_each(|(body, length)| *body = rest.split_to(length as usize));
        Ok(value)
    }
}

impl Carrier for Request {
    fn bodies(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let sends = match &mut self.command {
            Command::Commit(commit) | Command::CommitUploads(UploadCommit { commit, .. }) => {
                &mut commit.sends[..]
            }
            _ => &mut [],
        };
        sends.iter_mut().flat_map(|sending| &mut sending.messages).map(|message| &mut message.body)
    }
}

impl Carrier for Response {
    fn bodies(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let deliveries = match &mut self.result {
            Ok(Reply::Messages(deliveries)) => &mut deliveries[..],
            _ => &mut [],
        };
        deliveries.iter_mut().map(|delivery| &mut delivery.message.body)
    }
}
