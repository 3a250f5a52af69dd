//! What can happen to a machine. Faults of the network and the disk are with those.

use std::sync::Arc;

use waypost_api::Period;
use waypost_engine::io::Input;
use waypost_node::store::Inspection;
use waypost_storage::repair::Findings;

use crate::{Node, SimDisk, SimTables, World};

/// A copy of a data folder.
pub struct Snapshot {
    pub disk: SimDisk,
    pub tables: SimTables,
}

impl World {
    pub fn disk(&self, node: Node) -> SimDisk {
        self.machine(node).disk.clone()
    }

    pub fn tables(&self, node: Node) -> SimTables {
        self.machine(node).tables.clone()
    }

    /// A clean stop.
    #[track_caller]
    pub fn stop(&mut self, node: Node) {
        self.input(node, Input::Stop);
        self.run_until("the node has stopped", |world| !world.is_running(node));
    }

    /// The process dies. What it wrote stays in the system's cache.
    pub fn kill(&mut self, node: Node) {
        tracing::debug!("{} ms: {node:?} ends", self.now);
        self.end_process(node);
        self.machine(node).disk.end_process();
    }

    /// What was not synced may be lost or torn.
    pub fn power_cut(&mut self, node: Node) {
        tracing::debug!("{} ms: {node:?} loses power", self.now);
        self.end_process(node);
        let machine = &self.machines[node.0];
        machine.disk.cut_power();
        machine.tables.cut_power(&mut self.random);
    }

    /// A clean stop and a start.
    #[track_caller]
    pub fn restart(&mut self, node: Node) {
        self.stop(node);
        self.start(node);
    }

    /// A power cut and a start.
    #[track_caller]
    pub fn power_cycle(&mut self, node: Node) {
        self.power_cut(node);
        self.start(node);
    }

    /// Kills the node in the middle of its work, after this many writes, syncs and renames.
    pub fn kill_after(&mut self, node: Node, disk_changes: u32) {
        self.machine_mut(node).halt_cuts_power = false;
        self.disk(node).halt_after(disk_changes);
    }

    /// Like [`World::kill_after`], with a power cut.
    pub fn power_cut_after(&mut self, node: Node, disk_changes: u32) {
        self.machine_mut(node).halt_cuts_power = true;
        self.disk(node).halt_after(disk_changes);
    }

    pub(crate) fn crash_if_halted(&mut self, node: Node) -> bool {
        let halted = self.machine(node).disk.is_halted();
        match (halted, self.machine(node).halt_cuts_power) {
            (true, true) => self.power_cut(node),
            (true, false) => self.kill(node),
            (false, _) => {}
        }
        halted
    }

    /// The data folder as a snapshot of the volume would have it now.
    pub fn snapshot(&self, node: Node) -> Snapshot {
        let machine = self.machine(node);
        Snapshot { disk: machine.disk.copy(), tables: machine.tables.copy() }
    }

    /// Kills the node and puts a copy in place of its folder. It is left stopped.
    pub fn restore(&mut self, node: Node, snapshot: &Snapshot) {
        self.kill(node);
        let machine = self.machine_mut(node);
        (machine.disk, machine.tables) = (snapshot.disk.copy(), snapshot.tables.copy());
    }

    /// `waypost restore`. Unlike a copy that is put back by hand, it tells the node at its next start.
    pub fn restore_backup(&mut self, node: Node, backup: &Snapshot) {
        self.restore(node, backup);
        self.machine_mut(node).is_restored = true;
    }

    /// Kills the node and empties its store. It keeps its key, and is left stopped.
    pub fn wipe(&mut self, node: Node) {
        let disk = SimDisk::new(self.random.u64(..));
        self.restore(node, &Snapshot { disk, tables: SimTables::default() });
    }

    /// Another machine with a copy of this one's folder and key, stopped. No name points to it.
    pub fn clone_machine(&mut self, node: Node) -> Node {
        let twin = self.add_stopped(self.machine(node).setup.clone());
        // A twin with a later wall clock would count the difference as time switched off.
        self.machine_mut(twin).clock_skew = self.machine(node).clock_skew;
        self.restore(twin, &self.snapshot(node));
        twin
    }

    /// What `waypost check` would find now.
    #[track_caller]
    pub fn check(&self, node: Node) -> Findings {
        let inspection = Inspection::of(Arc::new(self.disk(node).copy()));
        inspection.expect("the store can be read").findings().clone()
    }

    /// `waypost check --repair`. The node is killed first and left stopped. Also returns the
    /// folder with the damaged bytes.
    #[track_caller]
    pub fn repair(&mut self, node: Node) -> (Findings, SimDisk) {
        self.kill(node);
        let inspection = Inspection::of(Arc::new(self.disk(node))).expect("the store can be read");
        let (findings, aside) = (inspection.findings().clone(), SimDisk::new(0));
        if !findings.damage.is_empty() {
            let repaired = inspection.repair(&aside, self.wall_clock(node), self.random.u64(..));
            repaired.expect("the repair can be written");
        }
        (findings, aside)
    }

    pub fn step_clock_forward(&mut self, node: Node, by: Period) {
        self.machine_mut(node).clock_skew += by.0 as i64;
        self.offer_turn(node);
    }

    pub fn step_clock_back(&mut self, node: Node, by: Period) {
        self.machine_mut(node).clock_skew -= by.0 as i64;
        self.offer_turn(node);
    }
}
