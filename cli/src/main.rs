//! The `waypost` program: the node, and the commands that talk to it.

mod bodies;
mod choosing;
mod commands;
mod confirming;
mod context;
mod elsewhere;
mod hangups;
mod journal;
mod keys;
mod logging;
mod outcome;
mod output;
mod printing;
mod progress;
mod reader;
mod stopping;
mod supervisor;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use waypost_client::signals;

use crate::commands::Command;
use crate::context::Context;
use crate::elsewhere::Elsewhere;
use crate::outcome::Outcome;

/// Durable store-and-forward queues between machines
#[derive(Parser)]
#[command(name = "waypost", version, after_help = outcome::EXIT_STATUSES)]
struct Arguments {
    /// The node's folder [default: WAYPOST_DATA, else the platform's usual place]
    #[arg(long, global = true, value_name = "DIR", display_order = 900)]
    data: Option<PathBuf>,
    #[command(flatten)]
    elsewhere: Elsewhere,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let result = match Arguments::try_parse() {
        Ok(arguments) => run(arguments),
        Err(error) => return outcome::report_wrong_call(&error),
    };
    outcome::report(result)
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let context = Context::new(arguments.data);
    let runtime = runtime()?;
    let result = runtime.block_on(async {
        let Some(target) = arguments.elsewhere.target() else {
            return arguments.command.run(&context).await;
        };
        let errand = arguments.command.into_errand()?;
        arguments.elsewhere.run(target, errand, &context.client().await?).await
    });
    // A read of standard input cannot be cancelled, and must not keep the program alive.
    runtime.shutdown_background();
    result
}
