//! `waypost delete`: messages are removed for good.

use std::collections::BTreeSet;

use waypost_client::api::{Action, Command, Select, Source};
use waypost_client::{Address, MessageId};

use crate::choosing::transfer;
use crate::confirming::Confirmation;
use crate::context::Context;
use crate::elsewhere::Errand;
use crate::outcome::Outcome;
use crate::output::{Format, counted};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where the messages are
    queue: Address,
    /// The message with this id; repeat it for more. `queue purge` deletes all
    #[arg(long, required = true, value_delimiter = ',')]
    id: Vec<MessageId>,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let messages = counted(BTreeSet::from_iter(&arguments.id).len() as u64, "message");
    let question = format!("Delete {messages} from {} for good?", arguments.queue.queue);
    arguments.confirmation.ask(async { Ok(Some(question)) }).await?;
    let change = (Source::Queue(arguments.queue), Select::Ids(arguments.id), Action::Discard);
    transfer(context, change, "deleted", arguments.format).await
}

pub(super) fn errand(Arguments { queue, id, confirmation, format }: Arguments) -> (Errand, Format) {
    let (source, select) = (Source::Queue(queue), Select::Ids(id));
    let command = Command::Transfer { source, select, action: Action::Discard };
    (Errand::destroying(command, confirmation), format)
}
