//! `waypost fleet`: every machine for which this node is the hub, and how it is doing.

use std::collections::BTreeMap;

use anyhow::bail;
use waypost_client::api::{FleetTarget, Limit, MachineState, MachineView};
use waypost_client::{Client, MachineName, Period};

use super::group;
use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::{Format, Table, counted, or_dash, relative, size, word};

/// How many machines a line of the summary names.
const NAMED: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Exit with status 1 if a listed machine has a problem or is overdue
    #[arg(long)]
    check: bool,
    /// List only the members of this group
    #[arg(long, value_name = "NAME")]
    group: Option<MachineName>,
    /// List only the machines with this text in their name, state, version or problems
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say for how long a machine may be without a link before that is a problem
    Expect {
        /// The machine, or with --group the group
        name: MachineName,
        /// Such as 12h or 3d; none goes back to its groups' time, or else to an hour
        #[arg(value_name = "TIME")]
        within: Limit<Period>,
        /// NAME is a group, and the time holds for each of its members
        #[arg(long)]
        group: bool,
    },
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let Some(Action::Expect { name, within, group }) = arguments.action else {
        return list(&arguments, &client).await;
    };
    let target = if group { FleetTarget::Group(name) } else { FleetTarget::Machine(name) };
    client.expect_within(target.clone(), within.0.map(Into::into)).await?;
    let line = match within.0 {
        Some(within) => format!("{target} is expected within {within}"),
        None => format!("{target} has no expected time of its own"),
    };
    arguments.format.print_count(1, line)
}

async fn list(arguments: &Arguments, client: &Client) -> anyhow::Result<Outcome> {
    let mut machines = client.fleet().await?;
    let if_empty = if machines.is_empty() {
        "no machines; a hub lists those that it has invited"
    } else {
        "no machine matches"
    };
    if let Some(name) = &arguments.group {
        group::existing(client, name).await?;
        machines.retain(|machine| machine.groups.contains(name));
    }
    if let Some(text) = &arguments.search {
        let wanted = text.trim().to_lowercase().replace('_', " ");
        machines.retain(|machine| {
            let version = machine.version.clone().unwrap_or_default();
            let texts = [machine.name.to_string(), word(machine.state), version];
            texts.iter().chain(&machine.problems).any(|it| it.replace('_', " ").contains(&wanted))
        });
    }
    arguments.format.print(machines.as_slice(), |machines| {
        if machines.is_empty() { Table::line(if_empty) } else { describe(machines) }
    })?;
    if arguments.check && machines.iter().any(needs_attention) {
        bail!("the fleet has {}", headline(&machines));
    }
    Ok(Outcome::Done)
}

fn needs_attention(machine: &MachineView) -> bool {
    !machine.problems.is_empty()
}

/// `300 machines, 170 linked, 4 with problems`
pub(super) fn headline(machines: &[MachineView]) -> String {
    let linked = machines.iter().filter(|machine| machine.linked).count();
    let troubled = machines.iter().filter(|machine| needs_attention(machine)).count();
    let all = counted(machines.len() as u64, "machine");
    format!("{all}, {linked} linked, {troubled} with problems")
}

fn describe(machines: &[MachineView]) -> Table {
    let mut whole = Table::line(headline(machines));
    summarize(machines, &mut whole);
    let mut table = Table::new(
        "MACHINE STATE SEEN VERSION QUEUED OUTGOING OLDEST POISON DEAD STORED FREE TRAFFIC PROBLEMS",
    );
    for machine in machines {
        table.row(&[
            &machine.name,
            &word(machine.state),
            &if machine.linked { "linked".into() } else { relative(machine.last_seen) },
            &or_dash(machine.version.as_ref()),
            &or_dash(machine.queued),
            &or_dash(machine.outgoing),
            &relative(machine.oldest_outgoing_at),
            &or_dash(machine.poison),
            &or_dash(machine.dead_letters),
            &or_dash(machine.message_bytes.map(size)),
            &or_dash(machine.free_disk_bytes.map(size)),
            &size(machine.sent_bytes + machine.received_bytes),
            &machine.problems.join(", ").replace('_', " "),
        ]);
    }
    whole.append(&table);
    whole
}

/// Adds a line for each kind of problem and of absence, in the order of their worst machines.
fn summarize(machines: &[MachineView], table: &mut Table) {
    let mut kinds: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (place, machine) in machines.iter().enumerate() {
        let is_away = matches!(machine.state, MachineState::Off | MachineState::Invited);
        let absence = is_away.then(|| word(machine.state));
        for kind in machine.problems.iter().cloned().chain(absence) {
            kinds.entry(kind).or_default().push(place);
        }
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|(_, places)| places[0]);
    for (kind, places) in kinds {
        let names = places.iter().take(NAMED).map(|place| machines[*place].name.as_str());
        let more = if places.len() > NAMED { ", ..." } else { "" };
        let names = Vec::from_iter(names).join(", ") + more;
        table.row(&[&condition(&kind, places.len() as u64), &names]);
    }
}

/// `130 machines are off`, `1 machine reports poison`
fn condition(kind: &str, count: u64) -> String {
    let (be, have, report) =
        if count == 1 { ("is", "has", "reports") } else { ("are", "have", "report") };
    let machines = counted(count, "machine");
    match kind {
        "off" | "overdue" => format!("{machines} {be} {kind}"),
        "invited" => format!("{machines} {have} not called yet"),
        "never_seen" => format!("{machines} {have} never called"),
        _ => format!("{machines} {report} {}", kind.replace('_', " ")),
    }
}
