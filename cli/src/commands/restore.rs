//! `waypost restore`

use std::path::PathBuf;

use waypost_client::location;
use waypost_node::backup;

use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::Format;
use crate::progress::spinner;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder that `waypost backup` wrote
    folder: PathBuf,
    /// If the data folder holds a node, move that one aside
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let data = context.named_data.clone().unwrap_or_else(location::default_serve_data);
    let working = spinner("copying");
    let copied = backup::restore(&arguments.folder, &data, arguments.replace)?;
    drop(working);
    if let Some(aside) = &copied.replaced {
        notice(format!("the node that was there is in {}", aside.display()));
    }
    notice("messages stored after the backup are missing, and those settled after it come again");
    super::backup::report(&copied, &data, arguments.format)
}
