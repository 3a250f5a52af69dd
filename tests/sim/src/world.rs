//! The virtual clock, and the loop that moves it from one event to the next.

use std::collections::BTreeMap;

use fastrand::Rng;
use waypost_api::Period;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::clients::Clients;
use crate::machine::{Machine, MachineEvent, Node};
use crate::minutes;
use crate::network::{Network, NetworkEvent};

/// More steps than this in one millisecond mean that something spins.
const STEPS_AT_ONCE: u32 = 200_000;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "most events are of the large kind")]
pub(crate) enum Event {
    /// For one run of a node; dropped if that run has ended.
    Machine {
        node: Node,
        run: u64,
        event: MachineEvent,
    },
    Network(NetworkEvent),
}

/// Machines, the network between them, and their clients.
pub struct World {
    seed: u64,
    pub(crate) random: Rng,
    /// Milliseconds since the world began.
    pub(crate) now: u64,
    /// By time, then in the order scheduled.
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    steps_at_once: u32,
    pub(crate) machines: Vec<Machine>,
    pub(crate) network: Network,
    pub(crate) clients: Clients,
    fingerprint: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            random: Rng::with_seed(seed),
            now: 0,
            events: BTreeMap::new(),
            scheduled: 0,
            steps_at_once: 0,
            machines: Vec::new(),
            network: Network::default(),
            clients: Clients::default(),
            fingerprint: 0,
        }
    }

    /// With the seed in `WAYPOST_SEED`, or else 1. `RUST_LOG=trace` shows every input and output.
    pub fn seeded() -> Self {
        crate::story::show_logs();
        let seed = std::env::var("WAYPOST_SEED").ok();
        Self::new(seed.map_or(1, |seed| seed.parse().expect("WAYPOST_SEED is a number")))
    }

    /// The time since the world began.
    pub fn elapsed(&self) -> Period {
        Period(self.now)
    }

    /// A hash of all that was written and transmitted, and of when.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn run_for(&mut self, period: Period) {
        let end = self.now + period.0;
        while self.step(end) {}
    }

    /// Runs until `done`, and panics with every node's state if that takes ten minutes. The
    /// condition may use the world, and is asked less often as time passes.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, done: impl FnMut(&mut Self) -> bool) {
        if !self.try_run_until(minutes(10), done) {
            panic!("waited ten minutes until {what}\n{}", self.describe());
        }
    }

    /// Whether `done` came true within `limit`.
    pub fn try_run_until(
        &mut self,
        limit: Period,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let start = self.now;
        while !done(self) {
            if self.now - start >= limit.0 {
                return false;
            }
            self.run_for(Period(1 + (self.now - start) / 16));
        }
        true
    }

    /// Does the next thing that is due by `end`. If there is none, moves the clock to `end`.
    pub(crate) fn step(&mut self, end: u64) -> bool {
        let event_at = self.events.first_key_value().map(|((at, _), _)| *at);
        let turns = self.nodes().filter_map(|node| Some((self.machine(node).turn_at()?, node)));
        let turn = turns.min().map(|(at, node)| (at.max(self.now), node));
        // Events go first, so that those of one moment reach an engine as one batch.
        match (event_at, turn) {
            (Some(at), turn) if at <= end && turn.is_none_or(|(turn_at, _)| at <= turn_at) => {
                self.advance(at);
                match self.events.pop_first().map(|(_, event)| event) {
                    Some(Event::Network(event)) => self.on_network_event(event),
                    Some(Event::Machine { node, run, event }) if self.machine(node).run == run => {
                        self.on_machine_event(node, event);
                    }
                    _ => {}
                }
            }
            (_, Some((at, node))) if at <= end => {
                self.advance(at);
                self.turn(node);
            }
            _ => {
                self.advance(end.max(self.now));
                return false;
            }
        }
        true
    }

    fn advance(&mut self, to: u64) {
        self.steps_at_once = if to == self.now { self.steps_at_once + 1 } else { 0 };
        assert!(self.steps_at_once < STEPS_AT_ONCE, "something spins at {to} ms");
        self.now = to;
    }

    pub(crate) fn schedule(&mut self, after: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + after, self.scheduled), event);
    }

    pub(crate) fn schedule_on(&mut self, node: Node, after: u64, event: MachineEvent) {
        self.schedule(after, Event::Machine { node, run: self.machine(node).run, event });
    }

    pub(crate) fn witness(&mut self, bytes: &[u8]) {
        self.fingerprint = xxh3_64_with_seed(bytes, self.fingerprint ^ self.now);
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + use<> {
        (0..self.machines.len()).map(Node)
    }

    pub(crate) fn machine(&self, node: Node) -> &Machine {
        &self.machines[node.0]
    }

    pub(crate) fn machine_mut(&mut self, node: Node) -> &mut Machine {
        &mut self.machines[node.0]
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the world of seed {} ended after {} ms", self.seed, self.now);
        }
    }
}
