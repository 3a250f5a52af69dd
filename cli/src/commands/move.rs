//! `waypost move`: messages go to another queue or subqueue.

use waypost_client::Address;
use waypost_client::api::{Action, Command, Source};

use crate::choosing::{Selection, transfer};
use crate::context::Context;
use crate::elsewhere::Errand;
use crate::outcome::Outcome;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where the messages are
    queue: Address,
    /// A queue or subqueue here, or a queue on another machine
    to: Address,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let Arguments { queue, to, selection, format } = arguments;
    transfer(context, (Source::Queue(queue), selection.into(), Action::Move(to)), "moved", format)
        .await
}

pub(super) fn errand(Arguments { queue, to, selection, format }: Arguments) -> (Errand, Format) {
    let (source, select) = (Source::Queue(queue), selection.into());
    (Errand::order(Command::Transfer { source, select, action: Action::Move(to) }), format)
}
