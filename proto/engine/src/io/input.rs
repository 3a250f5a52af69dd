//! What the node tells the engine.

use std::net::SocketAddr;

use bytes::Bytes;
use waypost_api::{Caller, Command, DialFailure, IncidentKind, MachineName, Period, Transport};
use waypost_storage::io::StoreEvent;

use super::config::Config;
use super::enrolment::EnrolmentEvent;
use super::ids::{ClientId, DialId, LinkId};
use super::peers::{Revocation, RevocationSource, Traffic, TunnelId, TunnelPiece};

/// Something that has happened outside the engine.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant's text covers its fields")]
pub enum Input {
    /// A client has connected, and is known to be `caller`.
    ClientOpened { client: ClientId, caller: Caller },
    /// A client's request, with the client's own number for it. It gets exactly one reply, unless
    /// the client closes first.
    Request { client: ClientId, id: u64, command: Command },
    /// A client has disconnected.
    ClientClosed { client: ClientId },
    /// A connection to a peer is open. TLS has proved the peer to be a member and, if this node
    /// dialled, to be the member that was meant.
    LinkOpened { link: LinkId, opened: LinkOpened },
    /// One frame from a peer, without its length. An empty frame only says that bytes are arriving.
    LinkFrame { link: LinkId, frame: Bytes },
    /// The part in the link's last `Output::Compress` has become a frame of this size.
    Compressed { link: LinkId, bytes: u64 },
    /// More bytes have gone over the network to and from a peer.
    Traffic { peer: MachineName, traffic: Traffic },
    /// The transport has measured a connection's round trip. Without this, the engine goes by its pings.
    LinkRoundTrip { link: LinkId, round_trip: Period },
    /// A connection to a peer has ended.
    LinkClosed { link: LinkId, cause: String },
    /// A dial has ended without a connection.
    DialFailed { dial: DialId, failure: DialFailure },
    /// Something to send to the other end of a tunnel.
    Tunnel { tunnel: TunnelId, piece: TunnelPiece },
    /// Revocations whose signatures have been checked.
    Revocations(Vec<Revocation>, RevocationSource),
    /// The result of a job on keys.
    Enrolment(EnrolmentEvent),
    /// The result of a job for the store.
    Store(StoreEvent),
    /// Something that `status` should show until it is dismissed.
    Incident { kind: IncidentKind, text: String },
    /// A problem outside the engine that `status` should show. Without a text, the problem has ended.
    Problem { topic: &'static str, text: Option<String> },
    /// These machines have been invited, each with the generation of its latest invitation.
    Invited(Vec<(MachineName, u64)>),
    /// The volume of the node's folder has this many bytes free. Give it now and then.
    FreeDisk(u64),
    /// The memory for replies has become short, or ample again.
    Memory(Memory),
    /// Fresh randomness, which makes two clones of one running node differ. Give it now and then.
    Entropy(u64),
    /// The settings have been reloaded. The name, the port and the tuning are those of the start.
    Reconfigure(Box<Config>),
    /// The node is stopping. The engine ends the leases without counting an attempt, writes a last
    /// checkpoint, and then says that it has stopped.
    Stop,
}

/// Whether the node can afford large replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Replies of any size may be made.
    Ample,
    /// Clients have left so much unread that takes and peeks of large messages must wait.
    Short,
}

/// What the node knows about a new connection to a peer.
#[derive(Clone, Debug)]
pub struct LinkOpened {
    /// The name in the peer's certificate.
    pub peer: MachineName,
    /// The generation of the peer's certificate. A higher generation displaces those below it.
    pub generation: u64,
    /// This node is the hub, and the peer shows an invitation's key, which must be judged first.
    pub needs_admission: bool,
    /// What the connection runs over.
    pub transport: Transport,
    /// The peer's address or, for a relayed connection, the relay's.
    pub remote: SocketAddr,
    /// The dial that led to the connection, or `None` if the peer dialled.
    pub dial: Option<DialId>,
}
