//! `waypost peer`: where other machines are, and who is shut out.

use waypost_client::api::PeerView;
use waypost_client::{Host, MachineName};

use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::{Format, Table, joined, or_dash, relative, word};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the machines that this node knows, and how each link is doing
    List,
    /// Say where a machine is
    Set {
        name: MachineName,
        #[arg(value_name = "HOST:PORT", required_unless_present = "by_name")]
        address: Option<Host>,
        /// Forget the address, and look the name up in DNS
        #[arg(long, conflicts_with = "address")]
        by_name: bool,
    },
    /// Make a DNS name, an IP address or an old MSMQ host another spelling of a machine
    Alias {
        /// The other spelling
        alias: Host,
        /// The machine that it means
        #[arg(required_unless_present = "remove")]
        name: Option<MachineName>,
        /// Forget the alias
        #[arg(long, conflicts_with = "name")]
        remove: bool,
    },
    /// Shut a machine out; messages for it wait
    Block { name: MachineName },
    /// Let a blocked machine in again
    Unblock { name: MachineName },
    /// Forget a machine's address and aliases; refused while messages wait for it
    Remove { name: MachineName },
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let line = match arguments.action.unwrap_or(Action::List) {
        Action::List => return arguments.format.print(client.peers().await?.as_slice(), list),
        Action::Set { name, address, .. } => {
            client.set_peer(name.clone(), address.clone()).await?;
            match address {
                Some(address) => format!("{name} is at {address}"),
                None => format!("{name} is found by its name"),
            }
        }
        Action::Alias { alias, name, .. } => {
            client.alias(alias.clone(), name.clone()).await?;
            match name {
                Some(name) => format!("{alias} means {name}"),
                None => format!("removed the alias {alias}"),
            }
        }
        Action::Block { name } => {
            client.block_peer(name.clone(), true).await?;
            format!("blocked {name}")
        }
        Action::Unblock { name } => {
            client.block_peer(name.clone(), false).await?;
            format!("unblocked {name}")
        }
        Action::Remove { name } => {
            client.remove_peer(name.clone()).await?;
            format!("removed {name}")
        }
    };
    arguments.format.print_count(1, line)
}

pub(super) fn list(peers: &[PeerView]) -> Table {
    let mut table = Table::new("PEER ADDRESS ALIASES LINK SINCE WAITING PROBLEM");
    for peer in peers {
        let link = match (peer.transport, peer.round_trip_ms) {
            _ if peer.blocked => "blocked".into(),
            (Some(transport), Some(millis)) => format!("up, {}, {millis} ms", word(transport)),
            (Some(transport), None) => format!("up, {}", word(transport)),
            (None, _) => "down".into(),
        };
        table.row(&[
            &peer.name,
            &or_dash(peer.address.as_ref()),
            &joined(&peer.aliases),
            &link,
            &relative(peer.since),
            &peer.waiting,
            &peer.problem.as_deref().unwrap_or_default(),
        ]);
    }
    table
}
