//! `waypost group`: named groups of machines, for one send to many.

use anyhow::ensure;
use waypost_client::api::GroupView;
use waypost_client::{Client, MachineName};

use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::{Format, Table, counted, joined};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the groups and their members
    List,
    /// Create a group, or replace its members
    Set(Members),
    /// Add machines to a group, and create it if it is missing
    Add(Members),
    /// Take machines out of a group; what waits for them stays
    Remove(Members),
    /// Delete a group; what waits for its members stays
    Delete { name: MachineName },
}

#[derive(clap::Args)]
struct Members {
    /// The group
    name: MachineName,
    #[arg(required = true, value_delimiter = ',')]
    machines: Vec<MachineName>,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let (changed, name) = match arguments.action.unwrap_or(Action::List) {
        Action::List => return arguments.format.print(client.groups().await?.as_slice(), list),
        Action::Set(Members { name, machines }) => {
            (client.set_group(name.clone(), machines).await, name)
        }
        Action::Add(Members { name, machines }) => {
            (client.change_group(name.clone(), machines, Vec::new()).await, name)
        }
        Action::Remove(Members { name, machines }) => {
            (client.change_group(name.clone(), Vec::new(), machines).await, name)
        }
        Action::Delete { name } => (client.set_group(name.clone(), Vec::new()).await, name),
    };
    changed?;
    let count = members_of(&client, &name).await?.len() as u64;
    let line = match count {
        0 => format!("deleted the group {name}"),
        _ => format!("the group {name} has {}", counted(count, "machine")),
    };
    arguments.format.print_count(count, line)
}

pub(super) async fn existing(
    client: &Client,
    name: &MachineName,
) -> anyhow::Result<Vec<MachineName>> {
    let members = members_of(client, name).await?;
    ensure!(!members.is_empty(), "there is no group {name}; see `waypost group list`");
    Ok(members)
}

/// Empty if there is no such group.
async fn members_of(client: &Client, name: &MachineName) -> anyhow::Result<Vec<MachineName>> {
    let group = client.groups().await?.into_iter().find(|group| group.name == *name);
    Ok(group.map(|group| group.members).unwrap_or_default())
}

fn list(groups: &[GroupView]) -> Table {
    let mut table = Table::new("GROUP MEMBERS");
    for group in groups {
        table.row(&[&group.name, &joined(&group.members)]);
    }
    table
}
