//! A program on a machine. Like the real client, it numbers its commits, and repeats those without
//! an answer after it has connected again.

use std::collections::VecDeque;

use waypost_api::{
    Command, Commit, Confirm, Error, MachineName, Numbering, Reply, SessionId, UploadCommit,
};

use super::Scene;
use super::consumer::Consumer;
use super::ledger::Effects;
use super::operator::Operator;
use super::plan::{FIFO, Feature, GROUPED, MONEY, WORK};
use super::producer::Producer;
use crate::story::expect_reply;
use crate::{Client, Node, Ticket};

/// What a program does with its connection.
pub(super) trait Role {
    /// Called when nothing holds the program up. Returns how long it then rests.
    fn act(&mut self, line: &mut Line, scene: &mut Scene) -> u64;
    /// The answer to [`Line::ask`]. Returns how long the program then rests.
    fn answered(&mut self, _: &mut Line, _: &mut Scene, _: Result<Reply, Error>) -> u64 {
        0
    }
    /// Its leases are gone.
    fn disconnected(&mut self) {}
    /// It starts afresh.
    fn died(&mut self) {}
    /// How many commits it may have unanswered before it waits.
    fn window(&self) -> usize {
        1
    }
}

struct OpenCommit {
    commit: UploadCommit,
    effects: Effects,
    ticket: Ticket,
}

fn command_for(commit: &UploadCommit) -> Command {
    if commit.uploads.is_empty() {
        Command::Commit(commit.commit.clone())
    } else {
        Command::CommitUploads(commit.clone())
    }
}

/// A program's connection and session.
pub(super) struct Line {
    pub(super) node: Node,
    pub(super) name: MachineName,
    /// Differs for each life of each program.
    pub(super) stream: u64,
    client: Option<Client>,
    session: Option<SessionId>,
    last_number: u64,
    commits: VecDeque<OpenCommit>,
    question: Option<Ticket>,
}

pub(super) struct Program {
    pub(super) line: Line,
    role: Box<dyn Role>,
    pub(super) wake_at: u64,
}

/// The programs that run on one machine.
pub(super) fn cast(scene: &mut Scene, node: Node) -> Vec<Program> {
    let (plan, name) = (&scene.plan, scene.world.name(node).clone());
    let mut roles: Vec<Box<dyn Role>> =
        vec![Box::<Producer>::default(), Box::<Operator>::default()];
    let mut consume = |host: &MachineName, queue, count| {
        (0..count).for_each(|_| roles.push(Box::new(Consumer::new(host.clone(), queue))));
    };
    consume(&name, FIFO, usize::from(scene.random.u32(..4) > 0));
    consume(&name, WORK, scene.random.usize(..=2));
    consume(&name, GROUPED, if plan.has(Feature::Groups) { 2 } else { 0 });
    consume(&name, MONEY, usize::from(plan.has(Feature::Money)));
    if plan.has(Feature::RemoteRead) {
        consume(&plan.names[(node.0 + 1) % plan.names.len()], WORK, 1);
    }
    let program = |role| {
        let line = Line::new(node, name.clone(), scene.ledger.tick());
        Program { line, role, wake_at: 0 }
    };
    roles.into_iter().map(program).collect()
}

impl Program {
    pub(super) fn act(&mut self, scene: &mut Scene) {
        let Self { line, role, wake_at } = self;
        if line.client.is_some() {
            line.collect_commits(scene);
        }
        if !line.client.is_some_and(|client| scene.world.is_connected(client)) {
            role.disconnected();
            if !line.connect(scene) {
                return;
            }
        }
        if let Some(question) = line.question {
            let Some(answer) = scene.world.poll(question) else { return };
            line.question = None;
            let rest = match (line.session, answer) {
                (None, Ok(reply)) => {
                    line.session = Some(expect_reply!(Session, reply));
                    0
                }
                (None, Err(_)) => scene.plan.pace,
                (Some(_), answer) => role.answered(line, scene, answer),
            };
            *wake_at = scene.world.now + rest;
        }
        if scene.world.now < *wake_at || line.question.is_some() {
            return;
        }
        if line.session.is_none() {
            line.ask(scene, Command::OpenSession);
        } else if line.commits.len() < role.window() {
            *wake_at = scene.world.now + 1 + role.act(line, scene);
        }
    }

    /// The connection breaks, with whatever answers were on their way.
    pub(super) fn hang_up(&mut self, scene: &mut Scene) {
        self.line.hang_up(scene);
    }

    pub(super) fn die(&mut self, scene: &mut Scene) {
        self.hang_up(scene);
        for open in &self.line.commits {
            scene.ledger.answer(&open.effects, None);
        }
        self.line = Line::new(self.line.node, self.line.name.clone(), scene.ledger.tick());
        self.role.died();
    }
}

impl Line {
    fn new(node: Node, name: MachineName, stream: u64) -> Self {
        let (client, session, commits, question) = Default::default();
        Self { node, name, stream, client, session, last_number: 0, commits, question }
    }

    pub(super) fn ask(&mut self, scene: &mut Scene, command: Command) {
        self.question = self.client.map(|client| scene.world.request(client, command));
    }

    /// A commit that is not `numbered` is not repeated, and its outcome may stay unknown.
    pub(super) fn commit(
        &mut self,
        scene: &mut Scene,
        commit: Commit,
        effects: Effects,
        numbered: bool,
    ) {
        self.commit_uploads(scene, UploadCommit { commit, uploads: Vec::new() }, effects, numbered);
    }

    pub(super) fn commit_uploads(
        &mut self,
        scene: &mut Scene,
        UploadCommit { mut commit, uploads }: UploadCommit,
        effects: Effects,
        numbered: bool,
    ) {
        let (Some(client), Some(session)) = (self.client, self.session) else { return };
        if numbered {
            self.last_number += 1;
            let mut open = self.commits.iter().filter_map(|open| open.commit.commit.numbering);
            let confirmed_below = open.next().map_or(self.last_number, |oldest| oldest.number);
            commit.numbering = Some(Numbering {
                session,
                number: self.last_number,
                confirmed_below,
                repeat: false,
            });
        }
        let effects = Effects {
            asked: scene.ledger.tick(),
            express: commit.confirm == Confirm::BeforeSync,
            ..effects
        };
        let commit = UploadCommit { commit, uploads };
        let ticket = scene.world.request(client, command_for(&commit));
        self.commits.push_back(OpenCommit { commit, effects, ticket });
    }

    fn collect_commits(&mut self, scene: &mut Scene) {
        while let Some(answer) = self.commits.front().and_then(|open| scene.world.poll(open.ticket))
        {
            let Some(open) = self.commits.pop_front() else { break };
            let answer = answer.map(|reply| expect_reply!(Committed, reply));
            scene.ledger.answer(&open.effects, Some(&answer));
            // It may still hold some of those messages, and must not take later ones past them.
            let settled = answer.is_ok_and(|committed| committed.refused_settles.is_empty());
            if !settled && !open.commit.commit.settles.is_empty() {
                return self.hang_up(scene);
            }
        }
    }

    pub(super) fn hang_up(&mut self, scene: &mut Scene) {
        self.client.take().into_iter().for_each(|client| scene.world.disconnect(client));
    }

    fn connect(&mut self, scene: &mut Scene) -> bool {
        (self.client, self.question) = (None, None);
        if !scene.world.is_running(self.node) {
            return false;
        }
        let client = *self.client.insert(scene.world.connect(self.node));
        self.commits.retain_mut(|open| {
            let Some(numbering) = &mut open.commit.commit.numbering else {
                scene.ledger.answer(&open.effects, None);
                return false;
            };
            numbering.repeat = true;
            open.ticket = scene.world.request(client, command_for(&open.commit));
            scene.ledger.count("commits repeated");
            true
        });
        true
    }
}
