//! One connection to a peer, and the phases that it passes on its way to being the link.
//!
//! ```text
//! Greeting ──hello──> (Applying) ──> (Waiting) ──> Linked
//! ```
//!
//! A phase in brackets is skipped by most connections. A connection can close in any phase.

use bytes::Bytes;
use waypost_api::wire::Pieces;
use waypost_api::{DialFailure, Error, ErrorCode, Period, Transport};
use waypost_storage::SteadyTime;

use super::liveness::{Liveness, Role};
use super::mux::Mux;
use crate::io::{Capabilities, Capability, LinkOpened};
use crate::wire::link::Hello;

/// The most that a connection may send before it is accepted.
const MAX_HELD_BYTES: usize = 16 << 20;

/// A transport whose peer TLS has authenticated.
pub(super) struct Connection {
    pub(super) opened: LinkOpened,
    pub(super) opened_at: SteadyTime,
    pub(super) phase: Phase,
    pub(super) liveness: Liveness,
    /// The round trip without the wait behind parts, if the transport tells it.
    pub(super) transport_round_trip: Option<Period>,
    /// Encoded frames that have not yet been handed to the network.
    pub(super) output: Pieces,
}

impl Connection {
    pub(super) fn new(opened: LinkOpened, now: SteadyTime) -> Self {
        let role = if opened.dial.is_some() { Role::Caller } else { Role::Called };
        Self {
            opened,
            opened_at: now,
            phase: Phase::Greeting,
            liveness: Liveness::new(role, now),
            transport_round_trip: None,
            output: Pieces::default(),
        }
    }

    /// Whether the connection reaches the peer without a relay.
    pub(super) fn is_direct(&self) -> bool {
        self.opened.transport != Transport::Relay
    }

    /// Whether this connection is relayed through `outer`. Its remote address is then the relay's.
    pub(super) fn runs_inside(&self, outer: &Self) -> bool {
        !self.is_direct() && outer.is_direct() && self.opened.remote == outer.opened.remote
    }

    /// Whether the connection is a link, and both of its ends have `capability`.
    pub(super) fn has(&self, capability: Capability) -> bool {
        self.link().is_some_and(|link| link.capabilities.contains(capability))
    }

    pub(super) fn link(&self) -> Option<&Link> {
        match &self.phase {
            Phase::Linked(link) => Some(link),
            _ => None,
        }
    }

    pub(super) fn link_mut(&mut self) -> Option<&mut Link> {
        match &mut self.phase {
            Phase::Linked(link) => Some(link),
            _ => None,
        }
    }

    /// Takes the candidate out of a connection that applies or waits, so that its fate can be
    /// decided. The caller must then give the connection its next phase, or close it.
    pub(super) fn take_candidate(&mut self) -> Candidate {
        match std::mem::replace(&mut self.phase, Phase::Greeting) {
            Phase::Applying(candidate, _) | Phase::Waiting(candidate, _) => candidate,
            Phase::Greeting | Phase::Linked(_) => panic!("the connection is not a candidate"),
        }
    }
}

/// How far a connection has come.
pub(super) enum Phase {
    /// The peer's hello has not arrived, or is just being decided on.
    Greeting,
    /// The peer shows an invitation's key, and this node, its hub, has not admitted it yet.
    Applying(Candidate, Application),
    /// The peer may be a clone or a run that has ended, and pings are finding out.
    Waiting(Candidate, Probe),
    /// The connection is the one link to its peer.
    Linked(Box<Link>),
}

/// What the hub waits for from a connection with an invitation's key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Application {
    /// The first frame after the hello. If that is not a claim, the peer has none.
    FirstFrame,
    /// The decision of the node around the engine.
    Judgement,
    /// The peer's word that it has handled a certificate for its own key.
    CertificateHandled,
    /// The peer's word that it has handled a voucher, which leaves it with the invitation's key.
    VoucherHandled,
}

/// Which pong a waiting connection depends on.
#[derive(Clone, Copy)]
pub(super) enum Probe {
    /// Its own, which shows that its peer is running.
    Candidate { pinged_at: SteadyTime },
    /// That of the existing link, which is taken for dead if it is silent until `deadline`.
    OldLink { pinged_at: SteadyTime, deadline: SteadyTime },
}

/// The hello of a connection that is not accepted yet, and the frames that it has sent since.
pub(super) struct Candidate {
    pub(super) hello: Hello,
    pub(super) held_frames: Vec<Bytes>,
    held_bytes: usize,
}

impl Candidate {
    pub(super) fn new(hello: Hello) -> Self {
        Self { hello, held_frames: Vec::new(), held_bytes: 0 }
    }

    /// Keeps a frame until the connection is accepted.
    pub(super) fn hold(&mut self, frame: Bytes) -> Result<(), Error> {
        self.held_bytes += frame.len() + size_of::<Bytes>();
        if self.held_bytes > MAX_HELD_BYTES {
            let text = "too much came before the link was accepted";
            return Err(Error::new(ErrorCode::Protocol, text));
        }
        self.held_frames.push(frame);
        Ok(())
    }
}

/// What only an accepted connection has.
pub(super) struct Link {
    pub(super) hello: Hello,
    /// What both ends have announced.
    pub(super) capabilities: Capabilities,
    pub(super) mux: Mux,
    /// When a waiting connection last had this link pinged.
    pub(super) probed_at: Option<SteadyTime>,
}

/// Why a connection is closed. Both ends show the text.
pub(super) enum Close {
    /// The other end is not accepted, and trying again will not help until something changes.
    Refused(String),
    /// The connection has merely ended, and a new one is welcome.
    Ended(String),
}

impl From<Close> for DialFailure {
    fn from(close: Close) -> Self {
        match close {
            Close::Refused(reason) => Self::Untrusted(reason),
            Close::Ended(reason) => Self::NoAnswer(reason),
        }
    }
}
