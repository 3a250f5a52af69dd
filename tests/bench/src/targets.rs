//! What Waypost is meant to reach, and whether the figures do.

use serde::Serialize;

use self::Bound::{AtLeast, AtMost};
use crate::figures::Figure::{self, *};
use crate::figures::{Row, look_up};
use crate::systems::System::{self, *};
use crate::workload::PLAIN;

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

struct Target {
    workload: &'static str,
    system: System,
    figure: Figure,
    bound: Bound,
    /// The bound is a multiple of this system's figure. Without one, it is absolute.
    rival: Option<System>,
    rivals_workload: &'static str,
}

const fn limit(workload: &'static str, figure: Figure, bound: Bound) -> Target {
    Target { workload, system: Waypost, figure, bound, rival: None, rivals_workload: workload }
}

const fn rate(workload: &'static str, times: f64, rival: System) -> Target {
    Target { rival: Some(rival), ..limit(workload, Rate, AtLeast(times)) }
}

/// A part of the rate that the Rust client reaches with plain messages.
const fn share(workload: &'static str, part: f64) -> Target {
    Target { rivals_workload: PLAIN.name, ..rate(workload, part, Waypost) }
}

const ALL: &[Target] = &[
    rate("256b", 5.0, NatsFastest),
    rate("256b", 25.0, RabbitmqQuorum),
    Target { system: WaypostCli, ..rate("256b", 5.0, NatsFastest) },
    Target { system: WaypostCli, ..rate("256b", 25.0, RabbitmqQuorum) },
    Target { system: WaypostAmqp, ..share("256b", 0.333) },
    Target { system: WaypostDotnet, ..share("256b", 0.5) },
    Target { system: WaypostCalls, ..share("256b", 0.667) },
    Target { system: WaypostPython, ..rate("256b", 2.0, NatsPython) },
    rate("4kib", 4.0, Nats),
    Target { system: WaypostCli, ..rate("4kib", 2.0, Nats) },
    rate("256kib", 2.5, RabbitmqQuorum),
    rate("256kib", 1.0, Nats),
    rate("64-senders", 3.3, Nats),
    rate("1-sender", 2.0, NatsSynced),
    Target { rival: Some(Floor), ..limit("latency", MedianMicroseconds, AtMost(1.25)) },
    share("queues", 0.5),
    share("consumers", 0.25),
    share("keys", 0.333),
    rate("drain", 10.0, RabbitmqQuorum),
    limit("queued-batches", PeakMebibytes, AtMost(64.0)),
    limit("queued-batches", ReadySeconds, AtMost(1.0)),
    limit("queued-batches", DiskOverBodies, AtMost(1.4)),
    limit("queued-singly", PeakMebibytes, AtMost(64.0)),
    limit("queued-singly", ReadySeconds, AtMost(1.0)),
    limit("queued-singly", DiskOverBodies, AtMost(1.4)),
    limit("link-256b", LinkPercent, AtLeast(85.0)),
    limit("link-4kib", LinkPercent, AtLeast(85.0)),
];

#[derive(Serialize)]
pub struct Verdict {
    pub subject: String,
    pub target: String,
    /// Absent unless the run has every figure that the target needs.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Outcome {
    pub measured: f64,
    /// How many times better than the target it is.
    pub margin: f64,
    pub holds: bool,
}

/// For each target whose own workload and system were run.
pub fn judge(rows: &[Row]) -> Vec<Verdict> {
    let was_run = |target: &&Target| {
        rows.iter().any(|row| row.workload == target.workload && row.system == target.system)
    };
    let verdict = |target: &Target| Verdict {
        subject: format!("{} through {}", target.workload, target.system),
        target: target.describe(),
        outcome: target.outcome(rows),
    };
    ALL.iter().filter(was_run).map(verdict).collect()
}

/// Whether a target's ratio depends on this row.
pub fn compare(workload: &str, system: System) -> bool {
    ALL.iter().filter(|target| target.rival.is_some()).any(|target| {
        (target.workload, target.system) == (workload, system)
            || target.rivals_workload == workload && target.rival == Some(system)
    })
}

impl Target {
    fn describe(&self) -> String {
        let bound = match self.bound {
            AtLeast(bound) => format!("{} ≥ {bound}", self.figure),
            AtMost(bound) => format!("{} ≤ {bound}", self.figure),
        };
        match self.rival {
            None => bound,
            Some(rival) if self.rivals_workload == self.workload => format!("{bound} × {rival}"),
            Some(rival) => format!("{bound} × {rival} on {}", self.rivals_workload),
        }
    }

    fn outcome(&self, rows: &[Row]) -> Option<Outcome> {
        let own = look_up(rows, self.workload, self.system, self.figure)?;
        let measured = match self.rival {
            Some(rival) => own / look_up(rows, self.rivals_workload, rival, self.figure)?,
            None => own,
        };
        let margin = match self.bound {
            AtLeast(bound) => measured / bound,
            AtMost(bound) => bound / measured,
        };
        Some(Outcome { measured, margin, holds: margin >= 1.0 })
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::workload::Workload;

    #[test]
    fn a_default_run_has_every_row_that_a_target_needs() {
        let systems = |name| Workload::from_str(name, false).unwrap().systems;
        for target in ALL {
            assert!(systems(target.workload).contains(&target.system));
            assert!(target.rival.iter().all(|it| systems(target.rivals_workload).contains(it)));
        }
    }

    #[test]
    fn a_ratio_is_judged_only_where_its_rival_was_run() {
        let row = |(system, rate)| Row {
            workload: "256kib".into(),
            system,
            version: String::new(),
            runs: vec![[(Rate, rate)].into()],
            failure: None,
        };
        let rows = [(Waypost, 6.0), (RabbitmqQuorum, 4.0), (Nats, 3.0)].map(row);
        let outcomes = |rows| -> Vec<_> {
            let outcomes = judge(rows).into_iter().map(|verdict| verdict.outcome);
            outcomes.map(|outcome| outcome.map(|it| (it.measured, it.holds))).collect()
        };
        assert_eq!(outcomes(&rows), [Some((1.5, false)), Some((2.0, true))]);
        assert_eq!(outcomes(&rows[..2]), [Some((1.5, false)), None]);
    }
}
