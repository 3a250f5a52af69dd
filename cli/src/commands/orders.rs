//! `waypost orders`: what `--at` and `--at-group` have ordered, and who has answered what.

use waypost_client::MachineName;
use waypost_client::api::{OrderId, OrderView};

use crate::context::Context;
use crate::elsewhere::{describe_order, tally};
use crate::outcome::Outcome;
use crate::output::{Format, Table, joined, relative};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Show each machine's answer to the order with this number
    id: Option<u64>,
    /// List only the orders for this machine
    #[arg(long, value_name = "NAME", conflicts_with = "id")]
    machine: Option<MachineName>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take an order back from the machines that have not begun it
    Cancel {
        /// The order's number
        id: u64,
    },
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let client = context.client().await?;
    let Arguments { action, id, machine, format } = arguments;
    let order = match (action, id) {
        (Some(Action::Cancel { id }), _) => client.cancel_order(OrderId(id)).await?,
        (None, Some(id)) => client.order(OrderId(id)).await?,
        (None, None) => return format.print(client.orders(machine).await?.as_slice(), list),
    };
    format.print(&order, describe_order)
}

fn list(orders: &[OrderView]) -> Table {
    if orders.is_empty() {
        return Table::line("no orders");
    }
    let mut table = Table::new("ORDER GIVEN EXPIRES FOR ACTION ANSWERS BY");
    for order in orders {
        let names = || joined(&Vec::from_iter(order.machines.iter().map(|machine| &machine.name)));
        let is_open = order.machines.iter().any(|machine| machine.state.is_open());
        table.row(&[
            &order.id,
            &relative(Some(order.given_at)),
            &relative(is_open.then_some(order.expires_at)),
            &order.group.as_ref().map_or_else(names, |group| format!("group {group}")),
            &order.action,
            &tally(order),
            &order.by,
        ]);
    }
    table
}
