//! Measures Waypost, and NATS beside it, on links that are slow, lossy, idle or broken.
//!
//! A new row is an entry in `rows.rs`.

mod backlog;
mod loopback;
mod nats;
mod nodes;
mod outages;
mod readings;
mod report;
mod rows;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use serde::Serialize;
use tokio::task::LocalSet;
use waypost_client::Period;

use self::rows::{Figure, Load, ROWS, Row, System, Task};
use crate::measure::Amounts;
use crate::systems::Programs;

#[derive(clap::Args)]
#[command(next_help_heading = "Bad links")]
pub struct Options {
    /// Measure on shaped links instead, as root; with commas between [default: every row]
    #[arg(
        long,
        value_name = "ROWS",
        num_args = 0..,
        value_delimiter = ',',
        value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)),
        conflicts_with_all = ["workloads", "systems", "features", "from", "chart"],
    )]
    pub bad_links: Option<Vec<String>>,
    /// Leave NATS out
    #[arg(long, requires = "bad_links")]
    alone: bool,
    /// How long the bytes of an idle link are counted, to be scaled to a day
    #[arg(long, value_name = "TIME", default_value = "5m", requires = "bad_links")]
    idle_time: Period,
    /// An earlier waypost program, with which the loopback rows compare this one
    #[arg(long, value_name = "FILE", requires = "bad_links")]
    baseline: Option<PathBuf>,
}

type Figures = BTreeMap<Figure, f64>;

/// One system's run of one row.
#[derive(Serialize)]
struct Measurement {
    row: &'static str,
    system: System,
    figures: Figures,
    failure: Option<String>,
}

pub struct Session<'a> {
    pub options: &'a Options,
    pub programs: &'a Programs,
    pub amounts: &'a Amounts,
    pub scratch: &'a Path,
}

impl Session<'_> {
    pub fn run(&self, json: bool) -> anyhow::Result<()> {
        self.programs.waypost()?;
        let names = self.options.bad_links.as_deref().unwrap_or_default();
        let is_chosen = |row: &&Row| names.is_empty() || names.iter().any(|name| name == row.name);
        let rows: Vec<&Row> = ROWS.iter().filter(is_chosen).collect();
        let (light, heavy): (Vec<&Row>, Vec<&Row>) =
            rows.iter().partition(|row| row.load() == Load::Light);
        let measurements = thread::scope(|scope| {
            let light = scope.spawn(|| self.side_by_side(&light));
            let heavy = heavy.iter().flat_map(|row| self.side_by_side(&[row]));
            let mut measurements: Vec<Measurement> = heavy.collect();
            measurements.extend(light.join().expect("a run has panicked"));
            measurements
        });
        report::print(&rows, &measurements, json)?;
        let has_failed = |it: &&Measurement| it.system == System::Waypost && it.failure.is_some();
        let failed = measurements.iter().filter(has_failed).count();
        anyhow::ensure!(failed == 0, "{failed} of Waypost's runs failed");
        Ok(())
    }

    /// Each run gets a thread, because a thread is in one network namespace at a time.
    fn side_by_side(&self, rows: &[&Row]) -> Vec<Measurement> {
        let runs = rows.iter().flat_map(|row| self.systems(row).iter().map(move |it| (row, *it)));
        thread::scope(|scope| {
            let threads: Vec<_> =
                runs.map(|(row, system)| scope.spawn(move || self.measure(row, system))).collect();
            threads.into_iter().map(|it| it.join().expect("a run has panicked")).collect()
        })
    }

    fn systems(&self, row: &Row) -> &'static [System] {
        match row.task {
            Task::Backlog(..) if !self.options.alone => {
                &[System::Waypost, System::NatsCubic, System::NatsBbr]
            }
            Task::Loopback(_) if self.options.baseline.is_none() => &[],
            _ => &[System::Waypost],
        }
    }

    fn measure(&self, row: &Row, system: System) -> Measurement {
        let run = || {
            let folder = tempfile::tempdir_in(self.scratch)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            LocalSet::new().block_on(&runtime, self.perform(row.task, system, folder.path()))
        };
        let (figures, failure) = match run() {
            Ok(figures) => (figures, None),
            Err(cause) => (Figures::new(), Some(format!("{cause:#}"))),
        };
        let measurement = Measurement { row: row.name, system, figures, failure };
        eprintln!("{} through {system}: {}", row.name, report::describe(&measurement));
        measurement
    }

    async fn perform(&self, task: Task, system: System, folder: &Path) -> anyhow::Result<Figures> {
        let waypost = self.programs.waypost()?;
        match (task, system.tcp_algorithm()) {
            (Task::Backlog(shape, cargo), Some(algorithm)) => {
                let program = &self.programs.nats_server;
                let route = nats::Servers::start(program, folder, shape, algorithm).await?;
                backlog::measure(route, shape, cargo).await
            }
            (Task::Backlog(shape, cargo), None) => {
                let nodes = nodes::Nodes::start(waypost, folder, shape, cargo.terms()).await?;
                backlog::measure(nodes, shape, cargo).await
            }
            (Task::BesideTcp(shape), _) => backlog::beside_tcp(waypost, folder, shape).await,
            (Task::Idle(terms, hub), _) => {
                let time = Duration::from(self.options.idle_time);
                outages::idle_day(waypost, folder, terms, hub, time).await
            }
            (Task::Outages, _) => outages::large_message(waypost, folder).await,
            (Task::Memory { senders, bytes }, _) => {
                loopback::memory(waypost, folder, senders, bytes).await
            }
            (Task::Loopback(workload), _) => {
                let baseline = self.options.baseline.as_deref().unwrap_or(waypost);
                loopback::compare([waypost, baseline], folder, workload, self.amounts).await
            }
        }
    }
}
