//! Takes messages, holds them a while, and settles them.

use waypost_api::{
    BodyRange, Command, Commit, CommitMode, Confirm, Delivery, Error, LeaseId, MachineName,
    Properties, Reply, Sending, Settle, Subqueue, Take, Verdict,
};

use super::ledger::{CopyId, Effects, Tick};
use super::plan::{FIFO, Feature, GROUPED, MONEY};
use super::producer::queue_on;
use super::program::{Line, Role};
use super::{Scene, pick};
use crate::one_in;
use crate::story::expect_reply;

/// What each machine starts with, in three notes.
const NOTE_AMOUNT: u64 = 1000;

pub(super) struct Consumer {
    host: MachineName,
    queue: &'static str,
    asked: Tick,
    held: Vec<(LeaseId, CopyId)>,
    /// The messages of the last take, until all their bodies have been read.
    reading: Vec<Delivery>,
}

impl Consumer {
    pub(super) fn new(host: MachineName, queue: &'static str) -> Self {
        Self { host, queue, asked: 0, held: Vec::new(), reading: Vec::new() }
    }

    fn take(&mut self, line: &mut Line, scene: &mut Scene) {
        self.asked = scene.ledger.tick();
        let take = Take {
            max: pick(&mut scene.random, &[1, 3, 20]),
            wait: scene.plan.period(&mut scene.random, 30),
            lease: crate::millis(scene.plan.pace * pick(&mut scene.random, &[5, 200])),
            ..Take::one(queue_on(&self.host, self.queue))
        };
        let streams = scene.uses(Feature::BodyFiles, 2);
        line.ask(scene, if streams { Command::TakeStreaming(take) } else { Command::Take(take) });
    }

    fn settle(&mut self, line: &mut Line, scene: &mut Scene) {
        // Where order counts, a part of a commit must not be refused alone.
        let whole = [FIFO, GROUPED, MONEY].contains(&self.queue);
        let mode = if whole { CommitMode::Transaction } else { CommitMode::Each };
        let confirm = if scene.random.bool() { Confirm::AfterLazySync } else { Confirm::AfterSync };
        let mut commit = Commit { mode, confirm, ..Commit::default() };
        let mut effects = Effects { remote: self.host != line.name, ..Effects::default() };
        let mut stopped = false;
        for (lease, copy) in self.held.drain(..) {
            let verdict = if stopped { Verdict::Release } else { judge(scene, self.queue, copy) };
            stopped = whole && verdict != Verdict::Complete;
            match verdict {
                Verdict::Complete => effects.completes.push((lease, copy)),
                Verdict::Fail { .. } => effects.fails.push((lease, copy)),
                _ => {}
            }
            commit.settles.push(Settle { lease, verdict });
        }
        if self.queue == MONEY {
            let notes = effects.completes.iter().map(|(_, (serial, _))| *serial);
            let amount: u64 = notes.map(|serial| scene.ledger.letters[serial].amount).sum();
            let first = scene.random.u64(..=amount);
            for amount in [first, amount - first].into_iter().filter(|amount| *amount > 0) {
                let to = pick(&mut scene.random, &scene.plan.names);
                let (serial, sending) = write_note(scene, (&line.name, line.stream), to, amount);
                effects.letters.push(serial);
                scene.ledger.letters[serial].transaction = Some(effects.letters[0]);
                commit.sends.push(sending);
            }
            scene.ledger.count("money transfers tried");
        }
        line.commit(scene, commit, effects, true);
    }
}

impl Role for Consumer {
    fn act(&mut self, line: &mut Line, scene: &mut Scene) -> u64 {
        if self.held.is_empty() {
            self.take(line, scene);
        } else {
            self.settle(line, scene);
        }
        scene.plan.period(&mut scene.random, 3).0
    }

    fn answered(
        &mut self,
        line: &mut Line,
        scene: &mut Scene,
        answer: Result<Reply, Error>,
    ) -> u64 {
        match answer {
            Ok(Reply::Body(piece)) => {
                let partial = self.reading.iter_mut().find(|found| found.is_partial());
                let body = &mut partial.expect("a body was being read").message.body;
                *body = [&body[..], &piece[..]].concat().into();
                scene.ledger.count("ranges of bodies read");
            }
            Ok(reply) => self.reading = expect_reply!(Messages, reply),
            Err(_) => {
                // Hanging up gives back the messages whose bodies could not be read.
                if !std::mem::take(&mut self.reading).is_empty() {
                    line.hang_up(scene);
                }
                return scene.plan.pace * 5;
            }
        }
        if let Some(partial) = self.reading.iter().find(|found| found.is_partial()) {
            let rest = partial.range_from(partial.message.body.len() as u64);
            let len = scene.random.u32(1..=rest.len.min(2 * partial.size as u32));
            line.ask(scene, Command::ReadBody(BodyRange { len, ..rest }));
            return 0;
        }
        for found in &std::mem::take(&mut self.reading) {
            let copy = scene.ledger.sight(&self.host, self.queue, found);
            scene.ledger.check_lease(copy, found, self.asked, scene.world.now);
            self.held.push((found.lease.expect("a take leases"), copy));
            scene.ledger.count(if self.host == line.name {
                "messages taken"
            } else {
                "messages read remotely"
            });
        }
        let paces = if one_in(&mut scene.random, 10) { 10 } else { 1 };
        scene.plan.period(&mut scene.random, paces).0
    }

    fn disconnected(&mut self) {
        self.held.clear();
        self.reading.clear();
    }
}

fn judge(scene: &mut Scene, queue: &str, (serial, _): CopyId) -> Verdict {
    // Long texts make histories that outweigh their messages.
    let repeats = if scene.plan.has(Feature::SmallDisks) { 25 } else { 1 };
    let error = || "it did not work. ".repeat(repeats);
    let can_fail = scene.plan.has(Feature::Failures) && ![FIFO, MONEY].contains(&queue);
    match scene.random.u32(..24) {
        0 => Verdict::Release,
        _ if !can_fail => Verdict::Complete,
        // Some messages fail every time.
        _ if serial % 11 == 0 => Verdict::Fail { error: error() },
        1..=3 => Verdict::Fail { error: error() },
        4 => Verdict::Poison { error: error() },
        5 => Verdict::Reject { error: error() },
        6 => Verdict::Move { subqueue: Some("later".parse::<Subqueue>().expect("a subqueue")) },
        _ => Verdict::Complete,
    }
}

fn write_note(
    scene: &mut Scene,
    (sender, stream): (&MachineName, u64),
    host: MachineName,
    amount: u64,
) -> (usize, Sending) {
    let to = queue_on(&host, MONEY).into();
    let from = (sender, stream, scene.world.now);
    let serial = scene.ledger.write(from, (&[host], MONEY), 8, Properties::default());
    let letter = &mut scene.ledger.letters[serial];
    letter.amount = amount;
    (serial, Sending { to, messages: vec![letter.message.clone()] })
}

/// Gives every machine its first notes. From then on, money only changes hands.
pub(super) fn mint_money(scene: &mut Scene) {
    if !scene.plan.has(Feature::Money) {
        return;
    }
    for node in scene.world.nodes().flat_map(|node| [node; 3]) {
        let name = scene.world.name(node).clone();
        let (serial, sending) = write_note(scene, (&name, 0), name.clone(), NOTE_AMOUNT);
        let answer =
            scene.world.try_commit(node, Commit { sends: vec![sending], ..Commit::default() });
        scene
            .ledger
            .answer(&Effects { letters: vec![serial], ..Effects::default() }, Some(&answer));
        scene.ledger.money_minted += NOTE_AMOUNT;
    }
}
