//! `waypost outgoing`: what waits for whom, since when and why, and what can be done about it.

use std::collections::BTreeSet;

use waypost_client::api::{
    self, Command, LaneReport, LaneState, Outgoing, Reply, Select, Source, Steer,
};
use waypost_client::{Address, Host, MachineName, MessageId, Refusal};

use super::{group, peek};
use crate::choosing::transfer;
use crate::confirming::Confirmation;
use crate::context::Context;
use crate::elsewhere::{Errand, Finding, only_here};
use crate::outcome::Outcome;
use crate::output::{Format, Table, counted, relative, size, word};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// List also the outgoing queues in which nothing waits
    #[arg(long)]
    all: bool,
    /// List only the members of this group, to see which are behind
    #[arg(long, value_name = "NAME")]
    group: Option<MachineName>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print waiting messages, and leave them
    Peek {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        options: peek::Options,
    },
    /// Stop forwarding; sends still pile up
    Pause(Target),
    /// Forward again after a pause
    Resume {
        #[command(flatten)]
        target: Target,
        /// Lift only the pause of the whole machine, and keep those of its single queues
        #[arg(long)]
        host_only: bool,
    },
    /// Dial now, without waiting for the next try
    Retry(Target),
    /// Give waiting messages up; they become dead letters
    Purge {
        #[command(flatten)]
        chosen: Chosen,
        /// Delete them for good instead
        #[arg(long)]
        discard: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete the kept copies of what a machine has stored, when it is gone for good
    Forget {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Send waiting messages to the same queue on another machine
    Redirect {
        #[command(flatten)]
        chosen: Chosen,
        /// The other machine
        #[arg(value_name = "NEW_HOST")]
        to: Host,
    },
}

#[derive(clap::Args)]
struct Target {
    /// A machine, one queue on it, or that queue's address
    #[arg(value_name = "HOST[/QUEUE]", value_parser = read_outgoing)]
    outgoing: Outgoing,
}

#[derive(clap::Args)]
struct Chosen {
    #[command(flatten)]
    target: Target,
    /// Only the message with this id; repeat it for more
    #[arg(long, value_delimiter = ',')]
    id: Vec<MessageId>,
}

impl Chosen {
    /// What a person is asked before a purge. `None` if nothing waits.
    async fn question(&self, discard: bool, context: &Context) -> anyhow::Result<Option<String>> {
        let outgoing = &self.target.outgoing;
        let count = if self.id.is_empty() {
            let lanes = context.client().await?.outgoing_to(outgoing.clone()).await?;
            lanes.iter().map(|lane| lane.messages).sum()
        } else {
            BTreeSet::from_iter(&self.id).len() as u64
        };
        let queue = outgoing.queue.as_ref().map(|queue| format!("/{queue}")).unwrap_or_default();
        let messages =
            format!("{} waiting for {}{queue}", counted(count, "message"), outgoing.host);
        Ok((count > 0).then(|| match discard {
            true => format!("Delete {messages} for good?"),
            false => format!("Make dead letters of {messages}?"),
        }))
    }

    fn with(self, action: api::Action) -> (Source, Select, api::Action) {
        let select = if self.id.is_empty() { Select::All } else { Select::Ids(self.id) };
        (Source::Outgoing(self.target.outgoing), select, action)
    }
}

fn read_outgoing(text: &str) -> Result<Outgoing, Refusal> {
    if text.contains("://") || text.contains('\\') {
        let Address { host, queue } = text.parse()?;
        // No outgoing queue is bound for a subqueue, and its name must not pass for its parent's.
        return Ok(Outgoing { host, queue: Some(queue.to_string().parse()?) });
    }
    Ok(match text.split_once('/') {
        Some((host, queue)) => Outgoing { host: host.parse()?, queue: Some(queue.parse()?) },
        None => Outgoing { host: text.parse()?, queue: None },
    })
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let format = arguments.format;
    let (target, steer, done) = match arguments.action {
        None => return list(&arguments, context).await,
        Some(Action::Peek { target, options }) => {
            return peek::show(Source::Outgoing(target.outgoing), options, format.json, context)
                .await;
        }
        Some(Action::Purge { chosen, discard, confirmation }) => {
            confirmation.ask(chosen.question(discard, context)).await?;
            let (action, done) = match discard {
                true => (api::Action::Discard, "discarded"),
                false => (api::Action::DeadLetter, "made dead letters of"),
            };
            return transfer(context, chosen.with(action), done, format).await;
        }
        Some(Action::Redirect { chosen, to }) => {
            let change = chosen.with(api::Action::Redirect(to));
            return transfer(context, change, "redirected", format).await;
        }
        Some(Action::Pause(target)) => (target, Steer::Pause, "paused"),
        Some(Action::Resume { target, host_only }) => {
            (target, if host_only { Steer::ResumeHost } else { Steer::Resume }, "resumed")
        }
        Some(Action::Forget { target, confirmation }) => {
            let host = &target.outgoing.host;
            let question = format!("Delete the copies of what {host} has not finished with?");
            confirmation.ask(async { Ok(Some(question)) }).await?;
            (target, Steer::Forget, "forgot the copies of")
        }
        Some(Action::Retry(target)) => (target, Steer::Retry, "retrying"),
    };
    let host = target.outgoing.host.clone();
    let count = context.client().await?.steer(target.outgoing, steer).await?;
    format.print_count(count, format!("{done} {} to {host}", counted(count, "outgoing queue")))
}

pub(super) fn errand(arguments: Arguments) -> anyhow::Result<(Errand, Format)> {
    let Arguments { action, all, group, format } = arguments;
    let steer = |Target { outgoing }, steer| Errand::order(Command::Steer { outgoing, steer });
    let errand = match action {
        None if group.is_none() => {
            Errand::questions([Command::OutgoingReport, Command::ListKept], move |replies| {
                let [Reply::OutgoingReport(lanes), Reply::Kept(kept)] = replies else {
                    return None;
                };
                let (lanes, table) = listing(LaneReport::join(lanes, kept), all);
                Some(Finding::new(lanes.as_slice(), |_| table))
            })
        }
        Some(Action::Purge { chosen, discard, confirmation }) => {
            let action = if discard { api::Action::Discard } else { api::Action::DeadLetter };
            let (source, select, action) = chosen.with(action);
            Errand::destroying(Command::Transfer { source, select, action }, confirmation)
        }
        Some(Action::Pause(target)) => steer(target, Steer::Pause),
        Some(Action::Resume { target, host_only: true }) => steer(target, Steer::ResumeHost),
        Some(Action::Resume { target, host_only: false }) => steer(target, Steer::Resume),
        Some(Action::Retry(target)) => steer(target, Steer::Retry),
        None | Some(Action::Peek { .. } | Action::Forget { .. } | Action::Redirect { .. }) => {
            return Err(only_here());
        }
    };
    Ok((errand, format))
}

fn is_waiting(LaneReport { lane, .. }: &LaneReport) -> bool {
    lane.messages > 0 || lane.state == LaneState::Paused
}

async fn list(arguments: &Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let mut lanes = client.outgoing_report().await?;
    if let Some(name) = &arguments.group {
        let members = group::existing(&client, name).await?;
        lanes.retain(|LaneReport { lane, .. }| {
            members.iter().any(|member| member.as_str() == lane.to.host.name())
        });
    }
    let (lanes, table) = listing(lanes, arguments.all);
    arguments.format.print(lanes.as_slice(), |_| table)
}

/// The outgoing queues to list, and the tables for a person. Without `all`, idle queues are left out.
fn listing(mut lanes: Vec<LaneReport>, all: bool) -> (Vec<LaneReport>, Table) {
    let unfinished = describe_unfinished(&lanes);
    lanes.retain(|lane| all || is_waiting(lane));
    let mut table = describe(&lanes);
    unfinished.iter().for_each(|unfinished| table.append(unfinished));
    (lanes, table)
}

/// What other machines have stored and not finished with. `None` if they have finished with all.
fn describe_unfinished(lanes: &[LaneReport]) -> Option<Table> {
    let all = lanes.iter().filter_map(|report| report.copies.as_ref());
    let mut unfinished = all.filter(|copies| copies.kept + copies.unprotected > 0).peekable();
    unfinished.peek()?;
    let mut table = Table::new("STORED-IN PRIORITY UNFINISHED KEPT SIZE OLDEST UNPROTECTED");
    for copies in unfinished {
        table.row(&[
            &copies.to,
            &copies.priority.get(),
            &(copies.kept + copies.unprotected),
            &copies.kept,
            &size(copies.kept_bytes),
            &relative(copies.oldest_kept_at),
            &copies.unprotected,
        ]);
    }
    Some(table)
}

fn describe(lanes: &[LaneReport]) -> Table {
    if lanes.is_empty() {
        return Table::line("nothing waits");
    }
    let mut table = Table::new("TO PRIORITY MESSAGES SIZE OLDEST STATE SINCE RETRY REASON");
    for LaneReport { lane, transfer, .. } in lanes {
        let reason = match transfer {
            Some(progress) => format!("{progress} sent; {}", lane.reason),
            None => lane.reason.clone(),
        };
        table.row(&[
            &lane.to,
            &lane.priority.get(),
            &lane.messages,
            &size(lane.bytes),
            &relative(lane.oldest_at),
            &word(lane.state),
            &relative(lane.since),
            &relative(lane.next_try),
            &reason,
        ]);
    }
    table
}
