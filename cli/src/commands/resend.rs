//! `waypost resend`: dead letters and poison messages go back to where they were bound.

use waypost_client::Address;
use waypost_client::api::{Action, Command, Source};

use crate::choosing::{Selection, transfer};
use crate::context::Context;
use crate::elsewhere::Errand;
use crate::outcome::Outcome;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A dead-letter queue, or a subqueue such as "orders;poison"
    #[arg(default_value = "system$;deadletter")]
    queue: Address,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let change = (Source::Queue(arguments.queue), arguments.selection.into(), Action::Resend);
    transfer(context, change, "resent", arguments.format).await
}

pub(super) fn errand(Arguments { queue, selection, format }: Arguments) -> (Errand, Format) {
    let (source, select) = (Source::Queue(queue), selection.into());
    (Errand::order(Command::Transfer { source, select, action: Action::Resend }), format)
}
