//! What goes into the engine and what comes out. The node and the simulator carry these.

mod capabilities;
mod enrolment;
mod peers;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;
pub use capabilities::*;
pub use enrolment::*;
pub use peers::*;

use waypost_api::DialFailure;
use waypost_api::{
    Caller, Command, IncidentKind, NodeCommand, QueueSettings, Reply, Transport, limits,
};
use waypost_api::{Error, Host, MachineName, Period, QueueName, Timestamp};
use waypost_storage::Tuning;
use waypost_storage::io::{StoreEvent, StoreJob};

/// The time, as an input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// May step either way.
    pub wall: Timestamp,
    /// Milliseconds from any fixed moment. It never goes back.
    pub steady: u64,
    /// Milliseconds that the machine has been suspended, and that `steady` has not counted.
    pub asleep: u64,
}

/// What an engine is told when it starts.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name in the node's certificate. An earlier one stays as an alias, unless peers know it.
    pub name: MachineName,
    /// The operating system's name for this machine, which programs put into local addresses.
    pub host_name: Option<MachineName>,
    /// The machine that invited this one, to which it stays connected.
    pub inviter: Option<(MachineName, Host)>,
    /// What it shows its inviter, while it links with an invitation's key.
    pub claim: Option<Bytes>,
    /// Whether it passes streams between other members.
    pub relays: bool,
    /// What it announces on each link. Only a test takes any away.
    pub capabilities: Capabilities,
    /// With their signatures checked.
    pub revocations: Vec<Revocation>,
    /// Only a site's own certificates have one.
    pub certificate_end: Option<Timestamp>,
    /// Told to peers, so that they can call back.
    pub listen_port: u16,
    /// Fresh randomness for each start.
    pub seed: u64,
    /// Created at the start, or set to these settings.
    pub queues: BTreeMap<QueueName, QueueSettings>,
    pub max_message_bytes: u64,
    /// All stored messages together.
    pub max_store_bytes: Option<u64>,
    /// All that waits for any one machine.
    pub max_outgoing_bytes: Option<u64>,
    /// How long an idempotency key is remembered.
    pub key_window: Period,
    pub tuning: Tuning,
}

impl Config {
    /// The default settings.
    pub fn new(name: MachineName, seed: u64) -> Self {
        Self {
            name,
            host_name: None,
            inviter: None,
            claim: None,
            relays: true,
            capabilities: Capabilities::ALL,
            revocations: Vec::new(),
            certificate_end: None,
            listen_port: waypost_api::PEER_PORT,
            seed,
            queues: BTreeMap::new(),
            max_message_bytes: limits::MESSAGE_BYTES,
            max_store_bytes: None,
            max_outgoing_bytes: None,
            key_window: Period::seconds(86_400),
            tuning: Tuning::default(),
        }
    }
}

/// A client's connection. The caller chooses it, below 2^63, and never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// A connection to a peer. The caller chooses it, higher for each new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// One try to reach a peer. The engine chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DialId(pub u64);

#[derive(Debug)]
pub enum Input {
    ClientOpened {
        client: ClientId,
        caller: Caller,
    },
    /// Gets exactly one [`Output::Reply`], unless the client closes first.
    Request {
        client: ClientId,
        id: u64,
        command: Command,
    },
    ClientClosed {
        client: ClientId,
    },
    /// TLS has proved the peer to be a member, and if it was dialled, the one that was meant.
    LinkOpened {
        link: LinkId,
        opened: LinkOpened,
    },
    /// One frame, without its length. An empty one only says that bytes are arriving.
    LinkFrame {
        link: LinkId,
        frame: Bytes,
    },
    LinkClosed {
        link: LinkId,
        cause: String,
    },
    DialFailed {
        dial: DialId,
        failure: DialFailure,
    },
    /// For the tunnel's other end.
    Tunnel {
        tunnel: TunnelId,
        piece: Piece,
    },
    /// With their signatures checked.
    Revocations(Vec<Revocation>),
    Enrolment(EnrolmentEvent),
    Store(StoreEvent),
    /// Something that `status` should show until it is dismissed.
    Incident {
        kind: IncidentKind,
        text: String,
    },
    /// A problem around the engine that `status` should show, or with `None` its end.
    Problem {
        topic: &'static str,
        text: Option<String>,
    },
    /// Whether clients have left so much unread that takes and peeks must wait for large messages.
    MemoryShort(bool),
    /// Fresh randomness, which parts two copies of one running node. Give it now and then.
    Entropy(u64),
    /// The node is stopping: ends the leases without charge and writes a last checkpoint.
    /// [`Output::Stopped`] follows.
    Stop,
}

#[derive(Clone, Debug)]
pub struct LinkOpened {
    /// The name in its certificate.
    pub peer: MachineName,
    /// A certificate of a higher generation displaces those below it.
    pub generation: u64,
    /// This node is the hub, and the peer shows an invitation's key, which must be judged first.
    pub needs_admission: bool,
    pub transport: Transport,
    pub remote: SocketAddr,
    /// `None` if the peer dialled.
    pub dial: Option<DialId>,
}

#[derive(Debug)]
pub enum Output {
    Reply {
        client: ClientId,
        id: u64,
        result: Result<Reply, Error>,
    },
    /// A request that the caller may make, for the node to carry out and answer.
    Node {
        client: ClientId,
        id: u64,
        command: NodeCommand,
    },
    /// Look `address` up afresh and connect. It always has a port. Ends in one
    /// [`Input::LinkOpened`] or [`Input::DialFailed`], within a minute.
    Dial {
        dial: DialId,
        peer: MachineName,
        address: Host,
        transport: Transport,
    },
    /// Pieces of the link's stream, in order. The frames in them have their lengths.
    Transmit {
        link: LinkId,
        pieces: Vec<Bytes>,
    },
    /// Send what was queued, for a moment, and close. The engine has forgotten the link.
    CloseLink {
        link: LinkId,
    },
    /// Run TLS through it, and with `dial`, as the caller of that peer. A dial ends as after
    /// [`Output::Dial`].
    TunnelOpened {
        tunnel: TunnelId,
        relay: SocketAddr,
        dial: Option<(DialId, MachineName)>,
    },
    /// From the tunnel's other end.
    Tunnel {
        tunnel: TunnelId,
        piece: Piece,
    },
    /// Those whose signatures hold are to be kept, and to come back as [`Input::Revocations`].
    CheckRevocations(Vec<Revocation>),
    Enrolment(EnrolmentJob),
    Store(StoreJob),
    /// Everything is on disk after an [`Input::Stop`].
    Stopped,
}
