//! `waypost revoke`

use std::path::PathBuf;

use anyhow::bail;
use waypost_api::{MachineName, NodeCommand, Reply};

use crate::context::Context;
use crate::keys::{Holder, Place, read_input};
use crate::outcome::{Outcome, notice};
use crate::output::counted;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The machine whose keys are no longer let in; messages for it wait
    #[arg(required_unless_present = "signed")]
    name: Option<MachineName>,
    /// Pass on a list that the authority has signed, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "authority"])]
    signed: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let mut holder = arguments.place.open(context).await?;
    if let Some(name) = arguments.name {
        holder.call(NodeCommand::Revoke(name.clone())).await?;
        notice(format!(
            "revoked the keys of {name}; `waypost invite {name} --replace` gives it a new one"
        ));
    }
    if let Some(list) = &arguments.signed {
        let command = NodeCommand::TakeRevocations(read_input(list)?.into());
        let Reply::Count(count) = holder.call(command).await? else {
            bail!("the node answered without a count; use matching versions");
        };
        notice(format!("took {}", counted(count, "new revocation")));
    }
    match holder {
        Holder::Folder(_) if arguments.place.authority.is_none() => {
            notice("this node is not running; the other members learn of it once it starts");
        }
        _ => arguments.place.remind_of_list(),
    }
    Ok(Outcome::Done)
}
