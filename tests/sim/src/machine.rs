//! A machine and the node on it: what the real node's driver does, without threads or sockets.

use std::sync::Arc;

use waypost_api::{DialFailure, Error, ErrorCode, IncidentKind, MachineName, Period, Timestamp};
use waypost_engine::Engine;
use waypost_engine::io::{Config, Input, Now, Output, TunnelPiece};
use waypost_node::store::{Log, NewStore, StoreError};
use waypost_storage::{SteadyTime, Tuning};

use crate::network::Dial;
use crate::workers::{Worker, Workers};
use crate::{SimDisk, SimTables, World, millis};

/// The wall clock when a world begins, early in 2030.
const FIRST_MOMENT: u64 = 1_893_456_000_000;
const REOPEN_AFTER: u64 = 100;

/// One of a world's machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(pub(crate) usize);

/// What can be chosen about a machine. Its sizes start small, so that a few messages fill pages
/// and segments and cause checkpoints.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The seed in it is replaced at each start.
    pub config: Config,
    pub segment_bytes: u64,
    /// Of the node's certificate.
    pub generation: u64,
    /// The least time that a write and its sync take.
    pub sync_time: Period,
    /// How long each job on the look-up tables takes.
    pub tables_time: Period,
    /// Any job of the store may take up to this much longer.
    pub disk_jitter: Period,
    /// It can dial, but cannot be dialled.
    pub behind_nat: bool,
    pub udp_blocked: bool,
}

impl Setup {
    pub(crate) fn new(name: MachineName) -> Self {
        let tuning = Tuning {
            page_entries: 8,
            cached_pages: 4,
            cached_bytes: 8 << 10,
            checkpoint_bytes: 16 << 10,
            checkpoint_entries: 128,
            checkpoint_keys: 16,
            lane_credit: 16 << 10,
            promised_bytes: 2 << 20,
            link_credit: 8 << 10,
            remembered_epochs: 2,
            open_lanes: 1000,
            body_file_bytes: Tuning::default().body_file_bytes,
        };
        Self {
            config: Config { tuning, ..Config::new(name, 0) },
            segment_bytes: 8 << 10,
            generation: 0,
            tables_time: Period::ZERO,
            sync_time: millis(1),
            disk_jitter: millis(2),
            behind_nat: false,
            udp_blocked: false,
        }
    }
}

pub(crate) struct Machine {
    pub(crate) setup: Setup,
    pub(crate) disk: SimDisk,
    pub(crate) tables: SimTables,
    /// Milliseconds by which its wall clock is ahead.
    pub(crate) clock_skew: i64,
    /// Rises whenever the node ends.
    pub(crate) run: u64,
    /// What it means when the disk halts: a power cut, or else a kill.
    pub(crate) halt_cuts_power: bool,
    /// The marker that `waypost restore` leaves, until a start is on disk.
    pub(crate) is_restored: bool,
    pub(crate) process: Option<Process>,
}

pub(crate) struct Process {
    engine: Engine,
    turns: u64,
    pub(crate) workers: Workers,
    started_at: u64,
    turn_at: Option<u64>,
    stopping: bool,
}

#[derive(Debug)]
pub(crate) enum MachineEvent {
    Input(Input),
    Work(Worker),
    Dial(Dial),
    /// Opens the store again after this failure.
    Reopen(String),
}

impl Machine {
    pub(crate) fn turn_at(&self) -> Option<u64> {
        self.process.as_ref()?.turn_at
    }
}

/// Checking the invariants walks all state, so a long run is checked often only for this many turns.
const CHECKED_TURNS: u64 = 4096;

impl Process {
    /// What the process's clocks show at the simulated time `at`.
    fn now(&self, at: u64, wall: Timestamp) -> Now {
        Now { wall, steady: SteadyTime(at - self.started_at), asleep: Period::ZERO }
    }
}

impl World {
    /// A running node, which the others can reach by its name.
    pub fn add(&mut self, name: &str) -> Node {
        self.add_with(name, |_| {})
    }

    pub fn add_with(&mut self, name: &str, change: impl FnOnce(&mut Setup)) -> Node {
        let mut setup = Setup::new(name.parse().expect("a machine's name"));
        change(&mut setup);
        let node = self.add_stopped(setup);
        self.point_name(name, node);
        self.start(node);
        node
    }

    pub fn pair(&mut self, first: &str, second: &str) -> (Node, Node) {
        (self.add(first), self.add(second))
    }

    pub(crate) fn add_stopped(&mut self, setup: Setup) -> Node {
        self.machines.push(Machine {
            setup,
            disk: SimDisk::new(self.random.u64(..)),
            tables: SimTables::default(),
            clock_skew: 0,
            run: 0,
            halt_cuts_power: false,
            is_restored: false,
            process: None,
        });
        Node(self.machines.len() - 1)
    }

    /// A change to `config` takes effect at the node's next start or reload, any other at once.
    pub fn setup(&mut self, node: Node) -> &mut Setup {
        &mut self.machine_mut(node).setup
    }

    pub fn name(&self, node: Node) -> &MachineName {
        &self.machine(node).setup.config.name
    }

    pub fn is_running(&self, node: Node) -> bool {
        self.machine(node).process.is_some()
    }

    pub(crate) fn is_stopping(&self, node: Node) -> bool {
        self.machine(node).process.as_ref().is_some_and(|process| process.stopping)
    }

    /// What the machine's own clock shows.
    pub fn wall_clock(&self, node: Node) -> Timestamp {
        Timestamp((FIRST_MOMENT + self.now).saturating_add_signed(self.machine(node).clock_skew))
    }

    #[track_caller]
    pub fn start(&mut self, node: Node) {
        if let Err(error) = self.try_start(node) {
            panic!("{} does not start: {error}", self.name(node));
        }
    }

    /// Recovers the node from its disk. Does nothing if it is running.
    pub fn try_start(&mut self, node: Node) -> Result<(), StoreError> {
        if self.is_running(node) {
            return Ok(());
        }
        let (salt, seed) = (self.random.u32(..), self.random.u64(..));
        let machine = self.machine(node);
        let new = NewStore { segment_bytes: machine.setup.segment_bytes, salt };
        let opened = Log::open(Arc::new(machine.disk.clone()), new).and_then(Log::recover);
        let (log, mut recovered) = opened.inspect_err(|_| _ = self.crash_if_halted(node))?;
        if self.machine(node).is_restored {
            recovered.note_restored();
        }
        tracing::debug!("{} ms: {node:?} starts with its log's end at {}", self.now, log.end);
        let (started_at, now) = (
            self.now,
            Now { wall: self.wall_clock(node), steady: SteadyTime(0), asleep: Period(0) },
        );
        let machine = self.machine_mut(node);
        let config = Config { seed, ..machine.setup.config.clone() };
        machine.process = Some(Process {
            engine: Engine::start(config, recovered, now),
            turns: 0,
            workers: Workers::new(log, machine.tables.clone()),
            started_at,
            turn_at: Some(started_at),
            stopping: false,
        });
        Ok(())
    }

    /// Changes the node's settings, and has it reload them.
    pub fn reload(&mut self, node: Node, change: impl FnOnce(&mut Config)) {
        let config = &mut self.setup(node).config;
        change(config);
        let reloaded = Input::Reconfigure(Box::new(config.clone()));
        self.input(node, reloaded);
    }

    /// Forgets all that the node had in memory.
    pub(crate) fn end_process(&mut self, node: Node) {
        let machine = self.machine_mut(node);
        machine.process = None;
        machine.run += 1;
        self.clients.close_all(node);
        self.abandon_links(node);
    }

    /// Gives an input to the node's engine, if it is running.
    pub fn input(&mut self, node: Node, input: Input) {
        let (at, wall) = (self.now, self.wall_clock(node));
        if let Some(process) = &mut self.machine_mut(node).process {
            tracing::trace!("{at} ms: {node:?} <- {input:?}");
            process.stopping |= matches!(input, Input::Stop);
            process.engine.handle(process.now(at, wall), input);
            process.turn_at = Some(at);
        }
    }

    /// Gives a running node a turn, as the real driver does each second.
    pub(crate) fn offer_turn(&mut self, node: Node) {
        let now = self.now;
        if let Some(process) = &mut self.machine_mut(node).process {
            process.turn_at = Some(now);
        }
    }

    pub(crate) fn turn(&mut self, node: Node) {
        let (at, wall) = (self.now, self.wall_clock(node));
        let machine = self.machine_mut(node);
        let Some(process) = &mut machine.process else { return };
        machine.is_restored &= !process.engine.start_is_synced();
        process.engine.turn(process.now(at, wall));
        process.turns += 1;
        if process.turns <= CHECKED_TURNS && process.turns.is_multiple_of(8)
            || process.turns.is_power_of_two()
        {
            process.engine.check_invariants();
        }
        let outputs: Vec<Output> = std::iter::from_fn(|| process.engine.poll_output()).collect();
        let timeout = process.engine.poll_timeout();
        process.turn_at = timeout.map(|steady| process.started_at.saturating_add(steady.0));
        for output in outputs {
            tracing::trace!("{at} ms: {node:?} -> {output:?}");
            match output {
                Output::Reply { client, id, result } => self.clients.answer(client, id, result),
                Output::Node { client, id, .. } => {
                    let refusal = Error::new(ErrorCode::Invalid, "a simulated node has no keys");
                    self.clients.answer(client, id, Err(refusal));
                }
                Output::Dial { dial, peer, address, transport } => {
                    let dial = Dial { id: dial, peer, address, transport };
                    self.schedule_on(node, 1, MachineEvent::Dial(dial));
                }
                Output::Transmit { link, pieces } => self.transmit(link, &pieces),
                Output::Compress { link, part } => {
                    if let Some(bytes) = self.transmit_compressed(link, part) {
                        // At once, since the report must precede the peer's ack.
                        self.schedule_on(
                            node,
                            0,
                            MachineEvent::Input(Input::Compressed { link, bytes }),
                        );
                    }
                }
                Output::CloseLink { link } => self.close_link(link),
                // The simulator has no TLS to run through a tunnel, and no signatures.
                Output::TunnelOpened { tunnel, dial, .. } => {
                    let cause = "a simulated node takes no tunnels";
                    let failure = DialFailure::NoAnswer(cause.into());
                    let failed = dial.map(|(dial, _)| Input::DialFailed { dial, failure });
                    let ended = Input::Tunnel { tunnel, piece: TunnelPiece::End(cause.into()) };
                    for input in failed.into_iter().chain([ended]) {
                        self.schedule_on(node, 1, MachineEvent::Input(input));
                    }
                }
                Output::Tunnel { .. } | Output::CheckRevocations(..) | Output::Enrolment(_) => {}
                Output::Store(job) => self.submit(node, job),
                Output::Stopped => return self.kill(node),
            }
        }
    }

    pub(crate) fn on_machine_event(&mut self, node: Node, event: MachineEvent) {
        match event {
            MachineEvent::Input(input) => self.input(node, input),
            MachineEvent::Work(worker) => self.work(node, worker),
            MachineEvent::Dial(dial) => self.dial(node, dial),
            MachineEvent::Reopen(text) => {
                let run = self.machine(node).run;
                match self.try_start(node) {
                    Ok(()) => {
                        self.input(
                            node,
                            Input::Incident { kind: IncidentKind::StoreFailure, text },
                        );
                    }
                    Err(StoreError::Io { .. }) if self.machine(node).run != run => {}
                    Err(StoreError::Io { .. }) => self.reopen_later(node, text),
                    Err(error) => panic!("{} does not reopen its store: {error}", self.name(node)),
                }
            }
        }
    }

    pub(crate) fn reopen_later(&mut self, node: Node, failure: String) {
        self.schedule_on(node, REOPEN_AFTER, MachineEvent::Reopen(failure));
    }
}
