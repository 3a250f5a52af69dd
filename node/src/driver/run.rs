//! The life of one engine, from its recovery to its end.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep_until;
use waypost_api::{DialFailure, Error, Reply};
use waypost_engine::Engine;
use waypost_engine::io::{
    ClientId, DialId, Input, LinkId, LinkOpened, Now, Output, Piece, Revocation, TunnelId,
};
use waypost_storage::Recovered;
use waypost_storage::io::StoreEvent;

use super::Driver;
use crate::folder::Folder;
use crate::handle::{Answers, Event};
use crate::link::Link;
use crate::link::pump::{Arrival, Outlet, pump};
use crate::link::tunnel::Mouth;
use crate::store::{Store, StoreError, StoreOptions};
use crate::tasks::blocking;
use crate::{NodeError, trust};

/// For the last checkpoint.
const STOPPING_TIME_MS: u64 = 5_000;
const ENTROPY_INTERVAL_MS: u64 = 100;
/// An idle engine looks at the time this often, so that it records a step of the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// A store that has been recovered, and where its answers will come.
pub(crate) struct OpenStore {
    store: Store,
    pub(crate) recovered: Recovered,
    seed: u64,
    reports: mpsc::UnboundedSender<Report>,
    inbox: mpsc::UnboundedReceiver<Report>,
}

impl OpenStore {
    pub(crate) async fn open(
        folder: Arc<Folder>,
        options: StoreOptions,
    ) -> Result<Self, NodeError> {
        let seed = u64::from_le_bytes(trust::random()?);
        let (reports, inbox) = mpsc::unbounded_channel();
        let sender = reports.clone();
        let report = move |event| drop(sender.send(Report::Store(event)));
        let (store, recovered) = blocking(move || {
            // Opening the store again after a failure must not make a new one for a deleted one.
            folder.placement.check()?;
            let opened = Store::open(folder.path(), options, report)?;
            folder.placement.note(folder.path()).map(|()| opened)
        })
        .await?;
        Ok(Self { store, recovered, seed, reports, inbox })
    }
}

/// The results of work that this engine asked for. The next engine never sees them.
pub(super) enum Report {
    Store(Result<StoreEvent, StoreError>),
    Dialled(DialId, Result<Box<Link>, DialFailure>),
    Link(LinkId, Arrival),
    Tunnel(TunnelId, Piece),
    Revoked(Vec<Revocation>),
    Input(Input),
    Answer(ClientId, u64, Result<Reply, Error>),
}

pub(super) enum Ending {
    Stopped(Result<(), NodeError>),
    StoreFailed(StoreError),
    /// With the request to answer once the node runs under its new identity.
    Joined(Option<(Answers, u64)>),
}

pub(super) struct Run<'a> {
    pub(super) driver: &'a mut Driver,
    engine: Engine,
    store: Store,
    pub(super) now: Now,
    pub(super) reports: mpsc::UnboundedSender<Report>,
    clients: HashMap<ClientId, Answers>,
    links: HashMap<LinkId, Outlet>,
    pub(super) tunnels: HashMap<TunnelId, Mouth>,
    links_opened: u64,
    troubles: BTreeMap<LinkId, String>,
    next_entropy: u64,
    /// What the engine was last told about the memory budget.
    is_short_of_memory: bool,
    /// Once the engine has been told to stop: what follows, and when it follows regardless.
    stopping: Option<(Ending, u64)>,
    ending: Option<Ending>,
}

impl<'a> Run<'a> {
    /// Closes every link and client at its end.
    pub(super) async fn serve(
        driver: &'a mut Driver,
        open: OpenStore,
        news: Option<Input>,
    ) -> (Ending, Store) {
        let now = driver.clock.now();
        driver.config.seed = open.seed;
        let mut engine = Engine::start(driver.config.clone(), open.recovered, now);
        engine.handle(now, Input::Problem { topic: "udp", text: driver.links.problem() });
        news.into_iter().for_each(|input| engine.handle(now, input));
        let mut run = Self {
            driver,
            engine,
            store: open.store,
            now,
            reports: open.reports,
            clients: HashMap::new(),
            links: HashMap::new(),
            tunnels: HashMap::new(),
            links_opened: 0,
            troubles: BTreeMap::new(),
            next_entropy: now.steady,
            is_short_of_memory: false,
            stopping: None,
            ending: None,
        };
        (run.turn_until_ending(open.inbox).await, run.store)
    }

    async fn turn_until_ending(&mut self, mut inbox: mpsc::UnboundedReceiver<Report>) -> Ending {
        let clock = self.driver.clock.clone();
        let mut moves = clock.moves();
        let mut memory = self.driver.node.budget().watch();
        let mut crashed = pin!(self.driver.node.tasks.ended.clone().cancelled_owned());
        let mut timer = pin!(sleep_until(clock.instant(0)));
        let (mut reports, mut events) = (Vec::new(), Vec::new());
        loop {
            self.turn();
            if let Some(ending) = self.ending.take() {
                return ending;
            }
            let stop_by = self.stopping.as_ref().map(|(_, deadline)| *deadline);
            let due = self.engine.poll_timeout().into_iter().chain(stop_by).min();
            let latest = self.now.steady + LONGEST_SLEEP.as_millis() as u64;
            let wake_at = clock.instant(due.map_or(latest, |due| due.min(latest)));
            // A timer that fires early costs one empty turn; setting it costs something each turn.
            if wake_at < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(wake_at);
            }
            let has_work = due.is_some_and(|due| due <= self.now.steady);
            // What comes while a new identity is taken is for the next engine.
            let takes_events = self.stopping.is_none();
            tokio::select! {
                biased;
                () = &mut crashed => return Ending::Stopped(Ok(())),
                report = inbox.recv() => reports.extend(report),
                event = self.driver.events.recv(), if takes_events => events.extend(event),
                () = tokio::task::yield_now(), if has_work => {}
                () = &mut timer => {}
                _ = moves.changed() => {}
                _ = memory.changed() => {}
            }
            // All that is there shares one turn, and so one write to the log.
            reports.extend((0..inbox.len()).map_while(|_| inbox.try_recv().ok()));
            let waiting = if takes_events { self.driver.events.len() } else { 0 };
            events.extend((0..waiting).map_while(|_| self.driver.events.try_recv().ok()));
            self.read_clock();
            events.drain(..).for_each(|event| self.handle_event(event));
            for report in reports.drain(..) {
                if let Err(cause) = self.handle_report(report) {
                    return match self.stopping.take() {
                        Some((Ending::Stopped(_), _)) => Ending::Stopped(Err(cause.into())),
                        _ => Ending::StoreFailed(cause),
                    };
                }
            }
        }
    }

    fn read_clock(&mut self) {
        self.now = self.driver.clock.now();
        if self.now.steady >= self.next_entropy
            && let Ok(bytes) = trust::random()
        {
            self.next_entropy = self.now.steady + ENTROPY_INTERVAL_MS;
            self.input(Input::Entropy(u64::from_le_bytes(bytes)));
        }
    }

    fn input(&mut self, input: Input) {
        if self.stopping.is_none() || matches!(input, Input::Store(_)) {
            self.engine.handle(self.now, input);
        }
    }

    fn check_memory(&mut self) {
        let is_short = self.driver.node.budget().usage().holds_back_answers();
        if std::mem::replace(&mut self.is_short_of_memory, is_short) != is_short {
            self.input(Input::MemoryShort(is_short));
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
                    self.input(Input::Request { client, id: request.id, command: request.command });
                }
            }
            Event::Requests(..) => {}
            Event::ClientClosed(client) => {
                if self.clients.remove(&client).is_some() {
                    self.input(Input::ClientClosed { client });
                }
            }
            Event::LinkAccepted(link) if Arc::ptr_eq(&link.tls, &self.driver.node.tls()) => {
                self.open_link(*link, None);
            }
            Event::LinkAccepted(_) => {}
            Event::Joined(joined) => {
                let (client, id) = joined.request;
                let joiner = self.clients.remove(&client).map(|answers| (answers, id));
                self.driver.adopt(*joined);
                self.stop(Ending::Joined(joiner));
            }
            Event::Granted(granted) => {
                let input = self.driver.take_grant(granted);
                self.input(input);
            }
            Event::Stop => self.stop(Ending::Stopped(Ok(()))),
        }
    }

    fn handle_report(&mut self, report: Report) -> Result<(), StoreError> {
        match report {
            Report::Store(event) => self.input(Input::Store(event?)),
            Report::Input(input) => self.input(input),
            Report::Dialled(dial, Ok(link)) if !Arc::ptr_eq(&link.tls, &self.driver.node.tls()) => {
                let failure = DialFailure::NoAnswer("this node's key changed meanwhile".into());
                self.input(Input::DialFailed { dial, failure });
            }
            Report::Dialled(dial, Ok(link)) => self.open_link(*link, Some(dial)),
            Report::Dialled(dial, Err(failure)) => self.input(Input::DialFailed { dial, failure }),
            Report::Link(link, _) if !self.links.contains_key(&link) => {}
            Report::Link(link, Arrival::Frames(frames, _room)) => {
                frames.into_iter().for_each(|frame| self.input(Input::LinkFrame { link, frame }));
            }
            Report::Link(link, Arrival::Trouble(text)) => self.note_trouble(link, text),
            Report::Link(link, Arrival::Closed(cause)) => {
                self.close_link(link);
                self.input(Input::LinkClosed { link, cause });
            }
            Report::Tunnel(tunnel, piece) => {
                if matches!(piece, Piece::End(_)) {
                    self.tunnels.remove(&tunnel);
                }
                self.input(Input::Tunnel { tunnel, piece });
            }
            Report::Revoked(entries) => {
                let input = self.revoke(entries);
                self.input(input);
            }
            Report::Answer(client, id, result) => {
                self.answer(client, id, result).into_iter().for_each(|input| self.input(input));
            }
        }
        Ok(())
    }

    /// Returns what the engine must hear of it at once.
    fn carry_out(&mut self, output: Output) -> Option<Input> {
        match output {
            Output::Reply { client, id, result } => return self.answer(client, id, result),
            Output::Node { client, id, command } => self.node_command(client, id, command),
            Output::TunnelOpened { tunnel, relay, dial } => self.open_tunnel(tunnel, relay, dial),
            Output::Tunnel { tunnel, piece } => self.feed_tunnel(tunnel, piece),
            Output::CheckRevocations(entries) => return Some(self.check_revocations(entries)),
            Output::Enrolment(job) => self.enrol(job),
            Output::Dial { dial, peer, address, transport } => {
                let (links, reports) = (self.driver.links.clone(), self.reports.clone());
                self.driver.node.tasks.spawn(async move {
                    let result = links.dial(&peer, &address, transport).await;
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
            self.driver.keeper.note_link(opened.peer.clone());
        }
        if link.tls.is_hub && link.peer.own_key.is_some() {
            self.confirm_own_key(link.peer.clone());
        }
        self.links_opened += 1;
        let (id, reports) = (LinkId(self.links_opened), self.reports.clone());
        let report = move |arrival| drop(reports.send(Report::Link(id, arrival)));
        let (outlet, task) = pump(link, self.driver.links.network.clone(), report);
        self.driver.node.tasks.spawn_connection(task);
        self.links.insert(id, outlet);
        self.input(Input::LinkOpened { link: id, opened });
    }

    fn close_link(&mut self, link: LinkId) {
        self.links.remove(&link);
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
            self.stopping = Some((then, self.now.steady + STOPPING_TIME_MS));
        }
    }
}
