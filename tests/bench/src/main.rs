//! Times Waypost and its rivals on one route: a producer, two servers on loopback, a consumer.
//!
//! A new workload is a line in `workload.rs`. A new rival is a file in `systems/`.

mod bodies;
mod features;
mod measure;
mod report;
mod server;
mod systems;
mod workload;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, ValueEnum};
use waypost_client::Period;

use crate::report::Row;
use crate::systems::{Programs, System};
use crate::workload::Workload;

/// Times Waypost and its rivals, from the first send to the last confirmed acknowledgment
#[derive(Parser)]
struct Arguments {
    /// With commas between [default: all]
    #[arg(long, short, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// With commas between [default: all that are installed]
    #[arg(long, short, value_delimiter = ',')]
    systems: Vec<System>,
    /// How long each run sends
    #[arg(long, short, default_value = "2s")]
    time: Period,
    /// Runs of each, on fresh servers; the median counts
    #[arg(long, short, default_value = "3")]
    runs: NonZeroUsize,
    /// Time Waypost's queue features instead, with 1,000 to 1,000,000 messages queued
    #[arg(long, conflicts_with_all = ["workloads", "systems"])]
    features: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Where the servers keep their data; it must be a real disk [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    programs: Programs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut arguments = Arguments::parse();
    if arguments.features {
        let scratch = arguments.scratch.unwrap_or_else(std::env::temp_dir);
        return features::run(arguments.programs.waypost()?, &scratch, arguments.json).await;
    }
    if arguments.workloads.is_empty() {
        arguments.workloads = Workload::value_variants().to_vec();
    }
    if arguments.systems.is_empty() {
        arguments.systems = System::value_variants().to_vec();
        arguments.systems.retain(|system| {
            let found = system.version(&arguments.programs);
            found.inspect_err(|cause| eprintln!("leaving out {system}: {cause:#}")).is_ok()
        });
    }
    let tasks = tokio::task::LocalSet::new();
    let rows = tokio::select! {
        rows = tasks.run_until(run(&arguments)) => rows?,
        // Returning drops the servers, which ends them.
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    };
    report::print(&rows, arguments.json)
}

async fn run(arguments: &Arguments) -> anyhow::Result<Vec<Row>> {
    let scratch = arguments.scratch.clone().unwrap_or_else(std::env::temp_dir);
    let mut rows = Vec::new();
    for workload in &arguments.workloads {
        let mut new_rows = Vec::new();
        for system in arguments.systems.iter().filter(|system| system.can_run(workload)) {
            new_rows.push(Row::new(*workload, *system, system.version(&arguments.programs)?));
        }
        // The systems take turns, so that a slow moment of the machine falls on all of them.
        for _ in 0..arguments.runs.get() {
            for row in &mut new_rows {
                let folder = tempfile::tempdir_in(&scratch)?;
                let time = Duration::from(arguments.time);
                let run = row.system.measure(&arguments.programs, folder.path(), workload, time);
                let name = format!("{} through {}", workload.name, row.system);
                let run = run.await.context(name.clone())?;
                eprintln!("{name}: {:.0} a second", run.rate);
                row.runs.push(run);
            }
        }
        rows.append(&mut new_rows);
    }
    Ok(rows)
}
