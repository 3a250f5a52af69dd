//! `waypost address`: how an address is read.

use std::io::{self, Write};

use waypost_proto::{Address, Subqueue};

use crate::context::Context;
use crate::outcome::Outcome;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A queue's name, a net.msmq:// address, a path name or a direct format name
    address: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(arguments: Arguments, _: &Context) -> anyhow::Result<Outcome> {
    let address: Address = arguments.address.parse()?;
    let (host, queue) = (&address.host, &address.queue.name);
    let subqueue = address.queue.subqueue.as_ref().map(Subqueue::as_str);
    let text = if arguments.json {
        serde_json::json!({"address": address, "host": host, "queue": queue, "subqueue": subqueue})
            .to_string()
    } else {
        format!("{address}\nhost: {host}\nqueue: {queue}\nsubqueue: {}", subqueue.unwrap_or("-"))
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(Outcome::Done)
}
