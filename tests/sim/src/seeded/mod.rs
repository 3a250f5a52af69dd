//! Random runs. A seed chooses the machines, the features in use and the kinds of fault; programs
//! then work while things break. Afterwards everything must drain, and the ledger must balance.

mod audit;
mod chaos;
mod consumer;
mod ledger;
mod operator;
mod plan;
mod producer;
mod program;
mod sweep;
mod terms;
mod uploader;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

use fastrand::Rng;

use self::chaos::Chaos;
use self::ledger::Ledger;
use self::plan::{Feature, Plan};
use self::program::Program;
use crate::{World, lock};

/// How often each kind of thing happened, which shows that a run was not empty.
pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// See [`World::fingerprint`].
    pub fingerprint: u64,
    pub counts: Counts,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub passed: u64,
    pub failures: BTreeMap<u64, String>,
    pub counts: Counts,
    /// The fingerprints of the seeds that passed, combined. A pure refactoring leaves it unchanged.
    pub fingerprint: u64,
}

/// What the programs and the faults act on.
struct Scene {
    world: World,
    random: Rng,
    plan: Plan,
    ledger: Ledger,
}

/// Panics with the broken promise.
pub fn run(seed: u64) -> Report {
    let mut world = World::new(seed);
    let mut random = world.random.fork();
    let plan = Plan::draw(&mut world, &mut random);
    tracing::debug!("{plan:?}");
    let mut scene = Scene { world, random, plan, ledger: Ledger::default() };
    for node in scene.world.nodes() {
        if scene.world.setup(node).config.max_store_bytes.is_some() {
            scene.ledger.short_of_room.insert(scene.world.name(node).clone());
        }
    }
    consumer::mint_money(&mut scene);
    let nodes = scene.world.nodes();
    let mut programs: Vec<Program> =
        nodes.flat_map(|node| program::cast(&mut scene, node)).collect();
    let mut chaos = Chaos::default();
    let end = scene.world.now + scene.plan.duration;
    while scene.world.now < end {
        chaos.act(&mut scene, &mut programs);
        let news = scene.world.clients.news;
        programs.iter_mut().for_each(|program| program.act(&mut scene));
        let wakes = programs.iter().map(|program| program.wake_at).chain([chaos.wake_at, end]);
        let wake_at = wakes.filter(|at| *at > scene.world.now).min().unwrap_or(end);
        while scene.world.step(wake_at) && scene.world.clients.news == news {}
    }
    programs.iter_mut().for_each(|program| program.die(&mut scene));
    chaos::end_faults(&mut scene);
    if scene.plan.has(Feature::SmallDisks) {
        sweep::drain_full_disks(&mut scene);
    }
    sweep::drain_everything(&mut scene);
    audit::balance(&scene.plan, &mut scene.ledger);
    (0..scene.world.transfers_resumed()).for_each(|_| scene.ledger.count("transfers resumed"));
    Report { fingerprint: scene.world.fingerprint(), counts: scene.ledger.counts }
}

/// Runs the seeds on all cores, until `most_failures` have failed.
pub fn run_many(seeds: Range<u64>, most_failures: usize) -> Summary {
    let shared = Mutex::new((seeds, Summary::default()));
    let next_seed = || {
        let (seeds, summary) = &mut *lock(&shared);
        seeds.next().filter(|_| summary.failures.len() < most_failures)
    };
    let work = || {
        while let Some(seed) = next_seed() {
            let outcome = catch_unwind(|| run(seed));
            lock(&shared).1.add(seed, outcome);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    std::mem::take(&mut lock(&shared).1)
}

impl Summary {
    fn add(&mut self, seed: u64, outcome: thread::Result<Report>) {
        match outcome {
            Ok(report) => {
                self.passed += 1;
                self.fingerprint ^= report.fingerprint;
                for (event, count) in report.counts {
                    *self.counts.entry(event).or_default() += count;
                }
            }
            Err(panic) => {
                let fixed = || panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
                let text = panic.downcast_ref::<String>().cloned().or_else(fixed);
                self.failures.insert(seed, text.unwrap_or_default());
            }
        }
    }
}

/// One of `choices`, which must not be empty.
fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}
