//! What the engine asks of the node.

use std::net::SocketAddr;

use bytes::Bytes;
use waypost_api::{Error, Host, MachineName, NodeCommand, Reply, Transport};
use waypost_storage::io::StoreJob;

use super::enrolment::EnrolmentJob;
use super::ids::{ClientId, DialId, LinkId};
use super::peers::{PlainPart, Revocation, TunnelId, TunnelPiece};

/// Something for the node to do.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Output {
    /// Answer the client's request `id`.
    Reply { client: ClientId, id: u64, result: Result<Reply, Error> },
    /// Carry out and answer a request that only the node can. The client's rights have been checked.
    Node { client: ClientId, id: u64, command: NodeCommand },
    /// Look `address` up afresh and connect to it. The address always has a port. Within a minute,
    /// the node reports either an opened link or a failed dial.
    Dial { dial: DialId, peer: MachineName, address: Host, transport: Transport },
    /// Write these bytes to the link's stream, in order. The frames in them have their lengths.
    Transmit { link: LinkId, pieces: Vec<Bytes> },
    /// Pass the part through the link's [`Compressor`](crate::wire::compression::Compressor), report
    /// the frame's size as an input, and then write the frame in its place among the transmitted bytes.
    Compress { link: LinkId, part: PlainPart },
    /// Go on sending what is queued for a moment, then close. The engine has forgotten the link.
    CloseLink { link: LinkId },
    /// Run TLS through a new tunnel. With `dial`, this node is the caller of that peer, and reports
    /// the result as for any dial.
    TunnelOpened { tunnel: TunnelId, relay: SocketAddr, dial: Option<(DialId, MachineName)> },
    /// Something has come from the other end of a tunnel.
    Tunnel { tunnel: TunnelId, piece: TunnelPiece },
    /// Check the signatures from this link, store the revocations that hold, and give those back as an input.
    CheckRevocations(LinkId, Vec<Revocation>),
    /// Do a job on keys.
    Enrolment(EnrolmentJob),
    /// Give a job to the store.
    Store(StoreJob),
    /// The engine was told to stop, and everything is on disk now.
    Stopped,
}
