//! `waypost address`: how an address is read.

use serde_json::json;
use waypost_client::Address;

use crate::outcome::Outcome;
use crate::output::{Format, Table, or_dash};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A queue's name, a net.msmq:// address, a path name or a direct format name
    address: String,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<Outcome> {
    let address: Address = arguments.address.parse()?;
    let host = &address.host;
    let queue = &address.queue.name;
    let subqueue = &address.queue.subqueue;
    let parts = json!({"address": address, "host": host, "queue": queue, "subqueue": subqueue});
    arguments.format.print(&parts, |_| {
        let mut table = Table::default();
        table.row(&[&"address", &address]);
        table.row(&[&"host", host]);
        table.row(&[&"queue", queue]);
        table.row(&[&"subqueue", &or_dash(subqueue.as_ref())]);
        table
    })
}
