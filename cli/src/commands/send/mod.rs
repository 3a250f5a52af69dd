//! `waypost send`: hands messages to this machine's node.

mod delivery;
mod finishing;
mod input;
mod lines;
mod properties;
mod whole;

use std::path::PathBuf;

use waypost_client::{Client, Destination, MachineName, Options, Period, Properties};

use self::delivery::Stored;
use self::input::Input;
use self::lines::Tally;
pub(super) use self::properties::PropertyFlags;
use crate::context::Context;
use crate::outcome::{Outcome, WrongCall, notice};
use crate::output::{self, Format, Table, counted};
use crate::signals;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A queue's name or address, or full addresses with commas between
    #[arg(value_name = "ADDRESS")]
    to: Destination,
    /// The message; without it, or with "-", standard input
    #[arg(allow_negative_numbers = true)]
    body: Option<String>,
    /// Read the message from this file
    #[arg(long, value_name = "F", conflicts_with = "body")]
    file: Option<PathBuf>,
    /// Make a message of each line; a failure says which lines were stored
    #[arg(long)]
    lines: bool,
    /// Store all the lines or none
    #[arg(long)]
    transaction: bool,
    /// Send to the queue named ADDRESS on every machine of this group
    #[arg(long, value_name = "NAME")]
    group: Option<MachineName>,
    /// Wait until it is in its queue; exit 3 if it still waits after this long
    #[arg(long, value_name = "D")]
    wait_delivered: Option<Period>,
    /// Wait until its receiver has finished with it; exit 3 if it has not after this long
    #[arg(long, value_name = "D", conflicts_with = "wait_delivered")]
    wait_finished: Option<Period>,
    /// Confirm before the sync; a power cut can then lose the message
    #[arg(long)]
    express: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    properties: PropertyFlags,
}

impl Arguments {
    /// For a command that makes one message in its own way.
    pub(super) fn one(
        to: Destination,
        body: String,
        properties: PropertyFlags,
        wait_delivered: Option<Period>,
        format: Format,
    ) -> Self {
        let body = Some(body);
        let file = None;
        let group = None;
        let lines = false;
        let transaction = false;
        let express = false;
        Self {
            to,
            body,
            file,
            lines,
            transaction,
            group,
            wait_delivered,
            wait_finished: None,
            express,
            format,
            properties,
        }
    }
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let options =
        Options { in_order: arguments.lines, express: arguments.express, ..Options::default() };
    let client = context.client_with(options).await?;
    let outcome = send(arguments, &client).await;
    client.close().await;
    outcome
}

pub(super) async fn send(arguments: Arguments, client: &Client) -> anyhow::Result<Outcome> {
    let to = destination(arguments.to, arguments.group)?;
    let properties = Properties::try_from(arguments.properties)?;
    let input = Input::open(arguments.body.filter(|body| body != "-"), arguments.file.as_deref())?;
    let priority = Some(properties.priority);
    let mut stored = Stored { to, id: None, begun_at: output::now(), priority };
    let stop = signals::stop_token()?;
    // Once it is stored the send has succeeded, and a failure would make a script send it again.
    let (printed, ids) = if arguments.lines {
        let batches = input.lines(properties, client.max_message_bytes());
        let tally = Tally::new(arguments.wait_finished.is_some());
        let tally = if arguments.transaction {
            lines::transaction(client, &stored.to, batches, tally, &stop).await?
        } else {
            lines::stream(client, &stored.to, batches, tally, &stop).await?
        };
        mention_passed_over(tally.passed_over);
        tally.last_duplicate.into_iter().for_each(|id| stored.repeats(id));
        let printed = arguments.format.print(&tally, |tally| {
            let sent = counted(tally.sent, "message");
            Table::line(match tally.duplicates {
                0 => format!("sent {sent}"),
                before => format!("sent {sent}; {before} had been sent before"),
            })
        });
        (printed, tally.ids.unwrap_or_default())
    } else {
        let sent = whole::send(client, &stored.to, properties, input.whole()?, &stop).await?;
        if sent.duplicate {
            notice("this key was sent before, so nothing new was stored");
            stored.repeats(sent.id);
        }
        mention_passed_over(sent.passed_over.into());
        stored.id = Some(sent.id);
        (arguments.format.print(&sent, |sent| Table::line(sent.id)), vec![sent.id])
    };
    if let Err(cause) = printed {
        notice(format!("stored, but {cause:#}"));
    }
    let outcome = if let Some(wait) = arguments.wait_finished {
        stop.run_until_cancelled(finishing::wait(client, &stored, &ids, wait)).await
    } else if let Some(wait) = arguments.wait_delivered {
        stop.run_until_cancelled(stored.await_delivery(client, wait)).await
    } else {
        stored.mention_waiting(client).await;
        return Ok(Outcome::Done);
    };
    outcome.unwrap_or(Ok(Outcome::NotInTime))
}

/// The send has succeeded all the same: a script that repeated it would double the other copies.
fn mention_passed_over(messages: u64) {
    if messages > 0 {
        notice(format!(
            "{} will not reach every machine: for a machine whose backlog is at max_outgoing_size, \
             the copy is a dead letter; `waypost peek 'system$;deadletter' --table` lists them",
            counted(messages, "message")
        ));
    }
}

fn destination(to: Destination, group: Option<MachineName>) -> Result<Destination, WrongCall> {
    let Some(group) = group else { return Ok(to) };
    to.across(group)
        .ok_or_else(|| WrongCall("with --group, give only a queue's name, such as prices".into()))
}
