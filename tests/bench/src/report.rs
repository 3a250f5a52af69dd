//! The figures and the verdicts on the targets, as tables or as JSON.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::json;
use tabwriter::TabWriter;

use crate::figures::{Figure, Row, describe, look_up, rounded};
use crate::systems::System;
use crate::targets::Verdict;
use crate::workload::Workload;

pub fn print_json(rows: &[Row], verdicts: &[Verdict]) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{:#}", json!({"rows": rows, "targets": verdicts}))?)
}

/// Reads what [`print_json`] has printed.
pub fn load(file: &Path) -> anyhow::Result<Vec<Row>> {
    #[derive(Deserialize)]
    struct Saved {
        rows: Vec<Row>,
    }
    let read = || anyhow::Ok(serde_json::from_slice::<Saved>(&std::fs::read(file)?)?.rows);
    read().with_context(|| format!("cannot read {} as the output of --json", file.display()))
}

pub fn print_tables(rows: &[Row], verdicts: &[Verdict]) -> anyhow::Result<()> {
    let mut table = TabWriter::new(io::stdout());
    writeln!(
        table,
        "WORKLOAD\tSYSTEM\tSYNCS\tRUNS\tMESSAGES/S\tMIB/S\tWAYPOST IS\tOF THE FLOOR\t\
         CPU µS EACH: A + B + CLIENTS\tALSO"
    )?;
    for row in rows {
        writeln!(table, "{}", cells(row, rows).join("\t"))?;
    }
    writeln!(table, "\nRUN\tTARGET\tMEASURED\tHOLDS")?;
    for Verdict { subject, target, outcome } in verdicts {
        let measured = cell(outcome.map(|outcome| outcome.measured), "");
        let holds = outcome.map_or("unknown", |outcome| if outcome.holds { "yes" } else { "NO" });
        writeln!(table, "{subject}\t{target}\t{measured}\t{holds}")?;
    }
    Ok(table.flush()?)
}

fn cells(row: &Row, rows: &[Row]) -> [String; 10] {
    let mut figures = row.medians();
    let mut take = |figure: Figure| cell(figures.remove(&figure), "");
    let own_speed = speed(rows, &row.workload, row.system);
    let share_of = |speed: Option<f64>| Some(own_speed? / speed?);
    let floor_workload = Workload::from_str(&row.workload, false).ok().and_then(|it| it.floor());
    let floor = floor_workload.and_then(|name| speed(rows, name, System::Floor));
    [
        row.workload.clone(),
        row.system.to_string(),
        if row.system.syncs() { "yes" } else { "no" }.into(),
        row.runs.len().to_string(),
        take(Figure::Rate),
        take(Figure::MebibyteRate),
        cell(share_of(speed(rows, &row.workload, System::Waypost)).map(f64::recip), "x"),
        cell(share_of(floor).map(|share| share * 100.0), "%"),
        [Figure::CpuSender, Figure::CpuReceiver, Figure::CpuClients].map(take).join(" + "),
        if row.failure.is_some() { "FAILED".into() } else { describe(&figures) },
    ]
}

/// Where the pace is set, the rate says nothing, so the median latency counts.
fn speed(rows: &[Row], workload: &str, system: System) -> Option<f64> {
    let figure = |figure: Figure| look_up(rows, workload, system, figure);
    figure(Figure::MedianMicroseconds).map(f64::recip).or(figure(Figure::Rate))
}

fn cell(value: Option<f64>, unit: &str) -> String {
    value.map_or("-".into(), |value| rounded(value) + unit)
}
