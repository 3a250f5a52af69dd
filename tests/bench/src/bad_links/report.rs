//! The figures and verdicts of the bad-link rows, as tables or as JSON.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;
use tabwriter::TabWriter;

use super::Measurement;
use super::rows::{Bound, Figure, Row, System};

#[derive(Serialize)]
struct Verdict {
    row: &'static str,
    target: String,
    measured: Option<f64>,
    /// `None` if a figure is missing.
    holds: Option<bool>,
}

fn judge(row: &Row, (figure, bound): (Figure, Bound), all: &[Measurement]) -> Verdict {
    let best = |is_waypost: bool| {
        all.iter()
            .filter(|it| it.row == row.name && (it.system == System::Waypost) == is_waypost)
            .filter_map(|it| it.figures.get(&figure).copied())
            .reduce(f64::max)
    };
    let (own, unit) = (best(true), figure.unit());
    let (target, measured, holds) = match bound {
        Bound::AtLeast(least) => (format!("≥ {least} {unit}"), own, own.map(|it| it >= least)),
        Bound::AtMost(most) => (format!("≤ {most:.3} {unit}"), own, own.map(|it| it <= most)),
        Bound::TimesNats(least) => {
            let ratio = own.zip(best(false)).map(|(own, nats)| own / nats);
            (format!("≥ {least} × NATS"), ratio, ratio.map(|it| it >= least))
        }
    };
    Verdict { row: row.name, target, measured, holds }
}

pub fn describe(measurement: &Measurement) -> String {
    if let Some(cause) = &measurement.failure {
        return format!("FAILED: {}", cause.lines().next().unwrap_or_default());
    }
    let figures = measurement.figures.iter();
    let figures: Vec<_> = figures.map(|(it, value)| format!("{value:.3} {}", it.unit())).collect();
    figures.join(", ")
}

pub fn print(rows: &[&Row], measurements: &[Measurement], json: bool) -> anyhow::Result<()> {
    let verdicts: Vec<Verdict> = rows
        .iter()
        .flat_map(|row| row.targets().into_iter().map(|target| judge(row, target, measurements)))
        .collect();
    if json {
        return Ok(writeln!(
            io::stdout(),
            "{:#}",
            json!({"rows": measurements, "targets": verdicts})
        )?);
    }
    let mut table = TabWriter::new(io::stdout());
    writeln!(table, "ROW\tSYSTEM\tFIGURES")?;
    for it in rows.iter().flat_map(|row| measurements.iter().filter(|it| it.row == row.name)) {
        writeln!(table, "{}\t{}\t{}", it.row, it.system, describe(it))?;
    }
    writeln!(table, "\nROW\tTARGET\tMEASURED\tHOLDS")?;
    for Verdict { row, target, measured, holds } in verdicts {
        let measured = measured.map_or("-".into(), |value| format!("{value:.3}"));
        let holds = holds.map_or("unknown", |holds| if holds { "yes" } else { "NO" });
        writeln!(table, "{row}\t{target}\t{measured}\t{holds}")?;
    }
    Ok(table.flush()?)
}

#[cfg(test)]
mod tests {
    use super::super::rows::ROWS;
    use super::*;

    #[test]
    fn judges_against_the_better_nats_and_never_without_a_figure() {
        let share = |system, percent| Measurement {
            row: "satellite",
            system,
            figures: [(Figure::LinkPercent, percent)].into(),
            failure: None,
        };
        let all = [
            share(System::Waypost, 76.0),
            share(System::NatsCubic, 1.0),
            share(System::NatsBbr, 80.0),
        ];
        let satellite = &ROWS[0];
        let holds = |target| judge(satellite, target, &all).holds;
        let verdicts: Vec<_> = satellite.targets().into_iter().map(holds).collect();
        assert_eq!(verdicts, [Some(true), Some(false), None]);
    }
}
