//! `waypost completions`

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::outcome::Outcome;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<Outcome> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    let mut command = crate::Arguments::command();
    clap_complete::generate(arguments.shell, &mut command, "waypost", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Outcome::Done)
}
