//! An engine's settings.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use waypost_api::{Host, MachineName, Period, QueueName, QueueSettings, Terms, Timestamp, limits};
use waypost_storage::Tuning;

use super::capabilities::Capabilities;
use super::peers::Revocation;

/// What an engine is told when it starts, and again at each reload of the settings.
///
/// A part reads a limit from here whenever it needs it, so that a reload takes effect by itself.
#[derive(Clone, Debug)]
pub struct Config {
    /// The name in the node's certificate.
    pub name: MachineName,
    /// The operating system's name for this machine, which programs put into local addresses.
    pub host_name: Option<MachineName>,
    /// The machine that invited this one, and its address. The node stays connected to it.
    pub inviter: Option<(MachineName, Host)>,
    /// The terms that the invitation gives the link to a new inviter.
    pub invited_terms: Terms,
    /// The proof that this node holds a key of its own. The node shows it to its inviter for as long
    /// as it links with an invitation's key.
    pub claim: Option<Bytes>,
    /// Whether the node is its network's hub, whose fleet has every machine that links to it.
    pub is_hub: bool,
    /// The machines from which the node takes orders, if its settings name them.
    pub managed_by: Option<Vec<MachineName>>,
    /// Those from which it takes orders otherwise, as its invitation has said.
    pub invited_managers: Vec<MachineName>,
    /// Whether the node passes streams between other members.
    pub relays: bool,
    /// The capabilities that the node announces on each link. Only a test takes any away.
    pub capabilities: Capabilities,
    /// The known revocations, whose signatures have been checked.
    pub revocations: Vec<Revocation>,
    /// When the node's certificate expires. Only certificates that a site issues itself do.
    pub certificate_end: Option<Timestamp>,
    /// The port that the node listens on. Peers are told, so that they can call back.
    pub listen_port: u16,
    /// Fresh randomness for each start.
    pub seed: u64,
    /// The queues that are created, or given these settings.
    pub queues: BTreeMap<QueueName, QueueSettings>,
    /// The groups that are created, or given these members.
    pub groups: BTreeMap<MachineName, BTreeSet<MachineName>>,
    /// The peers that are created, or given these settings.
    pub peers: BTreeMap<MachineName, DeclaredPeer>,
    /// The largest body that the node takes.
    pub max_message_bytes: u64,
    /// The limit for all stored messages together.
    pub max_store_bytes: Option<u64>,
    /// The limit for all messages that wait for any one machine.
    pub max_outgoing_bytes: Option<u64>,
    /// The limit for the copies of messages that their receivers have not finished with, `keep_size`.
    /// With 0, none are kept.
    pub keep_bytes: u64,
    /// How long an idempotency key is remembered.
    pub key_window: Period,
    /// Sizes that only tests change.
    pub tuning: Tuning,
}

/// What the settings file says about another machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeclaredPeer {
    /// Where to dial it. `None` leaves that to commands and invitations.
    pub address: Option<Host>,
    /// This node's terms for the link. `None` leaves them to commands and invitations.
    pub terms: Option<Terms>,
}

impl Config {
    /// Whether the node takes orders from `machine`. It also reports to such a machine.
    pub fn is_managed_by(&self, machine: &MachineName) -> bool {
        self.managed_by.as_ref().unwrap_or(&self.invited_managers).contains(machine)
    }

    /// The default settings.
    pub fn new(name: MachineName, seed: u64) -> Self {
        Self {
            name,
            host_name: None,
            inviter: None,
            invited_terms: Terms::default(),
            claim: None,
            is_hub: false,
            managed_by: None,
            invited_managers: Vec::new(),
            relays: true,
            capabilities: Capabilities::ALL,
            revocations: Vec::new(),
            certificate_end: None,
            listen_port: waypost_api::PEER_PORT,
            seed,
            queues: BTreeMap::new(),
            groups: BTreeMap::new(),
            peers: BTreeMap::new(),
            max_message_bytes: limits::MESSAGE_BYTES,
            max_store_bytes: None,
            max_outgoing_bytes: None,
            keep_bytes: limits::KEEP_BYTES,
            key_window: Period::seconds(86_400),
            tuning: Tuning::default(),
        }
    }
}
