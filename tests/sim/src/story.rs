//! The usual commands in a line each, for tests that read like a story.
//!
//! A queue is written `orders`, `orders;poison`, `orders@shore`, or as any address.

use std::fmt::Write;

use bytes::Bytes;
use tracing_subscriber::EnvFilter;
use waypost_api::{
    Address, Command, Commit, Committed, Delivery, Destination, Error, ErrorCode, FleetCommand,
    FleetReply, IncidentKind, LaneView, MachineView, Message, MessageId, Peek, Properties,
    QueueSettings, QueueView, Reply, Sending, Sent, Settle, Source, StatusView, Take, Verdict,
    limits,
};

use crate::{Node, World};

#[track_caller]
pub fn address(queue: &str) -> Address {
    spelled_out(queue).parse().expect("an address")
}

/// Several queues are parted by commas.
#[track_caller]
pub fn destination(queues: &str) -> Destination {
    let addresses: Vec<String> = queues.split(',').map(spelled_out).collect();
    addresses.join(",").parse().expect("a destination")
}

fn spelled_out(queue: &str) -> String {
    match queue.split_once('@') {
        Some((queue, machine)) => format!("net.msmq://{machine}/private/{queue}"),
        None => queue.to_owned(),
    }
}

pub fn bodies(messages: &[Delivery]) -> Vec<String> {
    messages.iter().map(|found| String::from_utf8_lossy(&found.message.body).into()).collect()
}

/// Prints the nodes' logs if `RUST_LOG` asks for them.
pub fn show_logs() {
    if let Ok(filter) = EnvFilter::try_from_default_env() {
        let logs = tracing_subscriber::fmt().with_env_filter(filter).without_time();
        // Another test of this process may have been first.
        let _ = logs.with_target(false).with_ansi(false).with_test_writer().try_init();
    }
}

/// Takes the expected variant out of a reply.
macro_rules! expect_reply {
    ($variant:ident, $reply:expr) => {
        match $reply {
            Reply::$variant(content) => content,
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
pub(crate) use expect_reply;

impl World {
    #[track_caller]
    pub fn create_queue(&mut self, node: Node, name: &str) {
        self.create_queue_with(node, name, QueueSettings::default());
    }

    #[track_caller]
    pub fn create_queue_with(&mut self, node: Node, name: &str, settings: QueueSettings) {
        let name = name.parse().expect("a queue's name");
        self.call(node, Command::CreateQueue { name, settings, if_missing: false });
    }

    #[track_caller]
    pub fn try_commit(&mut self, node: Node, commit: Commit) -> Result<Committed, Error> {
        Ok(expect_reply!(Committed, self.try_call(node, Command::Commit(commit))?))
    }

    #[track_caller]
    pub fn try_send(&mut self, node: Node, to: &str, message: Message) -> Result<Sent, Error> {
        let sends = vec![Sending { to: destination(to), messages: vec![message] }];
        self.try_commit(node, Commit { sends, ..Commit::default() })?.outcome(0)
    }

    /// Returns once the node has confirmed it.
    #[track_caller]
    pub fn send(&mut self, node: Node, to: &str, body: &str) -> MessageId {
        self.send_with(node, to, body, Properties::default())
    }

    #[track_caller]
    pub fn send_with(&mut self, node: Node, to: &str, body: &str, with: Properties) -> MessageId {
        let message = Message::new(body.to_owned()).with_properties(with);
        self.try_send(node, to, message).expect("the message is accepted").id
    }

    /// In commits of ten.
    #[track_caller]
    pub fn send_all(&mut self, node: Node, to: &str, bodies: &[String]) {
        for bodies in bodies.chunks(10) {
            let messages = bodies.iter().map(|body| Message::new(Bytes::from(body.clone())));
            let sends = vec![Sending { to: destination(to), messages: messages.collect() }];
            let committed = self.try_commit(node, Commit { sends, ..Commit::default() });
            assert_eq!(committed.expect("the commit is accepted").exceptions, []);
        }
    }

    #[track_caller]
    pub fn try_take(&mut self, node: Node, take: Take) -> Result<Vec<Delivery>, Error> {
        Ok(expect_reply!(Messages, self.try_call(node, Command::Take(take))?))
    }

    /// Leases the next message, if there is one now.
    #[track_caller]
    pub fn take(&mut self, node: Node, queue: &str) -> Option<Delivery> {
        self.try_take(node, Take::one(address(queue))).expect("the queue can be read").pop()
    }

    #[track_caller]
    pub fn try_settle(&mut self, node: Node, held: &Delivery, how: Verdict) -> Result<(), Error> {
        let settles = vec![Settle { lease: held.lease.expect("a leased message"), verdict: how }];
        let mut committed = self.try_commit(node, Commit { settles, ..Commit::default() })?;
        committed.refused_settles.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    #[track_caller]
    pub fn settle(&mut self, node: Node, held: &Delivery, how: Verdict) {
        self.try_settle(node, held, how).expect("the lease is still held");
    }

    /// Receives and completes all that the queue gives now. It leaves out a message whose completion
    /// is refused, as when it expires meanwhile.
    #[track_caller]
    pub fn receive_all(&mut self, node: Node, queue: &str) -> Vec<Delivery> {
        let mut received = Vec::new();
        loop {
            let take = Take { max: 100, ..Take::one(address(queue)) };
            let mut batch = match self.try_take(node, take) {
                Err(stopped) if stopped.code == ErrorCode::QueueFaulted => Vec::new(),
                batch => batch.expect("the queue can be read"),
            };
            if batch.is_empty() {
                return received;
            }
            let leases = batch.iter().filter_map(|delivery| delivery.lease);
            let settles =
                leases.map(|lease| Settle { lease, verdict: Verdict::Complete }).collect();
            let committed = self.try_commit(node, Commit { settles, ..Commit::default() });
            for (lease, _) in committed.expect("the settles are accepted").refused_settles {
                batch.retain(|delivery| delivery.lease != Some(lease));
            }
            received.extend(batch);
        }
    }

    /// The bodies of [`World::receive_all`].
    #[track_caller]
    pub fn drain(&mut self, node: Node, queue: &str) -> Vec<String> {
        bodies(&self.receive_all(node, queue))
    }

    #[track_caller]
    pub fn try_peek(&mut self, node: Node, peek: Peek) -> Result<Vec<Delivery>, Error> {
        Ok(expect_reply!(Messages, self.try_call(node, Command::Peek(peek))?))
    }

    /// Every message in the queue.
    #[track_caller]
    pub fn peek(&mut self, node: Node, queue: &str) -> Vec<Delivery> {
        let first = Peek::first(Source::Queue(address(queue)));
        let mut found: Vec<Delivery> = Vec::new();
        loop {
            let after = found.last().map(Delivery::cursor);
            let peek = Peek { after, max: limits::BATCH_MESSAGES, ..first.clone() };
            match self.try_peek(node, peek).expect("the queue can be read") {
                page if page.is_empty() => return found,
                page => found.extend(page),
            }
        }
    }

    /// Every message in the system's dead-letter queue.
    #[track_caller]
    pub fn dead_letters(&mut self, node: Node) -> Vec<Delivery> {
        self.peek(node, &waypost_api::QueuePath::dead_letter().to_string())
    }

    #[track_caller]
    pub fn queue(&mut self, node: Node, name: &str) -> QueueView {
        let show = Command::ShowQueue(name.parse().expect("a queue's name"));
        expect_reply!(Queues, self.call(node, show)).remove(0)
    }

    #[track_caller]
    pub fn queues(&mut self, node: Node) -> Vec<QueueView> {
        expect_reply!(Queues, self.call(node, Command::ListQueues))
    }

    /// The lanes in which messages wait.
    #[track_caller]
    pub fn outgoing(&mut self, node: Node) -> Vec<LaneView> {
        let mut lanes = expect_reply!(Outgoing, self.call(node, Command::ListOutgoing));
        lanes.retain(|lane| lane.messages > 0);
        lanes
    }

    #[track_caller]
    pub fn status(&mut self, node: Node) -> StatusView {
        *expect_reply!(Status, self.call(node, Command::Status))
    }

    #[track_caller]
    pub fn fleet(&mut self, hub: Node) -> Vec<MachineView> {
        let reply = self.call(hub, Command::Fleet(FleetCommand::List));
        match expect_reply!(Fleet, reply) {
            FleetReply::Machines(machines) => machines,
            other => panic!("expected machines, got {other:?}"),
        }
    }

    /// The texts of the node's incidents of one kind.
    #[track_caller]
    pub fn incidents(&mut self, node: Node, kind: IncidentKind) -> Vec<String> {
        let incidents = self.status(node).incidents.into_iter();
        incidents.filter(|incident| incident.kind == kind).map(|incident| incident.text).collect()
    }

    /// Runs until no running node has anything left to forward.
    #[track_caller]
    pub fn run_until_delivered(&mut self) {
        self.run_until("everything is delivered", Self::is_all_delivered);
    }

    pub fn is_all_delivered(&mut self) -> bool {
        // Twice, because an arrival can make a receipt on a node that has been asked already.
        let mut nodes = self.nodes().chain(self.nodes());
        nodes.all(|node| !self.is_running(node) || self.outgoing(node).is_empty())
    }

    /// What every node holds, and why.
    pub fn describe(&mut self) -> String {
        let mut text = String::new();
        for node in self.nodes() {
            let _ = writeln!(text, "{} ({node:?}):", self.name(node));
            if !self.is_running(node) {
                text.push_str("  not running\n");
                continue;
            }
            let status = self.status(node);
            let mut lines = status.problems;
            lines.extend(status.incidents.into_iter().map(|incident| incident.text));
            lines.extend(self.outgoing(node).into_iter().map(|lane| {
                let LaneView { messages, to, priority, state, reason, .. } = lane;
                format!("{messages} for {to} at {priority:?}: {state:?}: {reason}")
            }));
            let unfinished = self.kept(node).into_iter().filter(|it| it.kept + it.unprotected > 0);
            lines.extend(unfinished.map(|lane| {
                format!("{} kept and {} unprotected for {}", lane.kept, lane.unprotected, lane.to)
            }));
            lines.extend(self.queues(node).into_iter().filter(|view| view.bytes > 0).map(|view| {
                let QueueView { name, ready, leased, held, retrying, delayed, poison, .. } = view;
                format!(
                    "{name}: {ready} ready, {leased} leased, {held} held, {retrying} retrying, \
                     {delayed} delayed, {poison} poison"
                )
            }));
            text.extend(lines.iter().map(|line| format!("  {line}\n")));
        }
        text
    }
}
