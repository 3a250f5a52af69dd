//! `waypost restore`

use std::path::{Path, PathBuf};

use waypost_node::store::{LOG_FOLDER, StoreError};
use waypost_node::{NodeError, backup};

use crate::confirming::Confirmation;
use crate::context::Context;
use crate::outcome::{Outcome, notice};
use crate::output::{Format, counted};
use crate::progress::spinner;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder that `waypost backup` wrote
    folder: PathBuf,
    /// If the data folder holds a node, move that one aside
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let data = context.data()?;
    if arguments.replace {
        arguments.confirmation.ask(async { question(&data) }).await?;
    }
    let working = spinner("copying");
    let copied = backup::restore(&arguments.folder, &data, arguments.replace)?;
    drop(working);
    if let Some(aside) = &copied.replaced {
        notice(format!("the node that was there is in {}", aside.display()));
    }
    notice(
        "other machines send again what they have kept; messages settled after the backup come \
         again, flagged as possibly doubled, and those sent here after it are missing",
    );
    super::backup::report(&copied, &data, arguments.format)
}

/// What a person is asked before the node in `data` is replaced. `None` if it has no store.
fn question(data: &Path) -> anyhow::Result<Option<String>> {
    if !data.join(LOG_FOLDER).exists() {
        return Ok(None);
    }
    let _working = spinner("counting");
    let messages = match backup::check(data, false) {
        Ok(checked) => counted(checked.findings.messages, "intact message"),
        Err(running @ NodeError::Store(StoreError::Locked { .. })) => return Err(running.into()),
        // A store that cannot be read is a common reason for a restore.
        Err(_) => "messages, which cannot be counted,".to_owned(),
    };
    Ok(Some(format!("Move the node in {} and its {messages} aside?", data.display())))
}
