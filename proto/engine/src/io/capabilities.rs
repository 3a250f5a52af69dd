//! What a node can do on a link beyond the base protocol.

/// One addition to the link protocol. A link uses it only if both nodes have it.
///
/// The number is the capability's bit in a hello: below 24, and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// A member replaces its invitation's key with one that it has made itself.
    OwnKeys = 0,
    /// A sender tells its timer clock ahead of its batches, so that their time in transit counts.
    TransitTime = 1,
    /// The ends tell each other their terms, and can compress parts and send heartbeats.
    Terms = 2,
    /// Large messages and transactions travel as files ahead of their batch, and resume after a break.
    Transfers = 3,
    /// A receiver reports which messages it has finished with, and their sender keeps copies until then.
    Kept = 4,
    /// A member reports its health to its hub.
    Reports = 5,
    /// A hub has a member carry out management commands.
    Orders = 6,
    /// A link with a long round trip may have more than 8 MiB of parts in flight.
    WideWindow = 7,
    /// A node whose list of revocations is behind its peer's does not send that list.
    RevocationCatchUp = 8,
}

/// A set of capabilities. A peer's set may hold some that this version does not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(pub(crate) u32);

impl Capabilities {
    /// The base protocol, as version 0.1.0 speaks it.
    pub const NONE: Self = Self(0);
    /// Everything that this version can do.
    pub const ALL: Self = Self::NONE
        .with(Capability::OwnKeys)
        .with(Capability::Reports)
        .with(Capability::Orders)
        .with(Capability::TransitTime)
        .with(Capability::Terms)
        .with(Capability::Transfers)
        .with(Capability::Kept)
        .with(Capability::WideWindow)
        .with(Capability::RevocationCatchUp);

    /// This set with `capability` added.
    pub const fn with(self, capability: Capability) -> Self {
        Self(self.0 | 1 << capability as u32)
    }

    /// Whether the set has `capability`.
    pub fn contains(self, capability: Capability) -> bool {
        self.with(capability) == self
    }
}
