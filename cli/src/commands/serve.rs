//! `waypost serve`

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{process, thread};

use anyhow::Context as _;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;
use waypost_api::MachineName;
use waypost_api::text::escaped;
use waypost_client::location::default_serve_data;
use waypost_node::{
    Invitation, Keys, Listen, Node, NodeOptions, SETTINGS_FILE, SettingsSource, platform,
};

use crate::context::Context;
use crate::hangups::Hangups;
use crate::journal::Priorities;
use crate::logging::{self, LogBuffer};
use crate::outcome::{FAILED, Outcome, notice};
use crate::signals::stop_token;
use crate::supervisor;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// This machine's name, set at the first start [default: the invitation's, else the host's]
    #[arg(long)]
    name: Option<MachineName>,
    /// Where other nodes reach this one, by UDP and TCP [default: as before, else [::]:18010]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where to serve the HTTP API and the console [default: 127.0.0.1:18011, else a free port]
    #[arg(long, value_name = "IP:PORT|off")]
    http: Option<Listen>,
    /// Where to serve AMQP 1.0 [default: off]
    #[arg(long, value_name = "IP:PORT|off")]
    amqp: Option<Listen>,
    /// Join the network that this invitation is for; it may be given at every start
    #[arg(long, value_name = "FILE")]
    invite: Option<PathBuf>,
    /// The settings file [default: waypost.toml in the node's folder, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings and the files that they name, and exit; the node may be running
    #[arg(long)]
    check: bool,
    /// How much to log: error, warn, info or debug
    #[arg(long, env = "WAYPOST_LOG", value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
    /// Log a JSON object on each line
    #[arg(long)]
    log_json: bool,
}

pub(crate) async fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let data = context.named_data.clone().unwrap_or_else(default_serve_data);
    if arguments.check {
        return check(arguments, data);
    }
    let log = start_logging(&arguments, io::stderr(), io::stderr().is_terminal())?;
    let stop = stop_token().context("cannot listen for signals")?;
    let ready = |line: &str| {
        supervisor::ready(line);
        // On a thread, because the node is of use even if its output is a full or closed pipe.
        let line = line.to_owned();
        let log = log.clone();
        let announce = move || {
            // Whoever has seen the line then finds the start's warnings in the log.
            log.drain();
            writeln!(io::stdout(), "{line}")
        };
        thread::Builder::new().spawn(announce).map(drop)
    };
    let result = serve(arguments, data, stop, ready).await;
    if !log.drain() && result.is_err() {
        // Printing the error would block for ever too.
        process::exit(FAILED.into());
    }
    result
}

fn check(arguments: Arguments, data: PathBuf) -> anyhow::Result<Outcome> {
    let file = arguments.config.clone().unwrap_or_else(|| data.join(SETTINGS_FILE));
    options(arguments, data)?.check()?;
    notice(match file.exists() {
        true => format!("the settings in {} are good", file.display()),
        false => format!("there is no {}, so the node would use the defaults", file.display()),
    });
    Ok(Outcome::Done)
}

/// Runs the node until `stop`. `ready` gets a line that says where it can be reached.
pub(super) async fn serve(
    arguments: Arguments,
    data: PathBuf,
    stop: CancellationToken,
    ready: impl FnOnce(&str) -> io::Result<()>,
) -> anyhow::Result<Outcome> {
    let hangups = Hangups::catch().context("cannot listen for signals")?;
    if let Err(cause) = platform::raise_descriptor_limit() {
        tracing::debug!(%cause, "could not raise the limit of open files");
    }
    let options = options(arguments, data)?;
    let mut node = tokio::select! {
        node = Node::start(options) => node?,
        () = stop.cancelled() => return Ok(Outcome::Done),
    };
    let name = node.name();
    let address = node.listen_address();
    let data = node.data().display();
    let https = node.https_address().map(|address| format!("https://{address}"));
    let url = https.or(node.http().map(|http| http.url.clone()));
    let http = url.map(|url| format!("; HTTP is on {url}")).unwrap_or_default();
    let amqp = node.amqp_address().map(|at| format!("; AMQP is on {at}")).unwrap_or_default();
    let line = format!("ready: {name} listens on {address} with its data in {data}{amqp}{http}");
    ready(&escaped(&line))?;
    let watched = supervisor::feed_watchdog(node.pulse());
    let reloading = hangups.reload_at_each(node.reloader());
    tokio::select! {
        result = node.ended() => result?,
        never = reloading => match never {},
        never = watched => match never {},
        () = stop.cancelled() => tracing::info!("stopping"),
    }
    supervisor::stopping();
    node.stop().await?;
    Ok(Outcome::Done)
}

fn options(arguments: Arguments, data: PathBuf) -> anyhow::Result<NodeOptions> {
    let source = SettingsSource {
        file: arguments.config,
        name: arguments.name,
        listen: arguments.listen,
        http: arguments.http,
        amqp: arguments.amqp,
    };
    let settings = source.read(&data)?;
    let invitation = match &arguments.invite {
        // The secret should be deleted after use, and a service's command line stays as it was.
        Some(path) if !path.exists() && Keys::are_from_invitation(&data) => None,
        path => path.as_deref().map(Invitation::read).transpose()?,
    };
    let mut options = NodeOptions::new(data);
    options.settings = settings;
    options.settings_source = Some(source);
    options.invitation = invitation;
    Ok(options)
}

/// Call [`LogBuffer::drain`] on the result before the process exits.
pub(super) fn start_logging(
    arguments: &Arguments,
    destination: impl Write + Send + 'static,
    in_color: bool,
) -> anyhow::Result<Arc<LogBuffer>> {
    let log = LogBuffer::start(destination).context("cannot start the log's thread")?;
    // Libraries log at a peer's will, and the node reports what matters of it.
    let filter = EnvFilter::try_new(format!("error,waypost={}", arguments.log))?;
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(Priorities::new(log.clone()))
        .with_target(false)
        .log_internal_errors(false);
    if arguments.log_json {
        logger.json().flatten_event(true).init();
    } else {
        logger.with_ansi(in_color).fmt_fields(logging::escaped_fields()).init();
    }
    Ok(log)
}
