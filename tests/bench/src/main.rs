//! Times Waypost and its rivals on one route: a producer, two servers on loopback, a consumer.
//!
//! A new workload is an entry in `workload.rs`, and a new target a line in `targets.rs`. A new
//! rival is a file in `systems/`. `bad_links/` measures the same route over a shaped link.

mod bad_links;
mod bodies;
mod chart;
mod checker;
mod features;
mod figures;
mod measure;
mod pace;
mod postgres;
mod report;
mod route;
mod schedule;
mod server;
mod shaper;
mod slow_link;
mod slow_syncs;
mod systems;
mod targets;
mod traffic;
mod workload;

use std::path::PathBuf;

use anyhow::ensure;
use clap::Parser;

use crate::schedule::{Choice, Schedule};
use crate::systems::Programs;

/// Times Waypost and its rivals, and says which of Waypost's targets hold
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Time Waypost's queue features instead, with 1,000 to 1,000,000 messages queued
    #[arg(long, conflicts_with_all = ["workloads", "systems", "from", "chart"])]
    features: bool,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Run nothing, and report what an earlier run printed with --json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workloads", "systems"])]
    from: Option<PathBuf>,
    /// Also draw the targets into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Where the servers keep their data; it must be a real disk [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    links: bad_links::Options,
    #[command(flatten)]
    database: postgres::Options,
}

fn main() -> anyhow::Result<()> {
    let Arguments { choice, features, json, from, chart, scratch, programs, links, database } =
        Arguments::parse();
    let scratch = &scratch.unwrap_or_else(std::env::temp_dir);
    if links.bad_links.is_some() {
        let (options, programs, amounts) = (&links, &programs, &choice.amounts);
        return bad_links::Session { options, programs, amounts, scratch }.run(json);
    }
    let runtime = &tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if features {
        return runtime.block_on(features::run(programs.waypost()?, scratch, json));
    }
    if let postgres::Options { postgres: Some(folder), rows } = database {
        return runtime.block_on(postgres::run(&folder, rows, programs.waypost()?, scratch, json));
    }
    let rows = match from {
        Some(file) => report::load(&file)?,
        None => Schedule { choice: &choice, programs: &programs, scratch, runtime }.run()?,
    };
    ensure!(!rows.is_empty(), "none of these systems can run these workloads");
    let verdicts = targets::judge(&rows);
    let print = if json { report::print_json } else { report::print_tables };
    print(&rows, &verdicts)?;
    if let Some(file) = chart {
        chart::draw(&verdicts, &file)?;
    }
    let failed = rows.iter().filter(|row| row.failure.is_some()).count();
    ensure!(failed == 0, "{failed} of the {} rows failed or were interrupted", rows.len());
    Ok(())
}
