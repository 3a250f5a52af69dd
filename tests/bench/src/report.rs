//! The figures and their ratios, as a table or as JSON.

use std::io::{self, Write};

use serde::Serialize;
use tabwriter::TabWriter;

use crate::measure::Run;
use crate::systems::System;
use crate::workload::Workload;

/// One system's runs of one workload.
#[derive(Serialize)]
pub struct Row {
    pub workload: Workload,
    pub system: System,
    version: String,
    syncs: bool,
    pub runs: Vec<Run>,
}

impl Row {
    pub fn new(workload: Workload, system: System, version: String) -> Self {
        Self { workload, system, version, syncs: system.syncs(), runs: Vec::new() }
    }

    /// The lower of the two, if the number of runs is even.
    fn median(&self) -> Run {
        let mut runs = self.runs.clone();
        runs.sort_by(|one, other| one.rate.total_cmp(&other.rate));
        runs[(runs.len() - 1) / 2]
    }
}

#[derive(Serialize)]
struct Figure<'a> {
    #[serde(flatten)]
    row: &'a Row,
    median: Run,
    /// Waypost's rate over this system's.
    waypost_ratio: Option<f64>,
}

pub fn print(rows: &[Row], json: bool) -> anyhow::Result<()> {
    let figures = rows.iter().map(|row| {
        let is_waypost =
            |other: &&Row| other.workload == row.workload && other.system == System::Waypost;
        let (median, waypost) = (row.median(), rows.iter().find(is_waypost).map(Row::median));
        Figure { row, median, waypost_ratio: waypost.map(|waypost| waypost.rate / median.rate) }
    });
    if json {
        serde_json::to_writer_pretty(io::stdout(), &figures.collect::<Vec<Figure<'_>>>())?;
        return Ok(writeln!(io::stdout())?);
    }
    let mut table = TabWriter::new(io::stdout());
    writeln!(
        table,
        "WORKLOAD\tSYSTEM\tSYNCS\tMESSAGES/S\tMIB/S\tWAYPOST IS\tCPU µS EACH: A + B + CLIENTS"
    )?;
    for Figure { row, median, waypost_ratio } in figures {
        let (name, system, rate) = (row.workload.name, row.system, median.rate);
        let syncs = if row.syncs { "yes" } else { "no" };
        let mebibytes = rate * row.workload.body_bytes as f64 / f64::from(1 << 20);
        let ratio = waypost_ratio.map_or("-".into(), |ratio| format!("{ratio:.2}x"));
        let cpu = median.cpu_microseconds.map(|time| format!("{time:.2}")).join(" + ");
        writeln!(table, "{name}\t{system}\t{syncs}\t{rate:.0}\t{mebibytes:.1}\t{ratio}\t{cpu}")?;
    }
    Ok(table.flush()?)
}
