//! The faults of a seeded run.

use waypost_engine::io::Input;
use waypost_node::store::StoreError;

use super::ledger::{Amnesia, Tick};
use super::plan::Feature;
use super::program::{self, Program};
use super::{Scene, pick};
use crate::{Node, Operation, Snapshot, days, hours, one_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Partition,
    LinkReset,
    Stop,
    Kill,
    PowerCut,
    /// Between or within the disk's calls, also those of recovery.
    CrashInDiskWork,
    IoError,
    TablesError,
    FullDisk,
    ClockStep,
    HangUp,
    ProgramDeath,
    Wipe,
    Restore,
    Clone,
}

impl Fault {
    /// Every promise holds through these.
    pub(super) const HARMLESS: [Self; 12] = [
        Self::Partition,
        Self::LinkReset,
        Self::Stop,
        Self::Kill,
        Self::PowerCut,
        Self::CrashInDiskWork,
        Self::IoError,
        Self::TablesError,
        Self::FullDisk,
        Self::ClockStep,
        Self::HangUp,
        Self::ProgramDeath,
    ];
    /// These cost a machine its memory, which excuses some of what it had sent itself.
    pub(super) const FORGETFUL: [Self; 3] = [Self::Wipe, Self::Restore, Self::Clone];
}

enum Remedy {
    Heal(Node, Node),
    Mend(Node),
}

#[derive(Default)]
pub(super) struct Chaos {
    pub(super) wake_at: u64,
    remedies: Vec<(u64, Remedy)>,
    snapshot: Option<(Node, Tick, Snapshot)>,
    disks_are_full: bool,
}

impl Chaos {
    pub(super) fn act(&mut self, scene: &mut Scene, programs: &mut Vec<Program>) {
        let now = scene.world.now;
        if now < self.wake_at {
            return;
        }
        self.wake_at = now + scene.plan.period(&mut scene.random, 4).0;
        for (_, remedy) in self.remedies.extract_if(.., |(at, _)| *at <= now) {
            match remedy {
                Remedy::Heal(a, b) => scene.world.heal_link(a, b),
                Remedy::Mend(node) => scene.world.disk(node).mend(),
            }
        }
        if !self.disks_are_full && scene.uses(Feature::SmallDisks, 8) {
            self.disks_are_full = true;
            fill_disks(scene);
        }
        if !scene.plan.faults.is_empty() && scene.random.bool() {
            let fault = pick(&mut scene.random, &scene.plan.faults);
            let node = Node(scene.random.usize(..scene.world.machines.len()));
            tracing::debug!("{now} ms: {fault:?} on {node:?}");
            if let Some(event) = self.strike(scene, programs, fault, node) {
                scene.ledger.count(event);
            }
        }
        for node in scene.world.nodes() {
            if !scene.world.is_running(node) && scene.random.bool() {
                try_start(scene, node);
            }
        }
    }

    /// Returns what to count it as.
    fn strike(
        &mut self,
        scene: &mut Scene,
        programs: &mut Vec<Program>,
        fault: Fault,
        node: Node,
    ) -> Option<&'static str> {
        let Scene { world, random, plan, ledger } = scene;
        let other = Node((node.0 + random.usize(1..world.machines.len())) % world.machines.len());
        let until = world.now + plan.period(random, 40).0;
        let program = random.usize(..programs.len());
        let (event, ()) = match fault {
            Fault::Partition => {
                self.remedies.push((until, Remedy::Heal(node, other)));
                world.cut_one_way(node, other);
                (
                    "partitions",
                    if random.bool() {
                        world.cut_one_way(other, node)
                    },
                )
            }
            Fault::LinkReset => ("link resets", world.reset_link(node, other)),
            Fault::Stop => ("clean stops", world.input(node, Input::Stop)),
            Fault::Kill => ("kills", world.kill(node)),
            Fault::PowerCut => ("power cuts", world.power_cut(node)),
            Fault::CrashInDiskWork if random.bool() => {
                ("kills in disk work", world.kill_after(node, random.u32(..12)))
            }
            Fault::CrashInDiskWork => {
                ("power cuts in disk work", world.power_cut_after(node, random.u32(..12)))
            }
            Fault::IoError => {
                use Operation::*;
                ledger.short_of_room.insert(world.name(node).clone());
                let operation = pick(random, &[Open, Read, Write, Sync, Sync, Name, SyncNames]);
                ("I/O errors", world.disk(node).fail_next(operation))
            }
            Fault::TablesError => match random.u32(..20) {
                15.. => ("no room for the tables", world.tables(node).fill()),
                calls => ("errors in the tables", world.tables(node).fail_after(calls)),
            },
            Fault::FullDisk => {
                self.remedies.push((until, Remedy::Mend(node)));
                ledger.short_of_room.insert(world.name(node).clone());
                let disk = world.disk(node);
                ("full disks", if one_in(random, 4) { disk.freeze_names() } else { disk.fill() })
            }
            Fault::ClockStep => {
                let step = if one_in(random, 4) { hours(1) } else { plan.period(random, 50) };
                let kind = random.u32(..16);
                ledger.clocks_stepped |= kind < 8;
                match kind {
                    0 => {
                        ledger.keys_forgotten = true;
                        ("clock leaps", world.step_clock_forward(node, days(365)))
                    }
                    1..8 => ("clock steps", world.step_clock_forward(node, step)),
                    _ => ("clock steps", world.step_clock_back(node, step)),
                }
            }
            Fault::HangUp => ("lost client connections", programs[program].hang_up(scene)),
            Fault::ProgramDeath => ("dead programs", programs[program].die(scene)),
            // Rarer, so that there is time to see a machine work properly afterwards.
            Fault::Wipe | Fault::Restore | Fault::Clone if !one_in(random, 2) => return None,
            Fault::Wipe => {
                world.wipe(node);
                ("wipes", forget(scene, programs, node, 0))
            }
            Fault::Restore => {
                let Some((node, since, snapshot)) = self.snapshot.take() else {
                    self.snapshot = Some((node, ledger.tick(), world.snapshot(node)));
                    return None;
                };
                world.restore_backup(node, &snapshot);
                ("restores", forget(scene, programs, node, since))
            }
            Fault::Clone if ledger.twin.is_some() => {
                let name = world.name(node).clone();
                ("names moved", world.point_name(name.as_str(), node))
            }
            Fault::Clone => {
                ledger.twin = Some(world.name(node).clone());
                let twin = world.clone_machine(node);
                ("clones", programs.extend(program::cast(scene, twin)))
            }
        };
        Some(event)
    }
}

/// The programs of a machine go with its disk.
fn forget(scene: &mut Scene, programs: &mut [Program], node: Node, since: Tick) {
    let residents = programs.iter_mut().filter(|program| program.line.node == node);
    residents.for_each(|program| program.die(scene));
    let (name, until) = (scene.world.name(node).clone(), scene.ledger.tick());
    scene.ledger.amnesias.push(Amnesia { name, since, until });
}

/// Only the system may keep a node from starting. No fault of these runs is damage.
fn try_start(scene: &mut Scene, node: Node) {
    match scene.world.try_start(node) {
        Ok(()) | Err(StoreError::Io { .. }) => {}
        Err(error) => panic!("{} does not start unaided: {error}", scene.world.name(node)),
    }
}

fn fill_disks(scene: &mut Scene) {
    for node in scene.world.nodes() {
        scene.world.disk(node).fill();
        scene.ledger.short_of_room.insert(scene.world.name(node).clone());
    }
}

/// With [`Feature::SmallDisks`], the disks stay full.
pub(super) fn end_faults(scene: &mut Scene) {
    let world = &mut scene.world;
    tracing::debug!("{} ms: the faults end", world.now);
    for node in world.nodes() {
        world.disk(node).mend();
        world.tables(node).mend();
        world.nodes().for_each(|other| world.heal_link(node, other));
    }
    if scene.plan.has(Feature::SmallDisks) {
        fill_disks(scene);
    }
    let world = &mut scene.world;
    for node in world.nodes() {
        if world.is_stopping(node) {
            world.stop(node);
        }
        world.start(node);
        assert_eq!(world.check(node).damage, [""; 0], "a check finds damage");
    }
    // A node tries a full disk again after a second.
    world.run_for(crate::millis(1100));
}
