//! `waypost manual`

use std::path::PathBuf;

use anyhow::Context as _;
use clap::CommandFactory;

use crate::outcome::Outcome;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Gets waypost.1, and a page for each command
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub(crate) fn run(Arguments { folder }: &Arguments) -> anyhow::Result<Outcome> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(crate::Arguments::command(), folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(Outcome::Done)
}
