//! `waypost join`

use std::path::PathBuf;

use waypost_api::{Host, MachineName, NodeCommand};
use waypost_node::Invitation;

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
    let invitation = Invitation::parse(&read_input(&arguments.file)?)?;
    let cloned = arguments.clone;
    let join = NodeCommand::Join { invitation: invitation.to_text().into(), cloned };
    let mut holder = Holder::of_node(context).await?;
    let former = name_in_use(&holder).await;
    holder.call(join).await?;
    let (name, (inviter, offered)) = (invitation.name(), invitation.inviter());
    let place = match address_in_use(&holder, inviter).await {
        Some(address) if address == *offered => format!(" at {address}"),
        Some(address) => format!(
            " at {address}; for the invitation's address, run `waypost peer set {inviter} {offered}`"
        ),
        None => String::new(),
    };
    let former = former.filter(|former| former != name && !cloned).map_or(String::new(), |former| {
        format!(
            "; {former} no longer means this machine, unless you run `waypost peer alias {former} {name}`"
        )
    });
    notice(format!("this node is now {name}, in the network of {inviter}{place}{former}"));
    Ok(Outcome::Done)
}

/// Only a running node can say. A stopped one logs the change at its next start.
async fn name_in_use(holder: &Holder) -> Option<MachineName> {
    let Holder::Node(client) = holder else { return None };
    Some(client.status().await.ok()?.name)
}

/// A node that knew its inviter before keeps the address that it had. Only a running one can say.
async fn address_in_use(holder: &Holder, inviter: &MachineName) -> Option<Host> {
    let Holder::Node(client) = holder else { return None };
    client.peers().await.ok()?.into_iter().find(|peer| peer.name == *inviter)?.address
}
