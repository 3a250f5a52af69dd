//! `waypost peer`: where other machines are, the terms of their links, and who is shut out.

use std::fmt::Display;

use waypost_client::api::{Command, Limit, LinkView, PeerReport, PeerView, Rate, Reply, Term};
use waypost_client::{Client, Host, MachineName, Priority};

use crate::context::Context;
use crate::elsewhere::{Errand, Finding, only_here};
use crate::outcome::Outcome;
use crate::output::{Format, Table, joined, or_dash, relative, size, word};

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
    /// Say where a machine is, or set terms for the link to it
    Set(Changes),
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
    /// Forget a machine's address, aliases and terms; refused while messages wait for it
    Remove { name: MachineName },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct Changes {
    name: MachineName,
    #[arg(value_name = "HOST:PORT", group = "change")]
    address: Option<Host>,
    /// Forget the address, and look the name up in DNS
    #[arg(long, conflicts_with = "address", group = "change")]
    by_name: bool,
    /// Spare bytes: compress, keep the idle link quiet, and dial rarely
    #[arg(long, group = "change")]
    metered: bool,
    /// Take --metered back
    #[arg(long, conflicts_with = "metered", group = "change")]
    no_metered: bool,
    /// Compress messages; the lengths of packets then tell about their content
    #[arg(long, group = "change")]
    compress: bool,
    /// Take --compress back
    #[arg(long, conflicts_with = "compress", group = "change")]
    no_compress: bool,
    /// Cap what each end sends, as in 64kbit, 2Mbit or 8kB/s; or none
    #[arg(long, group = "change")]
    rate: Option<Limit<Rate>>,
    /// Have messages below this priority wait, in both directions; or none
    #[arg(long, value_name = "0-7", group = "change")]
    min_priority: Option<Limit<Priority>>,
}

impl Changes {
    fn terms(&self) -> Vec<Term> {
        let terms = [
            (self.metered || self.no_metered).then_some(Term::Metered(self.metered)),
            (self.compress || self.no_compress).then_some(Term::Compress(self.compress)),
            self.rate.as_ref().map(|limit| Term::Rate(limit.0)),
            self.min_priority.as_ref().map(|limit| Term::MinPriority(limit.0)),
        ];
        terms.into_iter().flatten().collect()
    }
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let line = match arguments.action.unwrap_or(Action::List) {
        Action::List => {
            return arguments.format.print(client.peer_report().await?.as_slice(), list);
        }
        Action::Set(changes) => set(changes, &client).await?,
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

pub(super) fn errand(arguments: Arguments) -> anyhow::Result<(Errand, Format)> {
    let errand = match arguments.action.unwrap_or(Action::List) {
        Action::List => Errand::question(Command::PeerReport, |reply| {
            let Reply::PeerReport(peers) = reply else { return None };
            let peers = Vec::from_iter(peers.into_iter().map(PeerReport::from));
            Some(Finding::new(peers.as_slice(), list))
        }),
        Action::Set(set) if set.address.is_none() && !set.by_name => {
            Errand::order(Command::ChangeTerms { changes: set.terms(), name: set.name })
        }
        _ => return Err(only_here()),
    };
    Ok((errand, arguments.format))
}

/// Sets the terms before the address, so that the dial to a new address already keeps to them.
async fn set(changes: Changes, client: &Client) -> anyhow::Result<String> {
    let terms = changes.terms();
    let Changes { name, address, by_name, .. } = changes;
    let mut lines = Vec::new();
    if !terms.is_empty() {
        client.change_terms(name.clone(), terms).await?;
        let peers = client.peer_report().await?;
        let link = peers.iter().find(|report| report.peer.name == name).map(|report| &report.link);
        lines.extend(link.map(|link| describe_terms(&name, link)));
    }
    if by_name || address.is_some() {
        client.set_peer(name.clone(), address.clone()).await?;
        lines.push(match address {
            Some(address) => format!("{name} is at {address}"),
            None => format!("{name} is found by its name"),
        });
    }
    Ok(lines.join("; "))
}

fn describe_terms(name: &MachineName, link: &LinkView) -> String {
    let own = format!("terms for the link to {name}: {}", link.own_terms);
    if link.terms == link.own_terms {
        return own;
    }
    format!("{own}; in force, with those set elsewhere: {}", link.terms)
}

fn list(reports: &[PeerReport]) -> Table {
    let mut table =
        Table::new("PEER ADDRESS ALIASES LINK SINCE WAITING SENT RECEIVED TERMS PROBLEM");
    for PeerReport { peer, link } in reports {
        let terms = or_dash(Some(&link.terms).filter(|terms| !terms.is_empty()));
        add_row(&mut table, peer, &[&size(link.sent_bytes), &size(link.received_bytes), &terms]);
    }
    table
}

/// The peers as `status` shows them, without terms and traffic.
pub(super) fn summary(peers: &[PeerView]) -> Table {
    let mut table = Table::new("PEER ADDRESS ALIASES LINK SINCE WAITING PROBLEM");
    for peer in peers {
        add_row(&mut table, peer, &[]);
    }
    table
}

/// `more` goes before the problem, which is long and so comes last.
fn add_row(table: &mut Table, peer: &PeerView, more: &[&dyn Display]) {
    let link = match (peer.transport, peer.round_trip_ms) {
        _ if peer.blocked => "blocked".into(),
        (Some(transport), Some(millis)) => format!("up, {}, {millis} ms", word(transport)),
        (Some(transport), None) => format!("up, {}", word(transport)),
        (None, _) => "down".into(),
    };
    let first: &[&dyn Display] = &[
        &peer.name,
        &or_dash(peer.address.as_ref()),
        &joined(&peer.aliases),
        &link,
        &relative(peer.since),
        &peer.waiting,
    ];
    table.row(&[first, more, &[&peer.problem.as_deref().unwrap_or_default()]].concat());
}
