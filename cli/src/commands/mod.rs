//! A file for each command. Each has its `Arguments` and a `run`.

mod address;

use crate::context::Context;
use crate::outcome::Outcome;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show how an address is read; needs no node
    Address(address::Arguments),
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> anyhow::Result<Outcome> {
        match self {
            Self::Address(arguments) => address::run(arguments, context).await,
        }
    }
}
