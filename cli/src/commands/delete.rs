//! `waypost delete`: messages are removed for good.

use waypost_client::api::{Action, Select, Source};
use waypost_client::{Address, MessageId};

use crate::choosing::transfer;
use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where the messages are
    queue: Address,
    /// The message with this id; repeat it for more. `queue purge` deletes all
    #[arg(long, required = true, value_delimiter = ',')]
    id: Vec<MessageId>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let change = (Source::Queue(arguments.queue), Select::Ids(arguments.id), Action::Discard);
    transfer(context, change, "deleted", arguments.format).await
}
