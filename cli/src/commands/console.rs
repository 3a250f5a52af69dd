//! `waypost console`

use std::env;
use std::io::{self, Write};

use anyhow::Context as _;
use waypost_node::HttpAccess;

use crate::context::Context;
use crate::outcome::{Outcome, notice};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    // Says what is wrong if no node runs there, whose file would then be stale.
    context.client().await?.close().await;
    let http = HttpAccess::of_folder(&context.data()?)?
        .context("the node serves no HTTP; start it without `--http off`")?;
    let user = ["SUDO_USER", "USER", "USERNAME"].into_iter().find_map(|name| env::var(name).ok());
    let link = http.console_link(user.as_deref().unwrap_or("a local user")).await?;
    writeln!(io::stdout(), "{link}")?;
    notice("this link signs one browser in, within two minutes");
    if !arguments.no_open && open::that_detached(&link).is_err() {
        notice("no browser could be started; open the link yourself");
    }
    Ok(Outcome::Done)
}
