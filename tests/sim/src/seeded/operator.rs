//! A person at a machine: looks messages up, purges, pauses, resends, and deletes a queue.

use waypost_api::{
    Action, Address, Class, Command, Commit, Delivery, Error, Filter, MachineName, MessageId,
    Outgoing, Peek, QueuePath, QueueSettings, Reply, Select, Settle, Source, Steer, Take, Verdict,
};

use super::ledger::{CopyId, Effects};
use super::plan::{DEAD, FIFO, FLEETING, Feature, PARKED, WORK};
use super::program::{Line, Role};
use super::{Scene, pick, terms};
use crate::story::expect_reply;
use crate::{address, one_in};

/// What the operator waits to hear.
#[derive(Default)]
enum Awaited {
    #[default]
    Nothing,
    Parked,
    /// A peek, take or trace that must find this message.
    Found(MessageId, CopyId),
    /// Messages of this queue to send again.
    Casualties(Address),
    Queues,
}

#[derive(Default)]
pub(super) struct Operator {
    awaited: Awaited,
    /// Messages seen in [`PARKED`], from which nobody else takes.
    parked: Vec<(MessageId, CopyId)>,
}

impl Role for Operator {
    fn act(&mut self, line: &mut Line, scene: &mut Scene) -> u64 {
        let (awaited, command) = if scene.uses(Feature::LookUps, 2) {
            self.look_up(scene)
        } else if scene.uses(Feature::FleetingQueue, 4) {
            (Awaited::Nothing, create_or_delete(scene))
        } else if scene.uses(Feature::LinkTerms, 3) {
            scene.ledger.count("changes of terms");
            let changes = vec![terms::draw(&mut scene.random)];
            (Awaited::Nothing, Command::ChangeTerms { name: other_machine(line, scene), changes })
        } else if scene.uses(Feature::Operator, 2) {
            intervene(line, scene)
        } else {
            (Awaited::Queues, Command::ListQueues)
        };
        self.awaited = awaited;
        line.ask(scene, command);
        0
    }

    fn answered(
        &mut self,
        line: &mut Line,
        scene: &mut Scene,
        answer: Result<Reply, Error>,
    ) -> u64 {
        match (std::mem::take(&mut self.awaited), answer) {
            (Awaited::Nothing, _) | (_, Err(_)) => {}
            (Awaited::Parked, Ok(reply)) => {
                let found: Vec<Delivery> = expect_reply!(Messages, reply);
                let priorities = found.iter().map(|found| found.message.properties().priority);
                assert!(priorities.rev().is_sorted(), "a peek is out of priority order: {found:?}");
                let sight =
                    |found: &Delivery| (found.id, scene.ledger.sight(&line.name, PARKED, found));
                self.parked = found.iter().map(sight).collect();
            }
            (Awaited::Found(id, copy), Ok(reply)) => {
                self.check_found(line, scene, (id, copy), reply)
            }
            (Awaited::Casualties(queue), Ok(reply)) => {
                resend(line, scene, queue, &expect_reply!(Messages, reply));
            }
            (Awaited::Queues, Ok(reply)) => {
                for view in expect_reply!(Queues, reply) {
                    assert_eq!(view.messages, view.ready + view.leased + view.held, "{view:?}");
                }
            }
        }
        scene.plan.period(&mut scene.random, 8).0
    }

    fn died(&mut self) {
        self.parked.clear();
    }
}

impl Operator {
    fn look_up(&mut self, scene: &mut Scene) -> (Awaited, Command) {
        let peek = Peek::first(Source::Queue(address(PARKED)));
        if self.parked.is_empty() || one_in(&mut scene.random, 5) {
            return (Awaited::Parked, Command::Peek(Peek { max: 1000, ..peek }));
        }
        let (id, copy) = pick(&mut scene.random, &self.parked);
        let by_correlation = Filter::CorrelationId(format!("about {}", copy.0));
        let filter = pick(&mut scene.random, &[Filter::Id(id), by_correlation]);
        let command = match scene.random.u32(..4) {
            0 => Command::Trace(id),
            1 => Command::Take(Take { filter, ..Take::one(address(PARKED)) }),
            _ => Command::Peek(Peek { filter, ..peek }),
        };
        (Awaited::Found(id, copy), command)
    }

    fn check_found(
        &mut self,
        line: &mut Line,
        scene: &mut Scene,
        wanted: (MessageId, CopyId),
        reply: Reply,
    ) {
        let (id, copy) = wanted;
        let found = match reply {
            Reply::Trace(places) => places.into_iter().map(|place| place.message).collect(),
            reply => expect_reply!(Messages, reply),
        };
        let letter = &scene.ledger.letters[copy.0];
        let is_wanted = |found: &&Delivery| found.id == id || letter.repeated;
        let Some(found) = found.iter().find(is_wanted) else {
            // An earlier life of this program may have had a completion under way.
            let completed = letter.copies[copy.1].doubtful_ends > 0;
            return assert!(completed, "a look-up on {} missed {id}: {letter:?}", line.name);
        };
        scene.ledger.count("look-ups");
        if let Some(lease) = found.lease {
            scene.ledger.sight(&line.name, PARKED, found);
            self.parked.retain(|(_, parked)| *parked != copy);
            let settles = vec![Settle { lease, verdict: Verdict::Complete }];
            let effects = Effects { completes: vec![(lease, copy)], ..Effects::default() };
            line.commit(scene, Commit { settles, ..Commit::default() }, effects, true);
        }
    }
}

fn create_or_delete(scene: &mut Scene) -> Command {
    let name = FLEETING.parse().expect("a queue's name");
    if one_in(&mut scene.random, 3) {
        return Command::DeleteQueue(name);
    }
    Command::CreateQueue { name, settings: QueueSettings::default(), if_missing: true }
}

fn other_machine(line: &Line, scene: &mut Scene) -> MachineName {
    let others: Vec<_> = scene.plan.names.iter().filter(|name| **name != line.name).collect();
    pick(&mut scene.random, &others).clone()
}

fn intervene(line: &Line, scene: &mut Scene) -> (Awaited, Command) {
    let host = other_machine(line, scene).into();
    let queue = pick(&mut scene.random, &[FIFO, WORK]).parse().expect("a queue's name");
    let outgoing = Outgoing { host, queue: Some(queue) };
    let transfer =
        |source| Command::Transfer { source, select: Select::All, action: Action::DeadLetter };
    let command = match scene.random.u32(..12) {
        0 => transfer(Source::Outgoing(outgoing)),
        1 => transfer(Source::Queue(address(WORK))),
        2 => Command::Steer { outgoing, steer: Steer::Pause },
        3..=5 => Command::Steer { outgoing, steer: Steer::Resume },
        6 => Command::Steer { outgoing, steer: Steer::Retry },
        7 => Command::ReleaseQueue(WORK.parse().expect("a queue's name")),
        _ => {
            let dead_letters = Address::local(QueuePath::dead_letter());
            let queues =
                [dead_letters, address(DEAD), address("work;poison"), address("work;later")];
            let queue = pick(&mut scene.random, &queues);
            let peek = Peek { max: 5, ..Peek::first(Source::Queue(queue.clone())) };
            return (Awaited::Casualties(queue), Command::Peek(peek));
        }
    };
    (Awaited::Nothing, command)
}

fn resend(line: &mut Line, scene: &mut Scene, queue: Address, found: &[Delivery]) {
    let mut ids = Vec::new();
    for found in found.iter().filter(|found| found.message.properties().class == Class::Normal) {
        let serial = scene.ledger.identify(found);
        scene.ledger.letters[serial].resent = true;
        scene.ledger.count("resends tried");
        ids.push(found.id);
    }
    if !ids.is_empty() {
        let (source, select) = (Source::Queue(queue), Select::Ids(ids));
        line.ask(scene, Command::Transfer { source, select, action: Action::Resend });
    }
}
