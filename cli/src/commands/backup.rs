//! `waypost backup`

use std::path::{Path, PathBuf};

use anyhow::ensure;
use waypost_node::backup::{self, Copied};

use crate::context::Context;
use crate::outcome::Outcome;
use crate::output::{Format, Table, size};
use crate::progress::spinner;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A new or empty folder. It will hold the node's private key
    folder: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let working = spinner("copying");
    let copied = backup::back_up(&context.data()?, &arguments.folder)?;
    drop(working);
    report(&copied, &arguments.folder, arguments.format)
}

pub(super) fn report(copied: &Copied, to: &Path, format: Format) -> anyhow::Result<Outcome> {
    format.print(copied, |copied| {
        let mut table = Table::line(format!("copied {} to {}", size(copied.bytes), to.display()));
        table.append(&super::check::describe(&copied.findings));
        table
    })?;
    ensure!(
        copied.findings.damage.is_empty(),
        "the copy in {} is damaged, and probably its source too; run `waypost check --repair` there",
        to.display()
    );
    Ok(Outcome::Done)
}
