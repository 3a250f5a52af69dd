//! The event loop of one engine, from its recovery to its end.
//!
//! Each pass gives the engine all the inputs that have gathered, lets it take one turn, and carries
//! out its outputs. Nothing is written, sent or confirmed except through those outputs.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::time::sleep_until;
use waypost_api::{Command, DialFailure, Error, FleetCommand, Period, Reply};
use waypost_engine::Engine;
use waypost_engine::io::{
    ClientId, DialId, Input, LinkId, LinkOpened, Memory, Now, Output, TunnelPiece,
};
use waypost_storage::SteadyTime;
use waypost_storage::io::StoreEvent;

use super::enrolment::Enrolments;
use super::open_store::OpenStore;
use super::parts::NodeParts;
use super::peer_chains::PeerChains;
use super::reload::Checked;
use super::report::{Report, Reports};
use super::traffic::Meters;
use super::tunnels::Tunnels;
use super::{node_commands, surroundings};
use crate::handle::{Answers, Event};
use crate::link::Link;
use crate::link::pump::{Arrival, LinkSender, pump};
use crate::store::{Store, StoreError};
use crate::{NodeError, trust};

/// How long a stopping engine gets to write its last checkpoint.
const STOPPING_TIME: Period = Period::seconds(5);
const ENTROPY_INTERVAL: Period = Period(100);
/// An idle engine looks at the time this often, so that it records a step of the wall clock.
const LONGEST_SLEEP: Period = Period::seconds(1);

pub(super) enum Ending {
    Stopped(Result<(), NodeError>),
    /// A write or an fsync failed. The store is opened again, for a new engine.
    StoreFailed(StoreError),
    /// A store thread has panicked. The text says which.
    Bug(String),
    /// With the request to answer once the node runs under its new identity.
    Joined(Option<(Answers, u64)>),
}

pub(super) struct EventLoop<'a> {
    parts: &'a mut NodeParts,
    engine: Engine,
    store: Store,
    now: Now,
    reports: Reports,
    clients: HashMap<ClientId, Answers>,
    links: HashMap<LinkId, LinkSender>,
    meters: Meters,
    tunnels: Tunnels,
    chains: PeerChains,
    enrolments: Enrolments,
    links_opened: u64,
    /// The warning for each link that loses many packets.
    troubles: BTreeMap<LinkId, String>,
    next_entropy: SteadyTime,
    /// What the engine was last told about the memory budget.
    memory: Memory,
    /// Set once the engine has been told to stop: the ending that follows, and the steady time at
    /// which it follows even if the engine has not finished.
    stopping: Option<(Ending, SteadyTime)>,
    ending: Option<Ending>,
}

impl<'a> EventLoop<'a> {
    /// Closes every link and client at its end.
    pub(super) async fn serve(
        parts: &'a mut NodeParts,
        open: OpenStore,
        incident: Option<Input>,
    ) -> (Ending, Store) {
        let surroundings = surroundings::prepare(parts, open.reports.clone()).await;
        let now = parts.clock.now();
        parts.config.seed = open.seed;
        let mut engine = Engine::start(parts.config.clone(), open.recovered, now);
        engine.handle(now, Input::Problem { topic: "udp", text: parts.links.problem() });
        for input in surroundings.into_iter().chain(parts.reloads.problems()).chain(incident) {
            engine.handle(now, input);
        }
        let tunnels =
            Tunnels::new(parts.links.clone(), parts.node.tasks.clone(), open.reports.clone());
        let mut event_loop = Self {
            parts,
            engine,
            store: open.store,
            now,
            reports: open.reports.clone(),
            clients: HashMap::new(),
            links: HashMap::new(),
            meters: Meters::default(),
            tunnels,
            chains: PeerChains::default(),
            enrolments: Enrolments::new(open.reports),
            links_opened: 0,
            troubles: BTreeMap::new(),
            next_entropy: now.steady,
            memory: Memory::Ample,
            stopping: None,
            ending: None,
        };
        let ending = event_loop.turn_until_ending(open.inbox).await;
        (ending, event_loop.store)
    }

    async fn turn_until_ending(&mut self, mut inbox: mpsc::UnboundedReceiver<Report>) -> Ending {
        let clock = self.parts.clock.clone();
        let mut moves = clock.moves();
        let mut memory = self.parts.node.budget().watch();
        let mut crashed = pin!(self.parts.node.tasks.ended.clone().cancelled_owned());
        let mut timer = pin!(sleep_until(clock.instant(SteadyTime::MIN)));
        let mut reports = Vec::new();
        let mut events = Vec::new();
        loop {
            self.turn();
            if let Some(ending) = self.ending.take() {
                return ending;
            }
            let stop_by = self.stopping.as_ref().map(|(_, deadline)| *deadline);
            let due = self.engine.poll_timeout().into_iter().chain(stop_by).min();
            let latest = self.now.steady + LONGEST_SLEEP;
            let wake_at = clock.instant(due.map_or(latest, |due| due.min(latest)));
            // A timer that fires early costs one empty turn; setting it costs something each turn.
            if wake_at < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(wake_at);
            }
            let has_work = due.is_some_and(|due| due <= self.now.steady);
            // While the engine stops, events stay in their channel. If it stops to take a new identity,
            // the next engine handles them.
            let takes_events = self.stopping.is_none();
            tokio::select! {
                biased;
                () = &mut crashed => return Ending::Stopped(Ok(())),
                report = inbox.recv() => reports.extend(report),
                event = self.parts.events.recv(), if takes_events => events.extend(event),
                () = tokio::task::yield_now(), if has_work => {}
                () = &mut timer => {}
                _ = moves.changed() => {}
                _ = memory.changed() => {}
            }
            // Everything that has gathered shares one turn, and so one write and one fsync.
            reports.extend((0..inbox.len()).map_while(|_| inbox.try_recv().ok()));
            let waiting = if takes_events { self.parts.events.len() } else { 0 };
            events.extend((0..waiting).map_while(|_| self.parts.events.try_recv().ok()));
            self.read_clock();
            events.drain(..).for_each(|event| self.handle_event(event));
            for report in reports.drain(..) {
                if let Err(cause) = self.handle_report(report) {
                    return self.ending_after(cause);
                }
            }
        }
    }

    fn ending_after(&mut self, failure: StoreError) -> Ending {
        match (failure, self.stopping.take()) {
            (failure @ StoreError::Panicked { .. }, _) => Ending::Bug(failure.to_string()),
            (failure, Some((Ending::Stopped(_), _))) => Ending::Stopped(Err(failure.into())),
            (failure, _) => Ending::StoreFailed(failure),
        }
    }

    fn read_clock(&mut self) {
        self.now = self.parts.clock.now();
        if self.now.steady >= self.next_entropy
            && let Ok(bytes) = trust::random()
        {
            self.next_entropy = self.now.steady + ENTROPY_INTERVAL;
            self.input(Input::Entropy(u64::from_le_bytes(bytes)));
        }
    }

    fn input(&mut self, input: Input) {
        if self.stopping.is_none() || matches!(input, Input::Store(_)) {
            self.engine.handle(self.now, input);
        }
    }

    fn read_meters(&mut self) {
        self.meters.read_all().into_iter().for_each(|news| self.input(news));
    }

    fn check_memory(&mut self) {
        let is_short = self.parts.node.budget().usage().holds_back_answers();
        let memory = if is_short { Memory::Short } else { Memory::Ample };
        if std::mem::replace(&mut self.memory, memory) != memory {
            self.input(Input::Memory(memory));
        }
    }

    fn turn(&mut self) {
        let mut has_new_input = true;
        while std::mem::take(&mut has_new_input) {
            self.check_memory();
            self.engine.turn(self.now);
            while let Some(output) = self.engine.poll_output() {
                if let Some(input) = self.carry_out(output) {
                    self.input(input);
                    has_new_input = true;
                }
            }
        }
        if let Some((ending, _)) = self.stopping.take_if(|(_, by)| *by <= self.now.steady) {
            tracing::warn!("the disk is too slow for a last checkpoint; the log has everything");
            self.ending = Some(ending);
        }
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::ClientOpened(client, caller, answers) => {
                self.clients.insert(client, answers);
                self.input(Input::ClientOpened { client, caller });
            }
            Event::Requests(client, requests) if self.clients.contains_key(&client) => {
                for request in requests {
                    if matches!(
                        request.command,
                        Command::PeerReport | Command::Fleet(FleetCommand::List)
                    ) {
                        self.read_meters();
                    }
                    self.input(Input::Request { client, id: request.id, command: request.command });
                }
            }
            Event::Requests(..) => {}
            Event::ClientClosed(client) => {
                if self.clients.remove(&client).is_some() {
                    self.input(Input::ClientClosed { client });
                }
            }
            Event::LinkAccepted(link)
                if Arc::ptr_eq(&link.tls, &self.parts.node.standing.tls()) =>
            {
                self.open_link(*link, None);
            }
            // The link was authenticated under an identity that this node no longer has.
            Event::LinkAccepted(_) => {}
            Event::Joined(joined) => {
                let (client, id) = joined.request;
                let joiner = self.clients.remove(&client).map(|answers| (answers, id));
                self.parts.adopt(*joined);
                self.stop(Ending::Joined(joiner));
            }
            Event::Granted(granted) => {
                let input = self.parts.take_grant(granted);
                self.input(input);
            }
            Event::Stop => self.stop(Ending::Stopped(Ok(()))),
        }
    }

    fn handle_report(&mut self, report: Report) -> Result<(), StoreError> {
        match report {
            Report::Store(event) => {
                // The report of a full disk must not show the space that was free a while ago.
                if matches!(event, Ok(StoreEvent::Space { failure: Some(_), .. })) {
                    surroundings::measure_free_disk(self.parts, self.reports.clone());
                }
                self.input(Input::Store(event?));
            }
            Report::MeasurementsDue => {
                surroundings::measure_free_disk(self.parts, self.reports.clone());
                self.read_meters();
            }
            Report::Input(input) => self.input(input),
            Report::Dialled(dial, Ok(link))
                if !Arc::ptr_eq(&link.tls, &self.parts.node.standing.tls()) =>
            {
                let failure = DialFailure::NoAnswer("this node's key changed meanwhile".into());
                self.input(Input::DialFailed { dial, failure });
            }
            Report::Dialled(dial, Ok(link)) => self.open_link(*link, Some(dial)),
            Report::Dialled(dial, Err(failure)) => self.input(Input::DialFailed { dial, failure }),
            Report::Link(link, _) if !self.links.contains_key(&link) => {}
            Report::Link(link, Arrival::Frames(frames, _room)) => {
                frames.into_iter().for_each(|frame| self.input(Input::LinkFrame { link, frame }));
            }
            Report::Link(link, Arrival::Compressed(bytes)) => {
                self.input(Input::Compressed { link, bytes })
            }
            Report::Link(link, Arrival::Trouble(text)) => self.note_trouble(link, text),
            Report::Link(link, Arrival::RoundTrip(round_trip)) => {
                self.input(Input::LinkRoundTrip { link, round_trip });
            }
            Report::Link(link, Arrival::Closed(cause)) => {
                self.close_link(link);
                self.input(Input::LinkClosed { link, cause });
            }
            Report::Tunnel(tunnel, piece) => {
                if matches!(piece, TunnelPiece::End(_)) {
                    self.tunnels.close(tunnel);
                }
                self.input(Input::Tunnel { tunnel, piece });
            }
            Report::Revoked(entries, source) => {
                let input = self.parts.revoke(entries, source);
                self.input(input);
            }
            Report::SettingsRead(client, id, read) => self.finish_reload(client, id, read),
            Report::Answer(client, id, result) => {
                self.answer(client, id, result).into_iter().for_each(|input| self.input(input));
            }
        }
        Ok(())
    }

    fn finish_reload(&mut self, client: ClientId, id: u64, read: Result<Box<Checked>, NodeError>) {
        let NodeParts { reloads, config, node, .. } = &mut *self.parts;
        let result = match read {
            Ok(checked) => Ok(reloads.apply(*checked, config, node)),
            Err(cause) => Err(reloads.refuse(&cause)),
        };
        if result.is_ok() {
            self.input(Input::Reconfigure(Box::new(self.parts.config.clone())));
        }
        self.parts.reloads.problems().into_iter().for_each(|problem| self.input(problem));
        let has_new_trust = result.is_ok() && self.parts.reloads.is_on_site_certificates();
        let chains = if has_new_trust { self.chains.clone() } else { PeerChains::default() };
        let tls = self.parts.node.standing.tls();
        let reports = self.reports.clone();
        self.parts.node.tasks.spawn(async move {
            // In this order, so that a revoked peer is shut out by the time of the answer.
            chains.close_refused(tls, reports.clone()).await;
            let _ = reports.send(Report::Answer(client, id, result));
        });
    }

    /// Returns an input if the output has a result that the engine must handle in this same pass.
    fn carry_out(&mut self, output: Output) -> Option<Input> {
        match output {
            Output::Reply { client, id, result } => return self.answer(client, id, result),
            Output::Node { client, id, command } => {
                node_commands::start(
                    self.parts,
                    &self.reports,
                    (client, id),
                    command,
                    self.now.wall,
                );
            }
            Output::TunnelOpened { tunnel, relay, dial } => self.tunnels.open(tunnel, relay, dial),
            Output::Tunnel { tunnel, piece } => self.tunnels.feed(tunnel, piece),
            Output::CheckRevocations(link, entries) => {
                return Some(self.parts.check_revocations(link, entries));
            }
            Output::Enrolment(job) => self.enrolments.start_job(self.parts, job),
            Output::Dial { dial, peer, address, transport } => {
                let links = self.parts.links.clone();
                let reports = self.reports.clone();
                self.parts.node.tasks.spawn(async move {
                    let result = links.dialer.dial(&peer, &address, transport).await;
                    let _ = reports.send(Report::Dialled(dial, result.map(Box::new)));
                });
            }
            Output::Transmit { link, pieces } => {
                if !self.links.get(&link)?.send(pieces) {
                    self.close_link(link);
                    let cause = "it does not read what it is sent".to_owned();
                    return Some(Input::LinkClosed { link, cause });
                }
            }
            Output::Compress { link, part } => self.links.get(&link)?.send_compressed(part),
            Output::CloseLink { link } => self.close_link(link),
            Output::Store(job) => self.store.submit(job),
            Output::Stopped => self.ending = self.stopping.take().map(|(ending, _)| ending),
        }
        None
    }

    fn answer(&mut self, client: ClientId, id: u64, result: Result<Reply, Error>) -> Option<Input> {
        if self.clients.get(&client)?.send(id, result) {
            return None;
        }
        tracing::warn!("disconnected a program that does not read its answers");
        self.clients.remove(&client);
        Some(Input::ClientClosed { client })
    }

    fn open_link(&mut self, link: Link, dial: Option<DialId>) {
        let opened = LinkOpened {
            peer: link.peer.name.clone(),
            generation: link.peer.generation,
            needs_admission: link.tls.is_hub && link.peer.own_key.is_none(),
            transport: link.transport,
            remote: link.remote,
            dial,
        };
        if self.links_opened == 0 {
            self.parts.identity_worker.note_link(opened.peer.clone());
        }
        if link.tls.is_hub && link.peer.own_key.is_some() {
            self.enrolments.confirm_own_key(self.parts, link.peer.clone());
        }
        self.links_opened += 1;
        let id = LinkId(self.links_opened);
        self.meters.open(id, &link);
        self.chains.open(id, &link);
        let reports = self.reports.clone();
        let report = move |arrival| drop(reports.send(Report::Link(id, arrival)));
        let (sender, task) = pump(link, self.parts.links.dialer.network.clone(), report);
        self.parts.node.tasks.spawn_connection(task);
        self.links.insert(id, sender);
        self.input(Input::LinkOpened { link: id, opened });
    }

    fn close_link(&mut self, link: LinkId) {
        self.links.remove(&link);
        if let Some(news) = self.meters.close(link) {
            self.input(news);
        }
        self.chains.close(link);
        if self.troubles.contains_key(&link) {
            self.note_trouble(link, None);
        }
    }

    fn note_trouble(&mut self, link: LinkId, text: Option<String>) {
        match text {
            Some(text) => {
                tracing::warn!("{text}");
                self.troubles.insert(link, text)
            }
            None => self.troubles.remove(&link),
        };
        let text = self.troubles.values().next().map(|first| match self.troubles.len() {
            1 => first.clone(),
            count => format!("{first} ({count} links have such losses)"),
        });
        self.input(Input::Problem { topic: "loss", text });
    }

    fn stop(&mut self, then: Ending) {
        if !matches!(self.stopping, Some((Ending::Stopped(_), _))) {
            self.input(Input::Stop);
            self.stopping = Some((then, self.now.steady + STOPPING_TIME));
        }
    }
}
