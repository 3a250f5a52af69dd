//! `waypost authority`: the network's key in a folder of its own, away from every node.

use std::path::PathBuf;

use waypost_api::{Host, MachineName};
use waypost_node::Keys;

use super::invite::Destination;
use crate::context::Context;
use crate::outcome::{Outcome, notice};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a new network, and write its hub's invitation
    Create {
        /// A new folder for the key
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The machine that the others will call
        #[arg(long, value_name = "NAME")]
        hub: MachineName,
        /// Where they will call it [default: its name]
        #[arg(long, value_name = "HOST:PORT")]
        via: Option<Host>,
        /// The hub's secret invitation, or - for standard output
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Move the key out of this node, which must be stopped
    Export {
        /// A new folder for the key
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Where new members will call this machine [default: as for `invite`]
        #[arg(long, value_name = "HOST:PORT")]
        via: Option<Host>,
    },
}

pub(crate) fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let folder = match arguments.action {
        Action::Create { folder, hub, via, out } => {
            let destination = Destination::open(&out, false)?;
            let via = via.unwrap_or(hub.clone().into());
            destination.save(&Keys::create_authority(&folder, hub.clone(), via)?)?;
            notice(format!("take the invitation to {hub}, and run `waypost serve --invite FILE`"));
            folder
        }
        Action::Export { folder, via } => {
            Keys::of_node(&context.data()?)?.export_authority(&folder, via)?;
            folder
        }
    };
    notice(format!(
        "the network's key is in {}; keep a copy, and give `invite` and `revoke` --authority DIR",
        folder.display()
    ));
    Ok(Outcome::Done)
}
