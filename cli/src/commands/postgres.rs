//! `waypost postgres`: the bridges between queues and PostgreSQL tables.

use std::path::PathBuf;

use waypost_client::{Address, Options, Period};
use waypost_postgres::{Database, Inbox, Outbox, Password, Table, Target};

use crate::context::Context;
use crate::outcome::{Outcome, WrongCall};
use crate::{logging, signals};

#[derive(clap::Args)]
#[command(after_help = "Both run until they are stopped, and wait for a database that is down. \
    The password is read from --password-file, or else from PGPASSWORD.")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    bridge: Bridge,
}

#[derive(clap::Subcommand)]
enum Bridge {
    /// Move a queue's messages into a table, exactly once and in order
    Inbox {
        /// A queue on this machine
        queue: Address,
        #[command(flatten)]
        place: Place,
        /// Recognise a repeat for at least this long, even if no sender has a copy any more
        #[arg(long, value_name = "D", default_value = "0s")]
        remember: Period,
    },
    /// Send the rows that an application inserts into a table, exactly once and in order
    Outbox {
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
struct Place {
    /// The database, as postgresql://USER@HOST/NAME; of several hosts, the writable one is used
    #[arg(long, env = "WAYPOST_POSTGRES_URL", hide_env_values = true)]
    url: String,
    /// The table, after a schema and a dot if need be
    #[arg(long, value_name = "T")]
    table: Table,
    /// Create the table and its companions if they are missing
    #[arg(long)]
    create: bool,
    /// A file that holds only the password [default: the variable PGPASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl Place {
    fn into_target(self) -> Result<Target, WrongCall> {
        let Self { url, table, create, password_file } = self;
        let from_environment = || std::env::var("PGPASSWORD").ok().map(Password::Text);
        let password = password_file.map(Password::File).or_else(from_environment);
        // The parser would repeat a bad value in its error, and a URL may hold a password.
        let database =
            Database::new(&url, password).map_err(|error| WrongCall(format!("--url: {error}")))?;
        Ok(Target { database, table, create })
    }
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let (name, place, inbox) = match arguments.bridge {
        Bridge::Inbox { queue, place, remember } => ("inbox", place, Some((queue, remember))),
        Bridge::Outbox { place } => ("outbox", place, None),
    };
    let target = place.into_target()?;
    logging::print_warnings();
    let program = format!("postgres {name} {}", target.table);
    let client = context.client_with(Options { program, ..Options::default() }).await?;
    let stop = signals::stop_token()?;
    let ended = match inbox {
        Some((queue, remember)) => Inbox::run(&client, queue, remember, &target, &stop).await,
        None => Outbox::run(&client, &target, &stop).await,
    };
    client.close().await;
    ended?;
    Ok(Outcome::Done)
}
