//! `--at` and `--at-group`: running a management command on other machines, from their hub.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use waypost_client::api::{
    Command, ErrorCode, FleetTarget, OrderProgress, OrderState, OrderView, Reply,
    USUAL_ORDER_LIFETIME,
};
use waypost_client::{Client, MachineName, Period};

use crate::confirming::Confirmation;
use crate::outcome::{Outcome, WrongCall, notice};
use crate::output::{Format, Table, counted, or_dash, relative, word};
use crate::progress;

/// How long the command waits for the answers of linked machines, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const QUESTIONS_AT_ONCE: usize = 32;

/// Where a command is to run, if not on this machine.
#[derive(clap::Args)]
pub(crate) struct Elsewhere {
    /// Run the management command on this other machine, which takes orders from this one
    #[arg(long, value_name = "NAME", group = "where", display_order = 901)]
    at: Option<MachineName>,
    /// Run it on each other member of this group
    #[arg(long, value_name = "GROUP", group = "where", display_order = 902)]
    at_group: Option<MachineName>,
    /// How long a change waits for a machine that is off [default: 7d]
    #[arg(long, value_name = "TIME", requires = "where", display_order = 903)]
    expires_in: Option<Period>,
}

/// What a command has other machines do.
pub(crate) enum Errand {
    /// Commands that only look, which a machine answers only while it is linked.
    Question { commands: Vec<Command>, present: Box<dyn Fn(Vec<Reply>) -> Option<Finding>> },
    /// A command that changes something. A person is asked first if it has a `confirmation`.
    Order { command: Command, confirmation: Option<Confirmation> },
}

/// One machine's answer to a question, ready to print.
pub(crate) struct Finding {
    json: Value,
    table: Table,
    /// Makes the command fail after it has printed the answer.
    pub(crate) trouble: Option<String>,
}

impl Finding {
    pub(crate) fn new<T: Serialize + ?Sized>(value: &T, show: impl FnOnce(&T) -> Table) -> Self {
        Self { json: json!(value), table: show(value), trouble: None }
    }
}

impl Errand {
    /// `present` gives `None` for a reply that does not fit the command.
    pub(crate) fn question(
        command: Command,
        present: impl Fn(Reply) -> Option<Finding> + 'static,
    ) -> Self {
        Self::questions([command], move |[reply]| present(reply))
    }

    /// A question whose answer is put together from the replies to several commands.
    pub(crate) fn questions<const N: usize>(
        commands: [Command; N],
        present: impl Fn([Reply; N]) -> Option<Finding> + 'static,
    ) -> Self {
        let present = move |replies: Vec<Reply>| present(replies.try_into().ok()?);
        Self::Question { commands: commands.into(), present: Box::new(present) }
    }

    pub(crate) fn order(command: Command) -> Self {
        Self::Order { command, confirmation: None }
    }

    pub(crate) fn destroying(command: Command, confirmation: Confirmation) -> Self {
        Self::Order { command, confirmation: Some(confirmation) }
    }
}

/// The refusal of a command that no order can give.
pub(crate) fn only_here() -> anyhow::Error {
    let text = "that cannot be run on another machine; --at takes status, queue, resend, move, \
                delete, outgoing without peek, forget and redirect, peer list, and the terms of \
                peer set";
    WrongCall(text.into()).into()
}

impl Elsewhere {
    pub(crate) fn target(&self) -> Option<FleetTarget> {
        let group = self.at_group.clone().map(FleetTarget::Group);
        self.at.clone().map(FleetTarget::Machine).or(group)
    }

    pub(crate) async fn run(
        &self,
        target: FleetTarget,
        (errand, format): (Errand, Format),
        client: &Client,
    ) -> anyhow::Result<Outcome> {
        let (command, confirmation) = match (errand, &target) {
            (Errand::Order { command, confirmation }, _) => (command, confirmation),
            (Errand::Question { commands, present }, FleetTarget::Machine(name)) => {
                return ask_one(name, &commands, &present, format, client).await;
            }
            (Errand::Question { commands, present }, FleetTarget::Group(group)) => {
                return ask_group(group, &commands, &present, format, client).await;
            }
        };
        if let Some(confirmation) = confirmation {
            let question =
                format!("Give up these messages on {target}, as far as they are there now?");
            confirmation.ask(async { Ok(Some(question)) }).await?;
        }
        let expires_in = self.expires_in.unwrap_or(USUAL_ORDER_LIFETIME);
        let order = client.give_order(target, &command, expires_in.into()).await?;
        let order = progress::during("waiting for answers", await_answers(order, client)).await?;
        conclude(&order, format)
    }
}

type Present<'a> = &'a dyn Fn(Vec<Reply>) -> Option<Finding>;

/// The machine's answer, or `None` if it is off.
async fn ask(
    name: &MachineName,
    commands: &[Command],
    present: Present<'_>,
    client: &Client,
) -> anyhow::Result<Option<Finding>> {
    let replies = commands.iter().map(|command| client.ask_machine(name.clone(), command));
    match try_join_all(replies).await.map(present) {
        Ok(None) => bail!("the answer of {name} does not fit the question"),
        Err(error) if error.code() == Some(ErrorCode::Unreachable) => Ok(None),
        answer => Ok(answer?),
    }
}

async fn ask_one(
    name: &MachineName,
    commands: &[Command],
    present: Present<'_>,
    format: Format,
    client: &Client,
) -> anyhow::Result<Outcome> {
    let Some(Finding { json, table, trouble }) = ask(name, commands, present, client).await? else {
        notice(format!(
            "{name} is off, so it cannot be asked; `waypost fleet` has its last report"
        ));
        return Ok(Outcome::NotInTime);
    };
    format.print(&json, |_| table)?;
    match trouble {
        Some(trouble) => bail!("{name} has {trouble}"),
        None => Ok(Outcome::Done),
    }
}

/// As JSON, each machine's name leads to its answer, or to null if it has given none.
async fn ask_group(
    group: &MachineName,
    commands: &[Command],
    present: Present<'_>,
    format: Format,
    client: &Client,
) -> anyhow::Result<Outcome> {
    let found = client.groups().await?.into_iter().find(|known| known.name == *group);
    let Some(found) = found else { bail!("there is no group {group}; see `waypost group list`") };
    let others = found.members.iter().filter(|member| **member != client.machine());
    let mut answers = stream::iter(others)
        .map(|name| async move { (name, ask(name, commands, present, client).await) })
        .buffered(QUESTIONS_AT_ONCE);
    let (mut all, mut whole) = (BTreeMap::new(), Table::default());
    let (mut failed, mut off) = (0, 0);
    while let Some((name, answer)) = answers.next().await {
        all.insert(name, Value::Null);
        match answer {
            Ok(Some(Finding { json, table, trouble })) => {
                failed += u64::from(trouble.is_some());
                all.insert(name, json);
                whole.append(&Table::line(format!("{name}:")));
                whole.append(&table);
            }
            Ok(None) => {
                off += 1;
                whole.append(&Table::line(format!("{name}: off")));
            }
            Err(error) => {
                failed += 1;
                notice(format!("{name}: {error}"));
            }
        }
    }
    format.print(&all, |_| whole)?;
    ensure!(failed == 0, "it failed on {}", counted(failed, "machine"));
    Ok(if off == 0 { Outcome::Done } else { Outcome::NotInTime })
}

/// The order as it stands once every linked machine has answered, or the patience has run out.
async fn await_answers(mut order: OrderView, client: &Client) -> waypost_client::Result<OrderView> {
    let deadline = Instant::now() + PATIENCE;
    let is_awaited = |machine: &OrderProgress| machine.reachable && machine.state.is_open();
    while order.machines.iter().any(is_awaited) && Instant::now() < deadline {
        tokio::time::sleep(POLL_INTERVAL).await;
        order = client.order(order.id).await?;
    }
    Ok(order)
}

fn conclude(order: &OrderView, format: Format) -> anyhow::Result<Outcome> {
    format.print(order, describe_order)?;
    let unfinished = order.machines.iter().filter(|machine| machine.state != OrderState::Done);
    let (open, failed): (Vec<_>, Vec<_>) = unfinished.partition(|machine| machine.state.is_open());
    if let Some(first) = failed.first() {
        let cause = first.error.clone().unwrap_or_else(|| word(first.state));
        let count = counted(failed.len() as u64, "machine");
        bail!("order {} was not carried out on {count}; {}: {cause}", order.id, first.name);
    }
    if open.is_empty() {
        return Ok(Outcome::Done);
    }
    notice(format!(
        "order {0} waits for {1}, and runs out {2}; see `waypost orders {0}`",
        order.id,
        counted(open.len() as u64, "machine"),
        relative(Some(order.expires_at)),
    ));
    Ok(Outcome::NotInTime)
}

/// The order, and a row for each of its machines, the worst first.
pub(crate) fn describe_order(order: &OrderView) -> Table {
    let mut machines = Vec::from_iter(&order.machines);
    machines.sort_by_key(|machine| machine.state);
    let mut table = Table::new("MACHINE STATE ANSWERED COUNT ERROR");
    for machine in machines {
        table.row(&[
            &machine.name,
            &word(machine.state),
            &relative(machine.answered_at),
            &or_dash(machine.count),
            &machine.error.as_deref().unwrap_or_default(),
        ]);
    }
    let mut whole = Table::line(format!("order {}: {}; {}", order.id, order.action, tally(order)));
    whole.append(&table);
    whole
}

/// `2 failed, 100 waiting, 898 done`
pub(crate) fn tally(order: &OrderView) -> String {
    let mut counts: BTreeMap<OrderState, u64> = BTreeMap::new();
    for machine in &order.machines {
        *counts.entry(machine.state).or_default() += 1;
    }
    let parts = counts.into_iter().map(|(state, count)| format!("{count} {}", word(state)));
    Vec::from_iter(parts).join(", ")
}
