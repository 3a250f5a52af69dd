//! Chooses the runs, and carries them out one after another.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Context;
use clap::ValueEnum;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::LocalSet;

use crate::figures::{Row, Run, describe};
use crate::measure::{Amounts, Trial};
use crate::systems::{Programs, System};
use crate::workload::{Shape, Workload};
use crate::{slow_syncs, targets};

#[derive(clap::Args)]
pub struct Choice {
    /// With commas between [default: all but the soak]
    #[arg(long, short, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// With commas between [default: each workload's own, if they are installed]
    #[arg(long, short, value_delimiter = ',')]
    systems: Vec<System>,
    /// Runs of each; the median counts [default: 5 for the ratio of a target, else 1]
    #[arg(long, short)]
    runs: Option<NonZeroUsize>,
    #[command(flatten)]
    pub amounts: Amounts,
}

impl Choice {
    fn workloads(&self) -> Vec<Workload> {
        let usual = Workload::value_variants().iter().filter(|it| it.shape != Shape::Soak);
        if self.workloads.is_empty() { usual.copied().collect() } else { self.workloads.clone() }
    }

    fn systems(&self, workload: &Workload) -> Vec<System> {
        let systems = if self.systems.is_empty() { workload.systems } else { &self.systems };
        systems.iter().copied().filter(|system| system.can_run(workload)).collect()
    }

    fn runs(&self, row: &Row) -> usize {
        let is_repeated = targets::compare(&row.workload, row.system);
        self.runs.map_or(if is_repeated { 5 } else { 1 }, NonZeroUsize::get)
    }

    /// Of the systems that are needed and installed. One that was named must be installed.
    fn versions(&self, programs: &Programs) -> anyhow::Result<HashMap<System, String>> {
        let needed: Vec<System> = self.workloads().iter().flat_map(|it| self.systems(it)).collect();
        let mut versions = HashMap::new();
        for system in System::value_variants().iter().filter(|system| needed.contains(system)) {
            match system.version(programs) {
                Ok(version) => drop(versions.insert(*system, version)),
                Err(cause) if self.systems.is_empty() => {
                    eprintln!("leaving out {system}: {cause:#}")
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(versions)
    }
}

#[derive(Debug)]
struct Interrupted;

pub struct Schedule<'a> {
    pub choice: &'a Choice,
    pub programs: &'a Programs,
    pub scratch: &'a Path,
    pub runtime: &'a Runtime,
}

impl Schedule<'_> {
    /// A failed run costs only its own row, and Ctrl-C only the rows that are not done.
    pub fn run(&self) -> anyhow::Result<Vec<Row>> {
        let versions = self.choice.versions(self.programs)?;
        let mut interrupts = self.runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        let mut rows = Vec::new();
        for workload in self.choice.workloads() {
            let first = rows.len();
            rows.extend(self.choice.systems(&workload).into_iter().filter_map(|system| {
                let (workload, version) = (workload.name.into(), versions.get(&system)?.clone());
                Some(Row { workload, system, version, runs: Vec::new(), failure: None })
            }));
            if self.fill(&mut rows[first..], &workload, &mut interrupts).is_err() {
                break;
            }
        }
        Ok(rows)
    }

    /// The systems take turns, so that a slow moment of the machine falls on all of them.
    fn fill(
        &self,
        rows: &mut [Row],
        workload: &Workload,
        interrupts: &mut Signal,
    ) -> Result<(), Interrupted> {
        let is_open =
            |row: &&mut Row| row.failure.is_none() && row.runs.len() < self.choice.runs(row);
        while let Some(row) = rows.iter_mut().filter(is_open).min_by_key(|row| row.runs.len()) {
            let name = format!("{} through {}", workload.name, row.system);
            match self.run_once(workload, row.system, interrupts) {
                Ok(Ok(run)) => {
                    eprintln!("{name}: {}", describe(&run));
                    row.runs.push(run);
                }
                Ok(Err(Interrupted)) => {
                    row.failure = Some("interrupted".into());
                    return Err(Interrupted);
                }
                Err(cause) => {
                    eprintln!("{name} failed: {cause:#}");
                    row.failure = Some(format!("{cause:#}"));
                }
            }
        }
        Ok(())
    }

    fn run_once(
        &self,
        workload: &Workload,
        system: System,
        interrupts: &mut Signal,
    ) -> anyhow::Result<Result<Run, Interrupted>> {
        let folder = tempfile::tempdir_in(self.scratch).context("cannot use the scratch folder")?;
        let trial = Trial { workload, amounts: &self.choice.amounts, folder: folder.path() };
        let mut run = || {
            LocalSet::new().block_on(self.runtime, async {
                tokio::select! {
                    biased;
                    // Dropping the run ends its servers.
                    _ = interrupts.recv() => Ok(Err(Interrupted)),
                    run = Box::pin(system.measure(self.programs, &trial)) => run.map(Ok),
                }
            })
        };
        if workload.slow_syncs { slow_syncs::during(run)? } else { run() }
    }
}
