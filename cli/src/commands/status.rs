//! `waypost status`: health, peers, disk, and anything that needs a person.

use anyhow::bail;
use waypost_client::api::{Command, MachineView, Reply, StatusReport, StatusView};
use waypost_client::{Period, Timestamp};

use super::{fleet, peer};
use crate::context::Context;
use crate::elsewhere::{Errand, Finding};
use crate::outcome::Outcome;
use crate::output::{Format, Table, counted, relative, size, word};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Exit with status 1 if there is a problem or an incident
    #[arg(long)]
    check: bool,
    /// Clear the incidents after showing them
    #[arg(long)]
    dismiss: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let report = client.status_report().await?;
    let machines = if arguments.format.json { Vec::new() } else { client.fleet().await? };
    arguments.format.print(&report, |report| describe(&report.status, &machines))?;
    let status = report.status;
    let latest = status.incidents.iter().map(|incident| incident.at).max();
    if let Some(latest) = latest.filter(|_| arguments.dismiss) {
        client.dismiss_incidents(latest).await?;
    }
    if let Some(trouble) = trouble(&status).filter(|_| arguments.check) {
        bail!("the node has {trouble}");
    }
    Ok(Outcome::Done)
}

pub(super) fn errand(&Arguments { check, dismiss, format }: &Arguments) -> (Errand, Format) {
    if dismiss {
        // Each machine keeps the incidents that come after the order.
        return (Errand::order(Command::DismissIncidents(Timestamp(Period::MAX.0))), format);
    }
    let present = move |reply| {
        let Reply::StatusReport(report) = reply else { return None };
        let report = StatusReport::from(report);
        let mut finding = Finding::new(&report, |report| describe(&report.status, &[]));
        finding.trouble = trouble(&report.status).filter(|_| check);
        Some(finding)
    };
    (Errand::question(Command::StatusReport, present), format)
}

fn trouble(status: &StatusView) -> Option<String> {
    let problems = status.problems.len() as u64;
    let incidents = status.incidents.len() as u64;
    (problems + incidents > 0)
        .then(|| format!("{} and {}", counted(problems, "problem"), counted(incidents, "incident")))
}

fn describe(status: &StatusView, machines: &[MachineView]) -> Table {
    let mut table = Table::default();
    table.row(&[&"node", &format!("{} (Waypost {})", status.name, status.version)]);
    table.row(&[&"health", &trouble(status).unwrap_or_else(|| "ok".into())]);
    if !machines.is_empty() {
        table.row(&[&"fleet", &format!("{}; see `waypost fleet`", fleet::headline(machines))]);
    }
    table.row(&[&"started", &relative(Some(status.started_at))]);
    table.row(&[&"queued", &format!("{} in {}", status.queued, counted(status.queues, "queue"))]);
    table.row(&[&"outgoing", &status.outgoing]);
    table.row(&[&"dead letters", &status.dead_letters]);
    let files = size(status.disk_bytes);
    let messages = size(status.message_bytes);
    table.row(&[&"disk", &format!("{files}, of which {messages} are messages")]);
    table.row(&[&"clients", &status.clients]);
    for problem in &status.problems {
        table.row(&[&"problem", problem]);
    }
    for incident in &status.incidents {
        let text = format!("{} {}: {}", incident.at, word(incident.kind), incident.text);
        table.row(&[&"incident", &text]);
    }
    if !status.peers.is_empty() {
        table.append(&peer::summary(&status.peers));
    }
    table
}
