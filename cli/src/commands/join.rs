//! `waypost join`

use std::path::PathBuf;

use waypost_node::Invitation;
use waypost_proto::api::NodeCommand;

use crate::context::Context;
use crate::keys::{Holder, read_input};
use crate::outcome::{Outcome, notice};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The file that `waypost invite` wrote, or - for standard input
    file: PathBuf,
    /// This node is a copy of another, and needs its own identity although it has peers
    #[arg(long)]
    clone: bool,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let (invitation, cloned) = (Invitation::parse(&read_input(&arguments.file)?)?, arguments.clone);
    let join = NodeCommand::Join { invitation: invitation.to_text().into(), cloned };
    Holder::of_node(context).await?.call(join).await?;
    let (name, (inviter, address)) = (invitation.name(), invitation.inviter());
    notice(format!("this node is now {name}, in the network of {inviter} at {address}"));
    Ok(Outcome::Done)
}
