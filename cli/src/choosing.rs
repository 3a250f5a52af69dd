//! Arguments that choose messages, shared by the commands that read and move them.

use waypost_client::api::{Action, Select, Source};
use waypost_client::{Filter, Host, MessageId};

use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, counted};
use crate::progress;

/// Which messages to read.
#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct Matching {
    /// Only the message with this id
    #[arg(long)]
    id: Option<MessageId>,
    /// Only messages with this correlation id
    #[arg(long, value_name = "TEXT")]
    correlation_id: Option<String>,
    /// Only the message with this look-up id
    #[arg(long, value_name = "N")]
    lookup_id: Option<u64>,
    /// Only messages whose label contains this text
    #[arg(long, value_name = "TEXT", value_parser = read_label)]
    label: Option<String>,
}

/// A script's unset variable must not make `receive --all --label "$L"` drain the queue.
fn read_label(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("an empty label would match every message; leave it out"),
        _ => Ok(text.into()),
    }
}

impl From<Matching> for Filter {
    fn from(matching: Matching) -> Self {
        (matching.id.map(Self::Id))
            .or(matching.correlation_id.map(Self::CorrelationId))
            .or(matching.lookup_id.map(Self::LookupId))
            .or(matching.label.map(Self::Label))
            .unwrap_or_default()
    }
}

/// How a read ends that has found `found` of the `wanted` messages.
pub(crate) fn conclude(found: u64, wanted: Option<u64>) -> Outcome {
    match wanted.filter(|wanted| found < *wanted) {
        Some(1) => notice("there is no message"),
        Some(wanted) => notice(format!("found {found} of {wanted} messages")),
        None => return Outcome::Done,
    }
    Outcome::NotInTime
}

/// Which messages to change. One way must be given.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Selection {
    /// The message with this id; repeat it for more
    #[arg(long, value_delimiter = ',')]
    id: Vec<MessageId>,
    /// Every message
    #[arg(long)]
    all: bool,
    /// The dead letters, or copies in "system$;journal", that were sent to this machine
    #[arg(long, value_name = "HOST")]
    sent_to: Option<Host>,
}

impl From<Selection> for Select {
    fn from(selection: Selection) -> Self {
        match selection.sent_to {
            Some(host) => Self::SentTo(host),
            None if selection.all => Self::All,
            None => Self::Ids(selection.id),
        }
    }
}

/// Carries out a transfer, and says how many messages it was `done` to.
pub(crate) async fn transfer(
    context: &Context,
    (source, select, action): (Source, Select, Action),
    done: &str,
    format: Format,
) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let count = progress::during("working", client.transfer(source, select, action)).await?;
    format.print_count(count, format!("{done} {}", counted(count, "message")))
}
