//! What runs measure, and the medians of several.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::systems::System;

pub const MEBIBYTE: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Rate,
    MebibyteRate,
    MedianMicroseconds,
    P99Microseconds,
    LinkPercent,
    PeakMebibytes,
    /// Resident at the moment when the last message has been stored.
    SteadyMebibytes,
    ReadySeconds,
    DiskOverBodies,
    /// Microseconds of processor time for each message, as are the next two.
    CpuSender,
    CpuReceiver,
    CpuClients,
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rate => "messages/s",
            Self::MebibyteRate => "MiB/s",
            Self::MedianMicroseconds => "median µs",
            Self::P99Microseconds => "p99 µs",
            Self::LinkPercent => "% of the link",
            Self::PeakMebibytes => "peak MiB",
            Self::SteadyMebibytes => "steady MiB",
            Self::ReadySeconds => "seconds to ready",
            Self::DiskOverBodies => "disk over bodies",
            Self::CpuSender => "CPU µs in a",
            Self::CpuReceiver => "CPU µs in b",
            Self::CpuClients => "CPU µs in clients",
        })
    }
}

pub type Run = BTreeMap<Figure, f64>;

/// One system's runs of one workload.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub workload: String,
    pub system: System,
    pub version: String,
    pub runs: Vec<Run>,
    /// Why a run failed. The row then has no figures.
    pub failure: Option<String>,
}

impl Row {
    pub fn median(&self, figure: Figure) -> Option<f64> {
        let values = self.runs.iter().filter_map(|run| run.get(&figure).copied());
        percentile(values, 50).filter(|_| self.failure.is_none())
    }

    pub fn medians(&self) -> Run {
        let figures = self.runs.iter().flat_map(Run::keys);
        figures.filter_map(|figure| Some((*figure, self.median(*figure)?))).collect()
    }
}

pub fn look_up(rows: &[Row], workload: &str, system: System, figure: Figure) -> Option<f64> {
    rows.iter().find(|row| row.workload == workload && row.system == system)?.median(figure)
}

/// By nearest rank, so the median of two values is the lower.
pub fn percentile(values: impl Iterator<Item = f64>, percent: usize) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

pub fn describe(run: &Run) -> String {
    let parts = run.iter().map(|(figure, value)| format!("{figure} {}", rounded(*value)));
    parts.collect::<Vec<String>>().join(", ")
}

pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|bound| value < **bound).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let of = |count: u32, percent| percentile((1..=count).rev().map(f64::from), percent);
        assert_eq!([of(0, 50), of(2, 50), of(3, 50)], [None, Some(1.0), Some(2.0)]);
        assert_eq!(of(1000, 99), Some(990.0));
    }
}
