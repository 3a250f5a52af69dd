//! The engine, which owns the parts and routes work to them. It decides nothing itself.
//!
//! Work comes from three sources: an [`Input`] from the node, a [`Task`] that has become due, and an
//! [`Event`] that a part or the storage has emitted. Each has one `match` below, so this file is the
//! index to everything that a node does.

use bytes::Bytes;
use waypost_api::{Command, Error, FleetCommand, Reply, Source};
use waypost_storage::record::Change;
use waypost_storage::{Epoch, Recovered, Stall, SteadyTime, Step, StorageEvent};

use crate::clients::{Clients, ReplyRoute, Request, Uploads, sessions};
use crate::cx::{Asker, Cx, Event, Task};
use crate::fleet::Fleet;
use crate::io::{Capability, ClientId, Config, Input, LinkId, Now, Output};
use crate::links::{Links, ReceivedParcel, RoutedFrame};
use crate::ops::bulk::BulkJobs;
use crate::ops::commit::{self, Committer, Renewal};
use crate::ops::finish_waits::FinishWaits;
use crate::ops::manage::Manager;
use crate::ops::orders::{self, OrderDesk};
use crate::ops::origins;
use crate::ops::outgoing::{self, AwaitDelivery};
use crate::ops::peers;
use crate::ops::queries::Inspector;
use crate::ops::remote_calls::RemoteCalls;
use crate::ops::settings;
use crate::ops::status::Status;
use crate::ops::timers::{self, Timers};
use crate::queues::Queues;
use crate::receivers::{OpenRequest, Receivers};
use crate::senders::Senders;
use crate::wire::link::Parcel;
use crate::{access, messages};

/// After this many tasks a turn ends, so that inputs and outputs get their share of the time.
const TASKS_PER_TURN: usize = 2048;

/// One node's state and decisions.
///
/// The node passes what has happened to [`Engine::handle`], calls [`Engine::turn`], and carries out
/// what [`Engine::poll_output`] yields. It comes back with the next input, or at
/// [`Engine::poll_timeout`]. The same inputs always give the same outputs.
///
/// A method panics if an invariant is broken. The engine must then be dropped with its remaining
/// outputs, so that nothing that rests on the broken state is written or confirmed.
pub struct Engine {
    cx: Cx,
    clients: Clients,
    uploads: Uploads,
    queues: Queues,
    senders: Senders,
    receivers: Receivers,
    links: Links,
    fleet: Fleet,
    remote_calls: RemoteCalls,
    bulk_jobs: BulkJobs,
    finish_waits: FinishWaits,
    timers: Timers,
    status: Status,
}

impl Engine {
    /// Starts a new run on a recovered store.
    pub fn start(config: Config, recovered: Recovered, now: Now) -> Self {
        let mut cx = Cx::new(config, recovered, now);
        let former_name = cx.state().senders.first().cloned();
        let name = cx.env.config.name.clone();
        cx.storage.record(Change::Started { name, epoch: Epoch(cx.env.rng.u64(..)) });
        peers::note_rename(former_name, &mut cx);

        let queues = Queues::start(&mut cx);
        let mut links = Links::new(&cx.env.config);
        links.start(&mut cx);
        settings::declare_groups_and_peers(&mut links, &mut cx);
        let senders = Senders::default();
        senders.start(&mut cx);
        messages::trim_journals(&mut cx);
        // Until this point is on disk no peer hears of the run, since a run that a power cut took
        // back would look like a rollback.
        cx.storage.mark_started();
        cx.storage.after_sync(Event::Run(Task::Sessions));

        let mut engine = Self {
            clients: Clients::default(),
            uploads: Uploads::default(),
            remote_calls: RemoteCalls::new(queues.lease_run()),
            queues,
            senders,
            receivers: Receivers::start(cx.state()),
            links,
            fleet: Fleet::default(),
            bulk_jobs: BulkJobs::default(),
            finish_waits: FinishWaits::default(),
            timers: Timers::start(&mut cx),
            status: Status::default(),
            cx,
        };
        engine.turn(now);
        engine
    }

    /// Takes one input. The work that it calls for is mostly left to the next turn.
    pub fn handle(&mut self, now: Now, input: Input) {
        self.cx.set_time(now);
        let cx = &mut self.cx;
        match input {
            Input::Store(event) => cx.storage.on_store_event(event),
            _ if cx.storage.is_stopping() => {}
            Input::ClientOpened { client, caller } => {
                self.clients.open(client, caller, ReplyRoute::Local, cx.state());
            }
            Input::Request { client, id, command } => {
                self.on_request(Asker { client, id }, command)
            }
            Input::ClientClosed { client } => self.close_client(client),
            Input::LinkOpened { link, opened } => self.links.on_opened(link, opened, cx),
            Input::LinkFrame { link, frame } => self.on_frame(link, frame),
            Input::Compressed { link, bytes } => self.links.on_compressed(link, bytes, cx),
            Input::Traffic { peer, traffic } => self.links.on_traffic(peer, traffic),
            Input::LinkRoundTrip { link, round_trip } => {
                self.links.on_round_trip(link, round_trip, cx)
            }
            Input::LinkClosed { link, cause } => self.links.on_closed(link, &cause, cx),
            Input::DialFailed { dial, failure } => self.links.on_dial_failed(dial, failure, cx),
            Input::Tunnel { tunnel, piece } => self.links.send_piece(tunnel, piece, cx),
            Input::Revocations(entries, source) => self.links.on_revocations(entries, source, cx),
            Input::Enrolment(event) => self.links.on_enrolment(event, cx),
            Input::Incident { kind, text } => cx.storage.report_incident(kind, text),
            Input::Problem { topic, text } => self.status.set_problem(topic, text),
            Input::Invited(machines) => self.fleet.on_invited(machines),
            Input::FreeDisk(bytes) => self.status.set_free_disk(bytes),
            Input::Memory(memory) => {
                cx.env.memory = memory;
                cx.env.schedule.resume();
            }
            Input::Entropy(fresh) => cx.mix_entropy(fresh),
            Input::Reconfigure(config) => settings::reload(
                *config,
                &mut self.queues,
                &mut self.receivers,
                &mut self.links,
                cx,
            ),
            Input::Stop => self.stop(),
        }
        self.route_events();
    }

    /// Does the work that the inputs and the time call for. Its changes share one frame of the log.
    pub fn turn(&mut self, now: Now) {
        self.cx.set_time(now);
        if self.cx.storage.is_stopping() {
            if self.cx.storage.finish_stopping() {
                self.cx.env.output(Output::Stopped);
            }
            return;
        }
        self.cx.env.schedule.wake(now.steady);
        self.cx.storage.run_due_tasks();
        self.run_tasks();
        self.cx.storage.end_turn(self.cx.env.schedule.has_stalled());
        self.route_events();
        self.links.flush(&mut self.cx);
        timers::set_alarm(&mut self.cx);
    }

    /// The next thing for the node to do. Jobs for the store come first, since they take longest.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.cx.storage.poll_job().map(Output::Store).or_else(|| self.cx.env.poll_output())
    }

    /// When [`Engine::turn`] is next due. The time may be in the past.
    pub fn poll_timeout(&self) -> Option<SteadyTime> {
        if self.cx.storage.is_stopping() {
            return None;
        }
        let own = self.cx.env.schedule.next_time(self.cx.env.now.steady);
        own.into_iter().chain(self.cx.storage.poll_timeout()).min()
    }

    /// Whether both ends of `link` have `capability`.
    pub fn link_has(&self, link: LinkId, capability: Capability) -> bool {
        self.links.link_has(link, capability)
    }

    /// Whether the start of this run is on disk.
    pub fn start_is_synced(&self) -> bool {
        self.cx.storage.start_is_synced()
    }

    /// Panics if any part's state is inconsistent. This walks all state, so only tests call it.
    pub fn check_invariants(&self) {
        let state = self.cx.state();
        self.cx.storage.check_invariants();
        self.queues.check_invariants(state);
        self.senders.check_invariants(state);
        self.receivers.check_invariants(state);
        self.links.check_invariants(state);
        self.fleet.check_invariants(&self.cx);
        self.remote_calls.check_invariants(&self.links);
    }

    fn stop(&mut self) {
        self.run_tasks();
        self.queues.stop(&mut self.cx);
        self.route_events();
        self.links.stop(&mut self.cx);
        // The lanes record what was in flight, which belongs in the last checkpoint.
        self.route_events();
        self.cx.storage.begin_stop();
    }

    fn run_tasks(&mut self) {
        self.route_events();
        for _ in 0..TASKS_PER_TURN {
            let Some(task) = self.cx.env.schedule.take() else { break };
            let starved = self.cx.storage.reads_are_saturated();
            match self.run(&task) {
                Ok(()) => {}
                Err(Stall::Wait) => self.cx.env.schedule.stall(task, starved),
                Err(Stall::Refused(error)) => panic!("{task:?} left a refusal unanswered: {error}"),
            }
            self.route_events();
        }
    }

    fn run(&mut self, task: &Task) -> Step<()> {
        let Self { cx, queues, senders, receivers, links, .. } = self;
        match task {
            Task::Client(client) => self.serve_client(*client)?,
            Task::Queue(path) => queues.serve(path, cx)?,
            Task::Leases => queues.expire_leases(cx),
            Task::Journal(journal) => messages::trim_journal(*journal, cx)?,
            Task::Timers => self.timers.fire(queues, senders, links, cx)?,
            Task::BulkJob(number) => self.bulk_jobs.advance(*number, queues, senders, cx)?,
            Task::Health => {
                self.status.check_health(&mut self.fleet, queues, senders, receivers, links, cx)
            }
            Task::RollCall => self.fleet.call_roll(cx),
            Task::Orders => {
                let (clients, bulk_jobs) = (&mut self.clients, &mut self.bulk_jobs);
                let (executor, roster) = self.fleet.orders_and_roster();
                let manager = Manager { clients, queues, senders, links, bulk_jobs, roster };
                orders::obey(executor, manager, cx)?;
            }
            Task::Sessions => sessions::sweep(cx),
            Task::Lane(lane) => senders.run_lane(*lane, cx)?,
            Task::Slots(link) => senders.fill_slots(*link, cx),
            Task::Watchers => outgoing::answer_watchers(senders, links, cx),
            Task::Transmit(link) => links.transmit(
                *link,
                |lane, limit, cx| senders.next_batch(*link, lane, limit, cx),
                cx,
            )?,
            Task::Inbox(link) => self.process_inbox(*link)?,
            Task::WaitingLanes => receivers.answer_waiting(cx)?,
            Task::FinishReports => receivers.send_reports(cx),
            Task::FinishWait(asker) => self.finish_waits.advance(*asker, cx)?,
            Task::Offer { link, lane } => receivers.answer_offer(*link, *lane, cx)?,
            Task::SpreadRevocations => links.spread_revocations_in_batches(cx),
            Task::LinkCredit => links.give_credit(cx),
            Task::Liveness(link) => {
                links.check_liveness(*link, |link| senders.awaits_answer_on(link), cx)
            }
            Task::Dial(peer) => links.dial_if_due(peer, cx),
            Task::Calls(peer) => self.remote_calls.expire(peer, links, cx),
        }
        Ok(())
    }

    /// Hands out all pending news, and whatever that causes in turn.
    ///
    /// The storage's events wait for the parts' own, which are older. A frame that was held back
    /// during a handshake comes last, so that every part has heard of its link by then.
    fn route_events(&mut self) {
        loop {
            if let Some(event) = self.cx.env.poll_event() {
                self.on_event(event);
            } else if let Some(event) = self.cx.storage.poll_event() {
                self.on_storage_event(event);
            } else if let Some((link, frame)) = self.links.next_held_frame() {
                self.on_frame(link, frame);
            } else {
                return;
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        let Self { cx, senders, receivers, links, remote_calls, .. } = self;
        match event {
            Event::Reply { asker, result } => self.send_reply(asker, result),
            Event::Frame { link, frame } => links.send_frame(link, &frame),
            Event::Run(task) => cx.env.schedule.now(task),
            Event::LinkUp { peer, link } => {
                senders.on_link_up(&peer, link, links.capabilities(link), cx);
                receivers.on_link_up(&peer, link, links.capabilities(link));
                remote_calls.on_link_up(&peer, link, links, cx);
                self.fleet.on_link_up(&peer, link, links.capabilities(link), cx);
            }
            Event::RoundTrip { link, round_trip } => receivers.on_round_trip(link, round_trip),
            Event::LinkDown { peer, link } => {
                senders.on_link_down(&peer, link, cx);
                receivers.on_link_down(link, cx);
                remote_calls.on_link_down(link, links, cx);
                self.fleet.on_link_down(&peer, link, cx);
                for guest in self.clients.remove_guests(link) {
                    self.close_client(guest);
                }
            }
            Event::LinkNeeded { peer, lane } => links.on_link_needed(peer, lane, cx),
            Event::LaneReady { link, lane } => links.on_lane_ready(link, lane, cx),
            Event::LaneClosed { link, lane } => links.on_lane_closed(link, lane, cx),
            Event::PeerLaneClosed { link, lane } => links.on_peer_lane_closed(link, lane),
            Event::QueueChanged(queue) => receivers.on_queue_changed(queue, cx),
        }
    }

    fn on_storage_event(&mut self, event: StorageEvent<Event>) {
        let Self { cx, queues, senders, receivers, .. } = self;
        match event {
            StorageEvent::Released(event) => self.on_event(event),
            StorageEvent::Visible { backlog, from, below } => match cx.state().lane_key(backlog) {
                Some(_) => senders.on_visible(backlog, cx),
                None => queues.on_visible(backlog, from, below, cx),
            },
            StorageEvent::Finished(inflow) => receivers.on_finished(inflow, cx),
            StorageEvent::Shrunk(backlog) if cx.state().is_kept(backlog) => {}
            StorageEvent::Shrunk(backlog) => {
                match cx.state().lane_key(backlog) {
                    Some(_) => senders.on_shrunk(backlog, cx),
                    None => queues.on_shrunk(backlog, cx),
                }
                receivers.on_shrunk(backlog, cx);
            }
            StorageEvent::Revised { backlog, position } => queues.on_revised(backlog, position, cx),
            StorageEvent::RetryEnded { retry, group } => queues.on_retry_ended(retry, group, cx),
            StorageEvent::SpaceChanged => receivers.on_space_changed(cx),
            StorageEvent::ClockStepped => cx.storage.after_sync(Event::Run(Task::Timers)),
            StorageEvent::Unstalled => cx.env.schedule.resume(),
        }
    }

    /// `Links` handles the frames that concern only the link, and returns the others.
    fn on_frame(&mut self, link: LinkId, frame: Bytes) {
        let Self { cx, senders, receivers, links, .. } = self;
        let Some(frame) = links.on_frame(link, frame, cx) else { return };
        match frame {
            RoutedFrame::Open { lane, round, queue, epochs, need } => {
                let request = OpenRequest { lane, round, queue, epochs, need };
                if let Err(error) = receivers.on_open(link, request, cx) {
                    links.close_for_protocol_error(link, &error, cx);
                }
            }
            RoutedFrame::Close { lane } => receivers.on_close(link, lane, cx),
            RoutedFrame::Opened { lane, round, marks, answer } => {
                senders.on_opened(link, lane, round, marks, answer, cx);
            }
            RoutedFrame::Stored { lane, round, credit } => {
                senders.on_stored(link, lane, round, credit, cx)
            }
            RoutedFrame::Reopen { lane, round } => senders.on_reopen(link, lane, round, cx),
            RoutedFrame::OfferAnswered { lane, round, answer } => {
                senders.on_offer_answered(link, lane, round, answer, cx);
            }
            RoutedFrame::Withdraw { lane } => receivers.on_withdraw(link, lane, cx),
            RoutedFrame::ReceiverNote(note) => senders.on_receiver_note(link, note, cx),
            RoutedFrame::SenderNote(note) => receivers.on_sender_note(link, note, cx),
            RoutedFrame::Fleet(frame) => {
                let peer = &links.opened(link).expect("a link with a frame is open").peer;
                if let Err(error) = self.fleet.on_frame(peer, link, frame, cx) {
                    links.close_for_protocol_error(link, &error, cx);
                }
            }
            RoutedFrame::Part(part) => {
                let limit = match part.lane() {
                    Some(lane) => receivers.parcel_limit(link, lane),
                    None => Some(self.remote_calls.parcel_limit()),
                };
                links.on_part(link, part, limit, cx);
            }
        }
    }

    /// Handles the link's whole parcels. The peer may send more only when all are done, which is the
    /// backpressure from a slow disk.
    fn process_inbox(&mut self, link: LinkId) -> Step<()> {
        while let Some(parcel) = self.links.next_parcel(link, &mut self.cx) {
            match Stall::split_refusal(self.on_parcel(link, parcel))? {
                Ok(()) => self.links.pop_parcel(link),
                Err(error) => self.links.close_for_protocol_error(link, &error, &mut self.cx),
            }
        }
        self.links.finish_inbox(link, &mut self.cx);
        Ok(())
    }

    fn on_parcel(&mut self, link: LinkId, parcel: ReceivedParcel) -> Step<()> {
        let Self { cx, clients, links, .. } = self;
        match parcel {
            ReceivedParcel::Batch { lane, batch, envelopes, shift } => {
                self.receivers.on_batch(link, lane, &batch, &envelopes, shift, cx)?;
            }
            ReceivedParcel::Offer { lane, offer } => {
                self.receivers.on_offer(link, lane, &offer, cx)?;
            }
            ReceivedParcel::Chunk { lane, round, offset, bytes } => {
                self.receivers.on_chunk(link, lane, round, offset, &bytes, cx)?;
            }
            ReceivedParcel::Request { client, id, command } => {
                let peer = &links.opened(link).expect("a link with a parcel is open").peer;
                match clients.guest(link, peer, client, cx.state()) {
                    Ok(client) => self.on_request(Asker { client, id }, command),
                    Err(busy) => {
                        links.send_parcel(link, &Parcel::Response { id, result: Err(busy) }, cx)
                    }
                }
            }
            ReceivedParcel::Response { id, result } => {
                self.remote_calls.on_response(link, id, result, links, cx)
            }
            ReceivedParcel::Hangup { client } => {
                if let Some(guest) = clients.remove_guest(link, client) {
                    self.close_client(guest);
                }
            }
        }
        Ok(())
    }

    fn on_request(&mut self, asker: Asker, command: Command) {
        if let Some(mut urgent) = self.clients.accept(asker, command, &mut self.cx) {
            self.carry_out(&mut urgent).expect("a request that skips the queue needs no disk");
        }
    }

    fn send_reply(&mut self, asker: Asker, result: Result<Reply, Error>) {
        let Asker { client, id } = asker;
        if client == Asker::ORDERS {
            return self.fleet.on_order_job_ended(result, &mut self.cx);
        }
        match self.clients.route_reply(asker) {
            Some(ReplyRoute::Local) => self.cx.env.output(Output::Reply { client, id, result }),
            Some(ReplyRoute::Link(link)) => {
                self.links.send_parcel(link, &Parcel::Response { id, result }, &mut self.cx);
            }
            None => {}
        }
    }

    fn close_client(&mut self, client: ClientId) {
        self.clients.begin_closing(client, &mut self.cx.env);
        if self.clients.has_queued_requests(client) {
            self.queues.on_client_departing(client);
        }
        self.queues.on_client_disconnected(client, &mut self.cx);
        self.senders.on_client_closed(client);
        self.finish_waits.on_client_closed(client);
        self.status.outages.on_client_closed(client);
    }

    fn serve_client(&mut self, client: ClientId) -> Step<()> {
        while let Some(mut request) = self.clients.next_request(client) {
            if let Err(stall) = self.carry_out(&mut request) {
                self.clients.put_back(request);
                return Err(stall);
            }
            // The next request must find every part up to date with this one.
            self.route_events();
        }
        if self.clients.remove_if_done(client) {
            self.uploads.on_client_gone(client, &mut self.cx);
            self.queues.on_client_gone(client, &mut self.cx);
            self.remote_calls.hang_up(client, &mut self.links, &mut self.cx);
        }
        Ok(())
    }

    /// Answers a request, or arranges for its answer. It fails only with a wait for the store.
    fn carry_out(&mut self, request: &mut Request) -> Step<()> {
        if let Err(error) = Stall::split_refusal(self.dispatch(request))? {
            self.cx.storage.report_if_damage(&error);
            self.cx.env.reply(request.asker, Err(error));
        }
        // A commit uses up its uploads, whether it was stored or refused.
        for (_, upload) in &request.large_bodies.uploads {
            self.uploads.end(request.asker.client, *upload, &mut self.cx);
        }
        Ok(())
    }

    fn dispatch(&mut self, request: &mut Request) -> Step<()> {
        let Self {
            cx,
            clients,
            uploads,
            queues,
            senders,
            receivers,
            links,
            remote_calls,
            bulk_jobs,
            finish_waits,
            status,
            fleet,
            ..
        } = self;
        let Request { asker, ref client, ref mut command, ref large_bodies } = *request;
        let files = large_bodies.files;
        access::authorize(&client.caller, command, cx)?;
        if remote_calls.forward_if_remote(asker, command, links, cx)? {
            return Ok(());
        }
        match command {
            Command::Commit(commit) => {
                Committer {
                    client,
                    uploads,
                    named_uploads: &large_bodies.uploads,
                    queues,
                    senders,
                    remote_calls,
                    links,
                }
                .commit(asker, commit, cx)?;
            }
            Command::Take(take) => queues.begin_take(asker, client, take.clone(), files, cx)?,
            Command::Peek(peek) if let Source::Queue(address) = &peek.source => {
                queues.begin_peek(asker, client, &address.queue, peek.clone(), files, cx)?;
            }
            Command::Renew { leases, lease } => {
                let renewal = Renewal { leases, period: *lease };
                commit::renew(asker, client, renewal, queues, remote_calls, links, cx)?;
            }
            Command::Cancel { request } => {
                let request = Asker { client: asker.client, id: *request };
                if !queues.cancel(request, cx) {
                    remote_calls.cancel(request, links, cx);
                }
                cx.env.reply(asker, Ok(Reply::Done));
            }
            Command::BeginUpload { to, size } => {
                let upload = uploads.begin(client.id, to, *size, cx)?;
                cx.env.reply(asker, Ok(Reply::Upload(upload)));
            }
            Command::AppendUpload { upload, bytes } => {
                uploads.append(client.id, *upload, bytes, cx)?;
                cx.env.reply(asker, Ok(Reply::Done));
            }
            Command::FinishUpload(upload) => {
                let size = uploads.finish(client.id, *upload, cx)?;
                cx.env.reply(asker, Ok(Reply::Count(size)));
            }
            Command::DropUpload(upload) => {
                uploads.end(client.id, *upload, cx);
                cx.env.reply(asker, Ok(Reply::Done));
            }
            Command::AwaitFinished { to, ids, wait } => {
                finish_waits.begin(asker, to, ids, *wait, cx)?
            }
            Command::Fleet(FleetCommand::Orders(command)) => {
                OrderDesk { fleet, links, remote_calls }.carry_out(asker, client, command, cx)?;
            }
            Command::Fleet(FleetCommand::Inspect { by, instruction }) => {
                let (client_count, roster) = (clients.count(), fleet.roster());
                let inspector =
                    Inspector { client_count, queues, senders, receivers, links, status, roster };
                let findings = orders::inspect(client, by, instruction, &inspector, cx)?;
                cx.env.reply(asker, Ok(findings));
            }
            Command::ReportOutage(report) => {
                status.outages.report(client, report, cx)?;
                cx.env.reply(asker, Ok(Reply::Done));
            }
            Command::EndOutage { id, detached } => {
                status.outages.end(client, *id, *detached);
                cx.env.reply(asker, Ok(Reply::Done));
            }
            Command::Origins(leases) => {
                let origins = origins::of_leases(leases, queues, cx.state())?;
                cx.env.reply(asker, Ok(Reply::Origins(origins)));
            }
            Command::FinalBelow(feeds) => {
                let positions = feeds.iter().map(|feed| origins::final_below(feed, cx.state()).0);
                cx.reply_after_sync(asker, Ok(Reply::Positions(positions.collect())));
            }
            Command::OpenSession => sessions::open(asker, &client.caller, cx),
            Command::CloseSession(session) => sessions::close(asker, *session, cx),
            _ if let Some(awaited) = AwaitDelivery::of(command) => {
                outgoing::watch(asker, awaited, senders, cx)?
            }
            _ => {
                let (client_count, roster) = (clients.count(), fleet.roster());
                let inspector =
                    Inspector { client_count, queues, senders, receivers, links, status, roster };
                match inspector.answer(&client.caller, command, files, cx)? {
                    Some(reply) => cx.env.reply(asker, Ok(reply)),
                    None => Manager { clients, queues, senders, links, bulk_jobs, roster }
                        .carry_out(asker, client, command, cx)?,
                }
            }
        }
        Ok(())
    }
}
