//! The systems that can be timed.

mod amqp;
mod floor;
pub mod nats;
mod python;
mod rabbitmq;
pub mod waypost;
mod waypost_calls;
mod waypost_cli;
mod waypost_dotnet;
mod waypost_http;
mod waypost_many;

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::ensure;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::nats::Mode;
use self::waypost_dotnet::{LIBRARY, OUTBOX, WCF};
use crate::figures::Run;
use crate::measure::{Trial, backlog, drain, flow};
use crate::server::output_of;
use crate::slow_link::SlowLink;
use crate::workload::{Shape, Usage, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    /// Default settings, through the Rust client
    Waypost,
    /// Default settings, as typed JSON calls from a contract's client to a service host
    WaypostCalls,
    /// Default settings, through `send --lines` and `receive`, which set their own window
    WaypostCli,
    /// Default settings, through HTTP: batches, or single requests where a sender waits
    WaypostHttp,
    /// Default settings, through AMQP 1.0 with a stock client
    WaypostAmqp,
    /// Default settings, through pipes to .NET programs that send and receive in batches
    WaypostDotnet,
    /// As `waypost-dotnet`, with the sends going through an outbox in SQLite
    WaypostOutbox,
    /// Default settings, through pipes to a WCF proxy and a WCF service under Mono
    WaypostWcf,
    /// Default settings, through pipes to Python programs that use asyncio
    WaypostPython,
    /// As `waypost`, with the requests of a console that is open on each node
    WaypostWatched,
    /// JetStream's fastest mode: limits retention, asynchronous persistence, one ack for many
    NatsFastest,
    /// JetStream work queues with default settings
    Nats,
    /// As `nats`, through pipes to the same Python programs with nats-py
    NatsPython,
    /// JetStream work queues that sync each message
    NatsSynced,
    /// Quorum queues and a shovel, through the same AMQP 1.0 client; from the PATH
    RabbitmqQuorum,
    /// No queue at all: the same bytes are written and synced, carried, and written and synced
    Floor,
}

#[derive(Clone, clap::Args)]
pub struct Programs {
    /// The waypost program [default: a release build of this repository]
    #[arg(long, value_name = "FILE")]
    waypost: Option<PathBuf>,
    /// The NATS server, version 2.12 or later
    #[arg(long, value_name = "FILE", env = "NATS_SERVER", default_value = "nats-server")]
    pub nats_server: PathBuf,
    /// A Python with the packages waypost and nats-py [default: a new environment with both]
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
    #[arg(skip)]
    built: OnceLock<PathBuf>,
    #[arg(skip)]
    built_python: OnceLock<PathBuf>,
}

impl Programs {
    pub fn waypost(&self) -> anyhow::Result<&Path> {
        self.waypost.as_deref().map_or_else(|| build_once(&self.built, waypost::build), Ok)
    }

    fn python(&self) -> anyhow::Result<&Path> {
        self.python.as_deref().map_or_else(|| build_once(&self.built_python, python::build), Ok)
    }
}

fn build_once(
    built: &OnceLock<PathBuf>,
    build: fn() -> anyhow::Result<PathBuf>,
) -> anyhow::Result<&Path> {
    if let Some(program) = built.get() {
        return Ok(program);
    }
    let program = build()?;
    Ok(built.get_or_init(|| program))
}

impl System {
    /// Whether it syncs a message before it confirms it.
    pub fn syncs(self) -> bool {
        !matches!(self, Self::NatsFastest | Self::Nats | Self::NatsPython)
    }

    pub fn can_run(self, workload: &Workload) -> bool {
        let is_for_all = matches!(workload.shape, Shape::Flow | Shape::Latency(_) | Shape::Soak);
        match self {
            _ if workload.systems.contains(&self) => true,
            _ if !is_for_all || workload.usage != Usage::Plain => false,
            Self::WaypostCli => workload.senders == 1 && workload.in_flight > 1,
            Self::WaypostDotnet | Self::WaypostOutbox | Self::WaypostPython | Self::NatsPython => {
                workload.senders == 1
            }
            Self::WaypostWcf => workload.senders == 1 && workload.in_flight == 1,
            _ => true,
        }
    }

    /// Fails if its program is missing.
    pub fn version(self, programs: &Programs) -> anyhow::Result<String> {
        let program = match self {
            Self::Waypost
            | Self::WaypostCalls
            | Self::WaypostCli
            | Self::WaypostHttp
            | Self::WaypostAmqp
            | Self::WaypostWatched => programs.waypost()?,
            Self::NatsFastest | Self::Nats | Self::NatsSynced => &programs.nats_server,
            Self::WaypostDotnet => return waypost_dotnet::version(&LIBRARY),
            Self::WaypostOutbox => return waypost_dotnet::version(&OUTBOX),
            Self::WaypostWcf => return waypost_dotnet::version(&WCF),
            Self::WaypostPython => return python::version(programs.python()?, "waypost"),
            Self::NatsPython => {
                let server = Self::Nats.version(programs)?;
                return Ok(format!(
                    "{server}, {}",
                    python::version(programs.python()?, "nats-py")?
                ));
            }
            Self::RabbitmqQuorum => return rabbitmq::version(),
            Self::Floor => return Ok(env!("CARGO_PKG_VERSION").into()),
        };
        output_of(Command::new(program).arg("--version"))
    }

    /// Starts fresh servers, and measures one run.
    pub async fn measure(self, programs: &Programs, trial: &Trial<'_>) -> anyhow::Result<Run> {
        let Trial { folder, workload, .. } = *trial;
        let nats = |mode: Mode| nats::start(&programs.nats_server, folder, mode, workload);
        let dotnet = async |driver: &waypost_dotnet::Driver| {
            let route =
                waypost_dotnet::start(driver, programs.waypost()?, folder, workload).await?;
            flow::measure(route, trial).await
        };
        match self {
            Self::Waypost => measure_waypost(programs.waypost()?, trial).await,
            Self::WaypostCalls => {
                let route = waypost_calls::start(programs.waypost()?, folder, workload).await?;
                flow::measure(route, trial).await
            }
            Self::WaypostCli => {
                flow::measure(waypost_cli::start(programs.waypost()?, folder).await?, trial).await
            }
            Self::WaypostHttp => {
                let route = waypost_http::start(programs.waypost()?, folder, workload).await?;
                flow::measure(route, trial).await
            }
            Self::WaypostAmqp => {
                let route = amqp::start_waypost(programs.waypost()?, folder, workload).await?;
                flow::measure(route, trial).await
            }
            Self::WaypostDotnet => dotnet(&LIBRARY).await,
            Self::WaypostOutbox => dotnet(&OUTBOX).await,
            Self::WaypostWcf => dotnet(&WCF).await,
            Self::WaypostPython => {
                let (python, program) = (programs.python()?, programs.waypost()?);
                flow::measure(
                    python::start_waypost(python, program, folder, workload).await?,
                    trial,
                )
                .await
            }
            Self::NatsPython => {
                let (python, program) = (programs.python()?, &programs.nats_server);
                flow::measure(python::start_nats(python, program, folder, workload).await?, trial)
                    .await
            }
            Self::WaypostWatched => {
                let route = waypost::start(None, programs.waypost()?, folder, workload).await?;
                tokio::select! {
                    run = flow::measure(route, trial) => run,
                    cause = waypost_http::watch(folder) => Err(cause),
                }
            }
            Self::NatsFastest => flow::measure(nats(Mode::Fastest).await?, trial).await,
            Self::Nats => flow::measure(nats(Mode::WorkQueue).await?, trial).await,
            Self::NatsSynced => flow::measure(nats(Mode::Synced).await?, trial).await,
            Self::RabbitmqQuorum => {
                let route = rabbitmq::start(folder, workload).await?;
                match workload.shape {
                    Shape::Drain => drain::measure(route, trial).await,
                    _ => flow::measure(route, trial).await,
                }
            }
            Self::Floor => flow::measure(floor::start(folder, workload)?, trial).await,
        }
    }
}

/// The Rust client runs every workload.
async fn measure_waypost(program: &Path, trial: &Trial<'_>) -> anyhow::Result<Run> {
    let Trial { folder, workload, .. } = *trial;
    let start = |link| waypost::start(link, program, folder, workload);
    let many =
        |queues, consumers| waypost_many::start(program, folder, workload, queues, consumers);
    match (workload.shape, workload.usage) {
        (Shape::Drain, _) => drain::measure(start(None).await?, trial).await,
        (Shape::Backlog, _) => backlog::measure(start(None).await?, trial).await,
        (Shape::Link, _) => {
            let link = SlowLink::bind().await?;
            let route = waypost::start(Some(&link), program, folder, workload).await?;
            let run = flow::measure(route, trial).await?;
            ensure!(link.carried_bytes() >= trial.link_bytes(), "the nodes went round the link");
            Ok(run)
        }
        (_, Usage::Queues(queues)) => flow::measure(many(queues, 1).await?, trial).await,
        (_, Usage::Consumers(consumers)) => flow::measure(many(1, consumers).await?, trial).await,
        _ => flow::measure(start(None).await?, trial).await,
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}
