//! What lies between a cluster's nodes: their addresses, and the state of each direction.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;
use waypost_api::MachineName;

/// A capped link holds packets for this long, as a modem's buffer does, and drops the rest.
const LONGEST_QUEUE: Duration = Duration::from_secs(2);

/// One direction of a link. The default is a perfect one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Conditions {
    /// Nothing passes, and nobody is told.
    pub cut: bool,
    /// One way, so a round trip takes the delays of both directions.
    pub delay: Duration,
    /// The share of packets that are lost, from 0 to 1.
    pub loss: f64,
    /// The link's bandwidth. `None` is no limit.
    pub bits_per_second: Option<u64>,
    /// Larger UDP packets are lost. With 0 a firewall blocks UDP.
    pub largest_udp_bytes: Option<usize>,
    /// TCP connections in this direction get no answer.
    pub tcp_blocked: bool,
}

pub(crate) type Direction = (MachineName, MachineName);

struct Wire {
    conditions: Conditions,
    /// When the bandwidth is free again.
    busy_until: Instant,
    losses: fastrand::Rng,
}

#[derive(Default)]
pub(crate) struct Wires {
    pub(crate) addresses: BTreeMap<MachineName, SocketAddr>,
    /// Directions in which the next acknowledgment is lost.
    pub(crate) doomed_acks: BTreeSet<Direction>,
    /// The bytes of all packets so far, with their IP headers.
    pub(crate) sent_bytes: BTreeMap<Direction, u64>,
    wires: BTreeMap<Direction, Wire>,
}

impl Wires {
    pub(crate) fn name_at(&self, address: SocketAddr) -> Option<MachineName> {
        self.addresses.iter().find(|(_, known)| **known == address).map(|(name, _)| name.clone())
    }

    pub(crate) fn conditions(&self, direction: &Direction) -> Conditions {
        self.wires.get(direction).map(|wire| wire.conditions).unwrap_or_default()
    }

    pub(crate) fn conditions_mut(&mut self, direction: Direction) -> &mut Conditions {
        let losses = fastrand::Rng::with_seed(self.wires.len() as u64);
        let new = Wire { conditions: Conditions::default(), busy_until: Instant::now(), losses };
        &mut self.wires.entry(direction).or_insert(new).conditions
    }

    pub(crate) fn count_sent(&mut self, direction: &Direction, bytes: usize) {
        *self.sent_bytes.entry(direction.clone()).or_default() += bytes as u64;
    }

    /// When a packet that is sent now arrives, or `None` if it is lost.
    pub(crate) fn arrival(&mut self, direction: &Direction, bytes: usize) -> Option<Instant> {
        let now = Instant::now();
        let Some(wire) = self.wires.get_mut(direction) else { return Some(now) };
        let Conditions { cut, delay, loss, bits_per_second, .. } = wire.conditions;
        let Some(rate) = bits_per_second else {
            return (!cut && wire.losses.f64() >= loss).then(|| now + delay);
        };
        if cut || rate == 0 || wire.busy_until > now + LONGEST_QUEUE {
            return None;
        }
        let sending = Duration::from_secs_f64(8.0 * bytes as f64 / rate as f64);
        wire.busy_until = wire.busy_until.max(now) + sending;
        (wire.losses.f64() >= loss).then(|| wire.busy_until + delay)
    }
}
