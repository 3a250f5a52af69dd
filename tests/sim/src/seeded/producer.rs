//! Sends messages with every kind of property, several commits at a time.

use waypost_api::{
    Address, Commit, CommitMode, Confirm, Destination, Error, MachineName, Properties, Receipts,
    Reply, Sending,
};

use super::ledger::{Effects, Serial};
use super::plan::Feature::*;
use super::plan::{
    BODY_FILE_BYTES, CLOSED, DEAD, EVERYONE, FIFO, FLEETING, Feature, GROUPED, PARKED, RECEIPTS,
    WORK,
};
use super::program::{Line, Role};
use super::uploader::Uploader;
use super::{Scene, pick};
use crate::{millis, one_in};

#[derive(Default)]
pub(super) struct Producer {
    /// Letters with a key, which it may send again.
    keyed: Vec<Serial>,
    /// The commit whose bodies are being uploaded.
    uploader: Option<Uploader>,
}

pub(super) fn queue_on(host: &MachineName, queue: &str) -> Address {
    Address { host: host.clone().into(), queue: crate::address(queue).queue }
}

impl Scene {
    /// True once in `times`, if this run has the feature.
    pub(super) fn uses(&mut self, feature: Feature, times: u32) -> bool {
        self.plan.has(feature) && one_in(&mut self.random, times)
    }
}

impl Role for Producer {
    fn act(&mut self, line: &mut Line, scene: &mut Scene) -> u64 {
        if !self.keyed.is_empty() && one_in(&mut scene.random, 6) {
            self.repeat_a_key(line, scene);
        } else {
            self.send(line, scene);
        }
        if one_in(&mut scene.random, 4) { 0 } else { scene.plan.period(&mut scene.random, 4).0 }
    }

    fn answered(
        &mut self,
        line: &mut Line,
        scene: &mut Scene,
        answer: Result<Reply, Error>,
    ) -> u64 {
        let uploader = self.uploader.take().expect("a producer asks only for uploads");
        self.uploader = uploader.answered(line, scene, answer);
        scene.plan.period(&mut scene.random, 2).0
    }

    fn disconnected(&mut self) {
        self.uploader = None;
    }

    fn window(&self) -> usize {
        4
    }
}

impl Producer {
    fn send(&mut self, line: &mut Line, scene: &mut Scene) {
        let transaction = scene.uses(Transactions, 3);
        let mode = if transaction { CommitMode::Transaction } else { CommitMode::Each };
        let express = scene.uses(Express, 8);
        let mut commit =
            Commit { mode, confirm: Confirm::with_express(express), ..Commit::default() };
        let mut letters = Vec::new();
        for _ in 0..scene.random.usize(1..=2) {
            let queue = choose_queue(scene);
            let (to, hosts) = choose_hosts(scene, queue);
            let may_have_key = !transaction && !express && hosts.len() == 1;
            let mut messages = Vec::new();
            for _ in 0..pick(&mut scene.random, &[1, 1, 2, 3, 9]) {
                let mut properties = choose_properties(scene, &line.name, queue);
                if may_have_key && scene.uses(Keys, 4) {
                    properties.key = Some(format!("key {}", scene.ledger.letters.len()));
                    self.keyed.push(scene.ledger.letters.len());
                }
                let (from, length) =
                    ((&line.name, line.stream, scene.world.now), choose_length(scene));
                let serial = scene.ledger.write(from, (&hosts, queue), length, properties);
                letters.push(serial);
                let letter = &mut scene.ledger.letters[serial];
                letter.transaction = transaction.then_some(letters[0]);
                messages.push(letter.message.clone());
            }
            commit.sends.push(Sending { to, messages });
        }
        let numbered = !express;
        let threshold = if scene.plan.has(BodyFiles) { BODY_FILE_BYTES } else { u64::MAX };
        let effects = Effects { letters, ..Effects::default() };
        self.uploader = Uploader::new(commit, effects, numbered, threshold).advance(line, scene);
    }

    fn repeat_a_key(&mut self, line: &mut Line, scene: &mut Scene) {
        let serial = pick(&mut scene.random, &self.keyed);
        if scene.ledger.forgot(&line.name, &scene.ledger.letters[serial]) {
            return;
        }
        let letter = &mut scene.ledger.letters[serial];
        letter.repeated = true;
        if letter.outcome == super::ledger::Outcome::Refused {
            letter.outcome = super::ledger::Outcome::Unknown;
        }
        let to = queue_on(&letter.copies[0].host, letter.queue).into();
        let sends = vec![Sending { to, messages: vec![letter.message.clone()] }];
        let effects = Effects { letters: vec![serial], ..Effects::default() };
        line.commit(scene, Commit { sends, ..Commit::default() }, effects, true);
    }
}

fn choose_queue(scene: &mut Scene) -> &'static str {
    let special = [(Groups, GROUPED, 3), (LookUps, PARKED, 5), (FleetingQueue, FLEETING, 8)];
    let chosen = special.into_iter().find(|(feature, _, times)| scene.uses(*feature, *times));
    chosen.map_or_else(|| pick(&mut scene.random, &[FIFO, WORK]), |(_, queue, _)| queue)
}

fn choose_hosts(scene: &mut Scene, queue: &str) -> (Destination, Vec<MachineName>) {
    if !scene.uses(FanOut, 6) {
        let host = pick(&mut scene.random, &scene.plan.names);
        return (queue_on(&host, queue).into(), vec![host]);
    }
    let hosts = scene.plan.names.clone();
    let to = if scene.random.bool() {
        Destination::List(hosts.iter().map(|host| queue_on(host, queue)).collect())
    } else {
        let group = EVERYONE.parse().expect("a group's name");
        Destination::Group { group, queue: queue.parse().expect("a queue's name") }
    };
    (to, hosts)
}

fn choose_length(scene: &mut Scene) -> usize {
    // Past the sizes at which a message is sent in parts, and announced first.
    let large = scene.uses(LargeMessages, 100).then_some(1_300_000);
    let large = large.or(scene.uses(BodyFiles, 6).then_some(14_000));
    let most = large.unwrap_or(if one_in(&mut scene.random, 30) { 5000 } else { 120 });
    scene.random.usize(..most)
}

fn choose_properties(scene: &mut Scene, sender: &MachineName, queue: &str) -> Properties {
    let mut properties = Properties::default();
    if scene.uses(Priorities, 3) {
        properties.priority = pick(&mut scene.random, &[0, 5, 7]).try_into().expect("a priority");
    }
    properties.journal = scene.uses(Journals, 6);
    if queue == GROUPED && scene.random.u32(..4) > 0 {
        properties.group = Some(format!("group {}", scene.random.u32(..4)));
    }
    if queue == PARKED {
        properties.correlation_id = Some(format!("about {}", scene.ledger.letters.len()));
        return properties;
    }
    if scene.uses(Timers, 5) {
        let limit = Some(scene.plan.period(&mut scene.random, 30));
        match scene.random.bool() {
            true => properties.time_to_reach_queue = limit,
            false => properties.time_to_be_received = limit,
        }
    } else if scene.uses(Delays, 3) {
        // Few different delays, since messages with the same one must keep their order.
        properties.delay = Some(millis(scene.plan.pace * pick(&mut scene.random, &[1, 20, 20])));
    }
    if scene.uses(Timers, 4) {
        properties.dead_letter_queue = Some(DEAD.parse().expect("a queue's name"));
    }
    if scene.uses(Feature::Receipts, 5) {
        let host = pick(&mut scene.random, &scene.plan.names);
        let is_closed = host != *sender && one_in(&mut scene.random, 3);
        properties.admin_queue = Some(queue_on(&host, if is_closed { CLOSED } else { RECEIPTS }));
        properties.receipts =
            Receipts { arrived: true, received: true, not_arrived: true, not_received: true };
    }
    properties
}
